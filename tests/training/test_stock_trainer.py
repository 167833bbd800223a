"""The contract of every model family with Lightning's stock Trainer, callbacks and loggers."""

import csv
import math
import pickle

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.profilers import SimpleProfiler
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

from anyface_pl import UserError, load
from anyface_pl.identity.embedder import load_embedder
from anyface_pl.identity.gate import load_gate
from anyface_pl.training.callbacks.ema import WarmupEma
from tests.batch_factories import make_random_images
from tests.training.component_factories import TINY_MODELS, build_tiny_experiment, make_trainer

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"
)


class EventRecorder(Callback):
    def __init__(self):
        self.events, self.batch_sums = [], []

    def on_train_epoch_start(self, trainer, module):
        self.events.append(("start", trainer.current_epoch))

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.events.append(("batch", batch_idx))
        self.batch_sums.append(int(batch[0].sum()))

    def on_train_epoch_end(self, trainer, module):
        self.events.append(("end", trainer.current_epoch))


@pytest.fixture(params=TINY_MODELS)
def experiment(request, root):
    return build_tiny_experiment(root, request.param)


def test_fit_validate_test_predict_and_reload(experiment, tmp_path):
    module, datamodule = experiment
    recorder, profiler = EventRecorder(), SimpleProfiler(tmp_path, "profile")
    checkpoint = callbacks.ModelCheckpoint(
        tmp_path, monitor="dev/selection", mode="max", save_last=True
    )
    trainer = make_trainer(
        max_epochs=2,
        limit_train_batches=2,
        num_sanity_val_steps=1,
        log_every_n_steps=1,
        enable_checkpointing=True,
        enable_progress_bar=True,
        enable_model_summary=True,
        logger=CSVLogger(tmp_path, name="", version=""),
        profiler=profiler,
        callbacks=[
            *[recorder, checkpoint, callbacks.TQDMProgressBar(), callbacks.LearningRateMonitor()],
            callbacks.EarlyStopping("dev/selection", mode="max"),
            callbacks.EMAWeightAveraging(),
        ],
    )
    trainer.fit(module, datamodule)
    assert recorder.events == [
        event
        for epoch in range(2)
        for event in (("start", epoch), ("batch", 0), ("batch", 1), ("end", epoch))
    ]
    assert (trainer.current_epoch, trainer.global_step) == (2, 4)
    assert len(set(recorder.batch_sums)) == 4
    with (tmp_path / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in rows if row["loss/total"]] == ["1", "2", "3", "4"]
    assert [row["step"] for row in rows if row["dev/selection"]] == ["2", "4"]
    assert "training_step" in (tmp_path / "fit-profile.txt").read_text()

    path = tmp_path / "final.ckpt"
    trainer.save_checkpoint(path)
    restored_module = type(module).load_from_checkpoint(path, weights_only=True).eval()
    size = module.metadata.size
    images = make_random_images(2, (size, size))
    with torch.no_grad():
        torch.testing.assert_close(restored_module(images), module.eval()(images))
    loader = {"gate": load_gate, "embedder": load_embedder}.get(module.metadata.model_type, load)
    assert loader(checkpoint.best_model_path)

    trainer = make_trainer(max_steps=1)
    dev_metrics = trainer.validate(restored_module, datamodule, verbose=False)[0]
    assert dev_metrics["dev/selection"] == pytest.approx(checkpoint.current_score.item())
    test_metrics = trainer.test(restored_module, datamodule, verbose=False)[0]
    (name,) = datamodule.datasets
    assert 0 <= test_metrics[f"test/{name}/score"] <= 1
    prediction_count = sum(len(batch) for batch in trainer.predict(restored_module, datamodule))
    records = list(datamodule.datasets[name].iter_records("val"))
    is_detector = module.metadata.model_type in ("detector", "mtcnn")
    assert prediction_count == sum(is_detector or len(record.faces) > 0 for record in records)
    assert len(trainer.predict(restored_module, DataLoader(images, 2))[0]) == 2


