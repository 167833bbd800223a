import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import anyface_pl
from anyface_pl import UserError, load
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.export import runner
from anyface_pl.export.onnx_export import read_onnx_graphs
from anyface_pl.identity.embedder import load_embedder
from anyface_pl.inference.backends import onnx_backend, torch_backend
from anyface_pl.models.builder import build_module
from anyface_pl.models.checkpoint import load_network, save_network
from tests.model_factories import ARCHITECTURES, FAMILIES, make_config


def make_block_image(seed, row_count=6, column_count=8):
    colors = np.random.default_rng(seed).integers(0, 256, (row_count, column_count, 3), np.uint8)
    return colors.repeat(16, axis=0).repeat(16, axis=1)


def assert_faces_close(actual, expected):
    """Nearly equal scores can swap order, so faces are paired by their first landmark."""
    assert len(actual) == len(expected)
    if len(actual):
        distances = np.abs(actual.landmarks[:, None, 0] - expected.landmarks[:, 0]).sum(axis=2)
        expected = expected[distances.argmin(axis=1)]
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-3)
    is_unsaturated = actual.scores < 0.999  # Random weights can saturate two domains, which tie.
    actual, expected = actual[is_unsaturated], expected[is_unsaturated]
    for name in ("boxes", "landmarks", "age"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 1e-3, 0.1)
    for name in ("domain", "gender", "emotion"):
        assert getattr(actual, name).tolist() == getattr(expected, name).tolist()


def assert_backends_and_batches_agree(model_paths, images, monkeypatch):
    for module in (onnx_backend, torch_backend):
        monkeypatch.setattr(module, "CPU_BATCH_PIXELS", 10**7)
    # Without NMS every candidate is compared, and near ties cannot change the set of faces.
    predictors = [load(path, device="cpu", nms_iou=1, min_attribute_size=0) for path in model_paths]
    expected_results = [predictors[0].predict(image) for image in images]
    assert sum(map(len, expected_results)) > 0
    for predictor in predictors:
        for actual, expected in zip(predictor.predict(images), expected_results, strict=True):
            assert_faces_close(actual, expected)


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_batched_onnx_matches_unbatched_pytorch(get_model_files, family, monkeypatch):
    grid_sizes = [(6, 8), (6, 8), (9, 3), (6, 8), (1, 20)]
    images = [make_block_image(seed, *size) for seed, size in enumerate(grid_sizes)]
    assert_backends_and_batches_agree(get_model_files(family), images, monkeypatch)


@pytest.mark.parametrize("family", FAMILIES)
def test_onnx_matches_pytorch_on_real_images(samples, get_model_files, family, monkeypatch):
    paths = sorted((samples / "wider/WIDER_val").rglob("*.jpg"))[:8]
    assert_backends_and_batches_agree(get_model_files(family), paths, monkeypatch)


