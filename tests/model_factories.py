"""Factories for very small, real detectors."""

import torch
import yaml

from anyface_pl.core.file_io import get_resource_directory
from anyface_pl.core.label_schema import AGE, DOMAINS, EMOTION, GENDER, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.models.builder import build_module
from anyface_pl.models.checkpoint import save_network

TINY_OVERRIDES = [
    "model=anyface_swift",
    "backbone.stem=8",
    "backbone.widths=[8,8,16,16]",
    "backbone.depths=[0,0,0,0]",
    "neck.width=8",
    "analyser.size=32",
    "analyser.width=16",
    "analyser.backbone.stem=8",
    "analyser.backbone.widths=[8,8,16,16]",
    "analyser.backbone.depths=[0,0,0,0]",
    "data.image_size=64",
    "model.size=64",
    "data.batch_size=4",
    "data.workers=0",
]

LABEL_SCHEMA = LabelSchema(list(DOMAINS), FIVE, [AGE, GENDER, EMOTION])


def make_config(class_path, /, **arguments):
    """Return the config of a class, given its path relative to `anyface_pl.models`."""
    return {"_target_": f"anyface_pl.models.{class_path}", **arguments}


ANCHORS = [[width, 1.2 * width] for width in (8, 12, 18, 26, 36, 50, 70, 100, 140)]
FAMILIES = {
    "anyface": {
        "backbone": make_config(
            "backbones.csp.CspNet", stem=8, widths=[8, 16, 32, 32], depths=[1] * 4
        ),
        "neck": make_config("necks.pan.Pan", width=16, max_width=32, depth=1),
        "head": make_config("heads.anyface.AnyFaceHead", box_width=32),
    },
    "yolov3": {
        "backbone": make_config("backbones.timm_backbone.TimmBackbone", name="test_efficientnet"),
        "neck": make_config("necks.yolov3.Yolov3Neck", width=8, depth=1),
        "head": make_config("heads.yolov3.Yolov3Head", anchors=ANCHORS),
    },
    "van_fcos": {
        "backbone": make_config(
            "backbones.van.Van", widths=[8, 16, 16, 24], depths=[1] * 4, mlp_ratios=[1] * 4
        ),
        "neck": make_config("necks.fpn.Fpn", width=24),
        "head": make_config("heads.fcos.FcosHead", expansion=2),
    },
    "swift": {
        "backbone": make_config(
            "backbones.resnet.ResNet", stem=8, widths=[8, 16, 32, 32], depths=[0] * 4
        ),
        "neck": make_config("necks.fpn.Fpn", width=[16, 32, 32], smooth=False),
        "head": make_config("heads.swift.SwiftHead"),
    },
}
SCORE_LOSSES = {"anyface": "bce", "yolov3": "bce", "van_fcos": "focal", "swift": "quality_focal"}
ANALYSER = make_config(
    "analyser.Analyser", backbone=FAMILIES["swift"]["backbone"], size=48, width=16
)
ARCHITECTURES = FAMILIES | {"two_stages": FAMILIES["swift"] | {"analyser": ANALYSER}}


def build_tiny_detector(family="anyface", labels=LABEL_SCHEMA):
    torch.manual_seed(0)
    return build_module(make_config("detector.Detector", **ARCHITECTURES[family]), labels=labels)


def build_preset_detector(labels=LABEL_SCHEMA, **option_names):
    """Build a full-size detector from an option of each config group, such as `neck="fpn"`."""
    components = {
        group: yaml.safe_load((get_resource_directory("conf") / group / f"{name}.yaml").read_text())
        for group, name in option_names.items()
    }
    return build_module(make_config("detector.Detector", **components), labels=labels)


def write_tiny_checkpoint(path, family="anyface"):
    """Save random weights, scaled so that outputs vary and some scores pass the threshold."""
    network = build_tiny_detector(family)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
        network(torch.randint(256, (4, 4, 4, 3)).repeat_interleave(24, 1).repeat_interleave(24, 2))
        if network.analyser:
            network.analyser(torch.randint(256, (16, 48, 48, 3)))
        for name, parameter in network.head.named_parameters():
            if "weights.of_" in name:
                parameter *= 8 if "of_domain" in name else 2
            elif "biases.of_domain" in name:
                parameter.fill_(-1.5)
    metadata = ModelMetadata(
        name=f"tiny_{family}",
        architecture=make_config("detector.Detector", **ARCHITECTURES[family]),
        labels=LABEL_SCHEMA,
        trained_tasks={"boxes": list(DOMAINS), "landmarks": list(DOMAINS)}
        | {attribute.name: ["human"] for attribute in LABEL_SCHEMA.attributes},
        trained_landmarks={domain: list(range(5)) for domain in DOMAINS},
        size=128,
        analyser_size=network.analyser and network.analyser.size,
    )
    save_network(path, network, metadata)
    return path
