"""Layers shared by backbones, necks and heads."""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Feature(NamedTuple):
    """The channel count of a feature map, and its stride in input pixels."""

    channels: int
    stride: int


class ConvNorm(nn.Sequential):
    """A convolution with "same" padding, BatchNorm and an optional activation."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        activation: type[nn.ReLU | nn.SiLU | nn.LeakyReLU] | None = nn.ReLU,
    ) -> None:
        padding = kernel_size // 2
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
        nn.init.kaiming_normal_(conv.weight)
        super().__init__(conv, nn.BatchNorm2d(out_channels, eps=1e-3, momentum=0.03))
        if activation is not None:
            # SiLU's gradient needs its input, so an in-place SiLU would only add a copy.
            self.append(activation(inplace=activation is not nn.SiLU))


class CrossStageBlock(nn.Module):
    """YOLOv8's C2f: half of the channels pass through bottlenecks, whose outputs are all merged.

    Args:
        in_channels: The input's channel count.
        out_channels: The output's channel count.
        depth: The number of bottlenecks.
        residual: Whether each bottleneck has a skip connection.
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int, *, residual: bool) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.residual = residual
        self.enter = ConvNorm(in_channels, 2 * hidden_channels, 1, activation=nn.SiLU)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                ConvNorm(hidden_channels, hidden_channels, activation=nn.SiLU),
                ConvNorm(hidden_channels, hidden_channels, activation=nn.SiLU),
            )
            for _ in range(depth)
        )
        self.merge = ConvNorm((2 + depth) * hidden_channels, out_channels, 1, activation=nn.SiLU)

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        bypass, hidden = self.enter(inputs).chunk(2, dim=1)
        # One copy here avoids a copy in every layer that reads this half.
        hidden = hidden.contiguous(memory_format=torch.channels_last)
        branch_outputs = [bypass, hidden]
        for block in self.blocks:
            hidden = hidden + block(hidden) if self.residual else block(hidden)
            branch_outputs.append(hidden)
        return self.merge(torch.cat(branch_outputs, dim=1))


def upsample_to_match(coarse_map: Tensor, fine_map: Tensor) -> Tensor:
    """Upsample `coarse_map` to the size of `fine_map`, which may be odd, by nearest neighbor."""
    return F.interpolate(coarse_map, size=fine_map.shape[-2:], mode="nearest")
