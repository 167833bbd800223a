import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from anyface_pl.training.muon import orthogonalize_matrices
from anyface_pl.training.optimizer import OptimizerConfig


@given(st.integers(2, 24), st.integers(2, 24), st.floats(1e-6, 1e3))
def test_orthogonalization_preserves_singular_vectors(row_count, column_count, scale):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(row_count, column_count), full_matrices=False)
    matrix = left * torch.linspace(1, 0.05, len(right)) * scale @ right
    singular_values = left.T @ orthogonalize_matrices(matrix[None])[0] @ right.T
    assert ((singular_values.diag() > 0.6) & (singular_values.diag() < 1.25)).all()
    assert (singular_values - singular_values.diag().diag()).abs().max() < 1e-2


def build_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1))


def build_optimizer(network, name):
    return OptimizerConfig(name=name, lr=0.01).build_optimizer(network)


def run_optimizer_step(network, optimizer):
    optimizer.zero_grad()
    images = torch.randn(4, 3, 9, 9, generator=torch.Generator().manual_seed(1))
    loss = network(images).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


def test_only_channel_mixing_convolutions_differ_from_adamw():
    muon_network, adamw_network = build_network(), build_network()
    run_optimizer_step(muon_network, build_optimizer(muon_network, "muon"))
    run_optimizer_step(adamw_network, build_optimizer(adamw_network, "adamw"))
    differing_names = [
        name
        for name, parameter in muon_network.named_parameters()
        if not torch.equal(parameter, adamw_network.get_parameter(name))
    ]
    assert differing_names == ["0.weight", "2.weight"]
    update = muon_network[0].weight - build_network()[0].weight
    assert update.square().mean().sqrt().item() == pytest.approx(0.2 * 0.01, rel=0.3)


def test_muon_reduces_loss_and_resumes_exactly():
    network = build_network()
    optimizer = build_optimizer(network, "muon")
    losses = [run_optimizer_step(network, optimizer) for _ in range(10)]
    assert losses[-1] < losses[0] / 2
    resumed_network = copy.deepcopy(network)
    resumed_optimizer = build_optimizer(resumed_network, "muon")
    resumed_optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    expected = [run_optimizer_step(network, optimizer) for _ in range(3)]
    assert [run_optimizer_step(resumed_network, resumed_optimizer) for _ in range(3)] == expected
