"""`init=` with weights that Ultralytics saved, compared with Ultralytics' outputs."""

import os
import sys
from functools import cache

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.models.pretrained import read_pretrained_weights
from anyface_pl.models.weight_transfer import load_matching_weights, read_initial_metadata
from tests.batch_factories import make_random_images
from tests.model_factories import (
    LABEL_SCHEMA,
    build_preset_detector,
    build_tiny_detector,
    write_tiny_checkpoint,
)

IMAGES = make_random_images(2, (64, 96))


def build_anyface_n(labels=LABEL_SCHEMA, neck="pan_n"):
    return build_preset_detector(labels, backbone="csp_n", neck=neck, head="anyface").eval()


@cache
def build_reference_model(variant):
    """Build an Ultralytics model with float16-representable random weights and varied outputs."""
    os.environ["YOLO_OFFLINE"] = "1"
    tasks = pytest.importorskip("ultralytics.nn.tasks")
    torch.manual_seed(0)
    if variant == "detection":
        model = tasks.DetectionModel("yolov8n.yaml", verbose=False)
    else:
        class_count, keypoint_shape = (3, (5, 2)) if variant == "anyface" else (1, (5, 3))
        model = tasks.PoseModel(
            "yolov8n-pose.yaml", nc=class_count, data_kpt_shape=keypoint_shape, verbose=False
        )
    if variant == "anyface":
        conv_class = type(model.model[0])
        model.model[22].cv2 = nn.ModuleList(
            nn.Sequential(conv_class(channels, 76, 3), conv_class(76, 76, 3), nn.Conv2d(76, 76, 1))
            for channels in (64, 128, 256)
        )
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 1e-3
            for tensor in (module.weight, module.running_var):
                nn.init.uniform_(tensor, 0.8, 1.2)
            for tensor in (module.bias, module.running_mean):
                nn.init.normal_(tensor, std=0.2)
        elif isinstance(module, nn.Conv2d) and module.weight.requires_grad:
            nn.init.kaiming_normal_(module.weight)
    return model.half().float().eval()


@torch.no_grad()
def run_reference_layers(model):
    """Return the outputs of every layer before the head."""
    outputs = [model.model[0](IMAGES.permute(0, 3, 1, 2) / 255)]
    for layer in model.model[1:22]:
        inputs = (
            outputs[layer.f] if isinstance(layer.f, int) else [outputs[index] for index in layer.f]
        )
        outputs.append(layer(inputs))
    return outputs


def save_reference_model(variant, path):
    """Save the whole module, as Ultralytics' trainer does."""
    torch.save({"epoch": 3, "model": None, "ema": build_reference_model(variant)}, path)
    return path


