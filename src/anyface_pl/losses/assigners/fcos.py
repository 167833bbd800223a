"""FCOS assignment: Algorithm 1 of the VAN-FCOS paper."""

import math
from itertools import pairwise
from typing import override

import numpy as np
import torch
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass
from torch import Tensor
from torch.nn import functional as F

from anyface_pl.core.validation import PositiveFloat
from anyface_pl.losses.assigners.base import Assigner, Assignment, HeadOutputs
from anyface_pl.losses.assigners.interval_max import scatter_interval_max
from anyface_pl.losses.targets import Targets
from anyface_pl.models.heads.base import Head
from anyface_pl.models.priors import Grid

# By level count: the paper's Rematch, and the original FCOS.
_DEFAULT_BOUNDS = {3: [32.0, 64.0], 5: [64.0, 128.0, 256.0, 512.0]}

type _DistanceRange = tuple[float, float]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class FcosAssigner(Assigner):
    """A prior is a positive if it is inside a box whose farthest edge is in its level's range.

    A range includes its upper bound. The paper's ranges exclude both bounds, which would assign a
    prior exactly on a bound to no level.

    Attributes:
        bounds: The distances in pixels that separate the ranges of consecutive levels.
        intersect: Whether a prior inside several boxes regresses their intersection, as in the
            paper, or the smallest box, as in FCOS. Its other labels are the smallest face's.
    """

    supports_padding = True

    bounds: list[PositiveFloat] | None = None
    intersect: bool = True

    def _get_bounds(self, level_count: int) -> list[float]:
        return _DEFAULT_BOUNDS.get(level_count, []) if self.bounds is None else self.bounds

    @override
    def find_incompatibility(self, head: Head) -> str | None:
        level_count = len(head.strides)
        if not head.predicts_distant_centers:
            return "every cell inside a face must predict it, and this head's offsets are bounded"
        if len(self._get_bounds(level_count)) != level_count - 1:
            return f"loss.assigner_options.bounds needs {level_count - 1} values for its levels"
        return None

    @override
    def __call__(self, outputs: HeadOutputs, targets: Targets) -> Assignment:
        batch_size, prior_count = outputs.raw.shape[:2]
        boxes, device = targets.boxes, targets.boxes.device
        ranges = list(pairwise([0.0, *self._get_bounds(len(outputs.grids)), math.inf]))

        # The maximum of `face_values` over a prior's faces encodes their intersection, and the rank
        # of the smallest face.
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        area_order = areas.argsort(descending=True, stable=True)
        ranks = torch.arange(len(boxes), device=device, dtype=torch.float32)
        area_ranks = torch.zeros_like(ranks).scatter_(0, area_order, ranks)
        face_values = torch.cat([boxes[:, :2], -boxes[:, 2:], area_ranks[:, None]], dim=1)
        level_maxima = [
            _compute_level_maxima(grid, distance_range, targets, face_values, batch_size)
            for grid, distance_range in zip(outputs.grids, ranges, strict=True)
        ]
        maxima = torch.cat(level_maxima, dim=1).flatten(0, 1)

        row_count = len(maxima) if len(boxes) else 0
        if not torch.compiler.is_compiling() and targets.host_box_sizes is not None:
            # A loss over every prior is slow in eager mode, where `row_count` may be dynamic.
            max_count = _compute_max_positive_count(outputs.grids, ranges, targets.host_box_sizes)
            row_count = min(row_count, max_count)
        flat_indices, valid = _find_true_indices(maxima[:, 4] >= 0, row_count)
        maxima = maxima.index_select(0, flat_indices)
        face_indices = area_order[maxima[:, 4].clamp(min=0).long()]
        intersections = torch.cat([maxima[:, :2], -maxima[:, 2:4]], dim=1)
        gt_boxes = intersections if self.intersect else boxes[face_indices]
        return Assignment(flat_indices % prior_count, face_indices, gt_boxes, valid=valid)