def test_debugging_flags_and_lr_finder(experiment, tmp_path):
    module, datamodule = experiment
    trainer = make_trainer(fast_dev_run=True)
    trainer.fit(module, datamodule)
    assert trainer.global_step == 1 and "dev/selection" in trainer.callback_metrics

    recorder = EventRecorder()
    trainer = make_trainer(overfit_batches=1, max_steps=3, limit_val_batches=0, callbacks=recorder)
    trainer.fit(module, datamodule)
    assert len(recorder.batch_sums) == 3 and len(set(recorder.batch_sums)) == 1

    trainer = make_trainer(max_steps=2, limit_val_batches=0, default_root_dir=tmp_path)
    finder = Tuner(trainer).lr_find(
        module, datamodule, max_lr=1e-2, num_training=4, early_stop_threshold=None
    )
    assert len(finder.results["loss"]) == 4 and np.isfinite(finder.results["loss"][1:]).all()
    module.lr = 0.0123
    trainer.fit(module, datamodule)
    assert trainer.global_step == 2
    assert trainer.optimizers[0].param_groups[0].get("initial_lr", 0.0123) == 0.0123


def test_lr_finder_sets_learning_rate(root, tmp_path):
    module, datamodule = build_tiny_experiment(root, "gate")
    trainer = make_trainer(max_steps=2, limit_val_batches=0, default_root_dir=tmp_path)
    finder = Tuner(trainer).lr_find(module, datamodule, num_training=16, early_stop_threshold=None)
    assert module.lr == module.hparams.optimizer["lr"] == finder.suggestion()


def test_datamodule_yields_batches_without_trainer(experiment):
    module, datamodule = experiment
    loader = datamodule.train_dataloader()
    batches = list(loader)
    assert len(batches) == len(loader) == datamodule.batches_per_epoch
    assert batches[0][0].dtype == torch.uint8 and batches[0][0].shape[-1] == 3
    assert next(iter(datamodule.val_dataloader()[0])).samples
    assert pickle.loads(pickle.dumps(module)).metadata == module.metadata


@pytest.mark.parametrize(
    "limits", [{"max_epochs": 3}, {"max_steps": 7, "accumulate_grad_batches": 2}], ids=str
)
def test_resume_from_any_model_checkpoint_is_bitwise_identical(root, tmp_path, limits):
    def fit_module(checkpoint_callbacks, checkpoint_path=None):
        module, datamodule = build_tiny_experiment(root, "anyface_swift", "data.batch_size=7")
        trainer = make_trainer(
            callbacks=[WarmupEma(), *checkpoint_callbacks],
            enable_checkpointing=bool(checkpoint_callbacks),
            limit_val_batches=0,
            **limits,
        )
        trainer.fit(module, datamodule, ckpt_path=checkpoint_path)
        return module.state_dict(), math.ceil(trainer.num_training_batches / accumulation)

    accumulation = limits.get("accumulate_grad_batches", 1)
    step_checkpoint = callbacks.ModelCheckpoint(
        tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1
    )
    expected, epoch_steps = fit_module([step_checkpoint])
    for step in (epoch_steps, epoch_steps + 1):  # at the end of an epoch, and inside one
        actual, _ = fit_module([], tmp_path / f"step={step}.ckpt")
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_checkpoint_cannot_run_untrusted_code(root, tmp_path):
    module, datamodule = build_tiny_experiment(root)
    trainer = make_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(module, datamodule)
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    checkpoint = torch.load(tmp_path / "a.ckpt")
    marker = tmp_path / "marker"
    for target in ("os.mkdir", "torch.nn.modules.module.torch.os.mkdir"):
        optimizer = {"_target_": target, "path": str(marker)}
        checkpoint["hyper_parameters"] |= {"optimizer": optimizer, "trust": ["os", "posix"]}
        torch.save(checkpoint, tmp_path / "b.ckpt")
        with pytest.raises(UserError, match="If you trust that package"):
            type(module).load_from_checkpoint(tmp_path / "b.ckpt")
    assert not marker.exists()


def test_datamodule_with_unknown_labels_is_rejected(root):
    module, _ = build_tiny_experiment(root, "anyface_swift", "data.mix=boxes")
    _, datamodule = build_tiny_experiment(root)
    with pytest.raises(UserError, match="no outputs for these labels of the data: animal"):
        make_trainer(max_steps=1).fit(module, datamodule)
