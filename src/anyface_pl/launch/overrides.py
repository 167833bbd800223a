"""Parsing and quoting of Hydra's command-line overrides."""

import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString

from anyface_pl.core.errors import UserError

# Keys whose values are paths or names, which may contain characters that Hydra's grammar reserves.
_VERBATIM_KEYS = (
    "run_dir",
    "init",
    "teacher",
    "data.mix",
    "data.root",
    "data.stage",
    "launcher.site",
)


@cache
def parse_override(argument: str) -> Override:
    """Parse one override. The jobs of a sweep share most overrides, so the result is cached."""
    return OverridesParser.create().parse_overrides([argument])[0]


def quote_override_value(value: object) -> str:
    """Return `value` as a quoted string of Hydra's override grammar."""
    return QuotedString(str(value), Quote.single).with_quotes()


def format_override_value(override: Override) -> str:
    """Return an override's value as text, without the grammar's quotes and escapes."""
    if override.is_delete():
        return "null"
    value = override.value()
    return value if isinstance(value, str) else override.get_value_element_as_str()


def format_command_line(overrides: Sequence[str]) -> str:
    """Return normalized overrides as shell words, without the quotes that paths do not need."""
    words = []
    for text in overrides:
        key = text.partition("=")[0]
        is_verbatim = key in _VERBATIM_KEYS
        words.append(
            f"{key}={format_override_value(parse_override(text))}" if is_verbatim else text
        )
    return shlex.join(words)


def normalize_overrides(arguments: Sequence[str], *, multirun: bool = False) -> list[str]:
    """Quote the paths in `arguments`, and map `hydra.launcher.KEY` to `launcher.KEY`.

    Args:
        arguments: Overrides as the user typed them.
        multirun: Whether a comma in a path that does not exist separates the values of a sweep.
    """
    overrides = []
    for argument in arguments:
        if argument.startswith("hydra.launcher."):
            argument = argument.removeprefix("hydra.")
        key, _, value = argument.partition("=")
        if key == "hydra/launcher":
            raise UserError(f"{argument} is not supported. Use launcher=local or launcher=slurm.")
        if argument == "hydra/sweeper=optuna":
            raise UserError(f"{argument} is not supported. Use search=optuna.")
        if key in _VERBATIM_KEYS and value not in ("", "null") and value[0] not in "'\"":
            is_sweep = multirun and "," in value and key != "run_dir" and not Path(value).exists()
            argument = argument if is_sweep else f"{key}={quote_override_value(value)}"
        overrides.append(argument)
    return overrides
