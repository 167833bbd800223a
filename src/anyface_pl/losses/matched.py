"""The input of a loss term: the positive priors of a batch, matched to their faces."""

from typing import NamedTuple

import torch
from torch import Tensor

from anyface_pl.losses.assigners.base import Assignment, HeadOutputs
from anyface_pl.losses.targets import Targets
from anyface_pl.models.heads.base import make_centered_boxes
from anyface_pl.models.priors import Priors


class Matched(NamedTuple):
    """The predictions and labels of a batch, as P rows: one for each positive, and padding.

    A padding row has weight 0, raw outputs of 0 and a target box around its prior, so that any
    loss is finite on it. `assignment.valid` is false for it.

    Attributes:
        outputs: The head's outputs for all priors, and its input feature maps.
        targets: The labels of all faces.
        assignment: The prior, the face and the target box of each row.
        raw: (P, channels) raw outputs in float32.
        priors: The prior of each row.
        pred_boxes: (P, 4) xyxy boxes decoded from `raw`.
        weights: (P,) the assigner's quality scores, or ones.
    """

    outputs: HeadOutputs
    targets: Targets
    assignment: Assignment
    raw: Tensor
    priors: Priors
    pred_boxes: Tensor
    weights: Tensor

    @classmethod
    def from_assignment(
        cls, outputs: HeadOutputs, targets: Targets, assignment: Assignment
    ) -> Matched:
        """Gather and decode the rows that `assignment` selects."""
        valid = _get_valid_rows(assignment)
        flat_indices = _compute_flat_indices(outputs, targets, assignment)
        raw = outputs.raw.flatten(0, 1).index_select(0, flat_indices)
        raw = raw.where(valid[:, None], 0).float()
        priors = outputs.priors.take(assignment.prior_indices)
        prior_boxes = make_centered_boxes(priors.centres, priors.sizes)
        assignment = assignment._replace(
            boxes=assignment.boxes.where(valid[:, None], prior_boxes), valid=valid
        )
        weights = (
            valid.float() if assignment.quality is None else assignment.quality.where(valid, 0)
        )
        pred_boxes = outputs.head.boxes(raw, priors)
        return cls(outputs, targets, assignment, raw, priors, pred_boxes, weights)

    def remove_padding(self) -> Matched:
        """Return the positives and the valid faces only. Synchronizes with the device."""
        prior_indices, face_indices, boxes, quality, ignore_mask, _ = self.assignment
        rows = self.valid.nonzero()[:, 0]
        assignment = Assignment(
            prior_indices[rows],
            face_indices[rows],
            boxes[rows],
            None if quality is None else quality[rows],
            ignore_mask,
        )
        return Matched.from_assignment(self.outputs, self.targets.remove_padding(), assignment)

    def total(self, losses: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Reduce the losses of a term.

        Args:
            losses: (P,) unreduced losses.
            mask: (P,) whether each row has the term's label.

        Returns:
            The sum of `losses` times `weights` over the masked rows, and the sum of those weights.
        """
        weights = self.weights * mask
        return (losses.where(self.valid, 0) * weights).sum(), weights.sum()

    @property
    def exact(self) -> Tensor:
        """(P,) whether each row is a positive with an exact target box."""
        return self.targets.exact[self.assignment.face_indices] & self.valid

    @property
    def valid(self) -> Tensor:
        """(P,) whether each row is a positive, and not padding."""
        return _get_valid_rows(self.assignment)

    @property
    def flat_indices(self) -> Tensor:
        """(P,) each row's index into the batch's B * A flattened priors."""
        return _compute_flat_indices(self.outputs, self.targets, self.assignment)


def _get_valid_rows(assignment: Assignment) -> Tensor:
    if assignment.valid is None:
        return torch.ones_like(assignment.face_indices, dtype=torch.bool)
    return assignment.valid


def _compute_flat_indices(outputs: HeadOutputs, targets: Targets, assignment: Assignment) -> Tensor:
    batch_size, prior_count = outputs.raw.shape[:2]
    image_indices = targets.image_indices[assignment.face_indices]
    flat_indices = image_indices * prior_count + assignment.prior_indices
    # Padding rows have distinct indices, because a GPU serializes atomic additions to one address.
    row_indices = torch.arange(len(flat_indices), device=flat_indices.device)
    return flat_indices.where(_get_valid_rows(assignment), row_indices % (batch_size * prior_count))
