"""JSON, XML and YAML files, parsed within size and nesting limits."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.text_parsing import make_encoding_error, read_head, read_lines

type JsonObject = dict[str, Any]

MAX_DOCUMENT_BYTES = 1 << 30
MAX_YAML_BYTES = 1 << 20
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 200_000


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raise a `UserError` if the file is larger than `max_bytes`."""
    if (size := path.stat().st_size) > max_bytes:
        raise UserError(
            f"{path} has {size:,} bytes, over the limit of {max_bytes:,} for this type of file. "
            "Check that it is the right file, or divide it into several."
        )


def read_json(path: Path) -> Any:
    """Parse a UTF-8 JSON file of at most `MAX_DOCUMENT_BYTES`."""
    check_file_size(path, MAX_DOCUMENT_BYTES)
    if "\0" in read_head(path):
        raise make_encoding_error(path)
    try:
        return json.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise make_encoding_error(path) from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}. Export it again.") from None
    except RecursionError:
        raise UserError(
            f"{path} exceeds the JSON parser's nesting limit. Check that it is a label file."
        ) from None


def read_xml(path: Path) -> ElementTree.Element:
    """Parse an XML file of at most `MAX_DOCUMENT_BYTES`, and return its root element."""
    check_file_size(path, MAX_DOCUMENT_BYTES)
    if read_head(path).startswith("\0\0"):
        raise make_encoding_error(path)
    try:
        return ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML: {error}. Correct it.") from None


class _StringLoader(yaml.SafeLoader):
    """Loads scalars such as `no`, `on` and `007` as strings, since they are codes and names."""


for _tag in ("bool", "int", "float", "timestamp"):
    _StringLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def read_yaml(path: Path) -> dict[str, Any]:
    """Parse a YAML mapping in which every scalar is a string or None.

    Raises:
        UserError: The file is invalid, repeats a key, or exceeds a size or nesting limit.
    """
    check_file_size(path, MAX_YAML_BYTES)
    try:
        loader = _StringLoader("".join(read_lines(path)))
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path} must contain lines of the form `key: value`.")
        _validate_yaml_nodes(root, path)
        return loader.construct_document(root)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise _make_depth_error(path) from None


def _validate_yaml_nodes(root: yaml.Node, path: Path) -> None:
    """Reject repeated keys, and documents that exceed `MAX_YAML_DEPTH` or `MAX_YAML_VALUES`."""
    # An alias is counted each time that it is expanded.
    pending_nodes, value_count = [(root, 1)], 0
    while pending_nodes:
        node, depth = pending_nodes.pop()
        value_count += 1
        if depth > MAX_YAML_DEPTH:
            raise _make_depth_error(path)
        if value_count > MAX_YAML_VALUES:
            raise UserError(f"{path} exceeds the limit of {MAX_YAML_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            pending_nodes += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            keys = set()
            for key, child in node.value:
                if not isinstance(key, yaml.ScalarNode) or key.value in keys:
                    problem = f"repeats the key {key.value!r}" if key.id == "scalar" else "no key"
                    raise UserError(
                        f"{path}, line {key.start_mark.line + 1}: {problem}. "
                        "Write each key once, as plain text."
                    )
                keys.add(key.value)
                pending_nodes.append((child, depth + 1))


def _make_depth_error(path: Path) -> UserError:
    return UserError(f"{path} exceeds the limit of {MAX_YAML_DEPTH} levels of nesting.")


@contextmanager
def report_malformed_structure(location: object, format_title: str) -> Iterator[None]:
    """Convert the errors that a missing key or a value of the wrong type causes to `UserError`."""
    try:
        yield
    except KeyError as error:
        raise UserError(
            f"{location} lacks the key {error} that the {format_title} format requires. "
            "Export it again."
        ) from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise UserError(
            f"{location} does not follow the {format_title} format ({error}). Export it again."
        ) from None


def extract_scalar_fields(mapping: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the strings, numbers and booleans of a JSON object as text, with lowercase keys."""
    return {
        key.lower(): str(value)
        for key, value in (mapping or {}).items()
        if isinstance(value, str | int | float)
    }
