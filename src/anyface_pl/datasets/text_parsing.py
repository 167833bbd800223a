"""Lines and numbers of label files, with error messages that name the file and line."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from anyface_pl.core.errors import UserError

MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "nan", "none", "null"})
"""Lowercase spellings of a missing value."""
MAX_LINE_LENGTH = 16 << 20
MAX_MAGNITUDE = 1e30
"""The largest accepted absolute value of a number. Sums of such values still fit in float32."""

_HEAD_LENGTH = 16 << 10


def normalize_text(text: str) -> str:
    """Return `text` in Unicode NFC form, stripped, with each whitespace run as one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def make_encoding_error(path: Path) -> UserError:
    """Return the error for a text file that is binary or has another encoding."""
    return UserError(f"{path} is not UTF-8 text, or contains NUL bytes. Save it as UTF-8.")


def read_head(path: Path) -> str:
    """Return the start of a file as text, to detect its format. Any bytes are accepted."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD_LENGTH)


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, with their line endings.

    Raises:
        UserError: The file is not UTF-8 text, or a line exceeds `MAX_LINE_LENGTH` characters.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise UserError(
                        f"{path} has a line longer than the limit of {MAX_LINE_LENGTH:,} "
                        "characters. Check that it is a label file."
                    )
                if "\0" in line:
                    raise make_encoding_error(path)
                yield line
    except UnicodeDecodeError:
        raise make_encoding_error(path) from None


def iter_nonblank_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the location ("FILE, line N") and the stripped text of each non-blank line."""
    for line_number, line in enumerate(read_lines(path), 1):
        if text := line.strip():
            yield f"{path}, line {line_number}", text


def parse_float(text: object, location: str) -> float:
    """Return a string or a JSON value as a finite float, or raise an error citing `location`."""
    try:
        value = float(text)  # type: ignore[arg-type]
    except ValueError, TypeError, OverflowError:
        value = math.nan
    if not abs(value) < MAX_MAGNITUDE:
        raise UserError(f"{location}: {text!r:.80} is not a number. Write it like 12 or 12.5.")
    return value


def parse_floats(cells: Sequence[object], location: str, *allowed_counts: int) -> list[float]:
    """Return `cells` as finite floats.

    Args:
        cells: Strings or JSON values.
        location: The file and line to cite in an error message.
        *allowed_counts: The permitted lengths of `cells`. By default any length is permitted.
    """
    if allowed_counts and len(cells) not in allowed_counts:
        expected = " or ".join(map(str, allowed_counts))
        raise UserError(f"{location} has {len(cells)} values, expected {expected}. Correct it.")
    return [parse_float(cell, location) for cell in cells]


def reshape_landmarks(coordinates: Sequence[float] | np.ndarray) -> np.ndarray:
    """Convert `x y x y ...` to (K, 2) float32. The missing-value marker `-1 -1` becomes NaN."""
    landmarks = np.array(coordinates, np.float32).reshape(-1, 2)
    landmarks[(landmarks == -1).all(axis=1)] = np.nan
    return landmarks
