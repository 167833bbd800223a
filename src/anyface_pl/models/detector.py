"""The single-stage detector: a backbone, a neck, a head and an optional analyser."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.analyser import Analyser
from anyface_pl.models.backbones.base import Backbone
from anyface_pl.models.heads.base import Head
from anyface_pl.models.layers import ConvNorm, Feature
from anyface_pl.models.normalization import NormalizedInputModel

_MAX_BACKBONE_STRIDE = 32


class Detector(NormalizedInputModel):
    """A face detector for (B, H, W, 3) uint8 RGB images of any size.

    Args:
        backbone: A factory for the backbone.
        neck: A factory that takes the `Feature` of each pyramid level.
        head: A factory that takes the neck's `Feature`s and the label schema.
        labels: The domains, landmark scheme and attributes to predict.
        analyser: A factory that takes the label schema. With an analyser, the head predicts
            scores and boxes only.
        strides: The stride of each pyramid level. A level that the backbone lacks is resampled
            from the nearest one. Levels above stride 32 are downsampled from the neck's output.
    """

    def __init__(
        self,
        *,
        backbone: Callable[[], Backbone],
        neck: Callable[[list[Feature]], Any],
        head: Callable[[list[Feature], LabelSchema], Head],
        labels: LabelSchema,
        analyser: Callable[[LabelSchema], Analyser] | None = None,
        strides: Sequence[PositiveInt] = (8, 16, 32),
    ) -> None:
        super().__init__(backbone())
        self.neck_strides = [stride for stride in strides if stride <= _MAX_BACKBONE_STRIDE]
        is_doubling = list(strides) == [strides[0] << level for level in range(len(strides))]
        # Without stride 32 the backbone's last stage would receive no gradient, which hangs DDP.
        if not is_doubling or self.neck_strides[-2:] != [16, 32]:
            raise UserError(
                f"model.strides={list(strides)} must double at each level, and include 16 and 32."
            )
        self.backbone_levels = [
            _find_nearest_level(self.backbone.features, stride) for stride in self.neck_strides
        ]
        neck_inputs = [
            Feature(self.backbone.features[level].channels, stride)
            for level, stride in zip(self.backbone_levels, self.neck_strides, strict=True)
        ]
        self.neck = neck(neck_inputs)
        channels = self.neck.features[-1].channels
        extra_features = [Feature(channels, stride) for stride in strides[len(neck_inputs) :]]
        self.coarser = nn.ModuleList(ConvNorm(channels, channels, stride=2) for _ in extra_features)
        head_labels = LabelSchema(labels.domains) if analyser else labels
        self.head = head([*self.neck.features, *extra_features], head_labels)
        self.analyser = analyser(labels) if analyser else None
        self.to(memory_format=torch.channels_last)

    def forward_raw(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Run the network without decoding.

        Args:
            images: (B, H, W, 3) uint8 RGB images.

        Returns:
            The (B, A, channels) raw outputs for A priors, and the head's input feature maps.
        """
        backbone_maps = self.extract_features(images)
        feature_maps = []
        for level, stride in zip(self.backbone_levels, self.neck_strides, strict=True):
            feature_map = backbone_maps[level]
            if self.backbone.features[level].stride != stride:
                map_size = [(length + stride - 1) // stride for length in images.shape[1:3]]
                feature_map = F.interpolate(feature_map, size=map_size, mode="bilinear")
            feature_maps.append(feature_map)
        feature_maps = self.neck(feature_maps)
        for downsample in self.coarser:
            feature_maps.append(downsample(feature_maps[-1]))
        return self.head(feature_maps), feature_maps

    def forward(self, images: Tensor, threshold: Tensor | None = None) -> dict[str, Tensor]:
        """Run the network and decode its outputs, without NMS.

        Args:
            images: (B, H, W, 3) uint8 RGB images.
            threshold: If given, only the priors that reach this score in some image and domain
                are decoded.

        Returns:
            The (B, priors, ...) tensors of `Head.decode`.
        """
        raw, feature_maps = self.forward_raw(images)
        with torch.autocast(raw.device.type, enabled=False):
            priors = self.head.priors(self.head.grids(feature_maps))
            if threshold is not None:
                # onnxruntime multiplies matrices far faster than it reduces a short last axis.
                above_threshold = (self.head.scores(raw) >= threshold).float()
                ones = above_threshold.new_ones(above_threshold.shape[-1], 1)
                domain_counts = above_threshold @ ones
                keep_indices = domain_counts.flatten(1).sum(dim=0).nonzero()[:, 0]
                raw, priors = raw.index_select(1, keep_indices), priors.take(keep_indices)
            return self.head.decode(raw, priors)

    def predict_candidates(
        self, images: Tensor, threshold: float, domain_indices: list[int]
    ) -> dict[str, Tensor]:
        """Decode the priors that reach a score threshold, without NMS.

        Args:
            images: (B, H, W, 3) uint8 RGB images.
            threshold: The minimum score.
            domain_indices: The score columns that are compared with `threshold`.

        Returns:
            The (N, ...) tensors of `Head.decode`, and each row's image index under "image".
        """
        raw, feature_maps = self.forward_raw(images)
        with torch.autocast(raw.device.type, enabled=False):
            max_scores = self.head.scores(raw)[..., domain_indices].amax(dim=-1)
            image_indices, prior_indices = (max_scores >= threshold).nonzero(as_tuple=True)
            priors = self.head.priors(self.head.grids(feature_maps)).take(prior_indices)
            decoded = self.head.decode(raw[image_indices, prior_indices], priors)
            return decoded | {"image": image_indices}


def _find_nearest_level(features: list[Feature], stride: int) -> int:
    """Return the index of the feature nearest to `stride`. Ties resolve to the highest index."""
    return min(
        reversed(range(len(features))),
        key=lambda level: abs(math.log2(features[level].stride / stride)),
    )
