"""Sizes and output layouts of the backbones, necks and heads."""

import numpy as np
import pytest
import torch

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.landmark_schemes import IBUG68
from anyface_pl.models.anchors import fit_anchors
from anyface_pl.models.builder import build_module
from anyface_pl.models.heads.readout import OutputSpec, Readout
from anyface_pl.models.priors import Grid, generate_priors
from anyface_pl.models.profiling import count_macs_and_parameters
from tests.batch_factories import make_random_images
from tests.model_factories import (
    FAMILIES,
    LABEL_SCHEMA,
    build_preset_detector,
    build_tiny_detector,
    make_config,
)


def test_anyface_m_has_published_parameter_count():
    with torch.device("meta"):
        network = build_preset_detector(backbone="csp_m", neck="pan_m", head="anyface")
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert parameter_count == pytest.approx(26.6e6, rel=0.01)


@pytest.mark.parametrize("backbone", ["van_realloc", "resnet_redesign"])
def test_van_fcos_and_resnet_variant_have_published_macs(backbone):
    network = build_preset_detector(LabelSchema(), backbone=backbone, neck="fpn", head="fcos_quad")
    mac_counts = count_macs_and_parameters(network, 480, 640)
    assert mac_counts["macs"] == pytest.approx(1.05e9, rel=0.1)
    assert (
        sum(mac_counts[f"macs/stage{number}"] for number in range(1, 5))
        == mac_counts["macs/backbone"]
    )
    assert (
        sum(mac_counts[f"macs/{name}"] for name in ("backbone", "neck", "head"))
        == mac_counts["macs"]
    )
    assert network.training


def test_yolov3_has_5_plus_2k_channels_for_each_of_three_anchors():
    network = build_tiny_detector("yolov3", LabelSchema(scheme=IBUG68))
    raw, _ = network.forward_raw(make_random_images(1, (416, 416)))
    assert raw.shape == (1, 3 * (52**2 + 26**2 + 13**2), 141)


@pytest.mark.parametrize("expansion", [2, 3])
def test_sub_cell_outputs_are_in_prior_order(expansion):
    """The readout is set up to output each sub-cell's center, which must equal its prior's."""
    row_count, column_count, stride = 3, 5, 12.0
    readout = Readout(2, {"xy": OutputSpec([0.0, 0.0])}, expansion=expansion)
    offsets = (torch.arange(expansion) + 0.5) * stride / expansion
    with torch.no_grad():
        readout.weights["of_xy"][:] = torch.eye(2)
        readout.biases["of_xy"][:] = torch.cartesian_prod(offsets, offsets).flip(1).flatten()
    corners = torch.meshgrid(torch.arange(column_count), torch.arange(row_count), indexing="xy")
    centers = readout(torch.stack(corners)[None] * stride)[0]
    grid = Grid(stride / expansion, row_count * expansion, column_count * expansion, 1, 0)
    torch.testing.assert_close(centers, generate_priors([grid], [torch.ones(1, 2)]).centres)
    assert len(centers.unique(dim=0)) == row_count * column_count * expansion**2


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "swin_tiny_patch4_window7_224"])
def test_timm_backbone_adapts_strides_and_normalization(name):
    backbone = make_config("backbones.timm_backbone.TimmBackbone", name=name)
    architecture = make_config("detector.Detector", **FAMILIES["swift"] | {"backbone": backbone})
    network = build_module(architecture, labels=LABEL_SCHEMA).eval()
    assert network(make_random_images(1, (64, 96)))["boxes"].shape == (1, 8 * 12 + 4 * 6 + 2 * 3, 4)
    expected_mean = network.backbone.body.pretrained_cfg["mean"]
    assert (network.pixel_mean.flatten() / 255).tolist() == pytest.approx(expected_mean)


def test_stage_lists_of_different_lengths_are_rejected():
    with pytest.raises(UserError, match=r"depths=\[1\] and widths=\[8, 8\] differ in length"):
        build_module(make_config("backbones.resnet.ResNet", stem=8, widths=[8, 8], depths=[1]))


def test_fitted_anchors_match_size_clusters():
    cluster_sizes = np.array([[10, 12], [40, 50], [150, 200]])
    face_sizes = np.repeat(cluster_sizes, [300, 100, 20], axis=0)
    face_sizes = face_sizes * np.random.default_rng(0).uniform(0.95, 1.05, face_sizes.shape)
    np.testing.assert_allclose(fit_anchors(face_sizes, 3), cluster_sizes, rtol=0.03)
