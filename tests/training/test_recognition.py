import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from anyface_pl import load
from anyface_pl.augment.color_jitter import ColorJitter
from anyface_pl.augment.face_crops import CropAugmentation
from anyface_pl.core.label_schema import DOMAINS
from anyface_pl.datasets.synthetic import generate_image, prepare_demo
from anyface_pl.identity.embedder import load_embedder
from anyface_pl.identity.face_crops import extract_aligned_crop
from anyface_pl.identity.gate import GatedDetector, extract_square_crop
from anyface_pl.models.checkpoint import read_checkpoint
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.training.datamodules.recognition import DomainBatchBuilder
from tests.identity.fake_models import (
    write_identity_dataset,
    write_onnx_embedder,
    write_patch_checkpoint,
)

SMALL_NETWORK = [
    "backbone=swift",
    "backbone.stem=16",
    "backbone.widths=[16,16,32,64]",
    "backbone.depths=[0,0,0,0]",
    "data.image_size=48",
    "data.batch_size=16",
    "optim.lr=0.005",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("shards")
    prepare_demo(root / "synthetic", image_count=120)
    write_identity_dataset(root / "people", 20)
    return root


@pytest.fixture
def train(anyface, root, tmp_path, monkeypatch):
    """A function that returns a run's metrics, or its output if it fails."""
    monkeypatch.chdir(tmp_path)

    def run_training(run_name, step_count, *overrides, mix="synthetic"):
        status, output = anyface(
            "train",
            *[f"run_dir={run_name}", f"data.root={root}", f"data.mix={mix}", "data.workers=0"],
            *[f"trainer.max_steps={step_count}", f"trainer.val_check_interval={step_count}"],
            *["logger=csv", "trainer.precision=32-true", *overrides],
        )
        return output if status else json.loads(Path(run_name, "metrics.json").read_text())

    return run_training


def train_cascade(train, *step_counts):
    overrides = ["model=mtcnn", "model.size=128", "data.image_size=128", "data.batch_size=2"]
    for stage, step_count in enumerate(step_counts, start=1):
        init = [f"init=stage{stage - 1}"] if stage > 1 else []
        metrics = train(f"stage{stage}", step_count, *overrides, f"model.stage={stage}", *init)
    return metrics


def test_mtcnn_stage_freezes_earlier_stages(train):
    assert "init=" in train("no_init", 2, "model=mtcnn", "model.stage=2")
    assert "synthetic/ap50" in train_cascade(train, 2, 2, 2)
    stage2_weights, stage2_metadata = read_checkpoint("stage2/best.ckpt")
    stage3_weights, stage3_metadata = read_checkpoint("stage3/best.ckpt")
    for name, weight in stage2_weights.items():
        torch.testing.assert_close(stage3_weights[name], weight)
    assert "landmarks" not in stage2_metadata.trained_tasks
    assert "landmarks" in stage3_metadata.trained_tasks


@pytest.mark.slow
def test_mtcnn_learns_synthetic_faces_and_landmarks(train, root):
    train_cascade(train, 500, 200, 200)
    detector, errors = load("stage3"), []
    for record, image_bytes in ShardSet(root / "synthetic").read("val"):
        predicted_landmarks = detector.predict(image_bytes).landmarks
        for gt_landmarks in record.faces[record.faces.domain == "human"].landmarks:
            distances = np.linalg.norm(predicted_landmarks - gt_landmarks, axis=2)
            errors.append(distances.mean(axis=1).min(initial=99))
    assert np.mean(np.array(errors) < 4) > 0.8


def test_gate_learns_synthetic_domains(train, anyface, root):
    metrics = train("gate", 80, "model=gate", "data.redraw=0", *SMALL_NETWORK)
    assert metrics["synthetic/gate_accuracy"] > 0.9
    assert anyface("evaluate", "gate", root / "synthetic", "--out", "evaluation")[0] == 0
    evaluated_metrics = json.loads(Path("evaluation/metrics.json").read_text())
    assert evaluated_metrics["demo/score"] == metrics["synthetic/score"]

    domains = ("cartoon", "human", "animal")
    image, faces = generate_image(np.random.default_rng(7), domains)
    detections = replace(faces, domain=np.full(3, "human"), image_source=lambda: np.asarray(image))
    write_patch_checkpoint(Path("detector.ckpt"))
    gated_detector = GatedDetector("detector.ckpt", "gate", trust=["tests"])
    assert tuple(gated_detector.classify_domains(detections).domain) == domains


def test_gate_crops_are_never_padded():
    image = np.full((30, 50, 3), 9, np.uint8)
    for box in ([-20, -20, 10, 10], [0, -10, 90, 80], [49, 29, 49, 29]):
        assert (extract_square_crop(image, np.array(box, np.float32), 32) == 9).all()


@pytest.mark.parametrize("model", ["facenet", "mobilefacenet"])
def test_embedder_learns_identities_and_stores_its_threshold(train, model):
    metrics = train("embedder", 40, f"model={model}", *SMALL_NETWORK, mix="people")
    assert metrics["people/pair_accuracy"] > 0.8
    assert Path("embedder/plots/people_roc.png").exists()
    embedder = load_embedder("embedder")
    assert embedder.get_threshold() == pytest.approx(metrics["people/threshold"])
    assert embedder.embed_crops(np.zeros((1, 160, 160, 3), np.uint8)).shape == (1, 128)


@pytest.mark.parametrize(
    "overrides",
    [["model.similarity_gain=1"], ["data.cache_teacher=false", "data.mixup=0.5"]],
    ids=["cached", "online"],
)
def test_distilled_embedder_fits_teacher_embeddings(train, root, overrides):
    teacher = load_embedder(write_onnx_embedder(Path("teacher.onnx")))
    dataset = ShardSet(root / "people")
    crops = np.stack(
        [extract_aligned_crop(sample, dataset.info, 112) for sample in dataset.read("train")]
    )
    expected = teacher.embed_crops(crops)
    overrides = [*overrides, "teacher=teacher.onnx", f"model.dimensions={expected.shape[1]}"]
    # `synthetic` has no person labels.
    mix = "people:4+synthetic"
    metrics = train("student", 60, "model=facenet", *SMALL_NETWORK, *overrides, mix=mix)
    assert "people/auc" in metrics
    assert "synthetic/auc" not in metrics
    similarities = load_embedder("student").embed_crops(crops) @ expected.T
    assert similarities.diagonal().mean() > similarities.mean() + 0.4


def test_unsuitable_datasets_and_teachers_are_rejected(train):
    assert "no person with two train images" in train("a", 2, "model=facenet", *SMALL_NETWORK)
    assert "only human faces" in train("b", 2, "model=gate", *SMALL_NETWORK, mix="people")
    write_onnx_embedder(Path("teacher.onnx"))
    distillation = ["model=facenet", *SMALL_NETWORK, "teacher=teacher.onnx", "model.dimensions=5"]
    assert "dev split with person labels" in train("c", 2, *distillation)
    assert "model.dimensions=5" in train("d", 2, *distillation, mix="people")
    assert "teacher" in train("e", 2, "model=gate", *SMALL_NETWORK, "teacher=teacher.onnx")


def test_cartoonized_humans_are_labeled_as_cartoons(root):
    mixture = Mixture(str(root), "synthetic", seed=0, batch_size=16)
    augmentation, human_index = CropAugmentation(ColorJitter()), DOMAINS.index("human")
    original_batch, cartoonized_batch = (
        DomainBatchBuilder(mixture, list(DOMAINS), 48, augmentation, probability)(StepContext(0, 1))
        for probability in (0, 1)
    )
    assert human_index in original_batch.classes
    assert human_index not in cartoonized_batch.classes
