"""Callbacks that determine which weights are validated and saved as the model."""

from typing import Any, override

import torch
import torch.distributed as dist
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from anyface_pl.core.validation import Fraction
from anyface_pl.training.private_apis import foreach_lerp_


class WarmupEma(Callback):
    """An exponential moving average of the weights, with decay min(`decay`, (1+step)/(10+step)).

    The average spans about a tenth of the completed steps, so the random initialization does not
    affect a short run. The average replaces the module's weights in validation and after `fit`.

    Checkpoints have the layout of Lightning's `WeightAveraging`: the average is `state_dict`, and
    the trained weights are `current_model_state`. That callback itself reads a counter from the
    device at every step, and has no step-dependent decay.

    Args:
        decay: the maximum decay. None or 0 disables the average.
    """

    def __init__(self, decay: Fraction | None = 0.9999) -> None:
        self.decay = decay
        self._restored_average: dict[str, Tensor] | None = None
        self._weights: dict[str, Tensor] = {}
        self._average: dict[str, Tensor] = {}
        self._latest_step = 0

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.decay:
            return
        self._weights = pl_module.state_dict()
        initial_average, self._restored_average = self._restored_average or self._weights, None
        self._average = {
            name: torch.empty_like(weight).copy_(initial_average[name])
            for name, weight in self._weights.items()
        }
        float_names = [name for name, weight in self._weights.items() if weight.is_floating_point()]
        self._float_weights = [self._weights[name] for name in float_names]
        self._float_averages = [self._average[name] for name in float_names]
        self._latest_step = trainer.global_step

    @override
    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self.decay and trainer.global_step != self._latest_step:
            step = self._latest_step = trainer.global_step
            decay = min(self.decay, (1 + step) / (10 + step))
            foreach_lerp_(self._float_averages, self._float_weights, 1 - decay)

    @override
    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._swap_weights()

    @override
    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._swap_weights()

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._swap_weights()
        self._weights, self._average = {}, {}

    @override
    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._average:
            checkpoint["current_model_state"] = checkpoint["state_dict"]
            checkpoint["state_dict"] = dict(self._average)

    @override
    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn == "fit" and "current_model_state" in checkpoint:
            self._restored_average = checkpoint["state_dict"]
            pl_module.load_state_dict(checkpoint["current_model_state"])

    def _swap_weights(self) -> None:
        """Exchange the weights and their average in place, so that CUDA graphs remain valid."""
        for name, average in self._average.items():
            weight = self._weights[name].clone()
            self._weights[name].copy_(average)
            average.copy_(weight)


class BroadcastBuffers(Callback):
    """Validates with the BatchNorm statistics of rank zero, which are those that are saved.

    This callback must follow `WarmupEma`, which replaces the buffers for validation.
    """

    @override
    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:
            for buffer in pl_module.buffers():
                dist.broadcast(buffer, 0)
