"""The path aggregation neck of YOLOv8 and AnyFace++."""

import torch
from torch import Tensor, nn

from anyface_pl.core.validation import NonNegativeInt, PositiveInt
from anyface_pl.models.layers import ConvNorm, CrossStageBlock, Feature, upsample_to_match


class Pan(nn.Module):
    """A top-down pathway followed by a bottom-up pathway, both merging by concatenation.

    Args:
        features: The input levels, from fine to coarse.
        width: The output channel count of the finest level. It doubles at each coarser level.
        max_width: The upper limit of a level's channel count.
        depth: The number of bottlenecks in each cross-stage block.
    """

    def __init__(
        self,
        features: list[Feature],
        *,
        width: PositiveInt,
        max_width: PositiveInt,
        depth: NonNegativeInt,
    ) -> None:
        super().__init__()
        self.features = [
            Feature(min(width << level, max_width), feature.stride)
            for level, feature in enumerate(features)
        ]
        widths = [feature.channels for feature in self.features]
        # The top-down pathway leaves the coarsest level unchanged.
        top_down_widths = [*widths[:-1], features[-1].channels]
        levels = range(len(features) - 1)
        self.down = nn.ModuleList(
            CrossStageBlock(
                features[level].channels + top_down_widths[level + 1],
                widths[level],
                depth,
                residual=False,
            )
            for level in levels
        )
        self.shrink = nn.ModuleList(
            ConvNorm(widths[level], widths[level], stride=2, activation=nn.SiLU) for level in levels
        )
        self.up = nn.ModuleList(
            CrossStageBlock(
                widths[level] + top_down_widths[level + 1], widths[level + 1], depth, residual=False
            )
            for level in levels
        )

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Map the input levels to those of `features`, from fine to coarse."""
        merged = list(feature_maps)
        for level in reversed(range(len(merged) - 1)):
            upsampled = upsample_to_match(merged[level + 1], merged[level])
            merged[level] = self.down[level](torch.cat([upsampled, merged[level]], dim=1))
        for level in range(len(merged) - 1):
            downsampled = self.shrink[level](merged[level])
            merged[level + 1] = self.up[level](torch.cat([downsampled, merged[level + 1]], dim=1))
        return merged
