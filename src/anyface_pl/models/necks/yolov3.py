"""The neck of YOLOv3 (Redmon and Farhadi 2018)."""

import torch
from torch import Tensor, nn

from anyface_pl.core.validation import NonNegativeInt, PositiveInt
from anyface_pl.models.layers import ConvNorm, Feature, upsample_to_match


class Yolov3Neck(nn.Module):
    """A top-down pathway that merges by concatenation, with alternating 1x1 and 3x3 convolutions.

    Args:
        features: The input levels, from fine to coarse.
        width: The output channel count of the finest level. It doubles at each coarser level.
        depth: The number of 3x3 and 1x1 convolution pairs after the first 1x1 of a level.
    """

    def __init__(
        self, features: list[Feature], *, width: PositiveInt = 128, depth: NonNegativeInt = 2
    ) -> None:
        super().__init__()
        self.features = [
            Feature(width << level, feature.stride) for level, feature in enumerate(features)
        ]
        self.narrow, self.blocks = nn.ModuleList(), nn.ModuleList()
        for level, feature in enumerate(features):
            in_channels, channels = feature.channels, self.features[level].channels
            if level < len(features) - 1:
                self.narrow.append(ConvNorm(2 * channels, channels, 1, activation=nn.LeakyReLU))
                in_channels += channels
            block = nn.Sequential(ConvNorm(in_channels, channels, 1, activation=nn.LeakyReLU))
            for _ in range(depth):
                block.append(ConvNorm(channels, 2 * channels, 3, activation=nn.LeakyReLU))
                block.append(ConvNorm(2 * channels, channels, 1, activation=nn.LeakyReLU))
            self.blocks.append(block)

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Map the input levels to those of `features`, from fine to coarse."""
        merged = [self.blocks[-1](feature_maps[-1])]
        for level in reversed(range(len(feature_maps) - 1)):
            upsampled = upsample_to_match(self.narrow[level](merged[0]), feature_maps[level])
            merged.insert(0, self.blocks[level](torch.cat([upsampled, feature_maps[level]], dim=1)))
        return merged