@pytest.mark.parametrize("family", FAMILIES)
def test_graph_returns_only_priors_above_threshold(get_model_files, family):
    backend = load(get_model_files(family)[1]).backend
    images = np.stack([make_block_image(0), make_block_image(1)])
    all_outputs = backend(images)
    max_scores = all_outputs["scores"].max(axis=(0, 2))
    for threshold in (np.median(max_scores), 2):
        for name, actual in backend(images, threshold).items():
            expected = all_outputs[name][:, max_scores >= threshold]
            np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_file_is_self_contained_fused_dynamic_and_has_no_local_paths(get_model_files):
    _, onnx_path = get_model_files()
    model = onnx.load(onnx_path, load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    assert not any(tensor.external_data for tensor in model.graph.initializer)
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    axes = model.graph.input[0].type.tensor_type.shape.dim
    assert [axis.dim_param or axis.dim_value for axis in axes] == ["batch", "height", "width", 3]
    assert not re.search(rb"\w\.py\b", onnx_path.read_bytes())


@pytest.mark.parametrize("stage", ["", "analyser"])
def test_parity_failure_preserves_previous_export(
    anyface, get_model_files, tmp_path, monkeypatch, stage
):
    def copy_other_export(network, metadata, path):
        shutil.copy(onnx_path, path)
        # The files that would remain if the process were killed during the export.
        filenames_during_export.extend(sorted(path.name for path in tmp_path.iterdir()))

    checkpoint_path, onnx_path = get_model_files("two_stages")
    filenames_during_export = []
    monkeypatch.setattr(runner, "export_onnx", copy_other_export)
    network, metadata = load_network(checkpoint_path)
    network.get_submodule(stage).pixel_mean += 5
    save_network(tmp_path / "a.ckpt", network, metadata)
    previous_path = get_model_files()[1]
    shutil.copy(previous_path, tmp_path / "a.onnx")
    status, output = anyface("export", tmp_path / "a.ckpt", "--out", tmp_path / "a.onnx")
    assert status == 1
    assert "nothing was written" in output
    filenames = sorted(path.name for path in tmp_path.iterdir())
    assert filenames == filenames_during_export == ["a.ckpt", "a.onnx"]
    assert (tmp_path / "a.onnx").read_bytes() == previous_path.read_bytes()


def test_untrained_outputs_are_not_exported(anyface, get_model_files, tmp_path):
    network, metadata = load_network(get_model_files()[0])
    metadata = replace(metadata, trained_tasks={"boxes": ["human"]})
    save_network(tmp_path / "best.ckpt", network, metadata)
    assert anyface("export", tmp_path, "--out", tmp_path / "a.onnx")[0] == 0
    outputs = onnx.load(tmp_path / "a.onnx").graph.output
    assert [output.name for output in outputs] == ["boxes", "scores"]
    face = load(tmp_path / "a.onnx", threshold=0).predict(make_block_image(0)).to_dicts()[0]
    assert (face["domain"], face["age"], face["landmarks"]) == ("human", None, None)


def test_exported_embedder_matches_its_checkpoint(anyface, tmp_path):
    architecture = make_config(
        "crop_networks.EmbedderNetwork", backbone=FAMILIES["swift"]["backbone"], dimensions=8
    )
    metadata = ModelMetadata("tiny_embedder", architecture, model_type="embedder", size=32)
    save_network(tmp_path / "a.ckpt", build_module(architecture), metadata)
    assert anyface("export", tmp_path / "a.ckpt", "--out", tmp_path / "a.onnx")[0] == 0
    crops = np.stack([make_block_image(seed, 10, 10) for seed in range(3)])
    expected, actual = (
        load_embedder(tmp_path / name).embed_crops(crops) for name in ("a.ckpt", "a.onnx")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    with pytest.raises(UserError, match="not a face detector"):
        load(tmp_path / "a.onnx")


def test_export_replaces_neither_checkpoint_nor_foreign_file(anyface, get_model_files, tmp_path):
    checkpoint_path, onnx_path = get_model_files()
    assert "ends in .onnx" in anyface("export", checkpoint_path, "--out", checkpoint_path)[1]
    assert "exported already" in anyface("export", onnx_path, "--out", onnx_path)[1]
    (tmp_path / "a.onnx").write_text("foreign")
    assert (
        "will not be replaced"
        in anyface("export", checkpoint_path, "--out", tmp_path / "a.onnx")[1]
    )


def test_int8_export_reports_metrics_and_is_close_to_float32(anyface, get_model_files, tmp_path):
    checkpoint_path, float_path = get_model_files("two_stages")
    prepare_demo(tmp_path / "demo", image_count=40)
    int8_path = tmp_path / "int8.onnx"
    status, output = anyface(
        "export", checkpoint_path, "--out", int8_path, "--int8", tmp_path / "demo"
    )
    assert status == 0
    assert re.search(r"/ap50 +\d\.\d+ +\d\.\d+ +[+-]\d\.\d+", output)
    for model in read_onnx_graphs(int8_path):
        op_types = [node.op_type for node in model.graph.node]
        assert op_types.index("QLinearConv") < op_types.index("Conv")
    images = make_block_image(0)[None]
    scores = [load(path).backend(images)["scores"].ravel() for path in (float_path, int8_path)]
    assert np.corrcoef(scores)[0, 1] > 0.8


def test_predict_runs_onnx_without_torch_or_telemetry(get_model_files, tmp_path):
    checkpoint_path, onnx_path = get_model_files()
    Image.fromarray(make_block_image(0)).save(tmp_path / "a.png")
    (tmp_path / "home").mkdir()
    arguments = ["predict", "a.png", "--model", onnx_path, "--out", "out", "--crops"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "anyface_pl", *arguments],
        cwd=tmp_path,
        env={
            "HOME": str(tmp_path / "home"),
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(Path(anyface_pl.__file__).parents[1]),
        },
        capture_output=True,
        text=True,
        check=True,
    )
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert imported_modules & {"onnxruntime", "torch", "av"} == {"onnxruntime"}
    assert not any((tmp_path / "home").iterdir())  # Telemetry would store a device id there.
    record = json.loads((tmp_path / "out/predictions.jsonl").read_text())
    assert len(record["faces"]) == len(load(checkpoint_path).predict(make_block_image(0))) > 0


def test_standalone_docs_example_matches_predictor(get_model_files, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").symlink_to(get_model_files()[1])
    Image.fromarray(make_block_image(0, 5, 8)).save("photo.jpg", "PNG")
    namespace = {}
    exec(example, namespace)
    expected = load("model.onnx").predict("photo.jpg")
    assert len(expected) > 0
    np.testing.assert_allclose(namespace["boxes"][namespace["keep"]], expected.boxes, atol=0.01)
