"""Rows of CSV and similar tables, as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.path_patterns import has_image_suffix
from anyface_pl.datasets.source_item import Row
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, read_lines

_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 20
_COLUMN_ALIASES = {
    "image": ("file", "filename", "file_name", "path", "image_path", "image_name"),
    "x1": ("xmin", "x_min"),
    "y1": ("ymin", "y_min"),
    "x2": ("xmax", "x_max"),
    "y2": ("ymax", "y_max"),
    "w": ("width",),
    "h": ("height",),
    "gender": ("sex",),
}


def read_rows_with_header(path: Path, key_field: str, rename: Mapping[str, str]) -> Iterator[Row]:
    """Return the rows below the header, which is the first line with a column for `key_field`.

    Args:
        path: The table.
        key_field: A field that the table must have.
        rename: For each field whose column has another name, that name.
    """
    # A title may contain the word "image", so a space is not a delimiter in a .csv file.
    for delimiter in _DELIMITERS.strip(" " if path.suffix.lower() == ".csv" else ""):
        lines = _iter_cells(path, delimiter)
        for location, header in islice(lines, _MAX_TITLE_LINES):
            if key_field in (field_names := _parse_header(header, rename)):
                _validate_header(header, field_names, rename, location)
                return (_make_row(location, field_names, cells) for location, cells in lines)
    raise UserError(
        f"{path} has no header with a column {rename.get(key_field, key_field)!r}. Name that "
        f"column with --column {key_field}=NAME, pass --columns if the file has no header, or "
        "select other files with --labels."
    )


def read_rows_by_position(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """Return the rows of a table whose `columns` are known. A title or header is skipped."""
    field_names = [_normalize_header(name) for name in columns]
    if "image" not in field_names:
        raise UserError(f"columns={','.join(field_names)} lacks a column named image. Add it.")
    image_column = field_names.index("image")
    for delimiter in _DELIMITERS:
        lines = _iter_cells(path, delimiter)
        for location, cells in islice(lines, _MAX_TITLE_LINES):
            if len(cells) >= len(field_names) and (
                has_image_suffix(cells[image_column]) or any(map(_is_number, cells[1:]))
            ):
                data_lines = chain([(location, cells)], lines)
                return (_make_row(location, field_names, cells) for location, cells in data_lines)
            words = (word for cell in cells for word in re.split(r"[,;|\s]", cell))
            if any(map(has_image_suffix, words)):
                break  # This is a data row, and the delimiter does not split it.
    data_locations = (
        location for location, line in iter_nonblank_lines(path) if re.search(r"\.\w{3,4}\b", line)
    )
    raise UserError(
        f"{next(data_locations, path)} does not have the columns {', '.join(field_names)}. "
        "Correct that line."
    )


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"-?[\d.]+", cell) is not None


def _normalize_header(cell: str) -> str:
    return "_".join(cell.lower().split())


def _parse_header(header: list[str], rename: Mapping[str, str]) -> list[str]:
    """Return the field name of each column."""
    field_by_column = {_normalize_header(column): name.lower() for name, column in rename.items()}
    field_names = [field_by_column.get(name, name) for name in map(_normalize_header, header)]
    for name, aliases in _COLUMN_ALIASES.items():
        alias = next((alias for alias in aliases if alias in field_names), None)
        if alias and name not in field_names:
            field_names[field_names.index(alias)] = name
    return field_names


def _validate_header(
    header: list[str], field_names: list[str], rename: Mapping[str, str], location: str
) -> None:
    for name, column in rename.items():
        if name.lower() not in field_names:
            raise UserError(f"{location} has no column {column!r}. It has: {', '.join(header)}.")
    for name in filter(None, field_names):
        if field_names.count(name) > 1:
            raise UserError(f"{location} has two columns for {name!r}. Rename one.")


def _iter_cells(path: Path, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the stripped cells of each non-empty row."""
    if delimiter == " ":
        yield from ((location, line.split()) for location, line in iter_nonblank_lines(path))
        return
    csv_reader = csv.reader(read_lines(path), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in csv_reader:
            cells = [cell.strip() for cell in row]
            if delimiter == ";":  # Spreadsheets that write semicolons also write decimal commas.
                cells = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in cells]
            if any(cells):
                yield f"{path}, line {csv_reader.line_num}", cells
    except csv.Error as error:
        raise UserError(f"{path}, line {csv_reader.line_num}: {error}. Check its quotes.") from None


def _make_row(location: str, field_names: list[str], cells: list[str]) -> Row:
    if any(cells[len(field_names) :]) or any(field_names[len(cells) :]):
        raise UserError(
            f"{location} has {len(cells)} cells, expected {len(field_names)} "
            f"({', '.join(field_names)}). Correct that line."
        )
    return location, {name: cell for name, cell in zip(field_names, cells, strict=False) if name}
