"""WIDER FACE: the official boxes, joined with five landmarks and the difficulty subsets."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import ClassVar, override

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers.base import Reader
from anyface_pl.datasets.readers.matlab import load_mat_variables
from anyface_pl.datasets.readers.retinaface import iter_listed_images
from anyface_pl.datasets.readers.voc import parse_bndbox, parse_child_numbers
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.structured_files import read_xml
from anyface_pl.datasets.text_parsing import iter_nonblank_lines, parse_floats, reshape_landmarks

type LandmarkRows = list[list[float]]
"""For each face that has landmarks, x1 y1 x2 y2 followed by five x y pairs."""

_LANDMARK_TAGS = tuple(f"{axis}{number}" for number in range(1, 6) for axis in "xy")
_LANDMARK_LIST_PATTERN = "{:(?:[^/]*train[^/]*/label(?:v2)?|label(?:v2)?_?train)}.txt"
# The columns are x y w h blur expression illumination invalid occlusion pose.
_COLUMN_COUNT = 10
_INVALID_COLUMN = 7
_FLAG_SUBSETS = {
    "blur=normal": (4, 1),
    "blur=heavy": (4, 2),
    "illumination=extreme": (6, 1),
    "occlusion=partial": (8, 1),
    "occlusion=heavy": (8, 2),
    "pose=atypical": (9, 1),
}


class WiderReader(Reader):
    """Reads every box, in order and unclipped, because the protocol refers to boxes by index.

    In val, the face subsets are easy, medium and hard, and flags such as "blur=heavy".
    """

    format_name: ClassVar[str | None] = "wider"
    files: str = "wider_face_{split:train|val}_bbx_gt.txt"

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        split = fields.get("split", "").lower()
        get_landmark_rows = _find_landmark_source(source) if split == "train" else None
        subsets_by_stem = _read_difficulty_subsets(source) if split == "val" else {}
        for location, listed_name, lines in _iter_image_blocks(path):
            reference = f"WIDER_{split}/images/{listed_name}"
            if (image := source.find_image(reference, path)) is None:
                yield SourceItem(reference, None, location)
                continue
            table = _parse_face_table(lines)
            top_left, sizes = table[:, :2], table[:, 2:4]
            boxes = np.hstack([top_left, top_left + sizes])
            is_invalid = table[:, _INVALID_COLUMN] == 1
            source.log.record_issue(Note.BOX_INVALID, location, is_invalid.sum())
            landmarks = None
            if get_landmark_rows:
                landmarks = _join_landmarks(boxes, get_landmark_rows(listed_name), source, location)
            faces = Faces.from_arrays(boxes, landmarks=landmarks, ignore=is_invalid)
            item = SourceItem(source.get_relative_name(image), image, location, faces)
            if subsets_by_stem:
                subsets = subsets_by_stem.get(PurePosixPath(listed_name).stem.lower())
                if not subsets or any(
                    max(indices, default=-1) >= len(lines) for indices in subsets.values()
                ):
                    raise UserError(f"{location} does not match eval_tools. Download both again.")
                item.face_subsets = subsets
            if split == "val":
                item.face_subsets = item.face_subsets | _extract_flag_subsets(table)
            yield item


def _iter_image_blocks(path: Path) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Yield the location, the name and the face lines of each image."""
    lines = iter_nonblank_lines(path)
    for location, name in lines:
        count_location, count_text = next(lines, (location, ""))
        if not count_text.isdecimal():
            raise UserError(
                f"{count_location}: expected the face count of {name}, got {count_text!r}. "
                "Download the file again."
            )
        face_count = int(count_text)
        # A count of 0 is followed by a row of zeros.
        face_lines = list(islice(lines, max(face_count, 1)))[:face_count]
        if len(face_lines) < face_count:
            raise UserError(f"{location}: the file ends within {name}. Download it again.")
        yield location, name.replace("\\", "/"), face_lines


