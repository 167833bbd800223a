"""Assigners that select, for each face, the priors with the highest matching scores."""

from typing import override

import torch
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass
from torch import Tensor

from anyface_pl.core.validation import NonNegativeFloat, PositiveInt
from anyface_pl.losses.assigners.base import Assigner, Assignment, HeadOutputs, resolve_conflicts
from anyface_pl.losses.iou import compute_paired_iou
from anyface_pl.losses.targets import Targets
from anyface_pl.models.priors import Grid

# The IoU that is assumed for the best positive of a face whose box is approximate.
_APPROXIMATE_BOX_IOU = 0.85


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class DynamicAssigner(Assigner):
    """The base class of assigners that rank C candidate priors for each of F faces.

    Time and memory are proportional to the face count, not to faces times priors. A candidate's
    center is inside the face's box, which is enlarged to at least one cell of the finest level, so
    every face has a candidate. Coarser levels are eligible for faces of at least their cell area.

    Attributes:
        top_k: The maximum number of positives of a face.
        window: The candidates on each level are the `window` x `window` cells around the face.
    """

    supports_padding = True

    top_k: PositiveInt = 10
    window: PositiveInt = 4

    def compute_matching_scores(self, scores: Tensor, ious: Tensor) -> Tensor:
        """Map the candidates' (F, C) predicted scores and IoUs to their ranking criterion."""
        raise NotImplementedError

    def compute_dynamic_k(self, ious: Tensor) -> Tensor | int:
        """Map the candidates' (F, C) IoUs to the (F, 1) number of positives of each face."""
        raise NotImplementedError

    def compute_quality(self, matching_scores: Tensor, ious: Tensor) -> Tensor:
        """Return (F, K) score targets. Both inputs are 0 in the columns that are not positives."""
        raise NotImplementedError

    @override
    def __call__(self, outputs: HeadOutputs, targets: Targets) -> Assignment:
        batch_size, prior_count = outputs.raw.shape[:2]
        prior_indices, candidate_mask = self._find_candidates(outputs.grids, targets)
        image_offsets = targets.image_indices[:, None] * prior_count
        pred_boxes, pred_scores = _decode_candidates(outputs, image_offsets, prior_indices)
        ious = compute_paired_iou(pred_boxes, targets.boxes[:, None]).where(candidate_mask, 0)
        scores = pred_scores.take_along_dim(targets.domain_indices[:, None, None], dim=2)[..., 0]
        matching_scores = self.compute_matching_scores(scores, ious).nan_to_num()
        matching_scores = matching_scores.where(candidate_mask, -torch.inf)

        top_k = min(self.top_k, prior_indices.shape[1])
        matching_scores, top_columns = matching_scores.topk(top_k, dim=1)
        ranks = torch.arange(top_k, device=ious.device)
        is_within_k = ranks < self.compute_dynamic_k(ious)
        selected_mask = is_within_k & candidate_mask.gather(1, top_columns)
        prior_indices = prior_indices.gather(1, top_columns)
        ious = ious.gather(1, top_columns).nan_to_num()

        # Rank 0 has priority over all other ranks, so that few faces have no positive.
        positive_mask = resolve_conflicts(
            (image_offsets + prior_indices).flatten(),
            (ious + (ranks == 0)).flatten(),
            selected_mask.flatten(),
            batch_size * prior_count,
        ).view(selected_mask.shape)
        ious = ious.where(positive_mask, 0)
        assumed_ious = _APPROXIMATE_BOX_IOU * ious / ious.amax(dim=1, keepdim=True).clamp(min=1e-9)
        quality = self.compute_quality(
            matching_scores.where(positive_mask, 0),
            ious.where(targets.exact[:, None], assumed_ious),
        )
        face_indices = torch.arange(positive_mask.numel(), device=ious.device) // top_k
        return Assignment(
            prior_indices.flatten(),
            face_indices,
            targets.boxes.index_select(0, face_indices),
            quality.flatten(),
            valid=positive_mask.flatten(),
        )

    def _find_candidates(self, grids: list[Grid], targets: Targets) -> tuple[Tensor, Tensor]:
        """Return the (F, C) priors around each face, and the mask of those that are eligible."""
        top_left, bottom_right = targets.boxes.split(2, dim=1)
        centers, sizes = (top_left + bottom_right) / 2, bottom_right - top_left
        max_offsets = sizes.clamp(min=grids[0].stride)[..., None] / 2
        window_offsets = torch.arange(self.window, device=centers.device)
        level_indices, level_masks = [], []
        for level, grid in enumerate(grids):
            first_cells = (centers / grid.stride - (self.window - 1) / 2).floor().long()
            cells = first_cells[..., None] + window_offsets  # (F, 2, window) columns and rows.
            center_offsets = ((cells + 0.5) * grid.stride - centers[..., None]).abs()
            is_eligible = (center_offsets <= max_offsets) & (cells >= 0)
            if level:
                is_eligible &= (sizes[:, 0] * sizes[:, 1] >= grid.stride**2)[:, None, None]
            columns, rows = cells.unbind(dim=1)
            column_mask = is_eligible[:, 0] & (columns < grid.column_count)
            row_mask = is_eligible[:, 1] & (rows < grid.row_count)
            prior_indices = grid.get_cell_block_indices(rows, columns)
            cell_mask = row_mask[:, :, None, None] & column_mask[:, None, :, None]
            level_indices.append(prior_indices.flatten(1))
            level_masks.append(cell_mask.expand_as(prior_indices).flatten(1))
        candidate_mask = torch.cat(level_masks, dim=1) & targets.get_valid_mask()[:, None]
        return torch.cat(level_indices, dim=1), candidate_mask


