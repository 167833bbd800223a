"""Visual Attention Network (Guo et al. 2022), as used in the VAN-FCOS paper, section 3.1.1."""

from typing import override

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from anyface_pl.core.validation import PositiveFloat
from anyface_pl.models.backbones.base import (
    Backbone,
    StageDepths,
    StageWidths,
    make_stage_features,
)
from anyface_pl.models.depthwise import apply_depthwise_conv, is_eager_on_cpu


def _make_depthwise_conv(channels: int, kernel_size: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)


class DilatedDepthwiseConv2d(nn.Conv2d):
    """A 7x7 depthwise convolution with dilation 3.

    CPUs have no fast kernel for this convolution. It equals an undilated convolution on each of
    the nine polyphase components of the input, which takes less than half the time.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 7, padding=9, dilation=3, groups=channels)

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        if not is_eager_on_cpu(inputs):
            return super().forward(inputs)
        batch_size, channels, height, width = inputs.shape
        padded = F.pad(inputs, (0, -width % 3, 0, -height % 3)).permute(0, 2, 3, 1)
        row_count, column_count = padded.shape[1] // 3, padded.shape[2] // 3
        phases = padded.reshape(batch_size, row_count, 3, column_count, 3, channels).permute(
            0, 2, 4, 1, 3, 5
        )
        phases = phases.reshape(-1, row_count, column_count, channels).permute(0, 3, 1, 2)
        phases = apply_depthwise_conv(phases, self.weight, self.bias)
        phases = phases.permute(0, 2, 3, 1).reshape(
            batch_size, 3, 3, row_count, column_count, channels
        )
        interleaved = phases.permute(0, 3, 1, 4, 2, 5).reshape(padded.shape)
        return interleaved[:, :height, :width].contiguous().permute(0, 3, 1, 2)


class LargeKernelAttention(nn.Module):
    """Multiplies the input by a 23x23 convolution of it, decomposed into three small ones."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weights = nn.Sequential(
            _make_depthwise_conv(channels, 5),
            DilatedDepthwiseConv2d(channels),
            nn.Conv2d(channels, channels, 1),
        )

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.weights(inputs)


class VanBlock(nn.Module):
    """An attention branch and then an MLP branch, each residual and with a layer scale."""

    def __init__(self, channels: int, mlp_ratio: float) -> None:
        super().__init__()
        hidden_channels = max(1, round(channels * mlp_ratio))
        self.norm = nn.BatchNorm2d(channels)
        self.attention = nn.Sequential(
            nn.Conv2d(channels, channels, 1),
            nn.GELU(),
            LargeKernelAttention(channels),
            nn.Conv2d(channels, channels, 1),
        )
        self.mlp = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, hidden_channels, 1),
            _make_depthwise_conv(hidden_channels, 3),
            nn.GELU(),
            nn.Conv2d(hidden_channels, channels, 1),
        )
        self.attention_scale = nn.Parameter(torch.full((channels,), 0.01))
        self.mlp_scale = nn.Parameter(torch.full((channels,), 0.01))

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        normalized = self.norm(inputs)
        attended = self.attention(normalized) + normalized
        hidden = _add_scaled_residual(inputs, attended, self.attention_scale)
        return _add_scaled_residual(hidden, self.mlp(hidden), self.mlp_scale)


def _add_scaled_residual(inputs: Tensor, residual: Tensor, scale: Tensor) -> Tensor:
    # Under autocast, a float32 scale would promote the rest of the stage to float32.
    return inputs + residual * scale.to(residual.dtype)[:, None, None]


class Van(Backbone):
    """Stages of an overlapping patch embedding, VAN blocks and a LayerNorm.

    Args:
        widths: The channel count of each stage.
        depths: The number of blocks in each stage.
        mlp_ratios: For each stage, the MLP's hidden channel count divided by the stage's.
    """

    def __init__(
        self, *, widths: StageWidths, depths: StageDepths, mlp_ratios: list[PositiveFloat]
    ) -> None:
        super().__init__()
        self.features = make_stage_features(widths, depths=depths, mlp_ratios=mlp_ratios)
        self.stages = nn.ModuleList()
        for index, width in enumerate(widths):
            in_channels, kernel_size, stride = (widths[index - 1], 3, 2) if index else (3, 7, 4)
            self.stages.append(
                nn.Sequential(
                    nn.Conv2d(in_channels, width, kernel_size, stride, kernel_size // 2),
                    nn.BatchNorm2d(width),
                    *(VanBlock(width, mlp_ratios[index]) for _ in range(depths[index])),
                    LayerNorm2d(width, eps=1e-6),
                )
            )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                fan_out = layer.weight[0, 0].numel() * layer.out_channels / layer.groups
                nn.init.normal_(layer.weight, std=(2 / fan_out) ** 0.5)
                nn.init.zeros_(layer.bias)
