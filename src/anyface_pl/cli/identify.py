"""`anyface identify`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from anyface_pl.cli import identity_options, options
from anyface_pl.core.errors import UserError


def command(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Images, videos, directories or quoted globs."),
    ],
    gallery_path: identity_options.Gallery = None,
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Also write predictions.jsonl and drawn images here."),
    ] = None,
    draw: Annotated[
        bool | None,
        Option("--draw/--no-draw", help="With --out, draw the names. Default: up to 50 images."),
    ] = None,
    false_accept_rate: identity_options.FalseAcceptRate = 0.01,
    similarity: identity_options.Similarity = None,
    embedder: identity_options.Embedder = None,
    gate: identity_options.Gate = None,
    model: options.Model = None,
    threshold: options.Threshold = None,
    size: options.Size = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Print for each face, or each track of a video, a name, "unknown" or "not a real face"."""
    from anyface_pl.identity.gallery import Gallery
    from anyface_pl.identity.identifier import Identifier
    from anyface_pl.identity.match_printer import MatchPrinter
    from anyface_pl.identity.track_naming import TRACK_ATTRIBUTES, TrackNamer
    from anyface_pl.inference.batch_prediction import OutputOptions, iter_predictions, predict_files
    from anyface_pl.inference.file_discovery import find_files

    files, gallery_path = find_files(sources), Gallery(gallery_path).path
    if not gallery_path.exists():
        raise UserError(f"{gallery_path} does not exist. Create it with `anyface gallery add`.")
    identity_options.install_warning_printer()
    identifier = Identifier(
        gallery_path,
        model=model,
        gate=gate,
        embedder=embedder,
        false_accept_rate=false_accept_rate,
        similarity=similarity,
        trust=trust or (),
        device=device,
        threshold=threshold,
        size=size,
    )
    identifier.get_matcher()  # A missing calibration is reported before any prediction.
    name_faces, printer = TrackNamer(identifier), MatchPrinter()
    has_video = any(file.is_video for file in files)
    naming_options: dict[str, Any] = {
        "transform": lambda prediction: printer.add_prediction(name_faces(prediction)),
        "latest_attributes": TRACK_ATTRIBUTES,
    }
    if output_directory:
        prediction_counts = predict_files(
            identifier.detector,
            files,
            output_directory,
            OutputOptions(draw, track=has_video),
            command_name="identify",
            **naming_options,
        )
        printer.print_tracks()
        print(prediction_counts.format_summary(output_directory))
        unreadable_count = prediction_counts.unreadable_count
    else:
        predictions = iter_predictions(
            identifier.detector, files, track=has_video, **naming_options
        )
        unreadable_count = sum(bool(prediction.error) for prediction in predictions)
        printer.print_tracks()
    if unreadable_count:
        raise typer.Exit(1)
