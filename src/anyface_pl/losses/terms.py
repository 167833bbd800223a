"""Loss terms that apply to every head. Each returns a sum and the count that normalizes it."""

import math
from collections.abc import Callable
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import ops

from anyface_pl.core.errors import UserError, get_choice
from anyface_pl.core.label_schema import Attribute
from anyface_pl.losses.iou import (
    compute_ciou_loss,
    compute_diou_loss,
    compute_giou_loss,
    compute_paired_iou,
)
from anyface_pl.losses.matched import Matched
from anyface_pl.models.heads.base import get_attribute_scale

PairLoss = Callable[[Tensor, Tensor], Tensor]
"""A function from predictions and targets to unreduced losses."""


def _compute_bce(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _compute_quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return _compute_bce(logits, targets) * (targets - logits.sigmoid()).square()


def compute_wing_loss(errors: Tensor, width: float = 10.0, curvature: float = 2.0) -> Tensor:
    """Return the Wing loss (Feng et al. 2018): logarithmic up to `width`, then linear."""
    errors = errors.abs()
    linear_offset = width - width * math.log1p(width / curvature)
    return torch.where(errors < width, width * (errors / curvature).log1p(), errors - linear_offset)


def _compute_relative_wing_loss(errors: Tensor) -> Tensor:
    # Wing's constants are in pixels of a 128-pixel face. The divisor makes the slope about 1 at
    # typical errors, like the other losses; a steeper slope would dominate the attribute terms.
    return compute_wing_loss(errors * 32) / 64


def _compute_smooth_l1_loss(errors: Tensor) -> Tensor:
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), beta=1 / 9, reduction="none")


_SCORE_LOSSES = {
    "bce": _compute_bce,
    "focal": ops.sigmoid_focal_loss,
    "quality_focal": _compute_quality_focal_loss,
}
_BOX_LOSSES = {"giou": compute_giou_loss, "diou": compute_diou_loss, "ciou": compute_ciou_loss}
_LANDMARK_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "wing": _compute_relative_wing_loss,
    "squared": torch.square,
    "smooth_l1": _compute_smooth_l1_loss,
}
_NUMERIC_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "l1": torch.abs,
    "squared": torch.square,
    "smooth_l1": _compute_smooth_l1_loss,
}


def _validate_unreduced(config_key: str, losses: Tensor, expected_shape: torch.Size) -> None:
    if losses.shape != expected_shape:
        raise UserError(
            f"{config_key} returned losses of shape {tuple(losses.shape)}, and the expected shape "
            f"is {tuple(expected_shape)}. It must not reduce them: set reduction=none."
        )


class ScoreTerm(nn.Module):
    """Binary classification of every prior, for each domain.

    A positive's target is the assigner's quality score if there is one, or else 1. For "focal" it
    is always 1. For "quality_focal" (Li et al. 2020) the fallback is the predicted box's IoU.

    Args:
        loss: A name, or a function from logits and targets to elementwise losses.
    """

    supports_padding = True

    def __init__(self, loss: str | PairLoss) -> None:
        super().__init__()
        self.loss = loss if callable(loss) else get_choice("loss.score", loss, _SCORE_LOSSES)
        self.has_binary_targets = loss == "focal"
        self.has_iou_targets = loss == "quality_focal"

    @override
    def forward(self, matched: Matched) -> tuple[Tensor, Tensor]:
        outputs, assignment = matched.outputs, matched.assignment
        quality = matched.valid.float() if self.has_binary_targets else matched.weights
        if self.has_iou_targets and assignment.quality is None:
            ious = compute_paired_iou(matched.pred_boxes.detach(), assignment.boxes)
            quality = ious.where(matched.exact, quality)

        logits = outputs.head.part(outputs.raw, "scores")
        flat_indices = matched.flat_indices
        domain_indices = matched.targets.domain_indices[assignment.face_indices]
        score_indices = flat_indices * logits.shape[-1] + domain_indices
        # Padding rows may share an index with a positive. Their quality is 0.
        score_targets = logits.new_zeros(logits.numel())
        score_targets.scatter_reduce_(0, score_indices, quality.float(), "amax")
        negative_mask = _get_negative_mask(matched)
        loss_weights = negative_mask.flatten().float()
        loss_weights.scatter_reduce_(0, flat_indices, matched.valid.float(), "amax")

        losses = self.loss(logits, score_targets.view(logits.shape))
        _validate_unreduced("loss.score", losses, logits.shape)
        return (losses * loss_weights.view(*negative_mask.shape, 1)).sum(), quality.sum()


