import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from anyface_pl import UserError, load
from anyface_pl.core.model_metadata import METADATA_KEY
from anyface_pl.inference import model_paths
from anyface_pl.inference.backends.onnx_backend import OnnxBackend
from anyface_pl.inference.backends.torch_backend import TorchBackend
from anyface_pl.models.checkpoint import load_network, save_network

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "fixtures/version_1"


def test_default_model_is_bundled_and_prefers_onnx_on_cpu(get_model_files, tmp_path, monkeypatch):
    monkeypatch.setattr(model_paths, "BUNDLED_DETECTOR_STEM", tmp_path / "bundled")
    with pytest.raises(UserError, match="missing from this installation"):
        load()
    for path, backend_type in zip(get_model_files(), (TorchBackend, OnnxBackend), strict=True):
        shutil.copy(path, tmp_path / f"bundled{path.suffix}")
        assert isinstance(load(device="cpu").backend, backend_type)


def test_bundled_name_is_not_shadowed_by_directory_without_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("anyface_swift").mkdir()
    assert model_paths.resolve_model_path("anyface_swift") == model_paths.resolve_model_path(None)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_auto_device_runs_bundled_checkpoint_on_available_gpu(has_gpu, monkeypatch):
    devices = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(
        "anyface_pl.inference.backends.torch_backend.move_to_device",
        lambda module, device: devices.append(device) or module,
    )
    assert isinstance(load().backend, TorchBackend if has_gpu else OnnxBackend)
    assert devices == ["auto"] * has_gpu


def test_version_1_onnx_file_reproduces_its_original_predictions():
    predictor = load(VERSION_1_DIRECTORY / "detector.onnx", threshold=0.1, min_attribute_size=0)
    blocks = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    actual_faces = predictor.predict(blocks.repeat(16, 0).repeat(16, 1)).to_dicts()
    expected_faces = json.loads((VERSION_1_DIRECTORY / "detector_onnx_faces.json").read_text())
    assert len(actual_faces) == 103
    for actual, expected in zip(actual_faces[:3], expected_faces, strict=True):
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            if isinstance(value, str | None):
                assert actual[key] == value
            else:
                np.testing.assert_allclose(actual[key], value, rtol=1e-3, atol=0.02)


@pytest.fixture
def hub_snapshot(tmp_path, monkeypatch):
    """The snapshot directory of the repository `lab/faces`, in the cache of an offline hub."""
    repository, commit = tmp_path / "hub/models--lab--faces", "a" * 40
    (repository / "refs").mkdir(parents=True)
    for revision in ("main", "v1"):
        (repository / "refs" / revision).write_text(commit)
    (repository / "snapshots" / commit).mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)
    return repository / "snapshots" / commit


def test_models_load_by_hub_id(get_model_files, hub_snapshot):
    checkpoint_path, onnx_path = get_model_files()
    shutil.copy(checkpoint_path, hub_snapshot / "model.ckpt")
    assert isinstance(load("lab/faces").backend, TorchBackend)
    shutil.copy(onnx_path, hub_snapshot / "model.onnx")
    assert isinstance(load("hf://lab/faces", device="cpu").backend, OnnxBackend)
    assert isinstance(load("hf://lab/faces@v1/model.ckpt").backend, TorchBackend)
    with pytest.raises(UserError, match="lab/other is not a local file"):
        load("lab/other")


def test_python_file_on_hub_is_not_executed(hub_snapshot):
    (hub_snapshot / "detector.py").write_text("raise SystemExit")
    with pytest.raises(UserError, match="never run from the hub"):
        load("hf://lab/faces/detector.py")


@pytest.mark.parametrize("name", ["runs/typo", "lab/best.ckpt", "lab/a/best", "best.ckpt"])
def test_mistyped_path_is_not_sent_to_hub(name, hub_snapshot, tmp_path):
    (tmp_path / "runs").mkdir()
    with pytest.raises(UserError, match=f"{name} does not exist"):
        load(name)


def test_loading_executes_no_code_named_in_checkpoint(get_model_files, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    torch.save({METADATA_KEY: Payload()}, tmp_path / "pickled.ckpt")
    checkpoint = torch.load(get_model_files()[0])
    neck_path = "anyface_pl.models.necks.fpn.Fpn"
    checkpoint[METADATA_KEY] = checkpoint[METADATA_KEY].replace(neck_path, "os.mkdir")
    torch.save(checkpoint, tmp_path / "target.ckpt")
    for filename, message in (("pickled.ckpt", "could run code"), ("target.ckpt", "os")):
        with pytest.raises(UserError, match=message):
            load(tmp_path / filename)
    assert not (tmp_path / "executed").exists()


def test_invalid_model_files_are_named_in_error(get_model_files, tmp_path):
    model = onnx.load(get_model_files()[1])
    (tmp_path / "truncated.onnx").write_bytes(model.SerializeToString()[:999])
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "foreign.onnx")
    with pytest.raises(UserError, match=r"truncated\.onnx is not a readable ONNX model"):
        load(tmp_path / "truncated.onnx")
    with pytest.raises(UserError, match=r"foreign\.onnx was not made by anyface_pl"):
        load(tmp_path / "foreign.onnx")
    with pytest.raises(UserError, match=r"no best\.ckpt"):
        load(tmp_path)


def test_unknown_device_is_rejected(get_model_files):
    for path in get_model_files():
        with pytest.raises(UserError, match="'invalid'"):
            load(path, device="invalid")


def test_half_precision_is_close_to_float32(get_model_files):
    checkpoint_path, onnx_path = get_model_files()
    images = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)
    float_outputs, half_outputs = (
        load(checkpoint_path, half=half).backend.predict_candidates(images, 0, [0])
        for half in (False, True)
    )
    assert 0 < np.abs(float_outputs["scores"] - half_outputs["scores"]).mean() < 0.02
    with pytest.raises(UserError, match="--int8"):
        load(onnx_path, half=True)


def test_largest_face_defaults_to_model_value_and_is_not_an_override(get_model_files, tmp_path):
    network, metadata = load_network(get_model_files()[0])
    save_network(tmp_path / "a.ckpt", network, replace(metadata, largest_face=40))
    predictor = load(tmp_path / "a.ckpt", size=96).with_config(flip=True)
    assert predictor.config.largest_face == 40
    assert predictor.overrides == {"size": 96, "flip": True}
    assert load(tmp_path / "a.ckpt", largest_face=None).config.largest_face is None
