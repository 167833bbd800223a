"""YOLOv3 assignment (Redmon and Farhadi 2018, section 2.1)."""

from typing import override

import torch
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass
from torch import Tensor

from anyface_pl.core.validation import Fraction
from anyface_pl.losses.assigners.base import Assigner, Assignment, HeadOutputs, resolve_conflicts
from anyface_pl.losses.iou import compute_paired_iou
from anyface_pl.losses.targets import Targets
from anyface_pl.models.heads.base import Head, make_centered_boxes
from anyface_pl.models.priors import Grid


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Yolov3Assigner(Assigner):
    """Assigns each face to the anchor of the most similar shape, in the cell of its center.

    Attributes:
        spare_iou: A prior in or next to that cell, on any level, is excluded from the score loss
            if the IoU of its anchor with the face is above this threshold.
    """

    supports_padding = True

    spare_iou: Fraction = 0.5

    @override
    def find_incompatibility(self, head: Head) -> str | None:
        return None if head.anchor_based else "it matches faces to anchors, and this head has none"

    @override
    def __call__(self, outputs: HeadOutputs, targets: Targets) -> Assignment:
        batch_size, prior_count = outputs.raw.shape[:2]
        boxes, priors, valid = targets.boxes, outputs.priors, targets.get_valid_mask()
        centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        image_offsets = targets.image_indices * prior_count
        neighbor_indices = _find_neighbor_priors(outputs.grids, centers)

        center_indices, origin = neighbor_indices[:, 1, 1], boxes.new_zeros(2)
        shape_ious, best_anchors = compute_paired_iou(
            make_centered_boxes(origin, priors.sizes[center_indices]),
            make_centered_boxes(origin, sizes[:, None]),
        ).max(dim=1)
        prior_indices = center_indices.gather(1, best_anchors[:, None])[:, 0]
        positive_mask = resolve_conflicts(
            image_offsets + prior_indices, shape_ious, valid, batch_size * prior_count
        )

        neighbor_indices = neighbor_indices.flatten(1)
        anchor_boxes = make_centered_boxes(priors.centres, priors.sizes)[neighbor_indices]
        overlaps_face = compute_paired_iou(anchor_boxes, boxes[:, None]) > self.spare_iou
        overlap_counts = boxes.new_zeros(batch_size * prior_count).scatter_add_(
            0,
            (image_offsets[:, None] + neighbor_indices).flatten(),
            (overlaps_face & valid[:, None]).flatten().float(),
        )
        return Assignment(
            prior_indices,
            torch.arange(len(boxes), device=boxes.device),
            boxes,
            ignore_mask=overlap_counts.view(batch_size, prior_count) > 0,
            valid=positive_mask,
        )


def _find_neighbor_priors(grids: list[Grid], centers: Tensor) -> Tensor:
    """Return the (F, 3, 3, anchors of all levels) priors of the cells around (F, 2) centers."""
    cell_offsets = torch.arange(-1, 2, device=centers.device)
    level_indices = []
    for grid in grids:
        columns, rows = ((centers / grid.stride).long()[..., None] + cell_offsets).unbind(dim=1)
        level_indices.append(grid.get_cell_block_indices(rows, columns))
    return torch.cat(level_indices, dim=3)
