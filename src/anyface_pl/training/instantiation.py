"""Instantiation of the loss and optimizer configs that a checkpoint's hyperparameters contain.

`hydra.utils.instantiate` calls any function that a config names, so a checkpoint could run
arbitrary code through it.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any

from anyface_pl.core.errors import UserError
from anyface_pl.models.builder import TARGET_KEY

_ALLOWED_MODULES = (
    "anyface_pl.losses",
    "anyface_pl.training.muon",
    "anyface_pl.training.optimizer",
    "timm.optim",
    "torch.nn",
    "torch.optim",
    "torchvision.ops",
)
_HYDRA_KEYS = (TARGET_KEY, "_partial_", "_convert_", "_recursive_")


def instantiate_config(config: Any, trust: Collection[str]) -> Any:
    """Instantiate every `_target_` node of `config`, with Hydra's meaning of `_partial_`.

    Args:
        config: plain containers and scalars.
        trust: top-level packages that may be named besides losses, layers and optimizers.
    """
    if isinstance(config, list):
        return [instantiate_config(item, trust) for item in config]
    if not isinstance(config, Mapping):
        return config
    arguments = {
        key: instantiate_config(value, trust)
        for key, value in config.items()
        if key not in _HYDRA_KEYS
    }
    if TARGET_KEY not in config:
        return arguments
    target = _import_target(config[TARGET_KEY], (*_ALLOWED_MODULES, *trust))
    return partial(target, **arguments) if config.get("_partial_") else target(**arguments)


def _import_target(path: str, allowed_modules: Collection[str]) -> Callable[..., Any]:
    def require_allowed(name: str) -> None:
        if not f"{name}.".startswith(tuple(f"{module}." for module in allowed_modules)):
            raise UserError(
                f"The config names {path}, and instantiating it would run code of {name}. If you "
                f"trust that package, pass trust=[{name.partition('.')[0]!r}]."
            )

    require_allowed(path)
    try:
        target = resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"_target_={path} cannot be imported: {error}") from error
    if path.partition(".")[0] not in allowed_modules:
        # An allowed module also has, as attributes, all the modules that it imports.
        require_allowed(getattr(target, "__module__", None) or "builtins")
    return target
