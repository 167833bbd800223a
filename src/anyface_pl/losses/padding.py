"""Padding of a batch to a few bucket sizes, so that a compiled step is seldom recompiled."""

import torch
from torch import Tensor

from anyface_pl.losses.targets import Targets

# Padding rows cost far less on a GPU than a compilation, so there are few, large buckets.
_MIN_FACES_PER_IMAGE = 64
_FACE_BUCKET_RATIO = 4
_MIN_CROP_COUNT = 16
_CROP_BUCKET_RATIO = 2


def pad_targets(targets: Targets) -> Targets:
    """Pad the faces of B images to the smallest sufficient count of B * 64, B * 256, and so on.

    The loss and its gradients are unchanged, except for rounding.
    """
    min_capacity = _MIN_FACES_PER_IMAGE * len(targets.background)
    return _pad_faces(targets, _round_up(len(targets.boxes), min_capacity, _FACE_BUCKET_RATIO))


def pad_crops(crops: Tensor, targets: Targets) -> tuple[Tensor, Targets]:
    """Pad an analyser's batch to a power of two.

    The added crops repeat `crops`, and have no face and no background.
    `compute_detection_loss` excludes them from the BatchNorm statistics, so the loss and its
    gradients are unchanged.

    Args:
        crops: (N, S, S, 3) crops.
        targets: Their labels, with at most one face for each crop.

    Returns:
        The padded crops and labels.
    """
    capacity = _round_up(len(crops), _MIN_CROP_COUNT, _CROP_BUCKET_RATIO)
    crop_indices = torch.arange(capacity, device=crops.device)
    targets = targets._replace(
        background=_append_zeros(targets.background, capacity),
        valid_images=crop_indices < len(crops),
    )
    return crops[crop_indices % len(crops)], _pad_faces(targets, capacity)


def _round_up(row_count: int, min_capacity: int, bucket_ratio: int) -> int:
    capacity = min_capacity
    while capacity < row_count:
        capacity *= bucket_ratio
    return capacity


def _append_zeros(tensor: Tensor, row_count: int) -> Tensor:
    padded = tensor.new_zeros(row_count, *tensor.shape[1:])
    padded[: len(tensor)] = tensor
    return padded


def _pad_faces(targets: Targets, capacity: int) -> Targets:
    padded = targets.map_face_tensors(lambda tensor: _append_zeros(tensor, capacity))
    # A unit box keeps the logarithms and ratios of a padding row finite.
    padded.boxes[len(targets.boxes) :, 2:] = 1
    return padded
