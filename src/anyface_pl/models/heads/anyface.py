"""The AnyFace++ head (Kuzdeuov et al. 2024, section 3.1)."""

from typing import Annotated, override

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.heads.base import Head, around, compute_ltrb_distances
from anyface_pl.models.heads.readout import Readout
from anyface_pl.models.layers import ConvNorm, Feature
from anyface_pl.models.priors import Priors


class AnyFaceHead(Head):
    """Three branches on each level: domain scores, box with attributes, and landmarks.

    Args:
        features: The input levels, from fine to coarse.
        labels: The domains, landmark scheme and attributes to predict.
        bins: Each box edge is a distribution over this many distances, one stride apart.
        box_width: The minimum channel count of the box branch.
    """

    def __init__(
        self,
        features: list[Feature],
        labels: LabelSchema,
        *,
        bins: Annotated[int, Field(ge=2)] = 16,
        box_width: PositiveInt = 76,
    ) -> None:
        # Decreasing biases initialize boxes at about two strides, the size of a face. Equal biases
        # would yield fifteen strides, where the IoU with a small face is too low for training.
        box_biases = [-0.7 * index for index in range(bins)] * 4
        super().__init__(features, labels, box_biases=box_biases)
        self.bin_count = bins
        finest_channels = features[0].channels
        branch_specs = [
            (finest_channels, self.score_outputs),
            (max(finest_channels // 4, box_width), self.box_outputs | self.attribute_outputs),
            (max(finest_channels // 4, 16), self.landmark_outputs),
        ]
        self.levels = nn.ModuleList(
            nn.ModuleList(
                nn.Sequential(
                    ConvNorm(feature.channels, channels, activation=nn.SiLU),
                    ConvNorm(channels, channels, activation=nn.SiLU),
                    Readout(channels, outputs),
                )
                for channels, outputs in branch_specs
                if outputs
            )
            for feature in features
        )

    @override
    def read_level(self, level: int, feature_map: Tensor) -> list[Tensor]:
        return [branch(feature_map) for branch in self.levels[level].children()]

    def _get_edge_logits(self, raw: Tensor) -> Tensor:
        return self.part(raw, "box").unflatten(-1, (4, self.bin_count))

    @override
    def boxes(self, raw: Tensor, priors: Priors) -> Tensor:
        bin_distances = torch.arange(self.bin_count, device=raw.device, dtype=torch.float32)
        expected_distances = self._get_edge_logits(raw).softmax(dim=-1) @ bin_distances
        return around(priors.centres, expected_distances * priors.strides)

    @override
    def own_terms(self, raw: Tensor, priors: Priors, gt_boxes: Tensor) -> dict[str, Tensor]:
        """Compute the distribution focal loss (Li et al. 2020) as "dfl"."""
        target_distances = compute_ltrb_distances(priors.centres, gt_boxes) / priors.strides
        target_distances = target_distances.clamp(0, self.bin_count - 1)
        bin_distances = torch.arange(self.bin_count, device=raw.device)
        # Linear interpolation between the two bins next to each target distance.
        target_probabilities = (1 - (target_distances[..., None] - bin_distances).abs()).clamp(
            min=0
        )
        log_probabilities = F.log_softmax(self._get_edge_logits(raw), dim=-1)
        return {"dfl": -(target_probabilities * log_probabilities).sum(dim=-1).mean(dim=-1)}
