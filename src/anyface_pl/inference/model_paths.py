"""Resolving a model name to a file: local, bundled, or in a Hugging Face repository."""

import ctypes
import os
import re
import sys
from pathlib import Path

from anyface_pl.core.errors import UserError

BUNDLED_DETECTOR_STEM = Path(__file__).parents[1] / "weights" / "anyface_swift"
BUNDLED_EMBEDDER_NAME = "anyface_embedder"

_MODEL_SUFFIXES = (".onnx", ".ckpt")
_HUB_ID_PATTERN = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w.-]+))?(/(?P<filename>.+))?"
)


def resolve_model_path(
    model: str | os.PathLike[str] | None, suffixes: tuple[str, ...] = _MODEL_SUFFIXES
) -> Path:
    """Return the local path of a model, downloading it if it is a hub id.

    Args:
        model: a path, a run directory, a bundled model's name or a hub id. None is the bundled
            detector.
        suffixes: the acceptable formats of a bundled or hub model, in order of preference.

    Returns:
        A file, or the directory of MTCNN's pretrained weights.
    """
    bundled_names = (BUNDLED_DETECTOR_STEM.name, BUNDLED_EMBEDDER_NAME)
    if model is None or (model in bundled_names and _find_local_model(Path(model)) is None):
        stem = BUNDLED_DETECTOR_STEM.with_name(str(model or BUNDLED_DETECTOR_STEM.name))
        for suffix in suffixes:
            if stem.with_suffix(suffix).is_file():
                return stem.with_suffix(suffix)
        raise UserError(
            f"The bundled model {stem}{suffixes[0]} is missing from this installation. Pass a "
            "checkpoint or an .onnx file."
        )
    path = Path(model).expanduser()
    if local_path := _find_local_model(path):
        return local_path
    if path.is_dir():
        raise UserError(
            f"{model} is a directory with no best.ckpt. Pass a checkpoint or an .onnx file."
        )
    if isinstance(model, str) and (match := _HUB_ID_PATTERN.fullmatch(model.removeprefix("hf://"))):
        # A mistyped path must not be sent to the hub as a repository name.
        has_model_suffix = path.suffix in (*_MODEL_SUFFIXES, ".pt", ".py")
        resembles_path = match["filename"] or has_model_suffix or path.parent.exists()
        if model.startswith("hf://") or not resembles_path:
            return _download_model(suffixes=suffixes, **match.groupdict())
    raise UserError(
        f"{model} does not exist. Pass a checkpoint, an .onnx file, or a Hugging Face repository "
        "as hf://owner/name."
    )


def resolve_model_path_for_device(
    model: str | os.PathLike[str] | None, device: str, half: bool = False
) -> Path:
    """Resolve `model`, preferring a checkpoint to ONNX on a GPU and in half precision."""
    has_several_formats = model is None or _find_local_model(Path(model).expanduser()) is None
    uses_gpu = device.startswith("cuda") or (
        device == "auto" and has_several_formats and _is_cuda_available()
    )
    return resolve_model_path(model, _MODEL_SUFFIXES[::-1] if half or uses_gpu else _MODEL_SUFFIXES)


def resolve_checkpoint_path(model: str | os.PathLike[str]) -> Path:
    """Resolve `model`, selecting the checkpoint of a bundled or hub model."""
    return resolve_model_path(model, (".ckpt",))


def _find_local_model(path: Path) -> Path | None:
    if path.is_file() or (path / "pnet.pt").is_file():
        return path
    return path / "best.ckpt" if (path / "best.ckpt").is_file() else None


def _is_cuda_available() -> bool:
    """Return whether CUDA is available, without importing torch if there is no NVIDIA driver."""
    if "torch" not in sys.modules:
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return False
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            return False
    import torch

    return torch.cuda.is_available()


def _download_model(
    repository: str, revision: str | None, filename: str | None, suffixes: tuple[str, ...]
) -> Path:
    if filename and Path(filename).suffix.lower() == ".py":
        raise UserError(
            f"{filename} in {repository} is Python code, which is never run from the hub. "
            "Download and review it, then pass the local file."
        )
    from huggingface_hub import hf_hub_download

    filenames = [filename] if filename else [f"model{suffix}" for suffix in suffixes]
    for candidate in filenames:
        try:
            return Path(hf_hub_download(repository, candidate, revision=revision))
        except Exception as error:  # The hub's and its HTTP client's errors have no common base.
            reason = str(error).strip().partition("\n")[0]
    raise UserError(
        f"{repository} is not a local file, and {' or '.join(filenames)} could not be downloaded "
        f"from the Hugging Face repository of that name ({reason}). Check the name, or select a "
        "file as hf://owner/name/FILE."
    )
