"""Selecting the rectangles to hide, with priority on recall over precision."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.faces import Faces
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.predictor import Predictor
from anyface_pl.inference.tracking import MAX_GAP_FRAMES, FaceTracker

DEFAULT_THRESHOLD = 0.07
DEFAULT_PADDING = 0.2
DEFAULT_SCALES = (2.0, 1.0)
HOLD_FRAMES = 5
"""A track is also hidden in this many frames before its first detection and after its last."""

# Large faces rarely score low, while a large false positive hides much of the image. The threshold
# therefore grows with a box's long edge, as a fraction of the image's, up to a maximum factor.
_THRESHOLD_GROWTH_RATE = 7
_MAX_THRESHOLD_FACTOR = 4


def configure_for_recall(predictor: Predictor) -> Predictor:
    """Apply the anonymization defaults to the settings that the caller did not override."""
    defaults: dict[str, object] = {}
    if "threshold" not in predictor.overrides:
        defaults["threshold"] = min(DEFAULT_THRESHOLD, predictor.description.threshold)
    if predictor.overrides.keys().isdisjoint({"size", "scales", "tile", "resize"}):
        defaults["scales"] = DEFAULT_SCALES
    return predictor.with_config(**defaults)


def select_boxes(
    prediction: Prediction, threshold: float, display_threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Select the boxes to hide, or raise the prediction's error.

    Args:
        prediction: detections down to `threshold`.
        threshold: the minimum score of the smallest boxes. Larger boxes need a higher score.
        display_threshold: the model's default threshold, at which a box of any size is selected.

    Returns:
        The (N, 4) boxes, and the (N,) mask of those whose score would suffice at any size.
    """
    faces = prediction.get_faces_or_raise()
    width, height = prediction.width, prediction.height
    faces = faces[compute_selection_mask(faces, width, height, threshold, display_threshold)]
    return faces.boxes, faces.scores >= _compute_confident_score(threshold, display_threshold)


def compute_selection_mask(
    faces: Faces, width: int, height: int, threshold: float, display_threshold: float
) -> np.ndarray:
    """Return the (N,) mask of the `faces` of a `width` x `height` image that would be hidden."""
    relative_sizes = compute_long_edges(faces.boxes) / max(width, height)
    factors = 1 + _THRESHOLD_GROWTH_RATE * relative_sizes
    confident_score = _compute_confident_score(threshold, display_threshold)
    return faces.scores >= np.minimum(threshold * factors, confident_score)


def _compute_confident_score(threshold: float, display_threshold: float) -> float:
    return max(threshold, min(threshold * _MAX_THRESHOLD_FACTOR, display_threshold))


def compute_regions(boxes: np.ndarray, padding: float, width: int, height: int) -> np.ndarray:
    """Pad boxes, round them outward and clip them to the image.

    Args:
        boxes: (N, 4) xyxy.
        padding: the fraction of a box's width and height that is added on each side.
        width: the image's width.
        height: the image's height.

    Returns:
        (K, 4) integer xyxy rectangles, none of them empty.
    """
    margins = (boxes[:, 2:] - boxes[:, :2]) * padding
    top_left, bottom_right = boxes[:, :2] - margins, boxes[:, 2:] + margins
    corners = np.hstack([np.floor(top_left), np.ceil(bottom_right)])
    regions = corners.clip(0, [width, height, width, height]).astype(int)
    return regions[(regions[:, 2:] > regions[:, :2]).all(axis=1)]


@dataclass
class _TrackHistory:
    first_frame: int
    first_box: np.ndarray
    last_frame: int
    last_box: np.ndarray
    velocity: np.ndarray
    """The smoothed (4,) displacement of the box per frame."""


def fill_track_gaps(detections: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
    """Add boxes where a tracked face was missed.

    A gap is interpolated between the detections around it. A track is extended by `HOLD_FRAMES`
    at both ends, over the area between its end position and its extrapolated one.

    Args:
        detections: the result of `select_boxes` for each frame of one video. Only confident boxes
            are tracked: propagating every false positive would hide most of the video.

    Yields:
        The boxes of each frame, after a fixed delay. Memory does not grow with the video.
    """
    tracker = FaceTracker()
    histories: dict[int, _TrackHistory] = {}
    pending_frames: deque[list[np.ndarray]] = deque()
    delay_frames = MAX_GAP_FRAMES + HOLD_FRAMES + 2
    frame_index = -1

    def add_box(index: int, box: np.ndarray) -> None:
        if 0 <= frame_index - index < len(pending_frames):
            pending_frames[index - frame_index - 1].append(box)

    def extend_track(index: int, box: np.ndarray, velocity: np.ndarray, direction: int) -> None:
        for offset in range(direction, direction * (HOLD_FRAMES + 1), direction):
            moved_box = box + offset * velocity
            corners = [np.minimum(box, moved_box)[:2], np.maximum(box, moved_box)[2:]]
            add_box(index + offset, np.concatenate(corners))

    def close_track(history: _TrackHistory) -> None:
        extend_track(history.last_frame, history.last_box, history.velocity, 1)
        if history.last_frame == history.first_frame:
            extend_track(history.first_frame, history.first_box, history.velocity, -1)

    for frame_index, (boxes, is_confident) in enumerate(detections):
        pending_frames.append(list(boxes))
        tracked_boxes = boxes[is_confident]
        for track_id, box in zip(
            tracker.update(tracked_boxes).tolist(), tracked_boxes, strict=True
        ):
            if (history := histories.get(track_id)) is None:
                histories[track_id] = _TrackHistory(frame_index, box, frame_index, box, np.zeros(4))
                continue
            frame_gap = frame_index - history.last_frame
            displacement = (box - history.last_box) / frame_gap
            for offset in range(1, frame_gap):
                add_box(history.last_frame + offset, history.last_box + offset * displacement)
            velocity = np.tile((displacement[:2] + displacement[2:]) / 2, 2)
            if history.last_frame == history.first_frame:
                history.velocity = velocity
                extend_track(history.first_frame, history.first_box, velocity, -1)
            history.velocity = (history.velocity + velocity) / 2
            history.last_frame, history.last_box = frame_index, box
        for track_id, history in list(histories.items()):
            if frame_index - history.last_frame > MAX_GAP_FRAMES:
                close_track(histories.pop(track_id))
        if len(pending_frames) > delay_frames:
            yield np.reshape(pending_frames.popleft(), (-1, 4))
    for history in histories.values():
        close_track(history)
    for frame_boxes in pending_frames:
        yield np.reshape(frame_boxes, (-1, 4))
