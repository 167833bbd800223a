"""The YOLOv8-style backbone of AnyFace++ (Kuzdeuov et al. 2024, section 3.1)."""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.backbones.base import (
    Backbone,
    StageDepths,
    StageWidths,
    make_stage_features,
)
from anyface_pl.models.layers import ConvNorm, CrossStageBlock


class SpatialPyramidPooling(nn.Module):
    """SPPF: merges a feature map with its max pooling over 5x5, 9x9 and 13x13 windows."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.enter = ConvNorm(channels, hidden_channels, 1, activation=nn.SiLU)
        self.merge = ConvNorm(4 * hidden_channels, channels, 1, activation=nn.SiLU)

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        pooled_maps = [self.enter(inputs)]
        for _ in range(3):
            pooled_maps.append(F.max_pool2d(pooled_maps[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(pooled_maps, dim=1))


class CspNet(Backbone):
    """Stages of a strided convolution and a cross-stage block, then spatial pyramid pooling.

    Args:
        stem: The channel count of the first convolution, at stride 2.
        widths: The channel count of each stage.
        depths: The number of bottlenecks in each stage.
    """

    def __init__(self, *, stem: PositiveInt, widths: StageWidths, depths: StageDepths) -> None:
        super().__init__()
        self.features = make_stage_features(widths, depths=depths)
        stages = [
            nn.Sequential(
                ConvNorm(in_channels, width, stride=2, activation=nn.SiLU),
                CrossStageBlock(width, width, depth, residual=True),
            )
            for in_channels, width, depth in zip([stem, *widths[:-1]], widths, depths, strict=True)
        ]
        stages[0].insert(0, ConvNorm(3, stem, stride=2, activation=nn.SiLU))
        stages[-1].append(SpatialPyramidPooling(widths[-1]))
        self.stages = nn.ModuleList(stages)