def _parse_face_table(lines: list[tuple[str, str]]) -> np.ndarray:
    """Parse an image's face lines into (N, 10) float32."""
    rows = [text.split() for _, text in lines]
    if all(len(row) == _COLUMN_COUNT and "".join(row).isdecimal() for row in rows):
        return np.array(rows, np.float32).reshape(-1, _COLUMN_COUNT)
    values = [parse_floats(text.split(), location, _COLUMN_COUNT) for location, text in lines]
    return np.array(values, np.float32)


def _extract_flag_subsets(table: np.ndarray) -> dict[str, list[int]]:
    subsets = {
        name: np.flatnonzero(table[:, column] == value).tolist()
        for name, (column, value) in _FLAG_SUBSETS.items()
    }
    return {name: indices for name, indices in subsets.items() if indices}


def _join_landmarks(
    boxes: np.ndarray, rows: LandmarkRows, source: SourceDirectory, location: str
) -> np.ndarray:
    """Return (N, 5, 2) landmarks for the (N, 4) official boxes, joined on the rounded box."""
    index_by_box = {tuple(box): index for index, box in enumerate(boxes.round().tolist())}
    box_indices = np.array([index_by_box.get(tuple(map(round, row[:4])), -1) for row in rows], int)
    row_landmarks = reshape_landmarks([value for row in rows for value in row[4:]])
    is_matched = box_indices >= 0
    landmarks = np.full((len(boxes), 5, 2), np.nan, np.float32)
    landmarks[box_indices[is_matched]] = row_landmarks.reshape(-1, 5, 2)[is_matched]
    source.log.record_issue(Note.LANDMARKS_UNMATCHED, location, (~is_matched).sum())
    return landmarks


def _find_landmark_source(source: SourceDirectory) -> Callable[[str], LandmarkRows] | None:
    """Return a function from an image's name to its landmarks, in any of their three formats."""
    for path, _ in source.find_files(_LANDMARK_LIST_PATTERN):
        return _read_landmark_list(path)
    for path, _ in source.find_files("WIDER_FACE_landmark/annotations/*.xml"):
        directory = path.parent
        return lambda name: _read_landmark_xml(directory / name.replace("/", "_"))
    source.log.record_remark(Note.WIDER_NO_LANDMARKS)
    return None


def _read_landmark_xml(image_path: Path) -> LandmarkRows:
    path = image_path.with_suffix(".xml")
    elements = read_xml(path).findall("object") if path.exists() else []
    location = str(path)
    return [
        parse_bndbox(element, location) + parse_child_numbers(landmarks, _LANDMARK_TAGS, location)
        for element in elements
        if (landmarks := element.find("lm")) is not None
    ]


def _read_landmark_list(path: Path) -> Callable[[str], LandmarkRows]:
    tables = {
        image.name.lower(): np.array(
            [face.box + face.landmarks for face in image.faces if set(face.landmarks) != {-1}],
            np.float32,
        )
        for image in iter_listed_images(path)
    }
    return lambda name: tables[name.lower()].tolist() if name.lower() in tables else []


def _read_difficulty_subsets(source: SourceDirectory) -> dict[str, dict[str, list[int]]]:
    """Map each image's stem to the indices of its easy, medium and hard faces."""
    files = source.find_files("wider_{subset:easy|medium|hard}_val.mat")
    paths = {fields["subset"].lower(): path for path, fields in files}
    if len(paths) < 3:
        source.log.record_remark(Note.WIDER_NO_SUBSETS)
        return {}
    subsets_by_stem: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for subset, path in paths.items():
        names_by_event, faces_by_event = load_mat_variables(path, "file_list", "gt_list")
        for names, faces in zip(names_by_event[:, 0], faces_by_event[:, 0], strict=True):
            for name, face_numbers in zip(names[:, 0], faces[:, 0], strict=True):
                indices = face_numbers.ravel().astype(int) - 1
                subsets_by_stem[str(name[0]).lower()][subset] = indices.tolist()
    return subsets_by_stem
