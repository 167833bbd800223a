"""Reading and writing the network of a checkpoint."""

import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import atomic_write
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.models.builder import build_module

NETWORK_PREFIX = "network."


def read_checkpoint_contents(path: str | Path, *, mmap: bool = False) -> dict[str, Any]:
    """Read a complete checkpoint onto the CPU, unpickling only tensors and built-in values.

    Args:
        path: The checkpoint file.
        mmap: Whether to map the tensors from the file instead of reading them.

    Returns:
        The checkpoint's top-level dictionary.
    """
    if not Path(path).is_file():
        raise UserError(f"{path} does not exist, or is not a file.")
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a checkpoint, or is truncated. Restore it from a copy.")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} contains Python objects, which could run code, so it was not "
            "made by anyface_pl."
        ) from None
    except (RuntimeError, EOFError, ValueError) as error:
        raise UserError(f"{path} is corrupt ({error}). Restore it from a copy.") from None
    if not isinstance(contents, dict):
        raise UserError(
            f"{path} was not made by anyface_pl: it contains a {type(contents).__name__}."
        )
    return contents


def read_checkpoint(path: str | Path) -> tuple[dict[str, Tensor], ModelMetadata]:
    """Return the network's state dict and the model metadata of a checkpoint."""
    contents = read_checkpoint_contents(path, mmap=True)
    metadata = ModelMetadata.from_json(contents.get(METADATA_KEY), path)
    state_dict = {
        key.removeprefix(NETWORK_PREFIX): tensor
        for key, tensor in contents["state_dict"].items()
        if key.startswith(NETWORK_PREFIX)
    }
    return state_dict, metadata


def load_network(path: str | Path, trust: Sequence[str] = ()) -> tuple[nn.Module, ModelMetadata]:
    """Rebuild a network from its checkpoint alone.

    Args:
        path: The checkpoint file.
        trust: The top-level packages, besides `anyface_pl`, whose classes may be imported.

    Returns:
        The network on the CPU in evaluation mode, and its metadata.
    """
    state_dict, metadata = read_checkpoint(path)
    network: nn.Module = build_module(metadata.architecture, trust=trust, labels=metadata.labels)
    try:
        network.load_state_dict(state_dict)
    except RuntimeError as error:
        raise UserError(f"The weights in {path} do not match its architecture: {error}") from None
    return network.eval(), metadata


def save_network(path: Path, network: nn.Module, metadata: ModelMetadata) -> None:
    """Write a checkpoint without training state, for prediction, export and fine-tuning."""
    state_dict = network.state_dict(prefix=NETWORK_PREFIX)
    with atomic_write(path) as temporary_path:
        torch.save(
            {METADATA_KEY: metadata.to_json(), "state_dict": dict(state_dict)}, temporary_path
        )
