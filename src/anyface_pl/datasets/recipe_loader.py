"""Loading of bundled and user-written recipes, with command-line overrides."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from anyface_pl.core.errors import UserError, check_format_version
from anyface_pl.core.file_io import get_resource_directory
from anyface_pl.datasets.recipe import FORMAT_VERSION, Recipe
from anyface_pl.datasets.structured_files import read_yaml
from anyface_pl.datasets.text_parsing import read_lines


def list_bundled_recipes() -> list[str]:
    """Return the names of the recipes in `data_prep/`."""
    return sorted(path.stem for path in get_resource_directory("data_prep").glob("*.yaml"))


def load_recipe(name: str, overrides: dict[str, Any] | None = None) -> Recipe:
    """Load and validate a recipe.

    Args:
        name: The name of a bundled recipe, or the path of a YAML file.
        overrides: Nested values that replace the file's. The key "read" applies to every reader.
    """
    path = _resolve_recipe_path(name)
    document, overrides = read_yaml(path), dict(overrides or {})
    version = document.get("format", FORMAT_VERSION)
    check_format_version(
        int(version) if str(version).isdecimal() else version, FORMAT_VERSION, path
    )
    readers = document["read"] if isinstance(document.get("read"), list) else [document.get("read")]
    if not all(isinstance(reader, dict) for reader in readers):
        raise UserError(
            f"{path} is not a recipe: it needs a section such as `read: {{reader: table}}`."
            + (f" For a YOLO dataset, run `anyface prepare yolo {path}`." * ("names" in document))
        )
    reader_overrides = overrides.pop("read", {})
    document = _merge_values(document, overrides)
    document["read"] = [_merge_values(reader, reader_overrides) for reader in readers]
    try:
        return Recipe.model_validate(document)
    except UserError as error:  # Raised by the index validation of `LandmarkScheme`.
        raise UserError(f"{_find_key_location(path, ['scheme'])}: {error}") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        keys = [key for key in first_error["loc"] if isinstance(key, str) and key.isidentifier()]
        is_unknown_key = first_error["type"] == "extra_forbidden"
        cause = (
            "unknown key" if is_unknown_key else first_error["msg"].removeprefix("Value error, ")
        )
        raise UserError(
            f"{_find_key_location(path, keys)}: {'.'.join(keys) or 'recipe'}: {cause}. "
            "Correct the recipe, or the option that sets this key."
        ) from None


def _resolve_recipe_path(name: str) -> Path:
    bundled_names, normalized_name = list_bundled_recipes(), name.lower().replace("-", "_")
    if normalized_name in bundled_names:
        return get_resource_directory("data_prep") / f"{normalized_name}.yaml"
    if Path(name).is_file():
        return Path(name)
    suggestions = get_close_matches(normalized_name, bundled_names, 1)
    raise UserError(
        f"{name} is neither a recipe file nor a known dataset or format. "
        + (f"Did you mean {suggestions[0]}? " if suggestions else "")
        + f"Known names: {', '.join(bundled_names)}."
    )


def _find_key_location(path: Path, keys: list[str]) -> str:
    """Return "FILE, line N" for nested keys, or "FILE" if a text search does not find them."""
    lines, line_index = list(read_lines(path)), -1
    for key in keys:
        candidates = range(max(line_index, 0), len(lines))
        line_index = next((index for index in candidates if f"{key}:" in lines[index]), -1)
        if line_index < 0:
            break
    return f"{path}, line {line_index + 1}" if line_index >= 0 else str(path)


def _merge_values(base: Any, overrides: Any) -> Any:
    """Merge nested mappings. A list of names in `base` is a mapping without options."""
    if isinstance(base, list) and isinstance(overrides, dict):
        base = dict.fromkeys(map(str, base))
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merge_values(base.get(key), value) for key, value in overrides.items()}
