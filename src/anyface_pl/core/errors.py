"""The exception for errors that users can fix, and checks that raise it."""

from collections.abc import Mapping
from typing import Any


class UserError(Exception):
    """An error that the user can fix. Its message names the file, the cause and the remedy."""


def check_format_version(version: object, supported_version: int, source: object) -> None:
    """Raise `UserError` if `version`, read from the file `source`, is not `supported_version`."""
    if version != supported_version:
        raise UserError(
            f"{source} has format version {version}, and this release reads version "
            f"{supported_version}. Upgrade anyface_pl."
        )


def get_choice[Choice](key: str, name: Any, choices: Mapping[str, Choice]) -> Choice:
    """Return `choices[name]`, or raise a `UserError` that lists the valid values of `key`."""
    if not isinstance(name, str) or name not in choices:
        raise UserError(f"{key}={name} is not known. Choose from {', '.join(choices)}.")
    return choices[name]
