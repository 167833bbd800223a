"""Construction of networks from plain configs, importing trusted packages only."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from torch import nn

from anyface_pl.core.errors import UserError

TARGET_KEY = "_target_"


def build_module(
    config: dict[str, Any], *, trust: Sequence[str] = (), **extra_arguments: Any
) -> Any:
    """Instantiate the `nn.Module` that a config names under `_target_`.

    Args:
        config: The class path and the constructor arguments. A nested config with a `_target_`
            is passed as a factory, so that the parent can add arguments such as channel counts.
        trust: The top-level packages, besides `anyface_pl`, that may be imported.
        **extra_arguments: Further constructor arguments of the outermost module.

    Returns:
        The module.

    Raises:
        UserError: A class is untrusted or missing, or its arguments do not match its signature.
            An exception raised inside a constructor propagates unchanged.
    """
    return _make_factory(config, {"anyface_pl", *trust})(**extra_arguments)


def make_module_config(module_class: type[nn.Module], **arguments: Any) -> dict[str, Any]:
    """Return the config from which `build_module` constructs `module_class(**arguments)`."""
    return {TARGET_KEY: f"{module_class.__module__}.{module_class.__name__}", **arguments}


def collect_packages(config: dict[str, Any]) -> set[str]:
    """Return the top-level packages of every `_target_` in a nested config."""
    packages = {_get_package(config[TARGET_KEY])} if TARGET_KEY in config else set()
    for value in config.values():
        if isinstance(value, dict):
            packages |= collect_packages(value)
    return packages


def _get_package(dotted_path: str) -> str:
    return dotted_path.partition(".")[0]


def _make_factory(config: dict[str, Any], trusted_packages: set[str]) -> Callable[..., nn.Module]:
    arguments = {key: value for key, value in config.items() if key != TARGET_KEY}
    for key, value in arguments.items():
        if isinstance(value, dict) and TARGET_KEY in value:
            arguments[key] = _make_factory(value, trusted_packages)
    class_path = str(config[TARGET_KEY])
    module_class = _import_module_class(class_path, trusted_packages)

    def construct_module(*positional_arguments: Any, **keyword_arguments: Any) -> nn.Module:
        try:
            return module_class(*positional_arguments, **(arguments | keyword_arguments))
        except TypeError as error:
            # Argument binding fails before the constructor's frame is added to the traceback.
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise UserError(f"{class_path} cannot be built from its config: {error}") from None

    return construct_module


def _import_module_class(class_path: str, trusted_packages: set[str]) -> type[nn.Module]:
    package = _get_package(class_path)
    if package not in trusted_packages:
        raise UserError(
            f"This model is built from {class_path}, and loading it would run that package's code. "
            f"If you trust it, pass trust=[{package!r}] in Python or --trust {package}."
        )
    module_path, _, class_name = class_path.rpartition(".")
    try:
        python_module = import_module(module_path or class_name)
    except ModuleNotFoundError as error:
        if not f"{class_path}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its imports failed.
        raise UserError(f"_target_={class_path} cannot be imported: {error}.") from None
    module_class = getattr(python_module, class_name, None)
    if module_class is None:
        raise UserError(
            f"_target_={class_path} cannot be imported: {python_module.__name__} does not define "
            f"{class_name}."
        )
    # A trusted module also exposes the names that it imports from other packages.
    if not (
        isinstance(module_class, type)
        and issubclass(module_class, nn.Module)
        and _get_package(module_class.__module__) in trusted_packages
    ):
        raise UserError(
            f"_target_={class_path} is not a network component: it must be a torch.nn.Module "
            "subclass that a trusted package defines."
        )
    return module_class
