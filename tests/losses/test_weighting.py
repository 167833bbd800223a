import math

import pytest
import torch

from anyface_pl.core.errors import UserError
from anyface_pl.losses.detection import DetectionLoss
from anyface_pl.losses.weighting import UncertaintyWeighting
from tests.model_factories import build_tiny_detector


def optimize_weights(weighting, losses):
    """Return the converged weights for constant losses. A loss of None has no labels."""
    has_labels = torch.tensor([loss is not None for loss in losses])
    optimizer = torch.optim.SGD(weighting.parameters(), 0.3)
    for _ in range(100):
        optimizer.zero_grad()
        total, weights = weighting(torch.tensor([loss or 0.0 for loss in losses]), has_labels)
        total.backward()
        optimizer.step()
    return weights.tolist()


def test_learned_weights_converge_to_inverse_loss_within_limits():
    weights = optimize_weights(UncertaintyWeighting([1.0] * 4), [2.0, 0.5, 0.0, None])
    max_weight = math.exp(UncertaintyWeighting.MAX_LOG_VARIANCE)
    assert weights == pytest.approx([0.5, 2, max_weight, 1], rel=1e-3)


def test_paper_groups_learn_three_weights():
    groups = [["box", "dfl"], ["landmarks"], ["age"]]
    loss = DetectionLoss(build_tiny_detector().head, weighting="learnt", learnt_terms=groups)
    assert sum(parameter.numel() for parameter in loss.parameters()) == 3
    losses = dict.fromkeys(loss.term_names, 0.5) | {"box": 1.5, "age": 1.25}
    weights = optimize_weights(loss.weighting, list(losses.values()))
    expected = dict.fromkeys(losses, 1) | {"box": 0.5, "dfl": 0.5, "landmarks": 2, "age": 0.8}
    assert dict(zip(losses, weights, strict=True)) == pytest.approx(expected, rel=1e-3)


def test_term_in_two_groups_is_rejected():
    with pytest.raises(UserError, match="at most once"):
        DetectionLoss(build_tiny_detector().head, learnt_terms=[["box"], ["box", "dfl"]])
