"""The YOLOv3 head with landmarks instead of classes (Kim et al. 2021, section 2.1)."""

from typing import Annotated, Literal, override

from pydantic import Field
from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.validation import PositiveFloat
from anyface_pl.models.heads.base import Head, decode_log_scales, make_centered_boxes
from anyface_pl.models.heads.readout import Readout
from anyface_pl.models.layers import ConvNorm, Feature
from anyface_pl.models.priors import Priors

AnchorSize = Annotated[list[PositiveFloat], Field(min_length=2, max_length=2)]


class Yolov3Head(Head):
    """An anchor-based head. For one domain and K landmarks, each anchor has 5 + 2K channels.

    Args:
        features: The input levels, from fine to coarse.
        labels: The domains, landmark scheme and attributes to predict.
        anchors: Widths and heights in pixels, from small to large, divided evenly among the
            levels. Training replaces the config value "fit" with sizes fitted to its data.
    """

    assigner = "anchor"
    anchor_based = True
    predicts_distant_centers = False

    def __init__(
        self,
        features: list[Feature],
        labels: LabelSchema,
        *,
        anchors: list[AnchorSize] | Literal["fit"],
    ) -> None:
        if isinstance(anchors, str):
            raise UserError(f"head.anchors={anchors} needs training data. List the anchor sizes.")
        anchors_per_level, remainder = divmod(len(anchors), len(features))
        if remainder or not anchors_per_level:
            raise UserError(
                f"head.anchors has {len(anchors)} anchors, which cannot be divided evenly among "
                f"{len(features)} levels. Change their number, or set head.anchors=fit."
            )
        level_anchors = [
            anchors[start : start + anchors_per_level]
            for start in range(0, len(anchors), anchors_per_level)
        ]
        super().__init__(features, labels, box_biases=[0.0] * 4, anchors=level_anchors)
        self.levels = nn.ModuleList(
            nn.Sequential(
                ConvNorm(channels, 2 * channels, activation=nn.LeakyReLU),
                Readout(2 * channels, self.outputs, anchor_count=anchors_per_level),
            )
            for channels, _ in features
        )

    @override
    def read_level(self, level: int, feature_map: Tensor) -> list[Tensor]:
        return [self.levels[level](feature_map)]

    @override
    def boxes(self, raw: Tensor, priors: Priors) -> Tensor:
        offset_logits, log_scales = self.part(raw, "box").split(2, dim=-1)
        # Twice the paper's offset range, so that a center on a cell border has a finite logit.
        centers = priors.centres + (2 * offset_logits.sigmoid() - 1) * priors.strides
        return make_centered_boxes(centers, priors.sizes * decode_log_scales(log_scales))

    @override
    def landmark_frame(self, boxes: Tensor, priors: Priors) -> tuple[Tensor, Tensor]:
        """Return the predicted box's frame, so that one mean shape fits faces of every size."""
        top_left, bottom_right = boxes.split(2, dim=-1)
        return (top_left + bottom_right) / 2, (bottom_right - top_left) / 4
