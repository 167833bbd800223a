import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.models.backbones.mobilefacenet import MobileFaceNet
from anyface_pl.models.builder import build_module
from anyface_pl.models.checkpoint import load_network, save_network
from anyface_pl.models.crop_networks import EmbedderNetwork, predict_crops
from anyface_pl.models.pretrained_embedders import load_pretrained_embedder
from anyface_pl.models.weight_transfer import load_matching_weights
from tests.batch_factories import make_random_images
from tests.model_factories import make_config

TINY_MOBILEFACENET = make_config(
    "backbones.mobilefacenet.MobileFaceNet", stem=4, widths=[4, 8], depths=[1, 1], out_channels=16
)


@pytest.mark.parametrize(
    ("pooling", "feature_count"), [("average", 16), ("flatten", 16 * 5 * 5), ("depthwise", 16)]
)
def test_embedder_returns_unit_vectors_and_round_trips(pooling, feature_count, tmp_path):
    architecture = make_config(
        "crop_networks.EmbedderNetwork",
        backbone=TINY_MOBILEFACENET,
        dimensions=8,
        pooling=pooling,
        input_size=36,
    )
    network, crops = build_module(architecture), make_random_images(3, (36, 36))
    network(crops)[:, 0].square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert network.project.in_features == feature_count
    save_network(tmp_path / "model.ckpt", network, ModelMetadata("a", architecture, "embedder"))
    embeddings = predict_crops(load_network(tmp_path / "model.ckpt")[0], crops.numpy())
    np.testing.assert_array_equal(embeddings, predict_crops(network.eval(), crops.numpy()))
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("average_mirror", [False, True])
def test_average_mirror_makes_embeddings_flip_invariant(average_mirror):
    architecture = make_config(
        "crop_networks.EmbedderNetwork",
        backbone=TINY_MOBILEFACENET,
        dimensions=8,
        pooling="flatten",
        input_size=16,
        average_mirror=average_mirror,
    )
    torch.manual_seed(0)
    network, crops = build_module(architecture).eval(), make_random_images(2, (16, 16))
    assert torch.equal(network(crops), network(crops.flip(2))) == average_mirror


def test_spatial_pooling_requires_input_size():
    with pytest.raises(UserError, match="pooling=flatten with input_size=None"):
        EmbedderNetwork(backbone=MobileFaceNet, dimensions=8, pooling="flatten")


def test_mobilefacenet_has_published_parameter_count():
    with torch.device("meta"):
        network = EmbedderNetwork(
            backbone=MobileFaceNet, dimensions=128, pooling="depthwise", input_size=112
        )
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert parameter_count == pytest.approx(0.99e6, rel=0.02)


def run_reference_mobilefacenet(state_dict, crops):
    """Evaluate arcface-pytorch's state dict directly, by its key names."""

    def apply_layer(inputs, conv, norm, activation=None, stride=1):
        weight = state_dict[f"{conv}.weight"]
        groups = inputs.shape[1] // weight.shape[1]
        hidden = F.conv2d(inputs, weight, None, stride, int(weight.shape[-1] == 3), 1, groups)
        names = ("running_mean", "running_var", "weight", "bias")
        hidden = F.batch_norm(hidden, *(state_dict[f"{norm}.{name}"] for name in names))
        slopes = state_dict.get(f"{activation}.weight")
        return hidden if slopes is None else F.prelu(hidden, slopes)

    def apply_block(inputs, name, stride=1):
        return apply_layer(inputs, f"{name}.conv", f"{name}.bn", f"{name}.prelu", stride)

    def apply_bottleneck(inputs, name, stride=1):
        hidden = apply_block(apply_block(inputs, f"{name}.conv"), f"{name}.conv_dw", stride)
        return apply_block(hidden, f"{name}.project")

    hidden = apply_block(apply_block(crops.permute(0, 3, 1, 2) / 127.5 - 1, "conv1", 2), "conv2_dw")
    for transition, stage, depth in (("23", 3, 4), ("34", 4, 6), ("45", 5, 2)):
        hidden = apply_bottleneck(hidden, f"conv_{transition}", 2)
        for index in range(depth):
            hidden = hidden + apply_bottleneck(hidden, f"conv_{stage}.model.{index}")
    hidden = apply_layer(apply_layer(hidden, "sep", "sep_bn", "prelu"), "GDC_dw", "GDC_bn")
    return F.normalize(apply_layer(hidden, "features", "last_bn").flatten(1))


def test_pretrained_mobilefacenet_matches_reference(samples):
    path = samples / "teachers/mobilefacenet_arcface.safetensors"
    network, metadata = load_pretrained_embedder(path)
    crops = make_random_images(2, (7, 7)).repeat_interleave(16, 1).repeat_interleave(16, 2)
    assert (metadata.model_type, metadata.size) == ("embedder", 112)
    expected = run_reference_mobilefacenet(load_file(path), crops)
    torch.testing.assert_close(network(crops), expected, rtol=0, atol=1e-5)


def test_pretrained_mobilefacenet_initializes_embedder(samples):
    path = samples / "teachers/mobilefacenet_arcface.safetensors"
    network = EmbedderNetwork(backbone=MobileFaceNet, dimensions=128)
    assert load_matching_weights(path, network, LabelSchema()) == []
    assert torch.equal(
        network.backbone.stages[0][0][0].weight, load_file(path)["conv1.conv.weight"]
    )


@pytest.mark.parametrize("contents", [{"last_linear.weight": torch.ones(2, 2)}, [1]])
def test_unrecognized_embedder_weights_are_rejected(contents, tmp_path):
    torch.save(contents, tmp_path / "weights.pt")
    with pytest.raises(UserError, match=r"weights\.pt does not contain FaceNet"):
        load_pretrained_embedder(tmp_path / "weights.pt")
