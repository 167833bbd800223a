import json
from pathlib import Path

import pytest
import torch

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import METADATA_KEY
from anyface_pl.models.builder import build_module, make_module_config
from anyface_pl.models.checkpoint import load_network
from tests.model_factories import FAMILIES, LABEL_SCHEMA, make_config, write_tiny_checkpoint


class FaultyBackbone(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.channels = width + "1"


def build_detector(backbone):
    architecture = make_config("detector.Detector", **FAMILIES["swift"] | {"backbone": backbone})
    return build_module(architecture, trust=["tests", "faulty_package"], labels=LABEL_SCHEMA)


@pytest.mark.parametrize(
    ("backbone", "expected_message"),
    [
        ({"_target_": "os.mkdir", "path": "created"}, "--trust os"),
        ({"_target_": "anyface_pl.core.file_io.Path"}, "not a network component"),
        ({"_target_": "anyface_pl.models.backbones.van.LayerNorm2d"}, "not a network component"),
        (make_config("backbones.timm_backbone.TimmBackbone", name="hf-hub:a/b"), "has no model"),
    ],
)
def test_loading_rejects_untrusted_targets_and_hub_models(
    backbone, expected_message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    contents = torch.load(write_tiny_checkpoint(Path("model.ckpt"), "swift"))
    metadata = json.loads(contents[METADATA_KEY])
    metadata["parts"]["backbone"] = backbone
    torch.save(contents | {METADATA_KEY: json.dumps(metadata)}, "model.ckpt")
    with pytest.raises(UserError, match=expected_message):
        load_network("model.ckpt")
    assert not Path("created").exists()


def test_exception_in_constructor_preserves_traceback():
    with pytest.raises(TypeError, match="unsupported operand") as exception_info:
        build_detector(make_module_config(FaultyBackbone, width=8))
    assert exception_info.traceback[-1].path == Path(__file__)


def test_failed_import_inside_user_module_preserves_traceback(tmp_path, monkeypatch):
    (tmp_path / "faulty_package.py").write_text("import missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="missing_dependency"):
        build_detector({"_target_": "faulty_package.Backbone"})


@pytest.mark.parametrize(
    ("backbone", "expected_message"),
    [
        (make_module_config(FaultyBackbone), "FaultyBackbone cannot be built.*'width'"),
        (make_module_config(FaultyBackbone, width=8, depth=2), "FaultyBackbone.*'depth'"),
        ({"_target_": "faulty_package.backbone.Backbone"}, "No module named 'faulty_package'"),
        (make_config("backbones.van.Missing"), "does not define Missing"),
    ],
)
def test_config_error_names_class_and_cause(backbone, expected_message):
    with pytest.raises(UserError, match=expected_message):
        build_detector(backbone)
