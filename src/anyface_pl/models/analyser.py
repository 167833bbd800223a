"""The optional second stage of a detector, which runs on a crop of each detected face."""

from collections.abc import Callable
from typing import Annotated, override

import torch
from pydantic import Field
from torch import Tensor, nn

from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.backbones.base import Backbone
from anyface_pl.models.heads.base import Head, make_centered_boxes
from anyface_pl.models.heads.readout import Readout
from anyface_pl.models.layers import ConvNorm, Feature
from anyface_pl.models.normalization import NormalizedInputModel
from anyface_pl.models.priors import Priors


class CropHead(Head):
    """A head with one prior, at the center of the crop, and no box regression."""

    def __init__(self, feature: Feature, labels: LabelSchema, hidden_channels: int) -> None:
        super().__init__([feature], labels, box_biases=[])
        self.level = nn.Sequential(
            ConvNorm(feature.channels, hidden_channels, 1), Readout(hidden_channels, self.outputs)
        )

    @override
    def read_level(self, level: int, feature_map: Tensor) -> list[Tensor]:
        return [self.level(feature_map)]

    @override
    def boxes(self, raw: Tensor, priors: Priors) -> Tensor:
        return make_centered_boxes(priors.centres, priors.sizes).expand(*raw.shape[:-1], 4)

    @override
    def landmark_frame(self, boxes: Tensor, priors: Priors) -> tuple[Tensor, Tensor]:
        return priors.centres, priors.strides / 4


class Analyser(NormalizedInputModel):
    """Predicts the domain, landmarks and attributes of face crops.

    Its cost is proportional to the face count instead of the image area, and every face has the
    same scale in its input.

    Args:
        labels: The domains, landmark scheme and attributes to predict.
        backbone: A factory for the backbone.
        size: The edge length of the square input crops, in pixels.
        width: The channel count of the layer that reads the flattened last feature map.
    """

    def __init__(
        self,
        labels: LabelSchema,
        *,
        backbone: Callable[[], Backbone],
        size: Annotated[int, Field(ge=16)],
        width: PositiveInt,
    ) -> None:
        super().__init__(backbone())
        self.size = size
        feature_count = self.compute_feature_shape(size).numel()
        self.head = CropHead(Feature(feature_count, size), labels, width)

    def forward_raw(self, crops: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Run the network without decoding.

        Args:
            crops: (N, size, size, 3) uint8 RGB crops.

        Returns:
            The (N, 1, channels) raw outputs, and the head's input as a list of one feature map.
        """
        flattened = self.extract_features(crops)[-1].permute(0, 2, 3, 1).flatten(1)
        feature_maps = [flattened[..., None, None]]
        return self.head(feature_maps), feature_maps

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        """Return the decoded (N, ...) outputs by name. Landmarks are in crop pixels."""
        raw, feature_maps = self.forward_raw(crops)
        with torch.autocast(raw.device.type, enabled=False):
            decoded = self.head.decode(raw, self.head.priors(self.head.grids(feature_maps)))
        return {name: values[:, 0] for name, values in decoded.items() if name != "boxes"}
