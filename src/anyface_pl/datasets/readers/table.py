"""Labels in tables: CSV and similar formats, with one row for each face."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import ClassVar, override

import numpy as np
import orjson
from pydantic import Field

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import ATTRIBUTES
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import fill_template
from anyface_pl.datasets.readers.base import Reader, add_split_field
from anyface_pl.datasets.readers.csv_parsing import read_rows_by_position, read_rows_with_header
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import MISSING_BOX, Row, SourceItem, stack_landmarks
from anyface_pl.datasets.text_parsing import (
    MISSING_VALUES,
    iter_nonblank_lines,
    normalize_text,
    parse_float,
    reshape_landmarks,
)
from anyface_pl.shards.preparation_log import PreparationLog

_XYXY, _XYWH, _CXCYWH = ("x1", "y1", "x2", "y2"), ("x", "y", "w", "h"), ("cx", "cy", "w", "h")
_BOOLEANS = {
    **dict.fromkeys(("", "0", "false", "no"), False),
    **dict.fromkeys(("1", "true", "yes"), True),
}
_LANDMARK_COLUMN = re.compile(r"(?P<prefix>point_?(?P<index>\d+)_)[xy]")
_RESERVED_FIELDS = {"image", *_XYXY, *_XYWH, *_CXCYWH, "points", "ignore", "class", "domain"}
_RESERVED_FIELDS |= {"person", "photo", "split", "subset"}


class TableReader(Reader):
    """Reads each column as a field. docs/recipes.md lists the fields that have a meaning.

    Attributes:
        rename: For each field whose column has another name, that name.
        columns: The fields in order, for a file whose header is missing or not to be used.
        normalised: Coordinates are fractions of the image's width and height.
    """

    format_name: ClassVar[str | None] = "table"
    has_split_lists: ClassVar[bool] = True
    files: str = "*.{:csv|tsv}"
    rename: dict[str, str] = Field(default={})
    columns: list[str] = Field(default=[])
    normalised: bool = False

    def read_rows(self, path: Path, key_field: str = "image") -> Iterator[Row]:
        """Return the rows of a table whose header, if it is used, has a column for `key_field`."""
        if self.columns:
            return read_rows_by_position(path, self.columns)
        return read_rows_with_header(path, key_field, self.rename)

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        file_fields = add_split_field(fields, path)
        for group_index, row_group in enumerate(self._iter_row_groups(path, fields)):
            if group_index == 0:
                self._record_unused_columns(row_group[0][1], source.log)
            # Names that differ in letter case may refer to one image or to two.
            rows_by_image: dict[tuple[str, Path | None], list[Row]] = defaultdict(list)
            image_by_reference = {}
            for location, row in row_group:
                if row["image"] not in image_by_reference:
                    image_by_reference[row["image"]] = self.locate_image(source, path, fields | row)
                rows_by_image[image_by_reference[row["image"]]].append((location, row))
            for (name, image), rows in rows_by_image.items():
                item = SourceItem(name, image, rows[0][0], is_normalized=self.normalised)
                item.fields = file_fields | _find_shared_fields(rows, name)
                if image:
                    item.faces, item.face_rows = _parse_faces(rows, source.log)
                yield item

    def _record_unused_columns(self, row: dict[str, str], log: PreparationLog) -> None:
        template_fields = re.findall(r"\{(\w+)", f"{self.image} {[*self.fields.values()]}".lower())
        used_fields = {*_RESERVED_FIELDS, *template_fields}
        used_fields |= self._context.attribute_fields | self._context.other_fields
        unused_columns = [
            name for name in row.keys() - used_fields if not _LANDMARK_COLUMN.fullmatch(name)
        ]
        if unused_columns:
            log.record_remark(Note.COLUMNS_UNUSED.with_detail(", ".join(sorted(unused_columns))))

    def _iter_row_groups(self, path: Path, fields: dict[str, str]) -> Iterator[list[Row]]:
        """Group the rows by image name. SQLite sorts on disk, so memory use is constant."""

        def iter_keyed_rows() -> Iterator[tuple[str, bytes]]:
            for location, row in self.read_rows(path):
                if not row["image"]:
                    raise UserError(f"{location}: the image cell is empty. Correct that line.")
                reference = self.list_image_references(fields | row, location)[0]
                key = normalize_text(reference.removeprefix("./")).lower()
                yield key, orjson.dumps((location, row))

        with closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE labels (image TEXT, row BLOB)")
            database.executemany("INSERT INTO labels VALUES (?, ?)", iter_keyed_rows())
            sorted_rows = database.execute("SELECT image, row FROM labels ORDER BY image, rowid")
            for _, group in groupby(sorted_rows, lambda keyed_row: keyed_row[0]):
                yield [tuple(orjson.loads(row)) for _, row in group]


def _find_shared_fields(rows: list[Row], image_name: str) -> dict[str, str]:
    """Return the fields that have the same value in all rows of an image."""
    location, first_row = rows[0]
    shared_fields = {
        name: value
        for name, value in first_row.items()
        if all(row[name] == value for _, row in rows[1:])
    }
    if "split" in first_row and "split" not in shared_fields:
        raise UserError(f"{location}: the rows of {image_name} name different splits. Use one.")
    return shared_fields


def _parse_faces(rows: list[Row], log: PreparationLog) -> tuple[Faces, list[Row]]:
    """Return the faces of one image, and the row of each."""
    boxes, landmarks, ignore, face_rows, seen_rows = [], [], [], [], set()
    for location, row in rows:
        box, points = _parse_box(row, location), _parse_landmarks(row, location)
        cells = tuple(row.values())
        if box is None and points is None:
            log.record_issue(Note.ROW_EMPTY_BOX, location)
        elif cells in seen_rows:
            log.record_issue(Note.ROW_DUPLICATE, location)
        else:
            if (is_ignored := _BOOLEANS.get(row.get("ignore", "").lower())) is None:
                raise UserError(f"{location}: ignore must be 0 or 1, got {row['ignore']!r}.")
            seen_rows.add(cells)
            boxes.append(box or MISSING_BOX)
            landmarks.append(points)
            ignore.append(is_ignored)
            face_rows.append((location, row))
    stacked_landmarks = stack_landmarks(landmarks, rows[0][0])
    return Faces.from_arrays(boxes, landmarks=stacked_landmarks, ignore=ignore), face_rows


def _parse_box(row: dict[str, str], location: str) -> tuple[float, ...] | None:
    """Return the xyxy box, `MISSING_BOX` for a face without one, or None if there is no face."""
    layouts = (names for names in (_XYXY, _XYWH, _CXCYWH) if all(name in row for name in names))
    if (names := next(layouts, None)) is None:
        if box_columns := sorted(row.keys() & {*_XYXY, "x", "y", "cx", "cy"}):
            raise UserError(
                f"{location} has only part of a box ({', '.join(box_columns)}). A box is x1, y1, "
                "x2, y2; or x, y, w, h; or cx, cy, w, h. Name the other columns with --column."
            )
        return MISSING_BOX
    if all(row[name].lower() in MISSING_VALUES for name in names):
        has_attribute = any(row.get(name, "").lower() not in MISSING_VALUES for name in ATTRIBUTES)
        return MISSING_BOX if has_attribute else None
    values = tuple(parse_float(row[name], f"{location}, column {name}") for name in names)
    if names is _XYXY:
        return values
    x, y, width, height = values
    if names is _CXCYWH:
        x, y = x - width / 2, y - height / 2
    return x, y, x + width, y + height


def _parse_landmarks(row: dict[str, str], location: str) -> np.ndarray | None:
    """Return (K, 2) landmarks from the cell `points`, or from point0_x, point0_y and so on."""
    if row.get("points", "").lower() not in MISSING_VALUES:
        cells = re.split(r"[\s;,]+", row["points"].strip("[]; "))
    else:
        matches = filter(None, map(_LANDMARK_COLUMN.fullmatch, row))
        prefixes = sorted({(int(match["index"]), match["prefix"]) for match in matches})
        cells = [row.get(prefix + axis, "") for _, prefix in prefixes for axis in "xy"]
    if all(cell.lower() in MISSING_VALUES for cell in cells):
        return None
    values = [
        np.nan if cell.lower() in MISSING_VALUES else parse_float(cell, location) for cell in cells
    ]
    if len(values) % 2 or (np.isnan(values[::2]) != np.isnan(values[1::2])).any():
        raise UserError(f"{location}: each landmark needs both an x and a y. Correct that line.")
    return reshape_landmarks(values)


class LineListReader(Reader):
    """Reads a list of image names and one file for each field, joined by line number (MegaAge).

    Attributes:
        lists: For each field, a template for the name of its file, which is beside the list.
    """

    lists: dict[str, str]

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        names = [fill_template(template, fields, str(path)) for template in self.lists.values()]
        paths = [
            path,
            *(source.resolve_file(path.parent, name) or path.parent / name for name in names),
        ]
        line_counts = [sum(1 for _ in iter_nonblank_lines(list_path)) for list_path in paths]
        if len(set(line_counts)) > 1:
            raise UserError(
                f"{path} and {', '.join(names)} are joined by line number, but have "
                f"{line_counts} lines. Download them again."
            )
        for (_, reference), *lines in zip(*map(iter_nonblank_lines, paths), strict=True):
            name, image = self.locate_image(source, path, fields | {"image": reference})
            row = {field: text for field, (_, text) in zip(self.lists, lines, strict=True)}
            yield SourceItem(name, image, lines[0][0], Faces.from_arrays([MISSING_BOX]), row)
