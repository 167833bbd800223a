"""Associating detections across frames: a constant-velocity Kalman filter for each face.

Where motion is ambiguous, as when faces cross, matching relies on a thumbnail of each face.

The maintained tracking libraries conflict with this package's dependencies: `trackers` requires
opencv-python, which overwrites opencv-python-headless, and `norfair` requires NumPy 1.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.label_schema import TRACK_ID_KEY
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.preprocessing import PreprocessedImage

MAX_GAP_FRAMES = 30
"""A track ends when its face has been missed in more than this many consecutive frames."""

# Standard deviations, in face sizes (the long edge of the box) and frames.
_MEASUREMENT_STD = 0.1
_ACCELERATION_STD = 0.03
_INITIAL_VELOCITY_STD = 0.4
_LOG_SIZE_STD = 0.2
# A detection can continue a track within this distance of its predicted center, in face sizes.
# The radius grows with the prediction's uncertainty, from the first value to the second.
_MIN_GATE_RADIUS, _MAX_GATE_RADIUS = 1.0, 2.0
_GATE_STD_COUNT = 4
_MAX_SIZE_RATIO = 2.0
_SIZE_SMOOTHING = 0.5

_THUMBNAIL_SIZE = 6
_THUMBNAIL_LENGTH = 3 * _THUMBNAIL_SIZE**2
_THUMBNAIL_STD = 15  # The typical RMS difference between two frames of one face, in 8-bit levels.
_THUMBNAIL_WEIGHT = 5
_THUMBNAIL_SMOOTHING = 0.2

_TRACK_DTYPE = np.dtype(
    [
        ("id", int),
        ("center", float, 2),
        ("velocity", float, 2),
        ("covariance", float, (2, 2)),  # Of position and velocity; the same for x and y.
        ("size", float),
        ("thumbnail", float, _THUMBNAIL_LENGTH),
        ("missed_count", int),
    ]
)


def extract_face_thumbnails(preprocessed: PreprocessedImage, boxes: np.ndarray) -> np.ndarray:
    """Return a flattened low-resolution crop of each of (N, 4) boxes inside the original image."""
    height, width = preprocessed.image.shape[:2]
    scaled_boxes = boxes * np.tile([width / preprocessed.width, height / preprocessed.height], 2)
    thumbnails = np.empty((len(boxes), _THUMBNAIL_LENGTH), np.uint8)
    for index, (x1, y1, x2, y2) in enumerate(scaled_boxes.astype(int).tolist()):
        crop = preprocessed.image[min(y1, height - 1) : y2 + 1, min(x1, width - 1) : x2 + 1]
        # Area interpolation is fast only for integer factors.
        crop = cv2.resize(crop, (4 * _THUMBNAIL_SIZE,) * 2)
        thumbnail = cv2.resize(crop, (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA)
        thumbnails[index] = thumbnail.ravel()
    return thumbnails


class FaceTracker:
    """Assigns track ids, starting at 1, to the boxes of consecutive frames."""

    def __init__(self) -> None:
        self._tracks = np.zeros(0, _TRACK_DTYPE)
        self._next_id = 1

    def update(
        self, boxes: np.ndarray, frame_step: int = 1, thumbnails: np.ndarray | None = None
    ) -> np.ndarray:
        """Advance to the next frame.

        Args:
            boxes: (N, 4) xyxy detections of that frame.
            frame_step: the number of frames since the last call; above 1 if some were dropped.
            thumbnails: from `extract_face_thumbnails`. If None, matching uses motion and size.

        Returns:
            (N,) distinct track ids.
        """
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        sizes = np.maximum(compute_long_edges(boxes), 1)
        if thumbnails is None:
            thumbnails = np.zeros((len(boxes), _THUMBNAIL_LENGTH))
        self._predict_tracks(frame_step)
        track_indices, box_indices = self._match_detections(centers, sizes, thumbnails)
        self._correct_tracks(
            track_indices, centers[box_indices], sizes[box_indices], thumbnails[box_indices]
        )

        track_ids = np.zeros(len(boxes), int)
        track_ids[box_indices] = self._tracks["id"][track_indices]
        self._tracks = self._tracks[self._tracks["missed_count"] <= MAX_GAP_FRAMES]
        if (is_new := track_ids == 0).any():
            track_ids[is_new] = self._start_tracks(
                centers[is_new], sizes[is_new], thumbnails[is_new]
            )
        return track_ids

    def _predict_tracks(self, frame_step: int) -> None:
        tracks = self._tracks
        transition = np.array([[1.0, frame_step], [0, 1]])
        process_noise = _ACCELERATION_STD**2 * np.array(
            [[frame_step**3 / 3, frame_step**2 / 2], [frame_step**2 / 2, frame_step]]
        )
        tracks["center"] += tracks["velocity"] * frame_step
        tracks["covariance"] = transition @ tracks["covariance"] @ transition.T + process_noise
        tracks["missed_count"] += 1

    def _match_detections(
        self, centers: np.ndarray, sizes: np.ndarray, thumbnails: np.ndarray
    ) -> tuple[list[int], list[int]]:
        """Pair tracks with detections greedily, in order of likelihood."""
        tracks = self._tracks
        track_sizes = tracks["size"][:, None]
        variances = tracks["covariance"][:, :1, 0] + _MEASUREMENT_STD**2
        offsets = centers - tracks["center"][:, None]
        squared_distances = (offsets[..., 0] ** 2 + offsets[..., 1] ** 2) / track_sizes**2
        log_size_ratios = np.log(sizes / track_sizes)
        radii = (_GATE_STD_COUNT * np.sqrt(variances)).clip(_MIN_GATE_RADIUS, _MAX_GATE_RADIUS)
        rows, columns = np.nonzero(
            (squared_distances <= radii**2) & (np.abs(log_size_ratios) <= np.log(_MAX_SIZE_RATIO))
        )
        # A heavy-tailed (Student's t) likelihood: under a Gaussian one, a stale track would
        # be matched to a visible face that moves abruptly.
        position_costs = 3 * np.log1p(squared_distances / (4 * variances)) + np.log(variances)
        size_costs = (log_size_ratios / _LOG_SIZE_STD) ** 2 / 2
        squared_errors = np.square(tracks["thumbnail"][rows] - thumbnails[columns]).mean(axis=1)
        appearance_costs = _THUMBNAIL_WEIGHT * np.log1p(squared_errors / _THUMBNAIL_STD**2)
        costs = (position_costs + size_costs)[rows, columns] + appearance_costs
        order = np.argsort(costs, kind="stable")

        matches: dict[int, int] = {}
        matched_boxes = set()
        for track_index, box_index in zip(
            rows[order].tolist(), columns[order].tolist(), strict=True
        ):
            if track_index not in matches and box_index not in matched_boxes:
                matches[track_index] = box_index
                matched_boxes.add(box_index)
        return list(matches), list(matches.values())

    def _correct_tracks(
        self, indices: list[int], centers: np.ndarray, sizes: np.ndarray, thumbnails: np.ndarray
    ) -> None:
        tracks = self._tracks[indices]
        covariance = tracks["covariance"]
        kalman_gains = covariance[:, :, 0] / (covariance[:, :1, 0] + _MEASUREMENT_STD**2)
        residuals = centers - tracks["center"]
        tracks["center"] += kalman_gains[:, :1] * residuals
        tracks["velocity"] += kalman_gains[:, 1:] * residuals
        tracks["covariance"] = covariance - kalman_gains[:, :, None] * covariance[:, :1, :]
        tracks["size"] += _SIZE_SMOOTHING * (sizes - tracks["size"])
        tracks["thumbnail"] += _THUMBNAIL_SMOOTHING * (thumbnails - tracks["thumbnail"])
        tracks["missed_count"] = 0
        self._tracks[indices] = tracks

    def _start_tracks(
        self, centers: np.ndarray, sizes: np.ndarray, thumbnails: np.ndarray
    ) -> np.ndarray:
        tracks = np.zeros(len(centers), _TRACK_DTYPE)
        tracks["id"] = self._next_id + np.arange(len(centers))
        tracks["center"], tracks["size"], tracks["thumbnail"] = centers, sizes, thumbnails
        tracks["covariance"] = np.diag([_MEASUREMENT_STD**2, _INITIAL_VELOCITY_STD**2])
        self._next_id += len(centers)
        self._tracks = np.concatenate([self._tracks, tracks])
        return tracks["id"]


def get_sequence_name(prediction: Prediction) -> str | None:
    """Return the name of a frame's video. Still images, which form one sequence, have None."""
    return prediction.source.name if prediction.source.frame_position else None


