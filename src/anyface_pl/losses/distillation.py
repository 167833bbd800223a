"""Losses between a student's and a teacher's (N, D) batches of unit vectors."""

from torch import Tensor

from anyface_pl.core.errors import UserError


def compute_cosine_loss(embeddings: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cosine distance between each embedding and its target."""
    if embeddings.shape != targets.shape:
        raise UserError(
            f"model.dimensions={embeddings.shape[1]} differs from the teacher's. Set "
            f"model.dimensions={targets.shape[1]}."
        )
    return 1 - (embeddings * targets).sum(dim=1).mean()


def compute_similarity_loss(embeddings: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error of the cosines between all pairs (Tung and Mori 2019)."""
    return (embeddings @ embeddings.T - targets @ targets.T).square().mean()
