"""Depthwise convolutions with a faster backward pass on a CPU, and the same results.

oneDNN has no fast kernel for the weight gradient of a depthwise convolution that is larger than
3x3, or that is strided and in bfloat16.
"""

from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Return whether `tensor` is on the CPU, outside compilation and tracing."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def apply_depthwise_conv(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a depthwise convolution with stride 1 and "same" padding on the CPU.

    Args:
        inputs: (B, C, H, W) feature map.
        weight: (C, 1, K, K) kernels, with K odd.
        bias: (C,) biases, if any.

    Returns:
        The (B, C, H, W) result, in the autocast dtype if autocast is enabled.
    """
    if torch.is_autocast_enabled("cpu"):
        inputs = inputs.to(torch.get_autocast_dtype("cpu"))
    bias = None if bias is None else bias.to(inputs.dtype)
    outputs: Tensor = _DepthwiseConvFunction.apply(inputs, weight.to(inputs.dtype), bias)
    return outputs


class _DepthwiseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return F.conv2d(inputs, weight, bias, padding=weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        batch_size, channels, height, width = inputs.shape
        padding = weight.shape[-1] // 2
        grad_input = conv2d_input(
            inputs.shape, weight, grad_output, padding=padding, groups=channels
        )
        # The weight gradient is each input plane convolved with its output gradient, which is a
        # forward convolution and has a fast kernel.
        planes = inputs.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        kernels = grad_output.reshape(-1, 1, height, width)
        per_sample_grads = F.conv2d(planes, kernels, padding=padding, groups=batch_size * channels)
        grad_weight = per_sample_grads.reshape(batch_size, *weight.shape).sum(dim=0)
        grad_bias = grad_output.sum(dim=(0, 2, 3)) if ctx.needs_input_grad[2] else None
        return grad_input, grad_weight, grad_bias


class DepthwiseConv2d(nn.Conv2d):
    """A depthwise `nn.Conv2d` with "same" padding that avoids the slow CPU gradient kernels."""

    @classmethod
    def from_conv(cls, conv: nn.Conv2d) -> DepthwiseConv2d:
        """Return an equivalent layer that shares the parameters and hooks of `conv`."""
        # Initialization on the meta device does not advance the random number generator.
        replacement = cls(1, 1, 1, device="meta")
        vars(replacement).update(vars(conv))
        return replacement

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        if not (torch.is_grad_enabled() and is_eager_on_cpu(inputs)):
            return super().forward(inputs)
        if self.stride == (1, 1):
            return apply_depthwise_conv(inputs, self.weight, self.bias)
        with torch.autocast("cpu", enabled=False):
            return super().forward(inputs.to(self.weight.dtype)).to(inputs.dtype)


def replace_depthwise_convs(network: nn.Module) -> None:
    """Replace each submodule that has a slow CPU gradient with a `DepthwiseConv2d`, in place."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if type(module) is nn.Conv2d and _has_slow_gradient(module):
            network.set_submodule(name, DepthwiseConv2d.from_conv(module))


def _has_slow_gradient(conv: nn.Conv2d) -> bool:
    radius = conv.kernel_size[0] // 2
    is_depthwise = conv.groups == conv.in_channels == conv.out_channels
    has_same_padding = (
        conv.kernel_size == (2 * radius + 1, 2 * radius + 1)
        and conv.padding == (radius, radius)
        and conv.dilation == (1, 1)
        and conv.padding_mode == "zeros"
    )
    return is_depthwise and has_same_padding and (radius > 1 or conv.stride != (1, 1))
