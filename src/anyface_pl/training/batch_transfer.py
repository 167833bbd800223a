"""Host-to-device copies that overlap the previous step's computation."""

from functools import cache
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from lightning_utilities import apply_to_collection
from torch import Tensor


def transfer_on_copy_stream(batch: Any, device: torch.device) -> Any:
    """Copy the pinned tensors of `batch` to a CUDA device, on a dedicated stream.

    The host runs ahead of the device, so the copy starts while the previous step is computed. The
    current stream waits for the copy before it reads `batch`.
    """
    compute_stream, copy_stream = torch.cuda.current_stream(device), _get_copy_stream(device)
    with torch.cuda.stream(copy_stream):
        batch = move_data_to_device(batch, device)
    compute_stream.wait_stream(copy_stream)
    # The allocator would otherwise reuse this memory for the next copy while the step reads it.
    apply_to_collection(batch, Tensor, lambda tensor: tensor.record_stream(compute_stream))
    return batch


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
