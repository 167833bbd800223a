"""The interface of a backbone."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.validation import NonNegativeInt, PositiveInt
from anyface_pl.models.layers import Feature

StageWidths = Annotated[list[PositiveInt], Field(min_length=1)]
StageDepths = Annotated[list[NonNegativeInt], Field(min_length=1)]


class Backbone(nn.Module):
    """The base class of backbones. A subclass sets `stages`, or overrides `forward`.

    Attributes:
        features: The channel count and stride of each output, from fine to coarse.
        stages: Modules that run in sequence, and each produce one output.
        mean: The channel means for input normalization, for RGB values from 0 to 1.
        std: The channel standard deviations, on the same scale.
    """

    features: list[Feature]
    stages: nn.ModuleList
    mean: tuple[float, ...] = (0.45, 0.45, 0.45)
    std: tuple[float, ...] = (0.25, 0.25, 0.25)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map normalized (B, 3, H, W) images to one feature map for each entry of `features`."""
        feature_maps, hidden = [], images
        for stage in self.stages:
            hidden = stage(hidden)
            feature_maps.append(hidden)
        return feature_maps

    def load_pretrained(self) -> None:
        """Load pretrained weights. Called once before training, and never for a saved model."""


def make_stage_features(widths: list[int], **stage_options: list) -> list[Feature]:
    """Describe stages at strides 4, 8, 16 and so on.

    Args:
        widths: The channel count of each stage.
        **stage_options: Further per-stage lists by config key, whose lengths are validated.

    Returns:
        The `Feature` of each stage.
    """
    for key, values in stage_options.items():
        if len(values) != len(widths):
            raise UserError(
                f"The backbone's {key}={list(values)} and widths={list(widths)} differ in length. "
                "Specify one value for each stage in both."
            )
    return [Feature(width, 4 << index) for index, width in enumerate(widths)]
