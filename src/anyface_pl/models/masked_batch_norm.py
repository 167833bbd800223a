"""BatchNorm statistics that exclude the padding samples of a batch."""

from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class MaskedBatchNormMode(TorchFunctionMode):
    """A context in which BatchNorm computes its statistics over the masked samples only.

    It intercepts `F.batch_norm`, so it covers timm's and the user's layers, but not SyncBatchNorm.

    Args:
        sample_mask: (N,) false for the padding samples.
    """

    def __init__(self, sample_mask: Tensor) -> None:
        super().__init__()
        self.sample_mask = sample_mask

    @override
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function is F.batch_norm:
            return _apply_masked_batch_norm(self.sample_mask, *args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))


def _apply_masked_batch_norm(
    sample_mask: Tensor,
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training or len(inputs) != len(sample_mask):
        return F.batch_norm(
            inputs, running_mean, running_var, weight, bias, training, momentum, eps
        )
    values = inputs.movedim(1, -1).float()
    sample_axes = tuple(range(values.ndim - 1))
    mask = sample_mask.view(-1, *[1] * len(sample_axes))
    value_count = sample_mask.sum() * values.shape[1:-1].numel()
    mean = (values * mask).sum(dim=sample_axes) / value_count
    deviations = values - mean
    variance = (deviations.square() * mask).sum(dim=sample_axes) / value_count
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            unbiased_variance = variance * value_count / (value_count - 1)
            running_mean.add_(momentum * (mean - running_mean))
            running_var.add_(momentum * (unbiased_variance - running_var))
    outputs = deviations * (variance + eps).rsqrt()
    if weight is not None:
        outputs = outputs * weight
    if bias is not None:
        outputs = outputs + bias
    return outputs.to(inputs.dtype).movedim(-1, 1)
