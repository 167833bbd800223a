"""Building a `Predictor` from a model name. Only checkpoints import torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.inference.backends.base import Backend
from anyface_pl.inference.backends.external_backend import (
    ExternalBackend,
    ExternalDetector,
    import_detector_module,
)
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.inference.model_paths import resolve_model_path_for_device
from anyface_pl.inference.predictor import Predictor

if TYPE_CHECKING:
    from torch import nn


def load(
    model: str | os.PathLike[str] | ExternalDetector | None = None,
    *,
    trust: Sequence[str] = (),
    device: str = "auto",
    half: bool = False,
    **settings: Any,
) -> Predictor:
    """Load a detector.

    Args:
        model: a checkpoint, a run directory, an `.onnx` file (exported, SCRFD or YuNet), a
            Hugging Face repository as `hf://owner/name[@revision][/file]`, or an
            `ExternalDetector` as an object or a `.py` file. None is the bundled model.
        trust: packages besides anyface_pl whose classes a checkpoint may instantiate.
        device: "cpu", "cuda" or "cuda:N". "auto" selects a GPU if one is available.
        half: run a checkpoint in 16-bit precision.
        **settings: fields of `InferenceConfig`, such as `threshold` or `size`.

    Returns:
        The model with those settings, ready to `predict`.
    """
    InferenceConfig(**settings)  # Reject invalid settings before the model is read.
    backend: Backend
    if model is None or isinstance(model, str | os.PathLike):
        path = resolve_model_path_for_device(model, device, half)
        backend, metadata = _load_backend(path, trust, device, half=half)
    else:
        if not callable(getattr(model, "detect", None)):
            raise UserError(
                f"model is a {type(model).__name__}. Pass a path, or an object with a "
                "detect(image, threshold) method."
            )
        backend = ExternalBackend(model, getattr(model, "__name__", type(model).__name__))
        metadata = backend.metadata
    default_config = InferenceConfig(largest_face=metadata.largest_face)
    return Predictor(backend, metadata, default_config).with_config(**settings)


def _load_backend(
    path: Path, trust: Sequence[str], device: str, *, half: bool
) -> tuple[Backend, ModelMetadata]:
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".py"):
        from anyface_pl.inference.backends.torch_backend import TorchBackend, move_to_device
        from anyface_pl.models.fusion import fuse_conv_bn

        module, metadata = load_torch_detector(path, trust)
        return TorchBackend(move_to_device(fuse_conv_bn(module), device), half=half), metadata
    if half:
        raise UserError(
            f"half=True needs a checkpoint, and the model is {path}. For a faster ONNX file, "
            "export with --int8."
        )
    if suffix == ".py":
        external_backend = ExternalBackend(import_detector_module(path), path.stem)
        return external_backend, external_backend.metadata

    from anyface_pl.inference.backends.baselines import load_baseline
    from anyface_pl.inference.backends.onnx_backend import OnnxBackend, create_session

    session = create_session(path, device)
    if METADATA_KEY not in session.get_modelmeta().custom_metadata_map:
        external_backend = ExternalBackend(load_baseline(path, device), path.stem)
        return external_backend, external_backend.metadata
    onnx_backend = OnnxBackend(path, device, session)
    _check_is_detector(onnx_backend.metadata, path)
    return onnx_backend, onnx_backend.metadata


def load_torch_detector(path: Path, trust: Sequence[str]) -> tuple[nn.Module, ModelMetadata]:
    """Return the detector and metadata of a checkpoint, or of a directory of MTCNN weights."""
    if path.is_dir():
        from anyface_pl.models.mtcnn.detector import load_pretrained_mtcnn

        return load_pretrained_mtcnn(path)
    from anyface_pl.models.checkpoint import load_network

    module, metadata = load_network(path, trust=trust)
    _check_is_detector(metadata, path)
    return module, metadata


def _check_is_detector(metadata: ModelMetadata, path: Path) -> None:
    if metadata.model_type in ("gate", "embedder"):
        raise UserError(
            f"{path} is not a face detector. Use it as `anyface identify --{metadata.model_type}`."
        )
