"""Sampling and labeling of MTCNN's training windows (Zhang et al. 2016, section III-A)."""

from typing import NamedTuple

import numpy as np

from anyface_pl.core.boxes import compute_long_edges, compute_pairwise_iou
from anyface_pl.losses.targets import Targets
from anyface_pl.models.mtcnn.detector import Mtcnn
from anyface_pl.models.mtcnn.proposals import (
    IntegralImageCropper,
    compute_window_sizes,
    make_square_boxes,
)

# The paper's IoU thresholds. IoU is measured with the square around a face, since no square window
# reaches 0.65 with a narrow face.
NEGATIVE_IOU, PART_IOU, POSITIVE_IOU = 0.3, 0.4, 0.65
_POSITIVE_FRACTION, _PART_FRACTION = 0.25, 0.2
# Appended to the faces, so that every window has a nearest face.
_DISTANT_BOX = [-2e4, -2e4, -1e4, -1e4]


class LabeledWindows(NamedTuple):
    """N windows with their labels. A missing label is NaN.

    Attributes:
        crops: (N, S, S, 3) RGB.
        face_labels: (N,) 1 or 0; missing for a part of a face.
        box_offsets, landmarks: (N, 4) and (N, 10), encoded as an `MtcnnStage` predicts them.
    """

    crops: np.ndarray
    face_labels: np.ndarray
    box_offsets: np.ndarray
    landmarks: np.ndarray


def sample_windows(
    network: Mtcnn,
    image: np.ndarray,
    targets: Targets,
    image_index: int,
    *,
    window_count: int,
    domain_index: int,
    rng: np.random.Generator,
) -> LabeledWindows:
    """Sample windows of one image for the last stage: earlier stages' proposals, then random ones.

    Args:
        network: the MTCNN whose earlier stages generate the proposals.
        image: (S, S, 3) uint8 RGB.
        targets: the labels of the whole batch.
        image_index: the index of `image` in the batch.
        window_count: the number of windows to return.
        domain_index: the domain whose faces are positives.
        rng: the source of all random choices.
    """
    stage_index, min_face_size = len(network.stages) - 1, network.smallest_face
    is_in_image = (targets.image_indices == image_index).cpu().numpy()
    columns = (targets.boxes, targets.exact, targets.domain_indices, *targets.landmarks)
    boxes, is_exact, domain_indices, landmarks, landmark_mask = (
        column.cpu().numpy()[is_in_image] for column in columns
    )
    is_large_enough = compute_long_edges(boxes) >= 0.75 * min_face_size
    is_supervised = (domain_indices == domain_index) & is_large_enough

    cropper = IntegralImageCropper(image)
    proposals = network.propose_windows(cropper, stage_index) if stage_index else np.empty((0, 4))
    jittered_windows = _jitter_boxes(boxes[is_supervised], 2 * window_count, rng)
    # P-Net scores every window of an image, so those adjacent to a face are its hard negatives.
    hard_windows = rng.permutation(
        np.concatenate([proposals, jittered_windows[: window_count // 2]])
    )
    random_windows = _sample_random_squares(len(image), min_face_size, 2 * window_count, rng)
    windows = np.concatenate([hard_windows, jittered_windows[window_count // 2 :], random_windows])
    windows = windows.astype(np.float32)
    is_hard = np.arange(len(windows)) < len(hard_windows)
    is_random = np.arange(len(windows)) >= len(windows) - len(random_windows)

    boxes = np.concatenate([boxes, [_DISTANT_BOX]])
    pairwise_ious = compute_pairwise_iou(windows, make_square_boxes(boxes))
    face_indices, ious = pairwise_ious.argmax(axis=1), pairwise_ious.max(axis=1)
    background_mask = targets.background[image_index].cpu().numpy()
    center_cells = ((windows[:, :2] + windows[:, 2:]) / 2 // targets.mask_stride).astype(int)
    cell_x, cell_y = center_cells.clip(0, len(background_mask) - 1).T
    has_supervised_face = np.append(is_supervised, False)[face_indices]
    is_positive = has_supervised_face & (ious >= POSITIVE_IOU)
    is_part = has_supervised_face & (ious >= PART_IOU) & (ious < POSITIVE_IOU)
    is_negative = (ious < NEGATIVE_IOU) & background_mask[cell_y, cell_x] & (is_random | is_hard)
    keep_indices = np.concatenate(
        [
            np.flatnonzero(is_positive)[: round(_POSITIVE_FRACTION * window_count)],
            np.flatnonzero(is_part)[: round(_PART_FRACTION * window_count)],
            np.flatnonzero(is_negative),
            # Unlabeled padding, to reach `window_count` in an image with little background.
            np.flatnonzero(is_random & (ious < PART_IOU) & ~is_negative),
        ]
    )[:window_count]

    windows, face_indices = windows[keep_indices], face_indices[keep_indices]
    face_labels = np.select([is_positive[keep_indices], is_negative[keep_indices]], [1, 0], np.nan)
    window_sizes = compute_window_sizes(windows, stage_index)
    box_offsets = (boxes[face_indices] - windows) / np.tile(window_sizes, 2)
    has_exact_box = np.append(is_exact, False)[face_indices]
    box_offsets[~((is_positive | is_part)[keep_indices] & has_exact_box)] = np.nan
    face_landmarks = np.full((len(boxes), 5, 2), np.nan)
    face_landmarks[:-1] = np.where(landmark_mask[..., None], landmarks, np.nan)
    landmark_offsets = (face_landmarks[face_indices] - windows[:, None, :2] + 1) / window_sizes[
        :, None
    ]
    landmark_offsets[face_labels != 1] = np.nan
    crops = cropper.crop_windows(windows, network.stages[stage_index].input_size)
    return LabeledWindows(crops, face_labels, box_offsets, landmark_offsets.reshape(-1, 10))


def _jitter_boxes(boxes: np.ndarray, square_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample `square_count` squares around `boxes`, with IoUs from near 1 to near 0."""
    squares = (
        make_square_boxes(boxes)[rng.integers(len(boxes), size=square_count)]
        if len(boxes)
        else boxes
    )
    sizes = compute_long_edges(squares)[:, None]
    noise_std = rng.choice([0.08, 0.2, 0.45], (len(squares), 1), p=[0.5, 0.25, 0.25])
    noise = rng.normal(size=(len(squares), 3)) * noise_std
    centers = squares[:, :2] + sizes * (0.5 + noise[:, :2])
    half_sizes = sizes / 2 * np.exp(1.5 * noise[:, 2:])
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)


def _sample_random_squares(
    image_size: int, min_size: int, square_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample `square_count` squares inside the image. As in the image pyramid, most are small."""
    sizes = np.minimum(min_size * np.exp(rng.exponential(0.6, (square_count, 1))), image_size)
    corners = rng.random((square_count, 2)) * (image_size - sizes)
    return np.concatenate([corners, corners + sizes], axis=1)
