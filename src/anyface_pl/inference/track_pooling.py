"""Pooling the domain and attributes of a face over the frames of its track."""

import pickle
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from tempfile import TemporaryFile
from typing import Any

from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import TRACK_ID_KEY
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.tracking import get_sequence_name

# Not pooled, because their true values vary between frames.
_PER_FRAME_ATTRIBUTES = ("emotion",)


class TrackStatistics:
    """The running score-weighted statistics of one track, in constant memory.

    Attributes:
        frame_count: the number of frames in which the face was detected.
        score_sum: the sum of its scores.
        latest_values: the last value of each attribute that was not missing.
    """

    def __init__(self) -> None:
        self.frame_count = 0
        self.score_sum = 0.0
        self._domain_weights: dict[str, float] = defaultdict(float)
        # Keyed by domain and attribute, so that the pooled attributes match the pooled domain.
        self._class_weights: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        self._numeric_sums: dict[tuple[str, str], tuple[float, float]] = {}
        self.latest_values: dict[str, Any] = {}

    def add_face(self, score: float, domain: str, attributes: dict[str, Any]) -> None:
        """Add one detection. Its missing attributes, None or NaN, are ignored."""
        self.frame_count += 1
        self.score_sum += score
        weight = max(score, 1e-6)
        self._domain_weights[domain] += weight
        for name, value in attributes.items():
            if value is None or value != value:
                continue
            self.latest_values[name] = value
            if isinstance(value, float):
                value_sum, weight_sum = self._numeric_sums.get((domain, name), (0.0, 0.0))
                self._numeric_sums[domain, name] = (value_sum + weight * value, weight_sum + weight)
            else:
                class_weights = self._class_weights[domain, name]
                class_weights[value] = class_weights.get(value, 0.0) + weight

    @property
    def domain(self) -> str:
        """The domain with the highest total score."""
        return max(self._domain_weights, key=self._domain_weights.__getitem__)

    def get_pooled_value(self, name: str) -> Any:
        """Return an attribute's weighted mean or majority class, or None if no frame had it."""
        key = (self.domain, name)
        if key in self._numeric_sums:
            value_sum, weight_sum = self._numeric_sums[key]
            return value_sum / weight_sum
        class_weights = self._class_weights.get(key)
        return max(class_weights, key=class_weights.__getitem__) if class_weights else None

    def get_final_value(self, name: str) -> Any:
        """Summarize an attribute of frames that `pool_track_attributes` has already pooled."""
        if name in _PER_FRAME_ATTRIBUTES:
            return self.get_pooled_value(name)
        return self.latest_values.get(name)


def update_track_statistics(tracks: dict[int, TrackStatistics], faces: Faces) -> None:
    """Add each tracked face of one frame to `tracks`, which is keyed by track id."""
    columns = {name: column.tolist() for name, column in faces.attributes.items()}
    for index, track_id in enumerate(columns.pop(TRACK_ID_KEY, ())):
        if track_id is not None:
            if track_id not in tracks:
                tracks[track_id] = TrackStatistics()
            attributes = {name: column[index] for name, column in columns.items()}
            tracks[track_id].add_face(float(faces.scores[index]), faces.domain[index], attributes)


def pool_track_attributes(
    predictions: Iterable[Prediction], latest_attributes: Collection[str] = ()
) -> Iterator[Prediction]:
    """Replace each tracked face's domain and attributes with those of its track.

    A video file is pooled over whole tracks, so its first result follows its last detection;
    its predictions are spooled to disk. Other frames are pooled over the preceding frames.

    Args:
        predictions: frames from `assign_track_ids`.
        latest_attributes: attributes that take the track's last value instead of a pooled one.
    """
    still_image_tracks: dict[int, TrackStatistics] = {}
    for video_name, frames in groupby(predictions, get_sequence_name):
        tracks = still_image_tracks if video_name is None else {}
        with TemporaryFile() as spool:
            spooled_count = 0
            for prediction in frames:
                update_track_statistics(tracks, prediction.faces)
                if video_name is None or prediction.source.is_live:
                    yield _apply_pooled_values(prediction, tracks, latest_attributes)
                else:
                    source = prediction.source.release_frame()
                    faces = replace(prediction.faces, image_source=source)
                    pickle.dump(replace(prediction, source=source, faces=faces), spool)
                    spooled_count += 1
            spool.seek(0)
            for _ in range(spooled_count):
                yield _apply_pooled_values(pickle.load(spool), tracks, latest_attributes)


def _apply_pooled_values(
    prediction: Prediction, tracks: dict[int, TrackStatistics], latest_attributes: Collection[str]
) -> Prediction:
    faces = prediction.faces
    domains = faces.domain.copy()
    pooled_columns = {
        name: column.copy()
        for name, column in faces.attributes.items()
        if name not in (TRACK_ID_KEY, *_PER_FRAME_ATTRIBUTES)
    }
    for index, track_id in enumerate(faces.attributes.get(TRACK_ID_KEY, ())):
        if track_id is None:
            continue
        track = tracks[track_id]
        domains[index] = track.domain
        for name, column in pooled_columns.items():
            is_latest = name in latest_attributes
            # NumPy stores None as NaN in a float column.
            column[index] = (
                track.latest_values.get(name) if is_latest else track.get_pooled_value(name)
            )
    attributes = faces.attributes | pooled_columns
    return replace(prediction, faces=replace(faces, domain=domains, attributes=attributes))
