import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.losses.triplet import compute_semi_hard_triplet_loss


@given(st.integers(0, 1000))
def test_triplet_loss_equals_its_definition(seed):
    vectors = torch.randn(9, 4, generator=torch.Generator().manual_seed(seed))
    embeddings = torch.nn.functional.normalize(vectors)
    identities = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 3])
    losses = []
    for anchor, positive in np.ndindex(9, 9):
        if anchor != positive and identities[anchor] == identities[positive]:
            distances = (embeddings - embeddings[anchor]).square().sum(dim=1)
            negative_distances = distances[identities != identities[anchor]].tolist()
            positive_distance = float(distances[positive])
            farther_distances = [
                distance for distance in negative_distances if distance > positive_distance
            ]
            negative_distance = min(farther_distances, default=max(negative_distances))
            losses.append(max(positive_distance - negative_distance + 0.2, 0))
    actual = compute_semi_hard_triplet_loss(embeddings, identities, 0.2)[0]
    assert float(actual) == pytest.approx(np.mean(losses), abs=1e-5)
