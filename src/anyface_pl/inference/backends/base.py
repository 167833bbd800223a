"""The interface between `Predictor` and the runtime that executes a detector."""

from typing import Protocol

import numpy as np

CPU_BATCH_PIXELS = 400_000
"""Batching is faster on a CPU only while the activations fit in its cache."""
GPU_BATCH_PIXELS = 32 * 640 * 640

type NamedArrays = dict[str, np.ndarray]
"""A network's inputs or outputs, by name."""


class Backend(Protocol):
    """A detector on a runtime."""

    @property
    def batch_pixels(self) -> int:
        """The maximum number of input pixels in a batch of more than one image."""

    def predict_candidates(
        self, images: np.ndarray, threshold: float, domain_indices: list[int]
    ) -> NamedArrays:
        """Detect faces, without NMS.

        Args:
            images: (B, H, W, 3) uint8 RGB.
            threshold: the minimum score of a candidate.
            domain_indices: the score columns that are compared with `threshold`.

        Returns:
            One row for each candidate: "image" (N,), its index in the batch; "boxes" (N, 4) in
            input pixels; "scores" (N, domains); and the model's landmarks and attributes.
        """

    def analyse_crops(self, crops: np.ndarray) -> NamedArrays:
        """Run the analyser on (N, S, S, 3) uint8 crops. Called only if the model has one."""


def concatenate_outputs(chunks: list[NamedArrays]) -> NamedArrays:
    """Concatenate the rows of one or more outputs that have the same names."""
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def select_rows(outputs: NamedArrays, index: np.ndarray | slice) -> NamedArrays:
    """Apply the same row index to every output."""
    return {name: values[index] for name, values in outputs.items()}
