"""Muon (Jordan et al. 2024): momentum SGD with orthogonalized updates."""

from collections import defaultdict
from typing import Any, override

import torch
from torch import Tensor

from anyface_pl.training.private_apis import (
    foreach_add_,
    foreach_copy_,
    foreach_mul_,
    get_skip_flag,
)

# An odd quintic that maps every singular value in (0, 1] close to 1 in five iterations.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
# The RMS of a typical AdamW update (Liu et al. 2025), so that AdamW's learning rates apply.
_UPDATE_RMS = 0.2


class Muon(torch.optim.AdamW):
    """Applies Muon to the parameter groups with `orthogonal=True`, and AdamW to the others.

    `torch.optim.Muon` accepts only matrices. `timm.optim.Muon` accepts convolutions, but
    orthogonalizes one weight at a time and cannot skip a non-finite step on the device. It also
    uses bfloat16, which is ten times slower on a CPU that emulates it. Here the weights of one
    shape are one batch, and the AdamW groups are fused.
    """

    @override
    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if not group.get("orthogonal"):
                continue
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group)
        super().step()
        return loss

    @torch.no_grad()
    def _update_weights(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        """Update weights of one shape, and clear their gradients so that AdamW skips them."""
        gradients = _stack_channels_last([weight.grad for weight in weights])
        for weight in weights:
            weight.grad = None
            if not self.state[weight]:
                self.state[weight].update(step=torch.tensor(0.0), exp_avg=torch.zeros_like(weight))
        momentum_buffers = [self.state[weight]["exp_avg"] for weight in weights]
        previous_momentum = _stack_channels_last(momentum_buffers)

        gradient_weight, learning_rate = 1 - group["betas"][0], group["lr"]
        momentum = previous_momentum.lerp(gradients, gradient_weight)
        nesterov_update = gradients.lerp_(momentum, 1 - gradient_weight)
        matrices = orthogonalize_matrices(nesterov_update.flatten(2))
        updates = matrices.reshape(momentum.shape)
        decay_factor: Any = 1 - learning_rate * group["weight_decay"]
        if (should_skip := get_skip_flag(self)) is not None:
            momentum = torch.where(should_skip, previous_momentum, momentum)
            updates = updates.masked_fill(should_skip, 0)
            decay_factor = torch.where(should_skip, 1.0, decay_factor)

        update_scale = _UPDATE_RMS * max(matrices.shape[1:]) ** 0.5
        foreach_copy_(momentum_buffers, momentum.movedim(-1, 2).unbind())
        foreach_mul_(weights, decay_factor)
        foreach_add_(weights, updates.movedim(-1, 2).unbind(), alpha=-learning_rate * update_scale)


def _stack_channels_last(tensors: list[Any]) -> Tensor:
    """Stack (O, I, ...) tensors to (N, O, ..., I), which is the memory order of the weights."""
    return torch.stack([tensor.movedim(1, -1) for tensor in tensors])


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (N, rows, columns) matrices close to 1, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    estimate = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = estimate @ estimate.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        estimate = estimate.baddbmm(polynomial, estimate, beta=linear)
    return estimate
