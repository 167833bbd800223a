"""The gate, which separates real faces from cartoons and animals. It is not a liveness check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from anyface_pl.core.alignment import compute_box_transforms, warp_crop
from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.image_io import resize_square
from anyface_pl.core.label_schema import HUMAN_DOMAIN
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.identity.embedder import BATCH_SIZE
from anyface_pl.inference.model_loader import load
from anyface_pl.inference.model_paths import (
    BUNDLED_DETECTOR_STEM,
    resolve_checkpoint_path,
    resolve_model_path,
)
from anyface_pl.inference.predictor import Predictor

if TYPE_CHECKING:
    from torch import nn

DETECTOR_GATE, NO_GATE = "detector", "none"
DEFAULT_GATE = BUNDLED_DETECTOR_STEM.name
MIN_FACE_SIZE = 24
"""In pixels. Smaller faces are not used to train or evaluate a gate, enrolled or identified."""


def extract_square_crop(image: np.ndarray, box: np.ndarray, crop_size: int) -> np.ndarray:
    """Return the square around a (4,) box, shifted and shrunk to lie inside the image.

    Padding would reveal a face's dataset, because only tight crops of real people need it.
    """
    image_size = np.array(image.shape[1::-1])
    long_edge = round(float(compute_long_edges(box[None])[0]))
    edge_length = int(np.clip(long_edge, 1, image_size.min()))
    top_left = ((box[:2] + box[2:] - edge_length) / 2).round()
    x, y = top_left.clip(0, image_size - edge_length).astype(int)
    return resize_square(image[y : y + edge_length, x : x + edge_length], crop_size)


@dataclass(frozen=True)
class Gate:
    """A trained `DomainClassifierNetwork`."""

    network: nn.Module
    metadata: ModelMetadata

    def classify_boxes(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return the (N,) names of the most probable domains of (N, 4) boxes in an RGB image."""
        crop_size = self.metadata.size
        return self.classify_crops([extract_square_crop(image, box, crop_size) for box in boxes])

    def classify_crops(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (N,) names of the most probable domains of N uint8 RGB crops."""
        from anyface_pl.models.crop_networks import predict_crops

        indices = predict_crops(self.network, np.stack(crops)).argmax(axis=1) if crops else []
        return np.array(self.metadata.labels.domains, object)[indices]


class AnalyserGate:
    """Classifies another detector's boxes with the domain output of a detector's analyser."""

    def __init__(self, predictor: Predictor) -> None:
        metadata = predictor.description
        if not metadata.analyser_size:
            raise UserError(
                f"--gate {metadata.name} is a detector without an analyser, so it can classify "
                f"only its own boxes. Pass it as --model, with --gate {DETECTOR_GATE}."
            )
        self._backend, self._crop_size = predictor.backend, metadata.analyser_size
        self._domains = np.array(metadata.labels.domains, object)
        self._trained_mask = np.isin(self._domains, _get_gate_domains(metadata))

    def classify_boxes(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return the (N,) names of the most probable domains of (N, 4) boxes in an RGB image."""
        affine_matrices = compute_box_transforms(boxes, self._crop_size)
        crops = (warp_crop(image, matrix, self._crop_size) for matrix in affine_matrices)
        batches = batched(crops, BATCH_SIZE, strict=False)
        scores = np.concatenate(
            [self._backend.analyse_crops(np.stack(batch))["scores"] for batch in batches]
        )
        return self._domains[np.where(self._trained_mask, scores, -np.inf).argmax(axis=1)]


def _get_gate_domains(metadata: ModelMetadata) -> list[str]:
    """Return a detector's trained domains, or raise `UserError` if it cannot serve as a gate."""
    domains = {domain for task in metadata.trained_tasks.values() for domain in task}
    if not {HUMAN_DOMAIN, "cartoon"} <= domains:
        raise UserError(
            f"The detector {metadata.name} was not trained on both real and cartoon faces, so it "
            f"cannot separate them. Omit --gate, or accept every face with --gate {NO_GATE}."
        )
    return sorted(domains)


def load_gate(model: str | Path, *, trust: Sequence[str] = (), device: str = "auto") -> Gate:
    """Load the checkpoint of a `model=gate` run. `trust` and `device` are as for `load`."""
    from anyface_pl.inference.backends.torch_backend import move_to_device
    from anyface_pl.models.crop_networks import load_network_of_type

    network, metadata = load_network_of_type(resolve_checkpoint_path(model), "gate", trust)
    return Gate(move_to_device(network, device), metadata)


def is_gate_checkpoint(path: Path) -> bool:
    """Return whether `path` contains a `model=gate` network. Only a checkpoint imports torch."""
    if path.suffix != ".ckpt":
        return False
    from anyface_pl.models.checkpoint import read_checkpoint

    return read_checkpoint(path)[1].model_type == "gate"


class GatedDetector:
    """A detector, and the gate that classifies its faces as real or not.

    Args:
        model: as for `load`, or a loaded detector.
        gate: a gate's run or checkpoint, a detector with an analyser, "detector" for the domain
            output of `model` itself, or "none". The default is `DEFAULT_GATE`.
        trust: packages whose classes a checkpoint may name.
        device: "auto", "cpu", "cuda" or "cuda:N".
        **settings: the detector's inference settings, such as `threshold` or `size`.
    """

    def __init__(
        self,
        model: str | Path | Predictor | None = None,
        gate: str | Path | None = None,
        *,
        trust: Sequence[str] = (),
        device: str = "auto",
        **settings: Any,
    ) -> None:
        gate = gate or DEFAULT_GATE
        if gate == (model or BUNDLED_DETECTOR_STEM.name):
            gate = DETECTOR_GATE  # Its analyser already runs on every face.
        if not isinstance(model, Predictor):
            model = load(model, trust=trust, device=device)
        self.detector = model.with_config(**settings)
        self._accepts_all = gate == NO_GATE
        self._gate: Gate | AnalyserGate | None = None
        if gate == DETECTOR_GATE:
            _get_gate_domains(model.description)
        elif gate != NO_GATE and is_gate_checkpoint(resolve_model_path(gate)):
            self._gate = load_gate(gate, trust=trust, device=device)
        elif gate != NO_GATE:
            self._gate = AnalyserGate(load(gate, trust=trust, device=device))

    def classify_domains(self, faces: Faces) -> Faces:
        """Return `faces` with the domains that the gate predicts."""
        if self._accepts_all:
            return replace(faces, domain=np.full(len(faces), HUMAN_DOMAIN, object))
        if self._gate and faces.image_source and len(faces):
            domains = self._gate.classify_boxes(faces.image_source(), faces.boxes)
            return replace(faces, domain=domains)
        return faces
