"""The steps of `anyface export`: validation, export, verification, quantization and writing."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from google.protobuf.message import DecodeError

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import atomic_write
from anyface_pl.core.model_metadata import METADATA_KEY
from anyface_pl.export.onnx_export import export_onnx, verify_onnx_parity
from anyface_pl.models.checkpoint import load_network


def export_checkpoint(
    checkpoint_path: Path,
    output_path: Path,
    *,
    calibration_dataset: str | None = None,
    calibration_image_count: int = 64,
    trust: Sequence[str] = (),
) -> str:
    """Export a checkpoint. The file is verified in a temporary directory before it is written.

    Args:
        checkpoint_path: a detector or an embedder.
        output_path: the ONNX file. It may replace only an earlier export.
        calibration_dataset: the prepared dataset for int8 quantization, or None for float32.
        calibration_image_count: the number of its train images to calibrate on.
        trust: packages besides anyface_pl whose classes the checkpoint may instantiate.

    Returns:
        A report of the difference from PyTorch, and of the metrics before and after quantization.
    """
    _check_replaceable(output_path)
    if checkpoint_path.is_dir():
        raise UserError(f"{checkpoint_path} contains MTCNN weights, which cannot be exported.")
    network, metadata = load_network(checkpoint_path, trust=trust)
    if metadata.model_type not in ("detector", "embedder"):
        raise UserError(
            f"{checkpoint_path} has the model type {metadata.model_type!r}. Only one-stage "
            "detectors and embedders can be exported."
        )
    quantizer = None
    if calibration_dataset is not None:
        if metadata.model_type != "detector":
            raise UserError(f"--int8 is for detectors, and {checkpoint_path} is an embedder.")
        from anyface_pl.export.quantization import Int8Quantizer

        quantizer = Int8Quantizer(calibration_dataset, calibration_image_count)

    with TemporaryDirectory() as scratch_directory:
        scratch_path = Path(scratch_directory, output_path.name)
        export_onnx(network, metadata, scratch_path)
        max_error = verify_onnx_parity(network, scratch_path)
        report = f"Matches PyTorch on other input shapes (maximum difference {max_error:.1e})."
        if quantizer:
            report += f"\n{quantizer.quantize_file(scratch_path)}"
        _check_replaceable(output_path)
        with atomic_write(output_path) as temporary_path:
            shutil.copyfile(scratch_path, temporary_path)
    return report


def _check_replaceable(path: Path) -> None:
    if not path.exists() or not path.stat().st_size:
        return
    with suppress(DecodeError):
        model = onnx.load_model_from_string(path.read_bytes())
        if any(entry.key == METADATA_KEY for entry in model.metadata_props):
            return
    raise UserError(
        f"{path} was not written by anyface, so it will not be replaced. Move it, or choose "
        "another --out."
    )
