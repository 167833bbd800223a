"""Detectors trained with `anyface train`."""

import csv
import json
import shutil
import textwrap

import numpy as np
import pytest
import torch

from anyface_pl import UserError, load
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import Attribute, LabelSchema
from anyface_pl.core.landmark_schemes import LandmarkScheme
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Record
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.writer import DatasetEntry, write_dataset
from tests.batch_factories import make_human_faces, write_solid_color_dataset


def test_model_trained_on_boxes_predicts_only_boxes(train, tmp_path):
    assert (
        train("model.attributes=[age]", "model.scheme=five", data="boxes", is_tested=True)[0] == 0
    )
    faces = load(tmp_path / "run/best.ckpt").predict(np.zeros((64, 64, 3), np.uint8), threshold=0)
    assert len(faces) and set(faces.domain) == {"human"}
    assert faces.age is None and not faces.landmark_mask.any()
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert "boxes/ap50" in metrics and "boxes/age_mae" not in metrics
    for key in ("parameters", "macs", "macs/stage2", "latency_ms"):
        assert metrics[f"cost/{key}"] > 0
    assert metrics["positives/stride8"] > 0
    for plot_name in ("train_batch", "predictions"):
        assert (tmp_path / f"run/plots/{plot_name}.png").stat().st_size > 1000


def test_custom_scheme_and_attributes_reach_loss_metrics_and_predictions(train, tmp_path):
    attributes = [Attribute("type"), Attribute("weight", "numeric")]
    labels = LabelSchema(["animal"], LandmarkScheme("snout", 3, [[0, 1]]), attributes)
    faces = Faces.from_arrays(
        [[6, 6, 26, 26]],
        domain="animal",
        landmarks=[[[10, 12], [22, 12], [16, 20]]],
        attributes={"type": ["pig"], "weight": [[80, 120]]},
    )
    image_counts = {"train": 8, "dev": 2, "val": 2}
    write_solid_color_dataset(tmp_path / "farm", DatasetInfo("farm", labels), image_counts, faces)
    assert train(data="farm", root=tmp_path, is_tested=True)[0] == 0
    with (tmp_path / "run/log.csv").open() as file:
        assert {"loss/landmarks", "loss/type", "loss/weight"} <= set(next(csv.reader(file)))
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert {"farm/landmarks_missed", "farm/type_accuracy", "farm/weight_missed"} <= set(metrics)
    predictions = load(tmp_path / "run/best.ckpt").predict(
        np.zeros((32, 32, 3), np.uint8), threshold=0, min_attribute_size=0
    )
    assert predictions.landmarks.shape[1:] == (3, 2) and set(predictions.attributes["type"]) == {
        "pig"
    }
    assert (
        (predictions.attributes["weight"] >= 80) & (predictions.attributes["weight"] <= 120)
    ).all()


def test_non_finite_loss_error_names_term(train):
    status, output = train("optim.lr=1e30", "optim.warmup=0", "trainer.val_check_interval=2")
    assert status == 1 and "not finite at step 1, in: score" in output


@pytest.mark.parametrize("worker_count", [0, 1])
def test_corrupt_image_error_names_image(train, root, tmp_path, worker_count):
    (_, image_bytes), *_ = ShardSet(root / "synthetic").read("dev")
    face = make_human_faces([[8, 8, 60, 60]])
    entries = [
        DatasetEntry(
            "train",
            Record("holiday/truncated.jpg", face, 128, 128),
            image_bytes[: len(image_bytes) // 2],
        ),
        DatasetEntry("dev", Record("complete.jpg", face, 128, 128), image_bytes),
    ]
    write_dataset(tmp_path / "bad", DatasetInfo("bad"), entries)
    status, output = train(f"data.workers={worker_count}", data="bad", root=tmp_path)
    assert status == 1 and "holiday/truncated.jpg of the dataset bad" in output
    assert "Traceback" not in output


def test_truncated_shard_is_rejected_before_training(train, root, tmp_path):
    shutil.copytree(root / "synthetic", tmp_path / "truncated")
    with (tmp_path / "truncated/train-00000.tar").open("r+b") as shard:
        shard.truncate(int(ShardSet(root / "synthetic").load_index("train")["image_at"][3]) - 512)
    status, output = train(data="truncated", root=tmp_path)
    assert status == 1 and "train-00000.tar is truncated" in output
    assert not (tmp_path / "run/last.ckpt").exists()


def test_extension_example_trains_and_loads(anyface, root, tmp_path, monkeypatch):
    """Each code block of the page that starts with a file name is written to that file."""
    with open("docs/extending.md") as file:  # noqa: PTH123
        blocks = [block.split("\n", 2)[1:] for block in file.read().split("```")[1::2]]
    for title, source_code in blocks:
        if title.startswith("# my_"):
            path = tmp_path / title.removeprefix("# ")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(source_code))
    monkeypatch.syspath_prepend(tmp_path)
    status, output = anyface(
        *["train", "--config-dir", tmp_path / "my_conf", "backbone=two_layer", "head=linear"],
        *["loss=with_sizes", "data=synthetic", f"data.root={root}", f"run_dir={tmp_path / 'run'}"],
        *["data.image_size=64", "model.size=64", "data.workers=0", "trainer.max_steps=3"],
        "logger=csv",
    )
    assert status == 0, output
    with (tmp_path / "run/log.csv").open() as file:
        assert float(next(csv.DictReader(file))["loss/log_size"]) > 0
    state_dict = torch.load(tmp_path / "run/last.ckpt", weights_only=True)["state_dict"]
    (bias,) = (tensor for name, tensor in state_dict.items() if name.endswith("guess.bias"))
    assert bias != 0
    with pytest.raises(UserError, match="my_faces"):
        load(tmp_path / "run/best.ckpt")
    model = load(tmp_path / "run/best.ckpt", trust=["my_faces"])
    assert len(model.predict(np.zeros((64, 64, 3), np.uint8), threshold=0))


def test_evaluation_only_dataset_does_not_select_checkpoint(anyface, root, tmp_path):
    # With the bundled weights, faces are detected and the two scores differ.
    overrides = [
        "init=anyface_swift",
        "data.mix=synthetic+boxes:0",
        f"data.root={root}",
        "data.workers=0",
    ]
    overrides += ["model.size=128", "data.batch_size=2", "trainer.max_steps=1", "logger=csv"]
    assert anyface("train", *overrides, f"run_dir={tmp_path / 'run'}")[0] == 0
    with (tmp_path / "run/log.csv").open() as file:
        (row,) = (row for row in csv.DictReader(file) if row["dev/selection"])
    assert row["dev/selection"] == row["dev/synthetic/score"] != row["dev/boxes/score"]


@pytest.mark.parametrize("select", ["synthetic/ap_hard", "synthetic/age_error", "other/ap50"])
def test_unavailable_selection_metric_is_rejected_before_training(train, tmp_path, select):
    status, output = train(f"select={select}")
    assert status == 1 and "Choose from synthetic" in output
    assert not (tmp_path / "run/last.ckpt").exists()


@pytest.mark.parametrize("select", ["synthetic/nme", "synthetic/mean_iou"])
def test_selection_metric_may_be_missing_until_first_detection(train, tmp_path, select):
    assert train(f"select={select}")[0] == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["run"]["selected_by"] == select
