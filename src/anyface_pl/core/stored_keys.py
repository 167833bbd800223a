"""Explicit mappings between dataclass fields and the keys of stored files.

Each stored class declares a `{field name: stored key}` table, so that renaming a field cannot
change a file format.
"""

from collections.abc import Mapping
from typing import Any


def serialize_fields(instance: object, stored_keys: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of `instance` under their stored keys."""
    return {key: getattr(instance, field_name) for field_name, key in stored_keys.items()}


def deserialize_fields(
    payload: Mapping[str, Any], stored_keys: Mapping[str, str]
) -> dict[str, Any]:
    """Return constructor arguments for the stored keys that `payload` contains."""
    return {field_name: payload[key] for field_name, key in stored_keys.items() if key in payload}
