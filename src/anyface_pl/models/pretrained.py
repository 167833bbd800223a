"""Reading third-party weights without running any code that their file names."""

import hashlib
import io
import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from anyface_pl.core.errors import UserError

# Ultralytics pickles whole modules, with their training arguments and metrics. These names are
# resolved to `_InertObject` and are never imported.
_INERT_NAME_PREFIXES = (
    "ultralytics.",
    "torch.nn.modules.",
    "dill._dill.",
    "numpy.",
    "pathlib.",
    "argparse.Namespace",
    "types.SimpleNamespace",
)
_LEGACY_FORMAT_MAGIC = b"\x80\x02\x8a\x0a"
# PyTorch reads the format of versions before 1.6 only by running the file's pickle, so that format
# is accepted only for pnet.pt, rnet.pt and onet.pt of facenet-pytorch 2.6.0.
_TRUSTED_SHA256_DIGESTS = {
    "a2a71925e0b9996a42f63e47efc1ca19043e69558b5c523b978d611dfae49c8f",
    "bbb937de72efc9ef83b186c49f5f558467a1d7e3453a8ece0d71a886633f6a86",
    "165bfbe42940416ccfb977545cf0e976d5bf321f67083ae2aaaa5c764280118d",
}


class _InertObject:
    """A stub for a pickled object, which only records its state."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _get_inert_class(name: str) -> type[_InertObject]:
    """Replace dill's `_load_type`, whose result the pickle calls."""
    return _InertObject


def read_pretrained_contents(path: Path) -> Any:
    """Read a `.pt`, `.pth` or `.safetensors` file onto the CPU. Pickled modules become stubs."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with path.open("rb") as file:
            if file.read(len(_LEGACY_FORMAT_MAGIC)) == _LEGACY_FORMAT_MAGIC:
                return _read_legacy_file(path)
        global_names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        if unknown_names := [
            name for name in global_names if not name.startswith(_INERT_NAME_PREFIXES)
        ]:
            raise UserError(
                f"{path} was not loaded, because its pickle names {', '.join(unknown_names)}, "
                "which could run code. Pass a file that contains only a state dict."
            )
        stubs: list[Any] = [
            (_get_inert_class if name == "dill._dill._load_type" else _InertObject, name)
            for name in global_names
        ]
        with torch.serialization.safe_globals(stubs):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError, EOFError, RuntimeError, ValueError) as error:
        raise UserError(
            f"{path} is corrupt, or is not a weights file ({type(error).__name__}). Pass a file "
            "that torch.save or safetensors wrote."
        ) from None


def read_pretrained_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict in a file: a plain one, or that of a pickled module or checkpoint."""
    contents = read_pretrained_contents(path)
    for key in ("ema", "model", "state_dict"):
        if isinstance(contents, dict) and isinstance(contents.get(key), dict | _InertObject):
            contents = contents[key]
    if isinstance(contents, _InertObject):
        contents = _collect_module_tensors(contents)
    items = contents.items() if isinstance(contents, dict) else ()
    return {str(key): value.detach() for key, value in items if isinstance(value, Tensor)}


def _read_legacy_file(path: Path) -> Any:
    contents = path.read_bytes()
    if hashlib.sha256(contents).hexdigest() not in _TRUSTED_SHA256_DIGESTS:
        raise UserError(
            f"{path} is in the format of PyTorch before 1.6, which can run code when it is read. "
            "If you trust the file, convert it: "
            "torch.save(torch.load(OLD, map_location='cpu', weights_only=False), NEW)"
        )
    return torch.load(io.BytesIO(contents), map_location="cpu", weights_only=False)


def _collect_module_tensors(root: _InertObject) -> dict[str, Any]:
    """Return the parameters and buffers of a stubbed `nn.Module` tree, by state dict key."""
    tensors: dict[str, Any] = {}
    visited_ids: set[int] = set()
    pending_modules: list[tuple[str, Any]] = [("", root)]
    while pending_modules:
        prefix, module = pending_modules.pop()
        if not isinstance(module, _InertObject) or id(module) in visited_ids:
            continue
        visited_ids.add(id(module))
        state = module.state if isinstance(module.state, dict) else {}
        parameters, buffers, children = (
            members if isinstance(members := state.get(key), dict) else {}
            for key in ("_parameters", "_buffers", "_modules")
        )
        tensors |= {f"{prefix}{name}": tensor for name, tensor in {**parameters, **buffers}.items()}
        pending_modules += [
            (f"{prefix}{name}.", child) for name, child in reversed(children.items())
        ]
    return tensors
