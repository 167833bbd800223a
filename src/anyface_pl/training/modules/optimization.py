"""The optimization logic of every LightningModule: the step, its finiteness check and its logs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, override

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from anyface_pl.training import private_apis
from anyface_pl.training.finiteness import FinitenessMonitor, require_finite_weights
from anyface_pl.training.instantiation import instantiate_config
from anyface_pl.training.optimizer import OptimizerConfig

_PROGRESS_BAR_KEYS = ("loss/total", "speed/images_per_second", "speed/data_wait_share")


class OptimizedModule(LightningModule):
    """Takes optimizer steps that do not synchronize with the host between log steps.

    A subclass's `training_step` returns `self.record_loss(...)`. A step with a non-finite loss
    term or gradient changes no weight, and raises a UserError at the next log step, validation or
    checkpoint.

    Attributes:
        step_metrics: the row that is logged after the current step, if it `is_log_step`.
        selection_mode: whether the selected dev metric is minimized or maximized.
    """

    selection_mode: Literal["min", "max"]

    def __init__(self, optimizer: Mapping[str, Any], seed: int, trust: Sequence[str]) -> None:
        super().__init__()
        config = instantiate_config(optimizer, trust)
        if isinstance(config, partial):  # `optim` is a torch optimizer's node, with `_partial_`
            config = OptimizerConfig(optimizer=config, lr=config.keywords.get("lr", 1e-3))
        self.optimizer_config: OptimizerConfig = config
        self.seed = seed
        self.step_metrics: dict[str, Tensor | float] = {}
        self._finiteness = FinitenessMonitor()
        self._frozen_modules: list[nn.Module] = []

    @property
    def lr(self) -> float:
        """The peak learning rate. `Tuner.lr_find` sets it."""
        return self.optimizer_config.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self.optimizer_config = replace(self.optimizer_config, lr=float(value))
        self.hparams["optimizer"] = {**self.hparams["optimizer"], "lr": float(value)}

    def freeze_modules(self, modules: Sequence[nn.Module]) -> None:
        """Freeze the parameters and the BatchNorm statistics of `modules`."""
        self._frozen_modules += [module.requires_grad_(False) for module in modules]
        self.train(self.training)

    @override
    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for module in self._frozen_modules:
            module.eval()
        return self

    @override
    def setup(self, stage: str) -> None:
        private_apis.replace_sync_batchnorm_plugin(self.trainer)
        self._finiteness = FinitenessMonitor()

    @override
    def configure_optimizers(self) -> Any:
        optimizer = self.optimizer_config.build_optimizer(self)
        total_steps = self.trainer.estimated_stepping_batches
        scheduler = self.optimizer_config.build_scheduler(
            optimizer, total_steps, self.selection_mode
        )
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def step_plateau_scheduler(self, selection_value: float) -> None:
        """Step the scheduler with `selection_value`, if it is a `ReduceLROnPlateau`."""
        if isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(selection_value)

    @override
    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout then depends only on the step, so that a resumed run repeats it.
        micro_batch_index = batch_idx % self.trainer.accumulate_grad_batches
        entropy = [self.seed, 2, self.global_step, micro_batch_index, self.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    @property
    def is_log_step(self) -> bool:
        """Whether the current step is the first, the last, or one of `log_every_n_steps`."""
        step, interval = self.global_step + 1, getattr(self.trainer, "log_every_n_steps", 0)
        is_last = step == self.trainer.estimated_stepping_batches
        return step == 1 or is_last or (interval > 0 and step % interval == 0)

    def record_loss(
        self,
        total_loss: Tensor,
        loss_terms: Mapping[str, Tensor],
        metrics: Mapping[str, Tensor | float] | None = None,
    ) -> Tensor:
        """Check the scalar `loss_terms` on the device, and store them and `metrics` for the log.

        Returns:
            `total_loss`, unchanged.
        """
        self._finiteness.update(loss_terms, self.global_step)
        if self.is_log_step:
            terms = {f"loss/{name}": term.detach() for name, term in loss_terms.items()}
            self.step_metrics |= {"loss/total": total_loss.detach(), **terms, **(metrics or {})}
        return total_loss

    @override
    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning does not support clipping for a fused optimizer under mixed precision.
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        can_skip_on_device = private_apis.supports_device_skip(optimizer)
        if scaler is not None and can_skip_on_device:
            scaler.unscale_(optimizer)
        parameters = [
            parameter
            for group in optimizer.param_groups
            for parameter in group["params"]
            if parameter.grad is not None
        ]
        gradient_norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        if gradient_clip_val and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(parameters, gradient_clip_val)
        elif gradient_clip_val:
            nn.utils.clip_grads_with_norm_(parameters, gradient_clip_val, gradient_norm)
        if scaler is not None:
            return  # overflows are expected, and the scaler skips those steps itself
        self._finiteness.update({"gradient": gradient_norm}, self.global_step)
        if can_skip_on_device:
            private_apis.skip_step_on_device(optimizer, self._finiteness.has_failed)
        else:
            self._finiteness.raise_if_non_finite()

    @override
    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        is_log_step, step = self.is_log_step, self.global_step + 1
        super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        if not is_log_step:
            return
        self._finiteness.raise_if_non_finite()
        row = {name: float(value) for name, value in self.step_metrics.items()}
        self.step_metrics = {}
        row["lr"] = float(optimizer.param_groups[0]["lr"])
        self.log_dict(row, logger=False, batch_size=1)
        # With `prog_bar=True`, Lightning would read the logged tensor again at every step.
        self.trainer.progress_bar_metrics.update(
            {key: row[key] for key in _PROGRESS_BAR_KEYS if key in row}
        )
        epoch_fraction = (batch_idx + 1) / self.trainer.num_training_batches
        self.send_to_loggers(row | {"epoch": epoch + epoch_fraction}, step)

    def send_to_loggers(self, metrics: Mapping[str, float], step: int) -> None:
        """Log a row now, numbered by completed steps.

        Lightning logs after the step's checkpoint is written, so a killed run would lose the row.
        """
        for logger in self.loggers if self.trainer.is_global_zero else ():
            logger.log_metrics(dict(metrics), step)
            logger.save()

    @override
    def on_validation_start(self) -> None:
        self._finiteness.raise_if_non_finite()

    @override
    def on_train_end(self) -> None:
        self._finiteness.raise_if_non_finite()

    @override
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._finiteness.raise_if_non_finite()
        require_finite_weights(checkpoint["state_dict"], checkpoint["global_step"])
