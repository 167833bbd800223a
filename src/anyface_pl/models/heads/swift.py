"""A minimal head: one branch on each level predicts every output."""

from typing import override

from torch import Tensor, nn

from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.validation import NonNegativeInt, PositiveInt
from anyface_pl.models.heads.base import Head, decode_log_scales, make_centered_boxes
from anyface_pl.models.heads.readout import Readout
from anyface_pl.models.layers import ConvNorm, Feature
from anyface_pl.models.priors import Priors

_BASE_SIZE_IN_STRIDES = 2.5


class SwiftHead(Head):
    """Regresses a center and a size, so a prior can predict a small face that does not contain it.

    Args:
        features: The input levels, from fine to coarse.
        labels: The domains, landmark scheme and attributes to predict.
        depth: The number of 3x3 convolutions before the readout.
        expansion: The number of sub-cell predictions along each axis of a cell.
    """

    assigner = "simota"

    def __init__(
        self,
        features: list[Feature],
        labels: LabelSchema,
        *,
        depth: NonNegativeInt = 1,
        expansion: PositiveInt = 1,
    ) -> None:
        super().__init__(features, labels, box_biases=[0.0] * 4, expansion=expansion)
        self.levels = nn.ModuleList(
            nn.Sequential(
                *(ConvNorm(channels, channels) for _ in range(depth)),
                Readout(channels, self.outputs, expansion=expansion),
            )
            for channels, _ in features
        )

    @override
    def read_level(self, level: int, feature_map: Tensor) -> list[Tensor]:
        return [self.levels[level](feature_map)]

    @override
    def boxes(self, raw: Tensor, priors: Priors) -> Tensor:
        offsets, log_scales = self.part(raw, "box").split(2, dim=-1)
        base_sizes = _BASE_SIZE_IN_STRIDES * self.expansion * priors.strides
        sizes = base_sizes * decode_log_scales(log_scales)
        return make_centered_boxes(priors.centres + offsets * priors.strides, sizes)
