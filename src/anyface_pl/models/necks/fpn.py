"""Feature pyramid network (Lin et al. 2017)."""

from itertools import pairwise

from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.layers import ConvNorm, Feature, upsample_to_match


class Fpn(nn.Module):
    """A top-down pathway that adds each level to the next finer one.

    Args:
        features: The input levels, from fine to coarse.
        width: The output channel count, for all levels or as a list with one for each.
        smooth: Whether each level ends with a 3x3 convolution.
    """

    def __init__(
        self,
        features: list[Feature],
        *,
        width: PositiveInt | list[PositiveInt],
        smooth: bool = True,
    ) -> None:
        super().__init__()
        widths = [width] * len(features) if isinstance(width, int) else width
        if len(widths) != len(features):
            raise UserError(
                f"neck.width={width} must be one value, or one for each of {len(features)} levels."
            )
        self.features = [
            Feature(channels, feature.stride)
            for channels, feature in zip(widths, features, strict=True)
        ]
        self.lateral = nn.ModuleList(
            ConvNorm(feature.channels, channels, 1, activation=None)
            for feature, channels in zip(features, widths, strict=True)
        )
        self.narrow = nn.ModuleList(
            nn.Identity()
            if coarse_width == fine_width
            else ConvNorm(coarse_width, fine_width, 1, activation=None)
            for fine_width, coarse_width in pairwise(widths)
        )
        self.smooth = nn.ModuleList(
            ConvNorm(channels, channels) if smooth else nn.Identity() for channels in widths
        )

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Map the input levels to those of `features`, from fine to coarse."""
        merged = [self.lateral[level](inputs) for level, inputs in enumerate(feature_maps)]
        for level in reversed(range(len(merged) - 1)):
            coarse_map = self.narrow[level](merged[level + 1])
            merged[level] = merged[level] + upsample_to_match(coarse_map, merged[level])
        return [self.smooth[level](merged_map) for level, merged_map in enumerate(merged)]
