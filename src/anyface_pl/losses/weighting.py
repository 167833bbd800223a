"""Weighting of the terms of a multi-task loss."""

from typing import override

import torch
from torch import Tensor, nn


class FixedWeighting(nn.Module):
    """Weights each term by a constant gain."""

    gains: Tensor

    def __init__(self, gains: list[float]) -> None:
        super().__init__()
        self.register_buffer("gains", torch.tensor(gains, dtype=torch.float32), persistent=False)

    def forward(self, losses: Tensor, has_labels: Tensor) -> tuple[Tensor, Tensor]:
        """Sum the weighted terms.

        Args:
            losses: (T,) the value of each term.
            has_labels: (T,) whether the global batch has labels for each term.

        Returns:
            The total loss, and the (T,) detached weights.
        """
        return (losses * self.gains).sum(), self.gains


class UncertaintyWeighting(FixedWeighting):
    """Divides each gain by a learned variance (Kendall, Gal and Cipolla 2018).

    Eq. 3 of AnyFace++ trains the weights directly, so they would decrease without bound. Adding the
    log-variance to the loss prevents that. It is added only when the batch has the term's labels,
    and is clamped to `MAX_LOG_VARIANCE`; otherwise a rarely labeled term's weight would diverge.

    Args:
        gains: The gain of each term.
        groups: For each variance, the indices of the terms that share it. A term in no group uses
            its fixed gain. By default each term has a separate variance.
    """

    MAX_LOG_VARIANCE = 1.0
    membership: Tensor

    def __init__(self, gains: list[float], groups: list[list[int]] | None = None) -> None:
        super().__init__(gains)
        groups = [[index] for index in range(len(gains))] if groups is None else groups
        membership = torch.zeros(len(gains), len(groups), dtype=torch.bool)
        for group_index, term_indices in enumerate(groups):
            membership[term_indices, group_index] = True
        self.register_buffer("membership", membership, persistent=False)
        self.log_variances = nn.Parameter(torch.zeros(len(groups)))

    @override
    def forward(self, losses: Tensor, has_labels: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            # Clamping the parameter, instead of a copy, preserves the gradient at the limits.
            self.log_variances.clamp_(-self.MAX_LOG_VARIANCE, self.MAX_LOG_VARIANCE)
        weights = self.gains * (-(self.membership * self.log_variances).sum(dim=1)).exp()
        is_active = (self.membership & (has_labels & (self.gains > 0))[:, None]).any(dim=0)
        penalty = (self.log_variances * is_active).sum()
        return (losses * weights).sum() + penalty, weights.detach()