def _get_negative_mask(matched: Matched) -> Tensor:
    """Return the (B, A) mask of the priors that are negatives unless a face is assigned to them."""
    background, ignore_mask = matched.targets.background, matched.assignment.ignore_mask
    cells = (matched.outputs.priors.centres // matched.targets.mask_stride).long()
    _, height, width = background.shape
    cell_indices = cells[:, 1].clamp(max=height - 1) * width + cells[:, 0].clamp(max=width - 1)
    negative_mask = background.flatten(1).index_select(1, cell_indices)
    return negative_mask if ignore_mask is None else negative_mask & ~ignore_mask


class BoxTerm(nn.Module):
    """A regression loss on the positives whose target box is exact.

    Args:
        loss: A name, or a function from (P, 4) predicted and target xyxy boxes to (P,) losses.
    """

    supports_padding = True

    def __init__(self, loss: str | PairLoss) -> None:
        super().__init__()
        self.loss = loss if callable(loss) else get_choice("loss.box", loss, _BOX_LOSSES)

    @override
    def forward(self, matched: Matched) -> tuple[Tensor, Tensor]:
        # CIoU divides by the height, which can round to zero when the head saturates.
        top_left, bottom_right = matched.pred_boxes.split(2, dim=1)
        pred_boxes = torch.cat([top_left, bottom_right.maximum(top_left.detach() + 0.01)], dim=1)
        losses = self.loss(pred_boxes, matched.assignment.boxes)
        _validate_unreduced("loss.box", losses, matched.weights.shape)
        return matched.total(losses, matched.exact)


class LandmarkTerm(nn.Module):
    """The mean loss over a face's labeled landmarks, with errors in quarters of the face size."""

    supports_padding = True
    # Labels of smaller faces are no more precise in pixels, so their errors would dominate.
    MIN_FACE_SIZE = 24.0

    def __init__(self, loss: str) -> None:
        super().__init__()
        self.loss = get_choice("loss.landmarks", loss, _LANDMARK_LOSSES)

    @override
    def forward(self, matched: Matched) -> tuple[Tensor, Tensor]:
        face_indices, targets = matched.assignment.face_indices, matched.targets
        mask, boxes = targets.landmarks.mask[face_indices], targets.boxes[face_indices]
        head = matched.outputs.head
        pred_landmarks = head.landmarks(matched.raw, matched.pred_boxes, matched.priors)
        gt_landmarks = targets.landmarks.values[face_indices]
        errors = pred_landmarks - gt_landmarks.where(mask[..., None], pred_landmarks.detach())
        face_sizes = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1).sqrt().clamp(min=self.MIN_FACE_SIZE)
        losses = self.loss(errors * (4 / face_sizes)[:, None, None]).sum(dim=(1, 2))
        landmark_counts = mask.sum(dim=1)
        return matched.total(losses / landmark_counts.clamp(min=1), landmark_counts > 0)


class NumericTerm(nn.Module):
    """A loss on the distance to the labeled interval, in quarters of the attribute's range."""

    supports_padding = True

    def __init__(self, attribute: Attribute, loss: str) -> None:
        super().__init__()
        self.attribute, self.loss = attribute, get_choice("loss.age", loss, _NUMERIC_LOSSES)

    @override
    def forward(self, matched: Matched) -> tuple[Tensor, Tensor]:
        labels = matched.targets.attributes[self.attribute.name]
        face_indices = matched.assignment.face_indices
        mask = labels.mask[face_indices]
        predictions = matched.outputs.head.estimate(matched.raw, self.attribute)
        lower, upper = labels.values[face_indices].where(mask[:, None], 0).unbind(dim=1)
        errors = predictions - predictions.detach().clamp(lower, upper)
        return matched.total(self.loss(errors / get_attribute_scale(self.attribute)), mask)


class CategoricalTerm(nn.Module):
    """Cross-entropy, optionally with a weight for each class."""

    supports_padding = True
    class_weights: Tensor

    def __init__(self, attribute: Attribute, class_weights: list[float] | None = None) -> None:
        super().__init__()
        self.attribute = attribute
        weights = torch.tensor(class_weights or [1.0] * len(attribute.classes))
        self.register_buffer("class_weights", weights, persistent=False)

    @override
    def forward(self, matched: Matched) -> tuple[Tensor, Tensor]:
        labels = matched.targets.attributes[self.attribute.name]
        face_indices = matched.assignment.face_indices
        mask = labels.mask[face_indices]
        logits = matched.outputs.head.part(matched.raw, self.attribute.name)
        class_indices = labels.values[face_indices].where(mask, 0)
        losses = F.cross_entropy(logits, class_indices, self.class_weights, reduction="none")
        return matched.total(losses, mask)