def assign_track_ids(
    predictions: Iterable[Prediction], *, track_still_images: bool = True
) -> Iterator[Prediction]:
    """Add the attribute `track_id` to each face. Ids restart at 1 in each video.

    Args:
        predictions: the frames, in order.
        track_still_images: treat still images as consecutive frames. Otherwise their ids are None.
    """
    still_image_tracker = video_tracker = FaceTracker()
    video_name, previous_index = None, -1
    for prediction in predictions:
        if prediction.error:
            yield prediction
            continue
        faces, position = prediction.faces, prediction.source.frame_position
        track_ids = np.full(len(faces), None, object)
        if position:
            if prediction.source.name != video_name or position.frame_index <= previous_index:
                video_tracker, video_name = FaceTracker(), prediction.source.name
                previous_index = position.frame_index - 1
            frame_step = position.frame_index - previous_index
            track_ids[:] = video_tracker.update(faces.boxes, frame_step, prediction.face_thumbnails)
            previous_index = position.frame_index
        elif track_still_images:
            track_ids[:] = still_image_tracker.update(faces.boxes, 1, prediction.face_thumbnails)
        attributes = faces.attributes | {TRACK_ID_KEY: track_ids}
        yield replace(prediction, faces=replace(faces, attributes=attributes), face_thumbnails=None)
