"""The networks that take one face crop at a time: the domain classifier and the embedder."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.core.validation import PositiveInt
from anyface_pl.models.backbones.base import Backbone
from anyface_pl.models.checkpoint import load_network
from anyface_pl.models.normalization import NormalizedInputModel

_INFERENCE_BATCH_SIZE = 32


class DomainClassifierNetwork(NormalizedInputModel):
    """The network of the gate, which classifies a face crop into one of `labels.domains`."""

    def __init__(self, *, backbone: Callable[[], Backbone], labels: LabelSchema) -> None:
        super().__init__(backbone(), persistent=False)
        self.classifier = nn.Linear(self.backbone.features[-1].channels, len(labels.domains))

    def forward(self, crops: Tensor) -> Tensor:
        """Map (N, S, S, 3) uint8 RGB crops to (N, domains) float32 logits."""
        return self.classifier(self.extract_features(crops)[-1].mean(dim=(2, 3))).float()


class EmbedderNetwork(NormalizedInputModel):
    """Embeds aligned face crops on the unit sphere (Schroff, Kalenichenko and Philbin 2015).

    Args:
        backbone: A factory for the backbone.
        dimensions: The length of an embedding.
        pooling: How the last feature map becomes the input of the linear layer: its global
            average, the flattened map, or MobileFaceNet's global depthwise convolution. The last
            two preserve spatial information, which suits aligned crops, and need `input_size`.
        input_size: The edge length of the square input crops, in pixels.
        average_mirror: Whether, in evaluation mode, an embedding is the normalized sum of those of
            the crop and its horizontal flip. Averaging doubles the cost.
        labels: Unused. `load_network` passes it to every network.
    """

    def __init__(
        self,
        *,
        backbone: Callable[[], Backbone],
        dimensions: PositiveInt,
        pooling: Literal["average", "flatten", "depthwise"] = "average",
        input_size: PositiveInt | None = None,
        average_mirror: bool = False,
        labels: LabelSchema | None = None,
    ) -> None:
        super().__init__(backbone(), persistent=False)
        self.average_mirror = average_mirror
        feature_count = self.backbone.features[-1].channels
        self.pool: nn.Module
        if pooling == "average":
            self.pool = nn.AdaptiveAvgPool2d(1)
        elif pooling == "flatten" and input_size:
            self.pool = nn.Identity()
            feature_count = self.compute_feature_shape(input_size).numel()
        elif pooling == "depthwise" and input_size:
            map_size = self.compute_feature_shape(input_size)[-1]
            self.pool = nn.Sequential(
                nn.Conv2d(feature_count, feature_count, map_size, groups=feature_count, bias=False),
                nn.BatchNorm2d(feature_count),
            )
        else:
            raise UserError(
                f"pooling={pooling} with input_size={input_size} is invalid. Choose average, or "
                "choose flatten or depthwise and set input_size."
            )
        self.project = nn.Linear(feature_count, dimensions, bias=False)
        self.norm = nn.BatchNorm1d(dimensions, eps=1e-3)

    def forward(self, crops: Tensor) -> Tensor:
        """Map (N, S, S, 3) uint8 RGB crops to (N, dimensions) float32 unit vectors."""
        embeddings = self._embed_crops(crops)
        if self.average_mirror and not self.training:
            return F.normalize(embeddings + self._embed_crops(crops.flip(2)))
        return embeddings

    def _embed_crops(self, crops: Tensor) -> Tensor:
        # In channels-last order, flattening does not copy.
        features = self.pool(self.extract_features(crops)[-1]).permute(0, 2, 3, 1).flatten(1)
        return F.normalize(self.norm(self.project(features)).float())


@torch.no_grad()
def predict_crops(network: nn.Module, crops: np.ndarray) -> np.ndarray:
    """Run a crop network in batches, in float32 even inside an autocast region.

    Args:
        network: A domain classifier or an embedder, on any device.
        crops: (N, S, S, 3) uint8 RGB crops.

    Returns:
        The network's (N, C) outputs.
    """
    device = next(network.parameters()).device
    batches = torch.from_numpy(crops).split(_INFERENCE_BATCH_SIZE)
    with torch.autocast(device.type, enabled=False):
        outputs = [network(batch.to(device)) for batch in batches]
    return torch.cat(outputs).cpu().numpy()


def load_network_of_type(
    path: Path, model_type: str, trust: Sequence[str]
) -> tuple[nn.Module, ModelMetadata]:
    """Call `load_network`, and raise `UserError` unless the model's type is `model_type`."""
    network, metadata = load_network(path, trust)
    if metadata.model_type != model_type:
        raise UserError(
            f"{path} contains a model of type {metadata.model_type}. Pass one of type {model_type}."
        )
    return network, metadata
