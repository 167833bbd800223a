"""The FCOS head of the VAN-FCOS paper, sections 3.1.2 and 3.4."""

from typing import override

from torch import Tensor, nn
from torch.nn import functional as F

from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.validation import NonNegativeInt, PositiveInt
from anyface_pl.models.heads.base import Head, around, compute_ltrb_distances, decode_log_scales
from anyface_pl.models.heads.readout import Readout
from anyface_pl.models.layers import ConvNorm, Feature
from anyface_pl.models.priors import Priors


class FcosHead(Head):
    """A score tower and a box tower with centerness, both shared by all levels.

    Args:
        features: The input levels, from fine to coarse.
        labels: The domains, landmark scheme and attributes to predict.
        depth: The number of convolutions in each tower.
        expansion: The number of sub-cell predictions along each axis. 2 is the paper's quadruple
            pixel prediction, at half of each level's stride.
    """

    assigner = "range"

    def __init__(
        self,
        features: list[Feature],
        labels: LabelSchema,
        *,
        depth: NonNegativeInt = 1,
        expansion: PositiveInt = 1,
    ) -> None:
        super().__init__(features, labels, box_biases=[0.0] * 5, expansion=expansion)
        channels = features[0].channels
        # Shared towers need one channel count on all levels, which not every neck outputs.
        self.adapters = nn.ModuleList(
            nn.Identity()
            if feature.channels == channels
            else ConvNorm(feature.channels, channels, 1)
            for feature in features
        )
        box_tower_outputs = self.box_outputs | self.attribute_outputs | self.landmark_outputs
        self.readouts = nn.ModuleList(
            Readout(channels, outputs, kernel_size=3, expansion=expansion)
            for outputs in (self.score_outputs, box_tower_outputs)
        )
        self.towers = nn.ModuleList(
            _make_shared_towers(channels, depth, len(features)) for _ in self.readouts
        )

    @override
    def read_level(self, level: int, feature_map: Tensor) -> list[Tensor]:
        adapted_map = self.adapters[level](feature_map)
        return [
            readout(list(level_towers.children())[level](adapted_map))
            for level_towers, readout in zip(self.towers, self.readouts, strict=True)
        ]

    @override
    def boxes(self, raw: Tensor, priors: Priors) -> Tensor:
        # In units of the neck's stride, a level's distances are near 1 for any expansion.
        relative_distances = decode_log_scales(self.part(raw, "box")[..., :4])
        return around(priors.centres, relative_distances * priors.strides * self.expansion)

    @override
    def scores(self, raw: Tensor) -> Tensor:
        return super().scores(raw) * self.part(raw, "box")[..., 4:].sigmoid()

    @override
    def own_terms(self, raw: Tensor, priors: Priors, gt_boxes: Tensor) -> dict[str, Tensor]:
        targets = compute_centerness(compute_ltrb_distances(priors.centres, gt_boxes))
        logits = self.part(raw, "box")[..., 4]
        return {"centerness": F.binary_cross_entropy_with_logits(logits, targets, reduction="none")}


def compute_centerness(ltrb_distances: Tensor) -> Tensor:
    """Map (..., 4) distances to a box's edges to (...) values: 1 at its center, 0 on its border."""
    distances_by_axis = ltrb_distances.clamp(min=1e-6).unflatten(-1, (2, 2))
    min_distances, max_distances = distances_by_axis.aminmax(dim=-2)
    return (min_distances / max_distances).prod(dim=-1).sqrt()


def _make_shared_towers(channels: int, depth: int, level_count: int) -> nn.ModuleList:
    """Return one tower for each level, with shared convolutions and separate BatchNorm layers.

    FCOS uses GroupNorm, whose statistics span the image. A face's box would then depend on the
    padding and on the training image size.
    """
    towers = [
        nn.Sequential(*(ConvNorm(channels, channels) for _ in range(depth)))
        for _ in range(level_count)
    ]
    for tower in towers[1:]:
        for index in range(depth):
            tower.set_submodule(f"{index}.0", towers[0].get_submodule(f"{index}.0"))
    return nn.ModuleList(towers)