def _compute_level_maxima(
    grid: Grid, distance_range: _DistanceRange, targets: Targets, values: Tensor, batch_size: int
) -> Tensor:
    """For each prior of a level, compute the maximum of (F, V) `values` over its faces.

    The positives of a face are the cells within the upper bound of all four edges, without the
    central cells that are within the lower bound. That is at most two intervals in each row.

    Returns:
        (B, priors, V) maxima, which are -inf for a prior that is no face's positive.
    """
    lower_bound, upper_bound = distance_range
    top_left, bottom_right = (targets.boxes / grid.stride - 0.5).split(2, dim=1)
    outer_starts, outer_ends = _find_cells_within(top_left, bottom_right, upper_bound / grid.stride)
    inner_starts, inner_ends = _find_cells_within(top_left, bottom_right, lower_bound / grid.stride)

    max_cell_count = math.ceil(
        min(upper_bound / grid.stride, max(grid.row_count, grid.column_count))
    )
    row_offsets = torch.arange(min(max_cell_count, grid.row_count), device=values.device)
    rows = outer_starts[:, 1:] + row_offsets  # (F, rows)
    row_mask = rows < outer_ends[:, 1:].clamp(max=grid.row_count)
    row_mask &= targets.get_valid_mask()[:, None]
    is_split = (rows >= inner_starts[:, 1:]) & (rows < inner_ends[:, 1:])
    is_split &= inner_starts[:, :1] < inner_ends[:, :1]

    start, end = outer_starts[:, :1].expand_as(rows), outer_ends[:, :1].expand_as(rows)
    starts = torch.stack([start, inner_ends[:, :1].where(is_split, end)], dim=2)
    ends = torch.stack([inner_starts[:, :1].where(is_split, end), end], dim=2)
    batch_rows = targets.image_indices[:, None] * grid.row_count + rows.clamp(
        max=grid.row_count - 1
    )
    maxima = scatter_interval_max(
        batch_rows[..., None].expand_as(starts).flatten(1),
        starts.flatten(1),
        (ends.clamp(max=grid.column_count) * row_mask[..., None]).flatten(1),
        values,
        shape=(batch_size * grid.row_count, grid.column_count),
        max_length=max_cell_count,
    ).view(batch_size, -1, 1, values.shape[1])
    # Only the first anchor of a cell is assigned.
    return F.pad(maxima, (0, 0, 0, grid.anchor_count - 1), value=-math.inf).flatten(1, 2)


def _find_cells_within(
    top_left: Tensor, bottom_right: Tensor, max_distance: float
) -> tuple[Tensor, Tensor]:
    """Find the cells that are strictly inside a box, and within `max_distance` of all its edges.

    Args:
        top_left: (F, 2) corners, in units in which cell centers are integers.
        bottom_right: (F, 2) opposite corners.
        max_distance: The distance in cells. It may be infinite.

    Returns:
        The (F, 2) first column and row, and the (F, 2) exclusive last column and row.
    """
    starts = (top_left.floor() + 1).maximum((bottom_right - max_distance).ceil())
    ends = bottom_right.ceil().minimum((top_left + max_distance).floor() + 1)
    return starts.clamp(min=0).long(), ends.clamp(min=0).long()


def _compute_max_positive_count(
    grids: list[Grid], ranges: list[_DistanceRange], box_sizes: np.ndarray
) -> int:
    """Return an upper bound of the number of positives of faces with (F, 2) `box_sizes`."""
    positive_count = 0
    for grid, (lower_bound, upper_bound) in zip(grids, ranges, strict=True):
        sizes = box_sizes[box_sizes.max(axis=1) >= lower_bound]
        extents = np.minimum(sizes, 2 * upper_bound - sizes)
        # The margin covers rounding, when an extent is almost a multiple of the stride.
        cell_counts = (np.floor(extents / grid.stride + 0.01) + 1).clip(min=0)
        positive_count += int(cell_counts.prod(axis=1).sum(dtype=np.float64))
    return positive_count


def _find_true_indices(mask: Tensor, row_count: int) -> tuple[Tensor, Tensor]:
    """Return the indices where `mask` is true, padded to `row_count`, and their validity mask."""
    row_indices = torch.arange(row_count, device=mask.device)
    if row_count == len(mask):
        return row_indices, mask
    indices = torch.searchsorted(mask.cumsum(dim=0), row_indices, right=True)
    return indices.clamp(max=len(mask) - 1), indices < len(mask)
