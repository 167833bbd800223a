"""`anyface export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anyface_pl.cli import options


def command(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A checkpoint, a run directory or hf://owner/name.")
    ],
    output_path: Annotated[Path, Option("--out", metavar="FILE.onnx", help="The file to write.")],
    calibration_dataset: Annotated[
        str | None,
        Option(
            "--int8",
            metavar="SHARDS",
            help="Quantize, calibrating on this dataset's train split and evaluating on another.",
        ),
    ] = None,
    calibration_image_count: Annotated[
        int, Option("--calibration-images", min=1, help="The number of images to calibrate on.")
    ] = 64,
    trust: options.Trust = None,
) -> None:
    """Export a detector or an embedder as one ONNX file, and verify it against PyTorch."""
    from anyface_pl.core.errors import UserError
    from anyface_pl.inference.model_paths import resolve_checkpoint_path

    checkpoint_path = resolve_checkpoint_path(model)
    if checkpoint_path.suffix.lower() == ".onnx":
        raise UserError(f"{checkpoint_path} is exported already. Pass its checkpoint as MODEL.")
    if output_path.suffix.lower() != ".onnx" or output_path.is_dir():
        raise UserError(f"--out {output_path} is invalid. Pass a file name that ends in .onnx.")

    from anyface_pl.export.runner import export_checkpoint

    report = export_checkpoint(
        checkpoint_path,
        output_path,
        calibration_dataset=calibration_dataset,
        calibration_image_count=calibration_image_count,
        trust=trust or (),
    )
    print(report)
    print(f"Wrote {output_path} ({output_path.stat().st_size / 1e6:.1f} MB).")
