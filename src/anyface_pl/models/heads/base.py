"""The base class of heads: output layout, priors, and decoding of landmarks and attributes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from anyface_pl.core.label_schema import Attribute, LabelSchema
from anyface_pl.models.heads.readout import OutputSpec
from anyface_pl.models.layers import Feature
from anyface_pl.models.priors import Grid, Priors, generate_priors

_INITIAL_SCORE_LOGIT = -math.log(199)  # A score of 0.005.


class Head(nn.Module):
    """Predicts one raw row for each prior: domain scores, box, attributes, then landmarks.

    A subclass builds `Readout`s over `outputs`, or over its four groups in this order:
    `score_outputs`, `box_outputs`, `attribute_outputs`, `landmark_outputs`. It implements
    `read_level` and `boxes`. A method that takes `raw` accepts any (..., channels) rows, with
    priors that broadcast against them.

    Args:
        features: The input levels, from fine to coarse.
        labels: The domains, landmark scheme and attributes to predict.
        box_biases: The initial bias of each raw box channel.
        anchors: For each level, the anchors' widths and heights in pixels. By default a cell has
            one prior, of the cell's size.
        expansion: The number of sub-cell predictions along each axis of a cell.

    Attributes:
        assigner: The name of the assigner that is used when `loss.assigner` is null.
        anchor_based: Whether the priors have anchor sizes that faces can be matched to.
        predicts_distant_centers: Whether a prior can predict a box centered far from its cell.
        channels: The length of a raw row.
        columns: The slice of a raw row for "scores", "box", "landmarks" and each attribute.
        strides: The stride of each level's prior grid.
    """

    assigner = "task_aligned"
    anchor_based = False
    predicts_distant_centers = True
    anchor_sizes: Tensor

    def __init__(
        self,
        features: list[Feature],
        labels: LabelSchema,
        *,
        box_biases: list[float],
        anchors: Sequence[Sequence[Sequence[float]]] | None = None,
        expansion: int = 1,
    ) -> None:
        super().__init__()
        self.labels, self.expansion = labels, expansion
        self.strides = [feature.stride / expansion for feature in features]
        anchor_sizes = anchors or [[[stride, stride]] for stride in self.strides]
        self.register_buffer("anchor_sizes", torch.tensor(anchor_sizes).float(), persistent=False)

        self.score_outputs = {
            f"domain_{domain}": OutputSpec([_INITIAL_SCORE_LOGIT]) for domain in labels.domains
        }
        self.box_outputs = {"box": OutputSpec(box_biases)} if box_biases else {}
        self.attribute_outputs = {
            attribute.name: _make_attribute_spec(attribute) for attribute in labels.attributes
        }
        self.landmark_outputs = (
            {"landmarks": OutputSpec([0.0] * 2 * labels.landmark_count)} if labels.scheme else {}
        )
        other_outputs = self.box_outputs | self.attribute_outputs | self.landmark_outputs
        self.outputs = self.score_outputs | other_outputs

        self.channels = len(labels.domains)
        self.columns = {"scores": slice(0, self.channels)}
        for name, spec in other_outputs.items():
            self.columns[name] = slice(self.channels, self.channels + len(spec.biases))
            self.channels += len(spec.biases)

    def read_level(self, level: int, feature_map: Tensor, /) -> list[Tensor]:
        """Predict the raw outputs of one pyramid level.

        Args:
            level: The level's index, from fine to coarse.
            feature_map: The level's (B, C, H, W) input.

        Returns:
            (B, priors, ...) tensors whose concatenation along the last axis is the raw rows.
        """
        raise NotImplementedError

    def boxes(self, raw: Tensor, priors: Priors) -> Tensor:
        """Decode (..., channels) raw rows to (..., 4) xyxy boxes in input pixels."""
        raise NotImplementedError

    def own_terms(self, raw: Tensor, priors: Priors, gt_boxes: Tensor) -> dict[str, Tensor]:
        """Compute the loss terms that are specific to this head.

        Args:
            raw: (P, channels) raw rows of the positives. P may be 0.
            priors: The P priors of those rows.
            gt_boxes: (P, 4) xyxy regression targets in input pixels.

        Returns:
            The (P,) unreduced losses of each term, by name.
        """
        return {}

    def forward(self, feature_maps: list[Tensor]) -> Tensor:
        """Map the feature maps to (B, A, channels) raw rows, for the A priors of all levels."""
        level_rows = []
        for level, feature_map in enumerate(feature_maps):
            readouts = self.read_level(level, feature_map)
            level_rows.append(torch.cat(readouts, dim=2) if len(readouts) > 1 else readouts[0])
        return torch.cat(level_rows, dim=1)

    def grids(self, feature_maps: list[Tensor]) -> list[Grid]:
        """Return the prior grid of each feature map."""
        grids, start_index, anchor_count = [], 0, self.anchor_sizes.shape[1]
        for stride, feature_map in zip(self.strides, feature_maps, strict=True):
            row_count = feature_map.shape[2] * self.expansion
            column_count = feature_map.shape[3] * self.expansion
            grids.append(Grid(stride, row_count, column_count, anchor_count, start_index))
            start_index += row_count * column_count * anchor_count
        return grids

    def priors(self, grids: list[Grid]) -> Priors:
        """Return the priors of all `grids`, in the order of the raw rows."""
        return generate_priors(grids, list(self.anchor_sizes))

    def part(self, raw: Tensor, name: str) -> Tensor:
        """Return the columns of "scores", "box", "landmarks" or an attribute, in float32."""
        return raw[..., self.columns[name]].float()

    def scores(self, raw: Tensor) -> Tensor:
        """Decode raw rows to (..., domains) scores from 0 to 1."""
        return self.part(raw, "scores").sigmoid()

    def landmark_frame(self, boxes: Tensor, priors: Priors) -> tuple[Tensor, Tensor]:
        """Return the origin and the scale of raw landmark offsets, in input pixels."""
        return priors.centres, priors.strides * self.expansion

    def landmarks(self, raw: Tensor, boxes: Tensor, priors: Priors) -> Tensor:
        """Decode raw rows, whose decoded boxes are `boxes`, to (..., K, 2) input pixels."""
        offsets = self.part(raw, "landmarks").unflatten(-1, (self.labels.landmark_count, 2))
        origin, scale = self.landmark_frame(boxes.detach(), priors)
        return origin.unsqueeze(-2) + offsets * scale.unsqueeze(-2)

    def estimate(self, raw: Tensor, attribute: Attribute) -> Tensor:
        """Decode raw rows to (...) values of a numeric attribute, not clamped to its range."""
        midpoint = sum(attribute.range) / 2
        return midpoint + self.part(raw, attribute.name)[..., 0] * get_attribute_scale(attribute)

    def decode(self, raw: Tensor, priors: Priors) -> dict[str, Tensor]:
        """Decode every output of (..., channels) raw rows.

        Returns:
            (..., 4) "boxes", (..., domains) "scores", (..., K, 2) "landmarks" if there is a scheme,
            and under each attribute's name its (...) values or (..., classes) probabilities.
        """
        decoded = {"boxes": self.boxes(raw, priors), "scores": self.scores(raw)}
        if self.labels.scheme:
            decoded["landmarks"] = self.landmarks(raw, decoded["boxes"], priors)
        for attribute in self.labels.attributes:
            decoded[attribute.name] = (
                self.estimate(raw, attribute).clamp(*attribute.range)
                if attribute.is_numeric
                else self.part(raw, attribute.name).softmax(dim=-1)
            )
        return decoded


def _make_attribute_spec(attribute: Attribute) -> OutputSpec:
    if attribute.is_numeric:
        return OutputSpec([0.0], init_std=0.5)
    # With small initial weights, a classifier's gradient in the shared layers is so small that
    # the box loss alone trains those layers for hundreds of steps.
    return OutputSpec([0.0] * len(attribute.classes), init_std=1.5)


def get_attribute_scale(attribute: Attribute) -> float:
    """Return a quarter of a numeric attribute's range: the unit of its raw output and its loss."""
    return (attribute.range[1] - attribute.range[0]) / 4 or 1.0


def around(centers: Tensor, distances: Tensor) -> Tensor:
    """Convert (..., 4) left, top, right and bottom distances from `centers` to xyxy boxes."""
    return torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], dim=-1)


def compute_ltrb_distances(centers: Tensor, boxes: Tensor) -> Tensor:
    """Return the (..., 4) distances from `centers` to the edges of `boxes`; inverts `around`."""
    return torch.cat([centers - boxes[..., :2], boxes[..., 2:] - centers], dim=-1)


def make_centered_boxes(centers: Tensor, sizes: Tensor) -> Tensor:
    """Convert (..., 2) centers and (..., 2) widths and heights to (..., 4) xyxy boxes."""
    return torch.cat([centers - sizes / 2, centers + sizes / 2], dim=-1)


def decode_log_scales(log_scales: Tensor) -> Tensor:
    """Exponentiate `log_scales`, clamped so that the result is finite in float16."""
    return log_scales.clamp(-8, 8).exp()