@pytest.mark.parametrize("file_format", ["module", "state_dict", "safetensors"])
def test_backbone_and_neck_outputs_match_ultralytics(file_format, tmp_path, monkeypatch):
    model = build_reference_model("detection")
    path = tmp_path / ("yolov8n.safetensors" if file_format == "safetensors" else "yolov8n.pt")
    if file_format == "module":
        save_reference_model("detection", path)
    else:
        (torch.save if file_format == "state_dict" else save_file)(model.state_dict(), path)
    network = build_anyface_n()
    with monkeypatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith("ultralytics")]:
            patch.setitem(sys.modules, name, None)  # Importing it now raises ImportError.
        reinitialized_components = load_matching_weights(path, network, LABEL_SCHEMA)
        assert read_initial_metadata(path) is None
    assert (
        "domain_human output" in reinitialized_components
        and "box output" not in reinitialized_components
    )
    layer_outputs = run_reference_layers(model)
    actual = [*network.extract_features(IMAGES), *network.forward_raw(IMAGES)[1]]
    expected = [layer_outputs[index] for index in (2, 4, 6, 9, 15, 18, 21)]
    assert all(feature_map.std() > 0.05 for feature_map in expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def test_pose_predictions_match_ultralytics(tmp_path):
    labels = LabelSchema(scheme=FIVE)
    network, path = build_anyface_n(labels), save_reference_model("pose", tmp_path / "pose.pt")
    assert load_matching_weights(path, network, labels) == []
    rows = build_reference_model("pose")(IMAGES.permute(0, 3, 1, 2) / 255)[0].transpose(1, 2)
    centers, sizes, scores, keypoints = rows.split([2, 2, 1, 15], dim=2)
    expected = {
        "boxes": torch.cat([centers - sizes / 2, centers + sizes / 2], dim=2),
        "scores": scores,
        "landmarks": keypoints.unflatten(2, (5, 3))[..., :2],
    }
    torch.testing.assert_close(network(IMAGES), expected, rtol=1e-4, atol=1e-2)


def test_anyface_attributes_are_mapped_by_name(tmp_path):
    network, model = build_anyface_n(), build_reference_model("anyface")
    path = save_reference_model("anyface", tmp_path / "anyface.pt")
    assert load_matching_weights(path, network, LABEL_SCHEMA) == []
    finest_map, head = run_reference_layers(model)[15], model.model[22]
    box_rows = head.cv2[0](finest_map).flatten(2).transpose(1, 2)
    raw = network.forward_raw(IMAGES)[0][:, : box_rows.shape[1]]
    actual = {name: network.head.part(raw, name) for name in ("scores", "box", "gender", "emotion")}
    actual["age"] = network.head.estimate(raw, LABEL_SCHEMA.attributes[0])
    expected = {
        "scores": head.cv3[0](finest_map).flatten(2).transpose(1, 2),
        "box": box_rows[..., :64],
        "gender": box_rows[..., [64, 65]],
        "age": box_rows[..., 67],
        # Angry, disgust, fear, happy, sad, surprise, neutral.
        "emotion": box_rows[..., [68, 73, 70, 69, 71, 72, 74]],
    }
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)


def test_different_neck_loads_backbone_only(tmp_path):
    path = save_reference_model("pose", tmp_path / "pose.pt")
    reinitialized_components = load_matching_weights(
        path, build_anyface_n(neck="pan_s"), LABEL_SCHEMA
    )
    assert {"neck.down.0", "neck.up.1", "box output"} <= set(reinitialized_components)
    assert not any(name.startswith("backbone") for name in reinitialized_components)


def test_different_backbone_is_rejected_with_matching_preset(tmp_path):
    path = save_reference_model("pose", tmp_path / "pose.pt")
    with pytest.raises(UserError, match="Use model=anyface_n"):
        load_matching_weights(path, build_tiny_detector(), LABEL_SCHEMA)


class DirectoryCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_pickle_that_names_other_code_is_rejected_without_running_it(tmp_path):
    contents = {"model": nn.Linear(2, 2), "extra": DirectoryCreator(tmp_path / "created")}
    torch.save(contents, tmp_path / "weights.pt")
    with pytest.raises(UserError, match=r"its pickle names .*mkdir"):
        load_matching_weights(tmp_path / "weights.pt", build_tiny_detector(), LABEL_SCHEMA)
    assert not (tmp_path / "created").exists()


def test_pickled_module_with_cycle_is_read(tmp_path):
    module = nn.Sequential(nn.Linear(2, 2))
    expected = module.state_dict()
    module[0].parent = module
    torch.save(module, tmp_path / "weights.pt")
    torch.testing.assert_close(read_pretrained_weights(tmp_path / "weights.pt"), dict(expected))


@pytest.mark.parametrize(
    ("write_file", "expected_message"),
    [
        (lambda path: torch.save({"conv.weight": torch.ones(1)}, path), "nor YOLOv8 weights"),
        (lambda path: torch.save([1], path), "nor YOLOv8 weights"),
        (lambda path: path.write_text("<html>"), "is not a weights file"),
    ],
)
def test_unrecognized_file_is_rejected(write_file, expected_message, tmp_path):
    write_file(tmp_path / "weights.pt")
    with pytest.raises(UserError, match=expected_message):
        load_matching_weights(tmp_path / "weights.pt", build_tiny_detector(), LABEL_SCHEMA)


def test_anyface_pl_checkpoint_with_pt_suffix_is_recognized(tmp_path):
    path = write_tiny_checkpoint(tmp_path / "model.pt", "swift")
    assert read_initial_metadata(path).name == "tiny_swift"
    assert load_matching_weights(path, build_tiny_detector("swift"), LABEL_SCHEMA) == []
