"""MobileFaceNet (Chen, Liu, Gao and Han 2018, Table 1), up to its global depthwise convolution."""

from typing import override

from torch import Tensor, nn

from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.backbones.base import (
    Backbone,
    StageDepths,
    StageWidths,
    make_stage_features,
)
from anyface_pl.models.layers import Feature


def _make_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    *,
    stride: int = 1,
    groups: int = 1,
    activate: bool = True,
) -> nn.Sequential:
    padding = kernel_size // 2
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
    )
    activations = [nn.PReLU(out_channels)] if activate else []
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), *activations)


class InvertedResidual(nn.Sequential):
    """A 1x1 expansion, a depthwise 3x3 and a linear 1x1. At stride 1 it has a skip connection."""

    def __init__(
        self, in_channels: int, hidden_channels: int, out_channels: int, stride: int
    ) -> None:
        super().__init__(
            _make_conv_block(in_channels, hidden_channels),
            _make_conv_block(
                hidden_channels, hidden_channels, 3, stride=stride, groups=hidden_channels
            ),
            _make_conv_block(hidden_channels, out_channels, activate=False),
        )
        self.has_skip_connection = stride == 1

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        outputs = super().forward(inputs)
        return inputs + outputs if self.has_skip_connection else outputs


class MobileFaceNet(Backbone):
    """An embedder backbone of inverted residual blocks. The defaults are the paper's.

    The paper's complete network is `EmbedderNetwork` with this backbone and `pooling="depthwise"`.

    Args:
        stem: The channel count of the first two convolutions, at stride 2.
        widths: The channel count of each stage. A stage starts with a block of stride 2.
        depths: The number of residual blocks after that block, in each stage.
        out_channels: The channel count of the final 1x1 convolution.
    """

    mean = (0.5, 0.5, 0.5)
    std = (0.5, 0.5, 0.5)

    def __init__(
        self,
        *,
        stem: PositiveInt = 64,
        widths: StageWidths | None = None,
        depths: StageDepths | None = None,
        out_channels: PositiveInt = 512,
    ) -> None:
        super().__init__()
        widths, depths = widths or [64, 128, 128], depths or [4, 6, 2]
        self.features = make_stage_features(widths, depths=depths)
        self.features[-1] = Feature(out_channels, self.features[-1].stride)
        stages = []
        for index, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            in_channels, expansion_ratio = (widths[index - 1], 4) if index else (stem, 2)
            stages.append(
                nn.Sequential(
                    InvertedResidual(in_channels, expansion_ratio * in_channels, width, stride=2),
                    *(InvertedResidual(width, 2 * width, width, stride=1) for _ in range(depth)),
                )
            )
        stages[0].insert(0, _make_conv_block(3, stem, 3, stride=2))
        stages[0].insert(1, _make_conv_block(stem, stem, 3, groups=stem))
        stages[-1].append(_make_conv_block(widths[-1], out_channels))
        self.stages = nn.ModuleList(stages)
