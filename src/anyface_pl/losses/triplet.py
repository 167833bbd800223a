"""FaceNet's triplet loss with semi-hard negatives (Schroff et al. 2015, section 3.2)."""

import torch
from torch import Tensor


def compute_semi_hard_triplet_loss(
    embeddings: Tensor, identity_indices: Tensor, margin: float
) -> tuple[Tensor, Tensor]:
    """Compute the triplet loss of every anchor-positive pair in a batch.

    A pair's negative is the nearest one that is farther from the anchor than the positive. If there
    is none, it is the farthest negative.

    Args:
        embeddings: (N, D) unit vectors of at least two identities.
        identity_indices: (N,) the identity of each embedding.
        margin: The margin, in squared Euclidean distance.

    Returns:
        The mean loss, and the fraction of pairs whose loss is not zero.
    """
    with torch.autocast(embeddings.device.type, enabled=False):
        distances = 2 - 2 * embeddings @ embeddings.T
    same_identity = identity_indices[:, None] == identity_indices
    # Sorting each anchor's negatives takes O(N^2) memory; enumerating triplets would take O(N^3).
    sorted_distances = distances.masked_fill(same_identity, torch.inf).sort(dim=1).values
    semi_hard_ranks = torch.searchsorted(sorted_distances.detach(), distances.detach(), right=True)
    farthest_ranks = (~same_identity).sum(dim=1, keepdim=True) - 1
    negative_distances = sorted_distances.gather(1, semi_hard_ranks.minimum(farthest_ranks))
    diagonal = torch.eye(len(embeddings), dtype=torch.bool, device=embeddings.device)
    pair_mask = same_identity & ~diagonal
    losses = (distances - negative_distances + margin).relu() * pair_mask
    return losses.sum() / pair_mask.sum(), (losses > 0).sum() / pair_mask.sum()
