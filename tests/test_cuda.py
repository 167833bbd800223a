"""Tests that need a GPU. They are skipped without one."""

import signal
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from lightning import Callback
from torch._dynamo.utils import counters

from anyface_pl import UserError, load
from anyface_pl.core.boxes import compute_pairwise_iou
from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.inference.model_paths import resolve_checkpoint_path
from anyface_pl.shards.sampler import StepContext
from tests.launch.run_assertions import (
    assert_same_training,
    read_logged_values,
    read_metrics,
    read_run_state,
)
from tests.model_factories import TINY_OVERRIDES
from tests.training.component_factories import TINY_DETECTORS, build_tiny_experiment, make_trainer
from tests.training.test_optimizer import NanInjector
from tests.training.test_static_step import fit_with_window

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("shards")
    prepare_demo(root / "synthetic", image_count=60)
    return root


@pytest.fixture
def train(anyface, root, tmp_path):
    def run_command(run_name, *overrides, expected_status=0):
        common_overrides = [
            f"data.root={root}",
            "data=synthetic",
            "logger=csv",
            "trainer.accelerator=gpu",
        ]
        run_directory = tmp_path / run_name
        status, output = anyface(
            "train", *TINY_OVERRIDES, *common_overrides, f"run_dir={run_directory}", *overrides
        )
        assert status == expected_status, output
        return run_directory

    return run_command


@contextmanager
def record_synchronizations(locations):
    """Append the source location of each host synchronization to `locations`."""
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
    locations += [
        f"{warning.filename}:{warning.lineno}"
        for warning in caught_warnings
        if "called a synchronizing" in str(warning.message)
    ]


class BatchRecorder(Callback):
    def __init__(self):
        self.images, self.losses = [], []

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.images.append(batch.images.clone())
        self.losses.append(outputs["loss"].clone())


def fit_on_gpu(root, model, *overrides, step_count=12):
    recorder = BatchRecorder()
    trainer = make_trainer(
        accelerator="cuda", devices=1, max_steps=step_count, limit_val_batches=0, callbacks=recorder
    )
    trainer.fit(*build_tiny_experiment(root, model, *overrides))
    return recorder


@pytest.mark.parametrize("model", TINY_DETECTORS)
def test_loss_equals_cpu_loss(root, model):
    module, datamodule = build_tiny_experiment(root, model, "data.image_size=128")
    batch = datamodule.build_batch(StepContext(0, 1))
    expected = module.compute_loss(batch).terms
    batch = module.cuda().transfer_batch_to_device(batch, torch.device("cuda"), 0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        actual = module.compute_loss(batch).terms
    assert expected["box"] > 0
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=1e-4, check_device=False)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("model", TINY_DETECTORS)
def test_no_synchronization_between_log_steps(root, model, precision):
    locations = []
    experiment = build_tiny_experiment(root, model, "data.overlap_transfers=true")
    context = record_synchronizations(locations)
    fit_with_window(experiment, context, 10, accelerator="cuda", devices=1, precision=precision)
    assert locations == []


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
def test_non_finite_step_changes_no_weight(root, optimizer):
    module, datamodule = build_tiny_experiment(root, "anyface_swift", f"optim={optimizer}")
    injector = NanInjector("box")
    trainer = make_trainer(
        accelerator="cuda", devices=1, max_steps=5, limit_val_batches=0, callbacks=injector
    )
    with pytest.raises(UserError, match="not finite at step 2, in: box"):
        trainer.fit(module, datamodule)
    torch.testing.assert_close(
        list(module.parameters()), injector.weights, rtol=0, atol=0, check_device=False
    )


def test_overlapped_transfers_yield_identical_batches(root):
    expected, actual = (
        fit_on_gpu(
            root, "anyface_n", "data.workers=2", f"data.overlap_transfers={is_enabled}"
        ).images
        for is_enabled in ("false", "true")
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_device_augmentation_matches_workers(root):
    expected, actual = (
        torch.stack(
            fit_on_gpu(root, "anyface_n", f"data.augment_on_device={is_enabled}").images
        ).float()
        for is_enabled in ("false", "true")
    )
    assert 0 < (actual - expected).abs().mean() < 4


@pytest.mark.slow
@pytest.mark.parametrize("model", TINY_DETECTORS)
def test_cuda_graphs_capture_the_step(root, model):
    torch.compiler.reset()
    counters.clear()
    expected = fit_on_gpu(root, model, "optim.lr=0").losses
    actual = fit_on_gpu(root, model, "optim.lr=0", "compile=cuda_graphs").losses
    assert not counters["graph_break"] and not counters["inductor"]["cudagraph_skips"]
    assert 1 <= counters["stats"]["unique_graphs"] <= 4
    torch.testing.assert_close(actual, expected, rtol=0.05, atol=0)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("precision", ["auto", "16-mixed", "32-true"])
def test_run_learns_and_model_loads_on_cpu(train, precision, optimizer):
    schedule = ("trainer.max_steps=100", "trainer.val_check_interval=100", "data.batch_size=8")
    run_directory = train("run", *schedule, f"trainer.precision={precision}", f"optim={optimizer}")
    losses = [loss for _, loss in read_logged_values(run_directory, "loss/total")]
    assert np.mean(losses[-3:]) < 0.9 * np.mean(losses[:2])
    assert read_run_state(run_directory).starts[0]["accelerator"] == "cuda"
    assert "synthetic/ap50" in read_metrics(run_directory)
    image = np.zeros((64, 64, 3), np.uint8)
    assert len(load(run_directory, device="cpu").predict(image, threshold=0))


@pytest.fixture
def resume_overrides():
    yield (
        "trainer.max_steps=8",
        "trainer.val_check_interval=4",
        "trainer.log_every_n_steps=1",
        "+trainer.callbacks=[{_target_:tests.launch.fault_injection.FaultInjector}]",
    )
    torch.use_deterministic_algorithms(False)


def test_deterministic_resume_is_bitwise_identical(train, resume_overrides, monkeypatch):
    overrides = (*resume_overrides, "trainer.deterministic=true")
    reference_run = train("reference", *overrides)
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@3")
    train("run", *overrides, expected_status=128 + signal.SIGINT)
    assert_same_training(train("run", *overrides), reference_run)


@pytest.mark.parametrize(("first_device", "second_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_run_resumes_on_other_device(
    train, resume_overrides, monkeypatch, first_device, second_device
):
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@5")
    train(
        "run",
        *resume_overrides,
        f"trainer.accelerator={first_device}",
        expected_status=128 + signal.SIGINT,
    )
    run_directory = train("run", *resume_overrides, f"trainer.accelerator={second_device}")
    starts = read_run_state(run_directory).starts
    assert [start["accelerator"] for start in starts] == [first_device, second_device]
    steps = [step for step, _ in read_logged_values(run_directory, "loss/total")]
    assert steps == list(range(1, 9))


@pytest.mark.parametrize("half", [False, True])
def test_bundled_model_matches_cpu(samples, half):
    image_path = samples / "skimage_open/astronaut.png"
    expected = load(resolve_checkpoint_path("anyface_swift"), device="cpu").predict(image_path)
    actual = load(device="cuda", half=half).predict(image_path)
    assert len(actual) == len(expected) > 0
    assert compute_pairwise_iou(actual.boxes, expected.boxes).diagonal().min() > 0.97
    np.testing.assert_allclose(actual.landmarks, expected.landmarks, atol=1)
    np.testing.assert_allclose(actual.age, expected.age, atol=2)
