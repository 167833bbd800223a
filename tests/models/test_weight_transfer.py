from dataclasses import replace

import pytest
import torch

from anyface_pl.core.label_schema import AGE, EMOTION, Attribute
from anyface_pl.core.landmark_schemes import IBUG68
from anyface_pl.models.builder import build_module
from anyface_pl.models.checkpoint import load_network
from anyface_pl.models.weight_transfer import load_matching_weights
from tests.batch_factories import make_random_images
from tests.model_factories import (
    FAMILIES,
    LABEL_SCHEMA,
    build_tiny_detector,
    make_config,
    write_tiny_checkpoint,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_only_changed_outputs_are_reinitialized(family, tmp_path):
    path = write_tiny_checkpoint(tmp_path / "source.ckpt", family)
    reordered_gender = Attribute("gender", classes=["male", "female"])
    labels = replace(LABEL_SCHEMA, scheme=IBUG68, attributes=[AGE, reordered_gender, EMOTION])
    network = build_tiny_detector(family, labels).eval()
    assert load_matching_weights(path, network, labels) == ["gender output", "landmarks output"]
    expected, actual = load_network(path)[0](make_random_images()), network(make_random_images())
    for name in ("boxes", "scores", "age", "emotion"):
        torch.testing.assert_close(actual[name], expected[name], rtol=1e-3, atol=1e-3)
    assert not torch.allclose(actual["gender"], expected["gender"], atol=1e-3)


def test_different_backbone_retains_its_normalization(tmp_path):
    network = build_tiny_detector("yolov3")
    expected_mean = network.pixel_mean.clone()
    contents = torch.load(write_tiny_checkpoint(tmp_path / "source.ckpt", "yolov3"))
    state_dict = {
        key: tensor for key, tensor in contents["state_dict"].items() if ".backbone." not in key
    }
    state_dict["network.pixel_mean"] = expected_mean + 9
    torch.save(contents | {"state_dict": state_dict}, tmp_path / "no_backbone.ckpt")
    reinitialized_components = load_matching_weights(
        tmp_path / "no_backbone.ckpt", network, LABEL_SCHEMA
    )
    assert any("backbone" in name for name in reinitialized_components)
    assert torch.equal(network.pixel_mean, expected_mean)


def test_added_residual_blocks_start_as_trainable_identities(tmp_path):
    path, components = write_tiny_checkpoint(tmp_path / "model.ckpt", "swift"), FAMILIES["swift"]
    backbone = components["backbone"] | {"depths": [0, 1, 0, 2]}
    architecture = make_config("detector.Detector", **components | {"backbone": backbone})
    network, images = build_module(architecture, labels=LABEL_SCHEMA).eval(), make_random_images()

    reinitialized_components = load_matching_weights(path, network, LABEL_SCHEMA)

    assert reinitialized_components == ["backbone.stages.1", "backbone.stages.3"]
    actual = network.forward_raw(images)[0]
    torch.testing.assert_close(actual, load_network(path)[0].eval().forward_raw(images)[0])
    actual.sum().backward()
    assert network.get_parameter("backbone.stages.3.2.branch.1.1.weight").grad.any()
