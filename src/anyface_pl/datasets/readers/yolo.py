"""YOLO: one text file for each image, with one row for each object, in normalized coordinates."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar, override

from pydantic import PrivateAttr

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.datasets.format_detection import detect_file_format
from anyface_pl.datasets.image_index import list_reference_spellings
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.readers import yolo_rows
from anyface_pl.datasets.readers.base import PerImageReader, UnlabelledPolicy
from anyface_pl.datasets.readers.yolo_config import (
    CONFIG_SUFFIXES,
    YoloConfig,
    find_configs,
    read_class_file,
    read_config,
    resolve_splits,
)
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import Keypoints, SourceItem
from anyface_pl.datasets.split_lists import DeclaredSplits
from anyface_pl.datasets.structured_files import check_file_size
from anyface_pl.datasets.text_parsing import iter_nonblank_lines

MAX_LABEL_FILE_BYTES = 16 << 20
_LAYOUT_SAMPLE_ROWS = 200
_ROW_WITHOUT_SPACE = re.compile(r"\d0\.\d+(\s+\S+){3}")


@dataclass
class _ReadState:
    """The configs and inferred properties of the source that is being read."""

    configs: list[YoloConfig]
    fallback_class_names: dict[str, str]
    declared_splits: DeclaredSplits | None = None
    row_layout: yolo_rows.RowLayout | None = None

    def get_config(self, label_path: Path) -> YoloConfig:
        """Return the config in the nearest directory above a label file, or else the first."""
        if len(self.configs) > 1:
            for config in reversed(self.configs):
                if config.path and label_path.is_relative_to(config.path.parent):
                    return config
        return self.configs[0]


class YoloReader(PerImageReader):
    """Reads boxes, boxes with keypoints, polygons, oriented boxes and AnyFace++'s 18 columns.

    Attributes:
        background: An image without a label file, beside images that have one, has no face.
        polygons: Whether rows of more than five values are polygons. By default, `kpt_shape` in
            data.yaml or the geometry of the rows decides.
    """

    format_name: ClassVar[str | None] = "yolo"
    files: str = "*.txt"
    background: bool = True
    polygons: bool | None = None
    _state: _ReadState = PrivateAttr(default_factory=lambda: _ReadState([YoloConfig()], {}))

    @override
    def get_unlabelled_policy(self) -> UnlabelledPolicy:
        return self._context.unlabelled or ("background" if self.background else "skip")

    @override
    def has_labels(self, source: SourceDirectory) -> bool:
        return _get_config_file(source) is not None or super().has_labels(source)

    @override
    def read_declared_splits(self, source: SourceDirectory) -> DeclaredSplits | None:
        if config_file := _get_config_file(source):
            configs, source.label_file = [read_config(config_file)], None
        else:
            configs = find_configs(source) or [YoloConfig()]
        has_names = all(config.class_names for config in configs)
        self._state = _ReadState(configs, {} if has_names else read_class_file(source))
        if not source.label_file:
            declared_splits = resolve_splits(configs, source)
            self._state.declared_splits = declared_splits or super().read_declared_splits(source)
        return self._state.declared_splits

    @override
    def iter_label_files(self, source: SourceDirectory) -> Iterator[tuple[Path, dict[str, str]]]:
        declared_splits = self._state.declared_splits
        directories = sorted(declared_splits.image_directories) if declared_splits else []
        external_directories = [
            path for path in directories if not path.is_relative_to(source.root)
        ]
        if not directories or len(external_directories) < len(directories):
            # Ultralytics writes its predictions, in the label format, below runs/.
            runs_directory = f"{source.root / 'runs'}{os.sep}"
            for path, fields in super().iter_label_files(source):
                if source.label_file or not str(path).startswith(runs_directory):
                    yield path, fields
        for directory in external_directories:
            label_directory = _get_label_directory(directory)
            for path, fields in source.find_files(self.files, label_directory):
                if path.parent == label_directory:
                    yield path, fields

    @override
    def read_file(
        self, source: SourceDirectory, path: Path, fields: dict[str, str]
    ) -> Iterator[SourceItem]:
        fields = fields | {"image": path.stem}
        name, image = self.locate_image(source, path, fields)
        if image is None and len(list_reference_spellings(path.stem)) > 1:
            name, image = self.search_image(source, path, fields)
        item = SourceItem(name, image, str(path), is_normalized=True)
        if image is None:
            if _is_label_file(path):
                item.name = _derive_image_name(source.get_relative_name(path))
                yield item
            return
        has_labels_elsewhere = _get_label_directory(image.parent) not in (image.parent, path.parent)
        if has_labels_elsewhere and not _is_label_file(path):  # A caption, or a README.
            return
        check_file_size(path, MAX_LABEL_FILE_BYTES)
        config = self._state.get_config(path)
        boxes = [
            self._parse_row(line, location, item, config, source)
            for location, line in iter_nonblank_lines(path)
        ]
        item.faces = Faces.from_arrays(boxes)
        # CVAT writes an empty file for every unannotated frame.
        item.is_unlabelled = not boxes and _is_cvat_export(config)
        item.has_empty_label_file = not boxes and not item.is_unlabelled
        yield item

    def _parse_row(
        self,
        line: str,
        location: str,
        item: SourceItem,
        config: YoloConfig,
        source: SourceDirectory,
    ) -> list[float]:
        """Append a row's fields and keypoints to `item`, and return its normalized xyxy box."""
        if _ROW_WITHOUT_SPACE.fullmatch(line):
            source.log.record_issue(Note.ROW_MISSING_SPACE, location)
            line = f"{line[0]} {line[1:]}"
        class_id, values = yolo_rows.split_row(line, location)
        class_names = config.class_names or self._state.fallback_class_names
        fields = {"class_id": class_id, "class": class_names.get(class_id, class_id)}
        keypoints, extra_values = None, values[4:]
        if config.keypoint_shape and len(extra_values) > 1:
            keypoints = yolo_rows.parse_declared_keypoints(
                extra_values, fields, location, config, source.log
            )
        elif len(values) + 1 == yolo_rows.ANYFACE_COLUMN_COUNT:
            fields = yolo_rows.parse_anyface_fields(class_id, values[14:], location, source.log)
            keypoints = Keypoints(yolo_rows.parse_keypoints(values[4:14], 2, location, source.log))
            item.scheme = FIVE
        elif len(extra_values) == 1 and line.split()[-1].isdecimal():
            fields["track_id"] = line.split()[-1]  # CVAT appends it to the boxes of a track.
        elif len(extra_values) > 1 and self._has_polygons(source, location):
            source.log.record_issue(Note.BOX_FROM_POLYGON, location)
            item.face_rows.append((location, fields))
            item.keypoints.append(None)
            return yolo_rows.parse_polygon(values, location)
        elif extra_values:
            values_per_keypoint = yolo_rows.infer_values_per_keypoint(
                extra_values, self._context.landmark_count
            )
            points = yolo_rows.parse_keypoints(
                extra_values, values_per_keypoint, location, source.log
            )
            keypoints = Keypoints(points, flip_order=config.flip_order)
        item.face_rows.append((location, fields))
        item.keypoints.append(keypoints)
        center_x, center_y, half_width, half_height = *values[:2], values[2] / 2, values[3] / 2
        return [
            center_x - half_width,
            center_y - half_height,
            center_x + half_width,
            center_y + half_height,
        ]

    def _has_polygons(self, source: SourceDirectory, location: str) -> bool:
        if self.polygons is not None:
            return self.polygons
        state = self._state
        if state.row_layout is None:
            rows = islice(self._iter_long_rows(source), _LAYOUT_SAMPLE_ROWS)
            state.row_layout = yolo_rows.infer_row_layout(rows, self._context.landmark_count)
        if state.row_layout == "unknown":
            raise UserError(
                f"{location} is neither clearly a polygon nor a box with keypoints inside it. "
                "For keypoints, add `kpt_shape: [COUNT, 2]` to data.yaml. For polygons, use a "
                "recipe with `read: {reader: yolo, polygons: true}`."
            )
        return state.row_layout == "polygon"

    def _iter_long_rows(self, source: SourceDirectory) -> Iterator[list[float]]:
        for path, _ in self.iter_label_files(source):
            with suppress(UserError):  # `read_file` reports the errors of actual label files.
                for location, line in iter_nonblank_lines(path):
                    if len(values := yolo_rows.split_row(line, location)[1]) > 5:
                        yield values


