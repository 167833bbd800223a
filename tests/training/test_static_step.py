"""Properties of the training step that maximize GPU utilization, checked on the CPU."""

import pytest
import torch
from lightning import Callback

from anyface_pl.training.callbacks.ema import WarmupEma
from anyface_pl.training.callbacks.progress_bar import StepProgressBar
from anyface_pl.training.callbacks.throughput import ThroughputMonitor
from anyface_pl.training.modules import detection
from tests.training.component_factories import TINY_DETECTORS, build_tiny_experiment, make_trainer
from tests.training.synchronization_recorder import HostSynchronizationRecorder


class StepWindow(Callback):
    """Enters `context` before step `first_step`, and exits it before step `end_step`."""

    def __init__(self, context, first_step, end_step):
        self.context, self.first_step, self.end_step = context, first_step, end_step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.first_step:
            self.context.__enter__()
        elif trainer.global_step + 1 == self.end_step:
            self.context.__exit__(None, None, None)


def fit_with_window(experiment, context, log_interval, **arguments):
    """Train with the callbacks of `anyface train`, with steps 2 and 3 inside `context`."""
    callbacks = [WarmupEma(), ThroughputMonitor(), StepProgressBar(), StepWindow(context, 2, 4)]
    make_trainer(
        max_steps=4,
        log_every_n_steps=log_interval,
        limit_val_batches=0,
        gradient_clip_val=10,
        enable_progress_bar=True,
        callbacks=callbacks,
        **arguments,
    ).fit(*experiment)


@pytest.mark.parametrize("model", [*TINY_DETECTORS, "gate"])
def test_no_host_read_between_log_steps(root, model):
    recorder = HostSynchronizationRecorder()
    experiment = build_tiny_experiment(root, model, "data.augment_on_device=true")
    fit_with_window(experiment, recorder, log_interval=10)
    assert recorder.operation_names == []


def test_log_step_reads_on_host(root):
    recorder = HostSynchronizationRecorder()
    fit_with_window(build_tiny_experiment(root, "gate"), recorder, log_interval=2)
    assert recorder.operation_names


def test_device_augmentation_yields_similar_loss(root):
    losses = []
    for is_enabled in ("false", "true"):
        overrides = ["augment=mosaic", f"data.augment_on_device={is_enabled}"]
        trainer = make_trainer(max_steps=1, limit_val_batches=0)
        trainer.fit(*build_tiny_experiment(root, "anyface_swift", *overrides))
        losses.append(trainer.callback_metrics["loss/total"].item())
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("model", TINY_DETECTORS)
def test_200_steps_compile_to_at_most_four_full_graphs(root, model, monkeypatch):
    graphs, compile_function = [], torch.compile

    def compile_as_one_graph(function, **options):
        def record_graph(graph, example_inputs):
            graphs.append(graph)
            return graph

        return compile_function(function, **options, fullgraph=True, backend=record_graph)

    monkeypatch.setattr(torch, "compile", compile_as_one_graph)
    torch.compiler.reset()
    detection._compile_loss_function.cache_clear()
    first_losses = []
    for is_compiled, step_count in ((False, 1), (True, 1), (True, 200)):
        trainer = make_trainer(max_steps=step_count, limit_val_batches=0)
        graphs.clear()
        torch.compiler.reset()
        trainer.fit(*build_tiny_experiment(root, model, f"compile={is_compiled}"))
        first_losses.append(trainer.callback_metrics["loss/total"].item())
    detection._compile_loss_function.cache_clear()
    assert 1 <= len(graphs) <= 4
    assert first_losses[1] == pytest.approx(first_losses[0], rel=0.02)
