"""Validation of a composed config against `ConfigSchema` and the signature of each `_target_`."""

import inspect
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_schema import ConfigSchema, TrainerSchema

_HYDRA_KEYS = ("_target_", "_partial_", "_recursive_", "_convert_", "_args_")
_TRAINER_TARGET = "lightning.Trainer"


class Violation(NamedTuple):
    """A config value that is invalid, and the requirement that it violates."""

    key: str
    value: Any
    reason: str

    def format_message(self) -> str:
        """Return a sentence that names the key, the value and the requirement."""
        return f"{self.key}={self.value!r:.200} is invalid: {self.reason}."


class _Parameters(NamedTuple):
    """The keyword parameters of a callable, each with its annotation or `Any`."""

    annotations: dict[str, Any]
    accepts_any_keyword: bool


def validate_config(config: Mapping[str, Any], references: Mapping[str, str]) -> None:
    """Check the type and range of every value, importing each `_target_`.

    Args:
        config: The resolved config.
        references: For each key that is an interpolation, the key that it refers to. A message
            names the latter, which is the one that the user sets.

    Raises:
        UserError: With one line for each invalid key.
    """
    violations = []
    try:
        ConfigSchema.model_validate(config)
    except ValidationError as error:
        violations += list_violations(error, config)
    # The schema has the other Trainer arguments, and "auto" is a precision specific to anyface_pl.
    trainer_arguments = {
        key: value
        for key, value in config["trainer"].items()
        if key not in TrainerSchema.model_fields and (key, value) != ("precision", "auto")
    }
    trainer_node = {"_target_": _TRAINER_TARGET, **trainer_arguments}
    violations += _iter_violations({**config, "trainer": trainer_node}, "")
    violations += _iter_violations(config["trainer"].get("profiler"), "trainer.profiler")

    messages: dict[str, str] = {}
    for violation in violations:
        key = _follow_references(violation.key, references)
        messages.setdefault(key, violation._replace(key=key).format_message())
    if messages:
        raise UserError("\n".join(messages.values()))


def list_violations(error: ValidationError, node: Any, prefix: str = "") -> list[Violation]:
    """Convert pydantic's errors for `node` into one violation for each dotted key."""
    reasons: dict[str, list[str]] = {}
    values = {}
    for detail in error.errors():
        key, value = prefix, node
        # A location also names the members of a union, which are not keys.
        for part in detail["loc"]:
            if isinstance(value, Mapping) and (part in value or detail["type"] == "missing"):
                key, value = f"{key}.{part}".lstrip("."), value.get(part)
        reason = detail["msg"].removeprefix("Value error, ")
        if reasons.setdefault(key, []):
            reason = reason.removeprefix("Input should be ")
        reasons[key].append(reason.replace("Input should", "it must"))
        values[key] = value
    return [
        Violation(key, values[key], ", or ".join(dict.fromkeys(reasons[key]))) for key in values
    ]


def _iter_violations(node: Any, key: str) -> Iterator[Violation]:
    if isinstance(node, float) and math.isnan(node):
        yield Violation(key, node, "it must not be NaN")
    elif isinstance(node, list):
        for index, item in enumerate(node):
            yield from _iter_violations(item, f"{key}.{index}")
    elif isinstance(node, Mapping):
        if "_target_" in node:
            yield from _iter_argument_violations(node, key)
        for name, child in node.items():
            yield from _iter_violations(child, f"{key}.{name}".lstrip("."))


def _iter_argument_violations(node: Mapping[str, Any], key: str) -> Iterator[Violation]:
    target = str(node["_target_"])
    function = _import_target(target)
    if function is None:
        yield Violation(f"{key}._target_", target, "it cannot be imported; check the path")
        return
    parameters = _inspect_parameters(function)
    # Other packages' annotations are not written for validation, so pydantic's lax mode applies.
    is_strict = target.startswith("anyface_pl.")
    for name, value in node.items():
        if name in _HYDRA_KEYS:
            continue
        if name not in parameters.annotations:
            if not parameters.accepts_any_keyword:
                yield Violation(f"{key}.{name}", value, f"{target} has no parameter {name}")
            continue
        # In JSON mode, a list is a valid tuple and a string a valid path, as they are in YAML.
        value_json = json.dumps(value, default=str)
        is_instantiated = '"_target_"' in value_json
        adapter = None if is_instantiated else _make_type_adapter(function, name)
        if adapter is None or (value is None and not is_strict):
            continue
        try:
            adapter.validate_json(value_json, strict=is_strict)
        except ValidationError as error:
            yield from list_violations(error, value, f"{key}.{name}")


def _import_target(target: str) -> Callable[..., Any] | None:
    """Return the callable at a dotted path, or None. Errors inside its module propagate."""
    parts = target.split(".")
    resolved: Any = None
    if not all(part.isidentifier() for part in parts):
        return None
    try:
        for index, part in enumerate(parts):
            if index and hasattr(resolved, part):
                resolved = getattr(resolved, part)
            else:
                resolved = import_module(".".join(parts[: index + 1]))
    except ModuleNotFoundError as error:
        if f"{target}.".startswith(f"{error.name}."):
            return None
        raise
    return resolved if callable(resolved) else None


@cache
def _inspect_parameters(target: Callable[..., Any]) -> _Parameters:
    """Collect the parameters of `target`, following `**kwargs` to base class constructors."""
    if inspect.isclass(target):
        functions = _list_overrides(target, "__init__")
    elif inspect.ismethod(target) and inspect.isclass(owner := target.__self__):
        functions = _list_overrides(owner, target.__name__) + _list_overrides(owner, "__init__")
    else:
        functions = [target]

    annotations: dict[str, Any] = {}
    for function in functions:
        try:
            parameters = inspect.signature(function).parameters.values()
            type_hints = get_type_hints(function, include_extras=True)
        except NameError, TypeError, ValueError:
            break  # A built-in, or an annotation that is imported only under TYPE_CHECKING.
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                annotations.setdefault(parameter.name, type_hints.get(parameter.name, Any))
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            # Another package's constructor may consume keywords that it does not forward.
            is_complete = function is functions[0] or target.__module__.startswith("anyface_pl.")
            return _Parameters(annotations, accepts_any_keyword=not is_complete)
    return _Parameters(annotations, accepts_any_keyword=True)


def _list_overrides(owner: type, method_name: str) -> list[Callable[..., Any]]:
    """Return each definition of a method, from `owner` up to but excluding `object`."""
    bases = (base for base in owner.__mro__[:-1] if method_name in vars(base))
    return [getattr(base, method_name) for base in bases]


@cache
def _make_type_adapter(target: Callable[..., Any], name: str) -> TypeAdapter[Any] | None:
    annotation = _inspect_parameters(target).annotations[name]
    # A dataclass or a pydantic model rejects a config, and other classes need arbitrary types.
    for config in (ConfigDict(arbitrary_types_allowed=True), None):
        with suppress(PydanticUserError, SchemaError):
            return TypeAdapter(annotation, config=config)
    return None


def _follow_references(key: str, references: Mapping[str, str]) -> str:
    """Map a key such as `module.optimizer.lr` to the key that defines its value, `optim.lr`."""
    for alias, source in references.items():
        if f"{key}.".startswith(f"{alias}."):
            return _follow_references(source + key.removeprefix(alias), references)
    return key
