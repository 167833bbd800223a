"""The backend for a PyTorch detector."""

from contextlib import nullcontext
from typing import Any, override

import numpy as np
import torch

from anyface_pl.core.errors import UserError
from anyface_pl.inference.backends.base import (
    CPU_BATCH_PIXELS,
    GPU_BATCH_PIXELS,
    Backend,
    NamedArrays,
)


def move_to_device(module: torch.nn.Module, device: str) -> torch.nn.Module:
    """Move `module` to `device` and return it. "auto" selects a GPU if one is available."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return module.to(device)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"device={device!r} is unavailable ({error}). Use cpu or auto.") from None


class TorchBackend(Backend):
    """Runs a detector on its current device, in its current mode and under any active autocast.

    Args:
        module: a detector with a `predict_candidates` method.
        half: compute in bfloat16 on a CPU, and in float16 on a GPU.
    """

    def __init__(self, module: Any, *, half: bool = False) -> None:
        self.module = module
        self._half = half

    @property
    def device(self) -> torch.device:
        """The device of the module's parameters."""
        return next(self.module.parameters()).device

    @property
    @override
    def batch_pixels(self) -> int:
        return CPU_BATCH_PIXELS if self.device.type == "cpu" else GPU_BATCH_PIXELS

    @override
    def predict_candidates(
        self, images: np.ndarray, threshold: float, domain_indices: list[int]
    ) -> NamedArrays:
        return self._run_stage(self.module.predict_candidates, images, threshold, domain_indices)

    @override
    def analyse_crops(self, crops: np.ndarray) -> NamedArrays:
        return self._run_stage(self.module.analyser, crops)

    @torch.no_grad()
    def _run_stage(self, stage: Any, images: np.ndarray, *arguments: Any) -> NamedArrays:
        batch = torch.from_numpy(images).to(self.device)
        with torch.autocast(batch.device.type) if self._half else nullcontext():
            outputs = stage(batch, *arguments)
        return {name: values.cpu().numpy() for name, values in outputs.items()}
