"""Inception-ResNet-v1 (Szegedy, Ioffe, Vanhoucke and Alemi 2016), which timm lacks.

Layers are declared in the order of the pretrained FaceNet weights, which load by position.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from anyface_pl.models.backbones.base import Backbone
from anyface_pl.models.layers import Feature

type _KernelSize = int | tuple[int, int]


def _make_conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: _KernelSize,
    *,
    stride: int = 1,
    pad: bool = True,
) -> nn.Module:
    padding = "same" if pad and stride == 1 else "valid"
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels, eps=1e-3),
        nn.ReLU(inplace=True),
    )


class _ParallelBranches(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([branch(inputs) for branch in self], dim=1)


class _ResidualBlock(nn.Module):
    """Each branch is a 1x1 convolution to `branch_channels`, then one for each kernel size."""

    def __init__(
        self,
        channels: int,
        branch_channels: int,
        branch_kernel_sizes: Sequence[Sequence[_KernelSize]],
        residual_scale: float,
        *,
        activate: bool = True,
    ) -> None:
        super().__init__()
        self.branches = _ParallelBranches(
            nn.Sequential(
                _make_conv_block(channels, branch_channels, 1),
                *(_make_conv_block(branch_channels, branch_channels, size) for size in sizes),
            )
            for sizes in branch_kernel_sizes
        )
        self.widen = nn.Conv2d(branch_channels * len(branch_kernel_sizes), channels, 1)
        self.residual_scale = residual_scale
        self.activation = nn.ReLU(inplace=True) if activate else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        residual = self.widen(self.branches(inputs))
        return self.activation(inputs.add(residual, alpha=self.residual_scale))


def _make_reduction_block(in_channels: int, branch_widths: list[list[int]]) -> nn.Module:
    """Halve the resolution. A branch ends with a strided 3x3; a longer one starts with a 1x1."""

    def make_branch(widths: list[int]) -> nn.Module:
        input_widths = [in_channels, *widths[:-1]]
        blocks = [
            _make_conv_block(input_widths[index], width, 3 if index else 1)
            for index, width in enumerate(widths[:-1])
        ]
        return nn.Sequential(*blocks, _make_conv_block(input_widths[-1], widths[-1], 3, stride=2))

    return _ParallelBranches([*map(make_branch, branch_widths), nn.MaxPool2d(3, 2)])


class InceptionResNetV1(Backbone):
    """FaceNet's backbone.

    Its strided layers are unpadded, so it needs images of at least 75x75 pixels and cannot be the
    backbone of a detector.
    """

    mean = (127.5 / 255,) * 3
    std = (128 / 255,) * 3

    def __init__(self) -> None:
        super().__init__()
        self.features = [Feature(1792, 32)]
        block_c_kernel_sizes = [[], [(1, 3), (3, 1)]]
        layers = nn.Sequential(
            _make_conv_block(3, 32, 3, stride=2),
            _make_conv_block(32, 32, 3, pad=False),
            _make_conv_block(32, 64, 3),
            nn.MaxPool2d(3, 2),
            _make_conv_block(64, 80, 1),
            _make_conv_block(80, 192, 3, pad=False),
            _make_conv_block(192, 256, 3, stride=2),
            *(_ResidualBlock(256, 32, [[], [3], [3, 3]], 0.17) for _ in range(5)),
            _make_reduction_block(256, [[384], [192, 192, 256]]),
            *(_ResidualBlock(896, 128, [[], [(1, 7), (7, 1)]], 0.1) for _ in range(10)),
            _make_reduction_block(896, [[256, 384], [256, 256], [256, 256, 256]]),
            *(_ResidualBlock(1792, 192, block_c_kernel_sizes, 0.2) for _ in range(5)),
            _ResidualBlock(1792, 192, block_c_kernel_sizes, 1.0, activate=False),
        )
        self.stages = nn.ModuleList([layers])
