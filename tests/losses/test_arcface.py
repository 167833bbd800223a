import math

import pytest
import torch
from torch.nn import functional as F

from anyface_pl.losses.arcface import ArcFaceLoss


def make_loss(**options):
    """Return a loss whose two centers are orthogonal to each other."""
    loss = ArcFaceLoss(3, 2, **options)
    with torch.no_grad():
        loss.centers.copy_(torch.tensor([[2.0, 0, 0], [0, 0, 5.0]]))
    return loss


def make_embedding(angle):
    """Return an embedding at `angle` to the first center, and orthogonal to the second."""
    return torch.tensor([[math.cos(angle), math.sin(angle), 0.0]], requires_grad=True)


def test_margin_is_added_to_angle_of_true_identity():
    loss_value, accuracy = make_loss(margin=0.5, scale=4)(make_embedding(0.7), torch.tensor([0]))
    assert loss_value.item() == pytest.approx(math.log1p(math.exp(-4 * math.cos(1.2))), rel=1e-5)
    assert accuracy == 1


def test_loss_increases_with_angle_and_has_finite_gradients():
    loss, loss_values = make_loss(scale=4), []
    for angle in torch.linspace(0, math.pi, 30).tolist():
        embedding = make_embedding(angle)
        loss_value, _ = loss(embedding, torch.tensor([0]))
        loss_value.backward()
        assert embedding.grad.isfinite().all() and loss.centers.grad.isfinite().all()
        loss_values.append(loss_value.item())
    assert loss_values == sorted(set(loss_values))


def test_training_under_autocast_separates_identities():
    torch.manual_seed(0)
    features, identity_indices = torch.randn(12, 8, requires_grad=True), torch.arange(12) % 4
    loss = ArcFaceLoss(8, 4, scale=16)
    optimizer = torch.optim.Adam([features, *loss.parameters()], 0.1)
    for _ in range(40):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss_value, accuracy = loss(F.normalize(features), identity_indices)
        loss_value.backward()
        optimizer.step()
    assert loss_value.dtype == torch.float32
    assert accuracy == 1 and loss_value < 0.1
