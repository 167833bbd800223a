"""Atomic checkpoint writes."""

import io
from pathlib import Path
from typing import Any, override

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import atomic_write


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Replace `path` atomically, or raise a UserError with the cause of the failure."""
    # torch's file writer hides the errno of a failed write, so serialize to memory first.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())
    except OSError as error:
        raise UserError(
            f"{path} could not be written: {error.strerror}. Earlier checkpoints are intact: "
            "free some disk space, and the same command resumes."
        ) from None


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes local checkpoints through a temporary file in the target's directory.

    Lightning writes to TMPDIR and moves the file, which is not atomic across file systems.
    """

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            write_checkpoint(checkpoint, Path(path))
