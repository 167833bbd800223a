"""`anyface anonymize`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from anyface_pl.cli import options


def command(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Images, videos, directories or quoted globs."),
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The directory for the anonymized copies.")
    ],
    method: Annotated[
        Literal["blur", "pixelate", "solid"], Option("--method", help="How to hide a face.")
    ] = "blur",
    padding: Annotated[
        float | None,
        Option("--padding", help="The fraction of a box added on each side. Default: 0.2."),
    ] = None,
    threshold: Annotated[
        float | None, Option("--threshold", help="The minimum score of a small box. Default: 0.07.")
    ] = None,
    model: options.Model = None,
    size: options.Size = None,
    tile: options.Tile = None,
    flip: options.Flip = False,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Write copies of images and videos with the faces hidden."""
    from anyface_pl.inference.anonymization.regions import DEFAULT_PADDING
    from anyface_pl.inference.anonymization.runner import Anonymizer
    from anyface_pl.inference.file_discovery import find_files
    from anyface_pl.inference.model_loader import load

    files = find_files(sources, excluded_directory=output_directory)
    settings: dict[str, Any] = {
        "threshold": threshold,
        "size": size,
        "tile": tile,
        "flip": flip or None,
    }
    overrides = {name: value for name, value in settings.items() if value is not None}
    predictor = load(model, trust=trust or (), device=device, **overrides)
    anonymizer = Anonymizer(predictor, method, DEFAULT_PADDING if padding is None else padding)
    anonymization_counts = anonymizer.anonymize_files(files, output_directory)
    print(
        f"Images: {anonymization_counts.image_count}. Videos: {anonymization_counts.video_count}. "
        f"Detections hidden: {anonymization_counts.detection_count}.\n"
        f"Results: {output_directory}\n"
        "A detector can miss faces. Review the results before you publish them."
    )
    if anonymization_counts.failed_count:
        print(f"Files that failed and have no output: {anonymization_counts.failed_count}.")
        raise typer.Exit(1)
