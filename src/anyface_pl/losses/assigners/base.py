"""The interface of an assigner: its inputs, its result and conflict resolution."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from anyface_pl.losses.targets import Targets
from anyface_pl.models.heads.base import Head
from anyface_pl.models.priors import Grid, Priors


class HeadOutputs(NamedTuple):
    """A head's predictions for a batch of B images with A priors each.

    Attributes:
        raw: (B, A, channels) raw outputs, in the autocast dtype.
        feature_maps: The head's (B, C, H, W) input on each level.
        head: The head, which decodes `raw`.
        grids: The prior grid of each level.
        priors: The A priors.
    """

    raw: Tensor
    feature_maps: list[Tensor]
    head: Head
    grids: list[Grid]
    priors: Priors


class Assignment(NamedTuple):
    """The positives of a batch, as P rows.

    Attributes:
        prior_indices: (P,) indices into the priors of one image.
        face_indices: (P,) indices into `Targets`, which also determine the image.
        boxes: (P, 4) xyxy regression targets.
        quality: (P,) score targets, if the assigner defines them.
        ignore_mask: (B, A) mask of the other priors that are excluded from the score loss.
        valid: (P,) false for padding rows, whose other values are arbitrary but whose indices are
            in range; None if there are none.
    """

    prior_indices: Tensor
    face_indices: Tensor
    boxes: Tensor
    quality: Tensor | None = None
    ignore_mask: Tensor | None = None
    valid: Tensor | None = None


class Assigner:
    """The base class of assigners.

    Attributes:
        supports_padding: Whether `__call__` honors `Targets.valid`. If not, padding is removed
            before the call, which synchronizes the host with the device.
    """

    supports_padding: ClassVar[bool] = False

    def find_incompatibility(self, head: Head) -> str | None:
        """Return the reason why this assigner cannot train `head`, or None if it can."""
        return None

    def __call__(self, outputs: HeadOutputs, targets: Targets) -> Assignment:
        """Select the positives of a batch. Called without gradients, even if `targets` is empty."""
        raise NotImplementedError


def resolve_conflicts(
    prior_indices: Tensor, matching_scores: Tensor, candidate_mask: Tensor, prior_count: int
) -> Tensor:
    """Select the highest-scoring candidate of each prior.

    Args:
        prior_indices: (N,) indices into the batch's flattened priors, below `prior_count`.
        matching_scores: (N,) non-negative scores. Ties select the later candidate.
        candidate_mask: (N,) false for the rows that are not candidates.
        prior_count: The number of priors in the batch.

    Returns:
        The (N,) mask of the selected candidates, one for each distinct prior.
    """
    # Non-negative floats have the same order as their bit patterns. The low 32 bits break ties.
    score_bits = matching_scores.float().contiguous().view(torch.int32).long()
    keys = score_bits * 2**32 + torch.arange(len(prior_indices), device=prior_indices.device)
    keys = keys.where(candidate_mask, -1)
    max_keys = keys.new_full((prior_count,), -1).scatter_reduce_(0, prior_indices, keys, "amax")
    return (max_keys[prior_indices] == keys) & candidate_mask