def _get_config_file(source: SourceDirectory) -> Path | None:
    path = source.label_file
    return path if path and path.suffix.lower() in CONFIG_SUFFIXES else None


def _get_label_directory(image_directory: Path) -> Path:
    """Return the directory with `labels` in place of the last `images`, if it exists."""
    head, separator, tail = f"{image_directory.as_posix()}/".rpartition("/images/")
    label_directory = Path(f"{head}/labels/{tail}")
    return label_directory if separator and label_directory.is_dir() else image_directory


def _is_label_file(path: Path) -> bool:
    """Return whether a text file is a label file, rather than a list or notes."""
    if path.stat().st_size == 0:
        return "labels" in map(str.lower, path.parent.parts[-2:])
    return detect_file_format(path) == "yolo"


def _derive_image_name(label_name: str) -> str:
    """Return the usual name of a label file's image, without a suffix."""
    return re.sub(r"(?<![^/])labels/", "images/", label_name).rpartition(".")[0]


def _is_cvat_export(config: YoloConfig) -> bool:
    """Return whether `config` is obj.data or names only list files, as CVAT's exports do."""
    entries = [entry for entries in config.split_entries.values() for entry in entries]
    if config.path is None or not entries:
        return False
    return config.path.name == "obj.data" or (
        config.dataset_root in (".", "./") and all(entry.endswith(".txt") for entry in entries)
    )
