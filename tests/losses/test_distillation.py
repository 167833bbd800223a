import pytest
import torch
from torch.nn import functional as F

from anyface_pl.losses.distillation import compute_cosine_loss, compute_similarity_loss


def test_similarity_loss_ignores_rotation_and_cosine_loss_does_not():
    generator = torch.Generator().manual_seed(0)
    targets = F.normalize(torch.randn(16, 8, generator=generator))
    rotation = torch.linalg.qr(torch.randn(8, 8, generator=generator)).Q
    assert compute_similarity_loss(targets @ rotation, targets) < 1e-10
    assert compute_cosine_loss(targets @ rotation, targets) > 0.5


def test_similarity_loss_penalizes_collapsed_embeddings():
    targets = torch.eye(4)
    embeddings = F.normalize(torch.ones(4, 4))
    assert compute_similarity_loss(embeddings, targets) == pytest.approx(12 / 16)
    assert compute_cosine_loss(embeddings, targets) == pytest.approx(0.5)
