"""A small residual network of dense 3x3 convolutions, which are efficient on CPUs and GPUs."""

from typing import override

from torch import Tensor, nn

from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.backbones.base import (
    Backbone,
    StageDepths,
    StageWidths,
    make_stage_features,
)
from anyface_pl.models.layers import ConvNorm


class BasicBlock(nn.Module):
    """Two 3x3 convolutions with an identity skip connection (He et al. 2016)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            ConvNorm(channels, channels), ConvNorm(channels, channels, activation=None)
        )

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs + self.branch(inputs)).relu_()

    def reset_to_identity(self) -> None:
        """Zero the scale of the branch's last BatchNorm, whose initial bias is zero."""
        nn.init.zeros_(self.branch.get_parameter("1.1.weight"))


class ResNet(Backbone):
    """Stages of one strided convolution followed by basic blocks.

    Args:
        stem: The channel count of the first convolution, at stride 2.
        widths: The channel count of each stage.
        depths: The number of basic blocks in each stage.
        patch: If given, the stem has this kernel size and stride 4, and the first stage has
            stride 1. That avoids the memory traffic of a feature map at stride 2.
    """

    def __init__(
        self,
        *,
        stem: PositiveInt,
        widths: StageWidths,
        depths: StageDepths,
        patch: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        self.features = make_stage_features(widths, depths=depths)
        stages = []
        for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            in_channels = widths[index - 1] if index else stem
            downsample = ConvNorm(in_channels, width, stride=1 if patch and not index else 2)
            stages.append(nn.Sequential(downsample, *(BasicBlock(width) for _ in range(depth))))
        stages[0].insert(0, ConvNorm(3, stem, patch, 4) if patch else ConvNorm(3, stem, stride=2))
        self.stages = nn.ModuleList(stages)
