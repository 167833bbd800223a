import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from anyface_pl.models.backbones.van import DilatedDepthwiseConv2d
from anyface_pl.models.depthwise import DepthwiseConv2d, replace_depthwise_convs


@pytest.mark.parametrize(("use_autocast", "tolerance"), [(False, 1e-4), (True, 0.03)])
@given(
    st.sampled_from([(5, 1), (7, 1), (3, 2), (5, 2)]),
    st.tuples(st.integers(1, 3), st.just(6), st.integers(1, 14), st.integers(1, 14)),
    st.booleans(),
)
def test_outputs_and_gradients_match_conv2d(
    use_autocast, tolerance, kernel_and_stride, input_shape, bias
):
    torch.manual_seed(0)
    kernel_size, stride = kernel_and_stride
    reference = nn.Sequential(
        nn.Conv2d(6, 6, kernel_size, stride, kernel_size // 2, groups=6, bias=bias)
    )
    network, feature_map = copy.deepcopy(reference), torch.randn(input_shape)
    replace_depthwise_convs(network)
    assert type(network[0]) is DepthwiseConv2d
    grad_output, outputs_and_gradients = torch.rand_like(reference(feature_map)), []
    for module in (reference, network):
        inputs = feature_map.clone(memory_format=torch.channels_last).requires_grad_()
        with torch.autocast("cpu", enabled=use_autocast and module is network):
            outputs = module(inputs)
        gradients = torch.autograd.grad(outputs, [inputs, *module.parameters()], grad_output)
        outputs_and_gradients.append([outputs, *gradients])
    for expected, actual in zip(*outputs_and_gradients, strict=True):
        assert (expected - actual).abs().max() <= tolerance * max(expected.abs().max(), 1)


def test_replacement_shares_parameters_and_preserves_rng_state():
    original = nn.Conv2d(4, 4, 5, padding=2, groups=4)
    network, rng_state = nn.Sequential(original), torch.get_rng_state()
    replace_depthwise_convs(network)
    assert type(original) is nn.Conv2d and network[0].weight is original.weight
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_other_convolutions_are_not_replaced():
    network = nn.Sequential(
        nn.Conv2d(4, 4, 5, padding=2),
        nn.Conv2d(4, 8, 5, padding=2, groups=4),
        nn.Conv2d(4, 4, 5, groups=4),
        nn.Conv2d(4, 4, 5, padding=2, groups=4, padding_mode="reflect"),
        nn.Conv2d(4, 4, (5, 1), padding=(2, 0), groups=4),
    )
    replace_depthwise_convs(network)
    assert {type(layer) for layer in network} == {nn.Conv2d}


@pytest.mark.parametrize("map_size", [(9, 9), (10, 17), (2, 1)])
def test_polyphase_dilated_convolution_matches_conv2d(map_size):
    layer, inputs = DilatedDepthwiseConv2d(4), torch.randn(2, 4, *map_size)
    expected = F.conv2d(inputs, layer.weight, layer.bias, padding=9, dilation=3, groups=4)
    torch.testing.assert_close(layer.train()(inputs), expected)
