"""The per-image results of an evaluation, and their file, per_image.npz."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from anyface_pl.core.errors import UserError, check_format_version
from anyface_pl.core.file_io import atomic_write
from anyface_pl.metrics.image_statistics import (
    AveragePrecisionStatistic,
    ImageStatistic,
    MeanStatistic,
)

PER_IMAGE_FILENAME = "per_image.npz"
FORMAT_VERSION = 1
_HEADER_KEY, _ARRAY_TAG, _TYPE_TAG = "header", "$array", "$type"


@dataclass(frozen=True)
class FaceOutcomes:
    """Whether a model detected each of the G ground-truth faces that are not ignored.

    Attributes:
        face_counts: (I,) number of faces of each image. Faces are ordered by image.
        face_indices: (G,) index of each face in its record.
        sizes: (G,) square root of the box's area in pixels, NaN for an approximate box.
        scores: (G,) score of the matched detection, NaN if there is none.
        subset_bits: (G,) bit `k` is set if the face belongs to `subset_names[k]`.
        subset_names: The dataset's face subsets, such as "hard" and "blur=heavy".
        display_threshold: The score from which the model reports a face.
        false_positive_counts: (I,) false positives at `display_threshold`.
    """

    face_counts: np.ndarray
    face_indices: np.ndarray
    sizes: np.ndarray
    scores: np.ndarray
    subset_bits: np.ndarray
    subset_names: list[str]
    display_threshold: float
    false_positive_counts: np.ndarray

    @property
    def is_detected(self) -> np.ndarray:
        """(G,) mask of the faces that are detected at `display_threshold`."""
        return self.scores >= np.float32(self.display_threshold)


@dataclass(frozen=True)
class PerImageResults:
    """The inputs of the bootstrap and the error analysis for one split, without image data.

    Attributes:
        split: The evaluated split.
        checksum: The dataset's checksum.
        location: The dataset's directory, or None if it was read from a URL.
        image_names: The I evaluated images, sorted.
        subset_indices: For each subset or group, the indices of its images.
        statistics: The per-image statistics of the metrics that define them.
        faces: The outcome of each face, or None if the split has no faces.
    """

    split: str
    checksum: str
    location: str | None
    image_names: list[str]
    subset_indices: dict[str, np.ndarray]
    statistics: list[ImageStatistic]
    faces: FaceOutcomes | None

    def find_statistic(self, name: str) -> ImageStatistic | None:
        """Return the statistic of a metric such as "ap50", or None if there is none."""
        return next((statistic for statistic in self.statistics if name in statistic.names), None)

    def compute_values(self, name: str, weights: np.ndarray) -> np.ndarray | None:
        """Recompute a metric for several weightings of the images.

        Args:
            name: A metric's name without the dataset prefix, such as "ap50" or "common/nme".
            weights: (B, I) weight of each image.

        Returns:
            (B,) values, NaN where the metric is undefined. None if `name` has no statistic.
        """
        name, is_member = self._parse_subset_prefix(name)
        statistic = self.find_statistic(name)
        return statistic.compute_values(name, weights * is_member) if statistic else None

    def get_image_row_counts(self, name: str) -> np.ndarray | None:
        """Return each image's (I,) row count for `name`, or None if it has no statistic."""
        name, is_member = self._parse_subset_prefix(name)
        statistic = self.find_statistic(name)
        return statistic.get_image_row_counts(name) * is_member if statistic else None

    def _parse_subset_prefix(self, name: str) -> tuple[str, np.ndarray]:
        """Return `name` without its subset prefix, and the (I,) mask of that subset's images."""
        subset, _, metric_name = name.rpartition("/")
        image_indices = np.arange(len(self.image_names))
        if subset in self.subset_indices:
            return metric_name, np.isin(image_indices, self.subset_indices[subset])
        return name, np.ones(len(image_indices), bool)


# Field names of these classes are keys of the file format.
_STORED_TYPES = {
    stored_type.__name__: stored_type
    for stored_type in (PerImageResults, FaceOutcomes, MeanStatistic, AveragePrecisionStatistic)
}


def write_per_image_results(path: Path, results: Mapping[str, PerImageResults]) -> None:
    """Write `results`, keyed by dataset name, as a JSON header and the referenced arrays."""
    arrays: dict[str, Any] = {}

    def encode_value(value: Any) -> dict[str, Any]:
        if is_dataclass(value):
            return {_TYPE_TAG: type(value).__name__, **vars(value)}
        array_key = str(len(arrays))
        arrays[array_key] = value
        return {_ARRAY_TAG: array_key}

    header = json.dumps({"format": FORMAT_VERSION, "datasets": results}, default=encode_value)
    arrays[_HEADER_KEY] = np.frombuffer(header.encode(), np.uint8)
    with atomic_write(path) as temporary_path:
        np.savez_compressed(temporary_path, **arrays)


def read_per_image_results(path: Path) -> dict[str, PerImageResults]:
    """Return the results in `path` by dataset name, or an empty dict if there is no such file."""
    if not path.is_file():
        return {}

    def decode_object(payload: dict[str, Any]) -> Any:
        if isinstance(payload.get(_ARRAY_TAG), str):
            return archive[payload[_ARRAY_TAG]]
        if isinstance(payload.get(_TYPE_TAG), str):
            return _STORED_TYPES[payload.pop(_TYPE_TAG)](**payload)
        return payload

    try:
        with path.open("rb") as file, np.load(file) as archive:
            header = archive[_HEADER_KEY].tobytes()
            check_format_version(json.loads(header)["format"], FORMAT_VERSION, path)
            return json.loads(header, object_hook=decode_object)["datasets"]
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is corrupt ({error!r}). Run `anyface evaluate` again.") from None
