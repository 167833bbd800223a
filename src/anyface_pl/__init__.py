"""Face detection and analysis: `load(model).predict(image)`, and `build_experiment(overrides)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyface_pl.core.errors import UserError
    from anyface_pl.core.faces import Faces
    from anyface_pl.inference.model_loader import load
    from anyface_pl.launch.components import build_experiment

__all__ = ["Faces", "UserError", "build_experiment", "load"]

# Imported on first access, so that `anyface --help` imports neither NumPy nor torch.
_EXPORT_MODULES = {
    "Faces": "core.faces",
    "UserError": "core.errors",
    "build_experiment": "launch.components",
    "load": "inference.model_loader",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
