"""The additive angular margin softmax loss of ArcFace (Deng, Guo, Xue and Zafeiriou 2019)."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from anyface_pl.core.validation import FiniteFloat, PositiveFloat


class ArcFaceLoss(nn.Module):
    """Classifies embeddings by their angle to a learned center for each identity.

    Args:
        dimensions: The length of an embedding.
        identity_count: The number of identities in the training set.
        margin: The angle in radians that is added for the true identity.
        scale: The factor from cosines to logits.
    """

    def __init__(
        self,
        dimensions: int,
        identity_count: int,
        *,
        margin: Annotated[FiniteFloat, Field(ge=0, le=1.5)] = 0.5,
        scale: PositiveFloat = 64.0,
    ) -> None:
        super().__init__()
        self.margin, self.scale = margin, scale
        self.centers = nn.Parameter(0.01 * torch.randn(identity_count, dimensions))

    def forward(self, embeddings: Tensor, identity_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the loss of a batch, in float32.

        Args:
            embeddings: (N, dimensions) unit vectors.
            identity_indices: (N,) indices below `identity_count`, consistent across batches.

        Returns:
            The mean loss, and the fraction of embeddings whose nearest center is the true one.
        """
        with torch.autocast(embeddings.device.type, enabled=False):
            cosines = embeddings.float() @ F.normalize(self.centers).T
        true_columns = identity_indices[:, None]
        true_cosines = cosines.gather(1, true_columns)
        # The clamp keeps the gradient of the square root finite at an angle of zero.
        true_sines = (1 - true_cosines.square()).clamp(min=1e-7).sqrt()
        margin_cosines = true_cosines * math.cos(self.margin) - true_sines * math.sin(self.margin)
        # cos(angle + margin) increases beyond pi, where a constant offset replaces the margin.
        margin_cosines = margin_cosines.where(
            true_cosines > -math.cos(self.margin), true_cosines + math.cos(self.margin) - 1
        )
        logits = self.scale * cosines.scatter(1, true_columns, margin_cosines)
        accuracy = (cosines.argmax(dim=1) == identity_indices).float().mean()
        return F.cross_entropy(logits, identity_indices), accuracy
