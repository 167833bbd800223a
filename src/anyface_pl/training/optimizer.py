"""The optimizer, its parameter groups and its learning rate schedule."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from anyface_pl.core.validation import Fraction, NonNegativeFloat, NonNegativeInt
from anyface_pl.runs.log_keys import SELECTION_KEY
from anyface_pl.training.muon import Muon

_BACKBONE_PREFIXES = ("network.backbone.", "network.analyser.backbone.")
_FUSED_DEVICE_TYPES = ("cpu", "cuda")


@dataclass(frozen=True)
class OptimizerConfig:
    """The `optim` config node. Durations are fractions of the run, so they scale with its length.

    Attributes:
        name: "sgd" uses Nesterov momentum. "muon" uses AdamW for biases, norms, readouts and
            depthwise convolutions.
        optimizer: a factory that takes parameter groups. Overrides `name` and `momentum`.
        weight_decay: applied to weight matrices only, not to biases, norms or task weights.
        schedule: "linear" and "cosine" decay to `final` times `lr`. "steps" divides by ten at each
            of `milestones`. "plateau" has no warm-up, and divides by ten after `patience`
            validations without an improvement of the selected metric.
        backbone_lr: the learning rate of the backbones, as a multiple of `lr`.
    """

    name: Literal["adamw", "adam", "sgd", "muon"] = "adamw"
    optimizer: Callable[..., Optimizer] | None = None
    lr: NonNegativeFloat = 2e-3
    momentum: Annotated[Fraction, Field(lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["linear", "cosine", "steps", "constant", "plateau"] = "linear"
    warmup: Fraction = 0.03
    final: Fraction = 0.01
    milestones: Sequence[Fraction] = ()
    patience: NonNegativeInt = 10
    backbone_lr: NonNegativeFloat = 1.0

    def build_optimizer(self, module: nn.Module) -> Optimizer:
        """Build the optimizer of the trainable parameters, fused if it is a built-in one."""
        groups = self._group_parameters(module)
        if self.optimizer is not None:
            return self.optimizer(groups, lr=self.lr)
        factories: dict[str, Callable[..., Optimizer]] = {
            "adamw": partial(torch.optim.AdamW, betas=(self.momentum, 0.99)),
            "muon": partial(Muon, betas=(self.momentum, 0.99)),
            "adam": partial(torch.optim.Adam, betas=(self.momentum, 0.999)),
            "sgd": partial(torch.optim.SGD, momentum=self.momentum, nesterov=self.momentum > 0),
        }
        is_fused = groups[0]["params"][0].device.type in _FUSED_DEVICE_TYPES
        optimizer = factories[self.name](groups, fused=is_fused, foreach=not is_fused)
        if self.name == "sgd":
            # Fused SGD leaves its buffers uninitialized if a GradScaler skips the first step.
            for parameter in (parameter for group in groups for parameter in group["params"]):
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        optimizer.register_load_state_dict_pre_hook(_preserve_implementation_flags)
        return optimizer

    def _group_parameters(self, module: nn.Module) -> list[dict[str, Any]]:
        groups: dict[tuple[bool, bool, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                mixes_channels = parameter.ndim in (2, 4) and parameter.shape[1] > 1
                is_orthogonal = mixes_channels and self.name == "muon"
                key = name.startswith(_BACKBONE_PREFIXES), parameter.ndim > 1, is_orthogonal
                groups[key].append(parameter)
        return [
            {
                "params": parameters,
                "lr": self.lr * (self.backbone_lr if is_backbone else 1),
                "weight_decay": self.weight_decay if is_matrix else 0,
                "orthogonal": is_orthogonal,
            }
            for (is_backbone, is_matrix, is_orthogonal), parameters in sorted(groups.items())
        ]

    def build_scheduler(
        self, optimizer: Optimizer, total_steps: float, selection_mode: Literal["min", "max"]
    ) -> dict[str, Any]:
        """Return the `lr_scheduler` entry of `configure_optimizers`.

        Args:
            optimizer: the result of `build_optimizer`.
            total_steps: the length of the run. With infinity, the learning rate is constant.
            selection_mode: whether the selected dev metric is minimized or maximized.
        """
        if self.schedule == "plateau":
            # The module steps `plateau` after each validation, and Lightning would once per epoch.
            plateau = ReduceLROnPlateau(optimizer, selection_mode, patience=self.patience)
            return {"scheduler": plateau, "monitor": SELECTION_KEY, "frequency": sys.maxsize}
        scheduler = LambdaLR(optimizer, lambda step: self.get_lr_factor(step, total_steps))
        return {"scheduler": scheduler, "interval": "step"}

    def get_lr_factor(self, step: int, total_steps: float) -> float:
        """Return the multiple of `lr` for the zero-based `step`."""
        if math.isinf(total_steps):
            return 1.0
        warmup_factor = min(1, (step + 1) / max(self.warmup * total_steps, 1))
        return warmup_factor * self._get_decay_factor(step / total_steps)

    def _get_decay_factor(self, progress: float) -> float:
        total_decay = 1 - self.final
        match self.schedule:
            case "linear":
                return 1 - total_decay * progress
            case "cosine":
                return 1 - total_decay * (1 - math.cos(math.pi * progress)) / 2
            case "steps":
                return 0.1 ** sum(progress >= milestone for milestone in self.milestones)
        return 1


def _preserve_implementation_flags(optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
    """Ignore `fused` and `foreach` in `state_dict`: both flags depend on the current device."""
    flags = {name: optimizer.defaults[name] for name in ("fused", "foreach")}
    state_dict["param_groups"] = [group | flags for group in state_dict["param_groups"]]
