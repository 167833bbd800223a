"""Path patterns, path templates, and the split names that paths contain."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from string import Formatter

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import IMAGE_SUFFIXES

SPLITS = ("train", "dev", "val", "test")

_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    "dev": "dev",
}
# Words that accompany a split in a name, as in obj_valid_data, WIDER_val or autosplit_val.txt.
_QUALIFIER = re.compile(
    r"obj|data(set)?|set|(auto)?split|list|images?|imgs?|labels?|annotations?|wider|\d*"
)
_WORD_SEPARATOR = re.compile(r"[_\-. ]")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        regex = ""
        for literal, field_name, field_regex, _ in Formatter().parse(pattern):
            regex += re.escape(literal).replace(r"\*", "[^/]*")
            if field_name:
                regex += f"(?P<{field_name}>{field_regex or '[^/]+?'})"
            elif field_name is not None:
                regex += f"(?:{field_regex})"
        return re.compile(f"(?:^|/){regex}$", re.IGNORECASE)
    except (ValueError, re.error) as error:
        raise UserError(f"{pattern!r} is not a valid path pattern: {error}.") from None


def match_pattern(pattern: str, path: str | Path) -> dict[str, str] | None:
    """Match a path pattern against the end of `path`, ignoring letter case.

    Args:
        pattern: `*` matches any part of a name, `{age}` captures a field, `{age:REGEX}` captures
            a field that matches the expression, and `{:REGEX}` matches without capturing.
        path: The path to match.

    Returns:
        The captured fields by lowercase name, or None if the pattern does not match.
    """
    match = _compile_pattern(pattern).search(str(path).replace(os.sep, "/"))
    if match is None:
        return None
    return {name.lower(): value or "" for name, value in match.groupdict().items()}


def fill_template(template: str, fields: Mapping[str, str], location: str) -> str:
    """Replace each `{name}` in `template` by that field. An error message cites `location`."""
    try:
        return re.sub(r"\{([^{}]+)\}", lambda match: fields[match[1].lower()], template)
    except KeyError as error:
        raise UserError(
            f"{location}: the template {template!r} requires the field {error}. "
            f"Available fields: {', '.join(fields) or 'none'}."
        ) from None


def has_image_suffix(name: str | Path) -> bool:
    """Return whether a file name ends in the suffix of a supported image format."""
    return "." + str(name).rpartition(".")[2].lower() in IMAGE_SUFFIXES


def remove_image_suffix(name: str) -> str:
    """Return `name` without its image suffix, if it has one."""
    return name.rpartition(".")[0] if has_image_suffix(name) else name


@lru_cache(4096)
def parse_split_name(name: str) -> str | None:
    """Return the split for a name such as "Validation", "train2017" or "obj_valid_data"."""
    words = [word for word in _WORD_SEPARATOR.split(name.lower()) if not _QUALIFIER.fullmatch(word)]
    return _SPLIT_BY_WORD.get(words[0].rstrip("0123456789")) if len(words) == 1 else None


def parse_sibling_splits(names: Iterable[str]) -> dict[str, str]:
    """Map the names of sibling directories, or of sibling lists, to their splits.

    A name with a prefix or suffix, such as "faces_val", is mapped only if `names` contains two
    different splits. Unless one of those is train, their affixes must be equal, so that
    "Val_Kilmer" beside "Dev_Patel" is not mapped.
    """
    exact_splits, affixed_splits, affixes = {}, {}, {}
    for name in names:
        words = _WORD_SEPARATOR.split(_CAMEL_CASE_BOUNDARY.sub("_", name).lower())
        word_splits = set(filter(None, map(parse_split_name, words)))
        if split := parse_split_name(name):
            exact_splits[name] = split
        elif len(word_splits) == 1:
            affixed_splits[name] = word_splits.pop()
            affixes[name] = tuple(word for word in words if not parse_split_name(word))
    splits = {*exact_splits.values(), *affixed_splits.values()}
    is_related = "train" in splits or len(set(affixes.values())) == 1
    return exact_splits | affixed_splits if len(splits) > 1 and is_related else exact_splits


def find_directory_split(relative_path: str) -> str | None:
    """Return the split of the first directory in a POSIX file path that is named after one."""
    return next(filter(None, map(parse_split_name, relative_path.split("/")[:-1])), None)


def find_split_word(label_path: Path) -> str:
    """Return the word of a file name that names a split ("val2017" in instances_val2017.json)."""
    words = _WORD_SEPARATOR.split(label_path.stem)
    return next((word for word in words if parse_split_name(word)), "")