def _decode_candidates(
    outputs: HeadOutputs, image_offsets: Tensor, prior_indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (F, C, 4) predicted boxes and (F, C, domains) scores of the candidates."""
    head = outputs.head
    raw = outputs.raw[..., : head.columns["box"].stop]
    flat_indices = (image_offsets + prior_indices).flatten()
    # Decode the smaller of the two sets: the candidates, or every prior of the batch.
    if len(flat_indices) < raw.shape[0] * raw.shape[1]:
        rows = raw.flatten(0, 1).index_select(0, flat_indices)
        priors = outputs.priors.take(prior_indices.flatten())
        boxes, scores = head.boxes(rows, priors), head.scores(rows)
    else:
        boxes = head.boxes(raw, outputs.priors).flatten(0, 1).index_select(0, flat_indices)
        scores = head.scores(raw).flatten(0, 1).index_select(0, flat_indices)
    return boxes.unflatten(0, prior_indices.shape), scores.unflatten(0, prior_indices.shape)


@dataclass(frozen=True)
class TaskAlignedAssigner(DynamicAssigner):
    """TOOD (Feng et al. 2021): the `top_k` candidates by `score ** alpha * IoU ** beta`."""

    alpha: NonNegativeFloat = 0.5
    beta: NonNegativeFloat = 6.0

    @override
    def compute_matching_scores(self, scores: Tensor, ious: Tensor) -> Tensor:
        return scores**self.alpha * ious**self.beta

    @override
    def compute_dynamic_k(self, ious: Tensor) -> int:
        return self.top_k

    @override
    def compute_quality(self, matching_scores: Tensor, ious: Tensor) -> Tensor:
        max_matching_scores = matching_scores.amax(dim=1, keepdim=True).clamp(min=1e-30)
        return matching_scores / max_matching_scores * ious.amax(dim=1, keepdim=True)


@dataclass(frozen=True)
class SimOtaAssigner(DynamicAssigner):
    """YOLOX (Ge et al. 2021): a face's positive count is the sum of its `top_k` highest IoUs."""

    iou_weight: NonNegativeFloat = 3.0

    @override
    def compute_matching_scores(self, scores: Tensor, ious: Tensor) -> Tensor:
        return 0.5 * (scores + 1e-9).log() + self.iou_weight * (ious + 1e-9).log()

    @override
    def compute_dynamic_k(self, ious: Tensor) -> Tensor:
        top_ious = ious.topk(min(self.top_k, ious.shape[1]), dim=1).values
        return top_ious.sum(dim=1, keepdim=True).nan_to_num().round().clamp(min=1)

    @override
    def compute_quality(self, matching_scores: Tensor, ious: Tensor) -> Tensor:
        return ious
