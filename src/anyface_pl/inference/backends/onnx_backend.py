"""The backend for a detector that `anyface export` wrote. It does not import torch."""

import base64
import os
from pathlib import Path
from typing import override

import cv2
import numpy as np
import onnxruntime

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.inference.backends.base import (
    CPU_BATCH_PIXELS,
    GPU_BATCH_PIXELS,
    Backend,
    NamedArrays,
)

IMAGES_INPUT = "images"
THRESHOLD_INPUT = "threshold"
ANALYSER_KEY = f"{METADATA_KEY}.analyser"
"""The metadata entry that stores the analyser: a complete ONNX model, in base64."""

_CUDA_PROVIDER = "CUDAExecutionProvider"
_CPU_PROVIDER = "CPUExecutionProvider"


def create_session(
    path: Path, device: str, serialized_model: bytes | None = None
) -> onnxruntime.InferenceSession:
    """Create an onnxruntime session.

    Args:
        path: the model file.
        device: "auto", "cpu", "cuda" or "cuda:N".
        serialized_model: a model derived from that file, to run instead of it.
    """
    onnxruntime.disable_telemetry_events()  # The caller may have imported onnxruntime first.
    options = onnxruntime.SessionOptions()
    # By default onnxruntime starts a thread for each core of the node, not of the job.
    thread_count = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = (
        int(thread_count) if thread_count.isdigit() else cv2.getNumberOfCPUs()
    )
    # Spinning between runs would compete for cores with the decoding threads.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    providers = _get_providers(device)
    try:
        # A model that is loaded from bytes cannot reference external data files.
        model_bytes = path.read_bytes() if serialized_model is None else serialized_model
        return onnxruntime.InferenceSession(model_bytes, options, providers)
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        raise UserError(
            f"{path} is not a readable ONNX model ({error}). Export it again."
        ) from None


class OnnxBackend(Backend):
    """Runs an exported detector, and its analyser if it has one.

    Args:
        path: the ONNX file.
        device: as for `create_session`.
        session: that file's session, if it has been created already.

    Attributes:
        metadata: the model metadata that the file stores.
    """

    def __init__(
        self, path: Path, device: str = "auto", session: onnxruntime.InferenceSession | None = None
    ) -> None:
        self._session = session or create_session(path, device)
        entries = self._session.get_modelmeta().custom_metadata_map
        self.metadata = ModelMetadata.from_json(entries.get(METADATA_KEY), path)
        if self.metadata.analyser_size:
            try:
                serialized_analyser = base64.b64decode(entries.get(ANALYSER_KEY, ""))
            except ValueError:
                raise UserError(f"{path} has a corrupt analyser. Export it again.") from None
            self._analyser_session = create_session(path, device, serialized_analyser)
        self._is_on_gpu = _CUDA_PROVIDER in self._session.get_providers()

    @property
    @override
    def batch_pixels(self) -> int:
        return GPU_BATCH_PIXELS if self._is_on_gpu else CPU_BATCH_PIXELS

    def __call__(self, images: np.ndarray, threshold: float = 0.0) -> NamedArrays:
        """Map (B, H, W, 3) uint8 images to the graph's outputs, each (B, priors, ...)."""
        return _run_session(self._session, make_input_feed(images, threshold))

    @override
    def analyse_crops(self, crops: np.ndarray) -> NamedArrays:
        return _run_session(self._analyser_session, {IMAGES_INPUT: crops})

    @override
    def predict_candidates(
        self, images: np.ndarray, threshold: float, domain_indices: list[int]
    ) -> NamedArrays:
        outputs = self(images, threshold)
        max_scores = np.maximum.reduce([outputs["scores"][..., index] for index in domain_indices])
        image_indices, prior_indices = np.nonzero(max_scores >= threshold)
        candidates = {name: rows[image_indices, prior_indices] for name, rows in outputs.items()}
        return {"image": image_indices} | candidates


def make_input_feed(images: np.ndarray, threshold: float) -> NamedArrays:
    """Return the inputs of an exported detector's graph."""
    return {IMAGES_INPUT: images, THRESHOLD_INPUT: np.array(threshold, np.float32)}


def _run_session(session: onnxruntime.InferenceSession, inputs: NamedArrays) -> NamedArrays:
    output_names = [output.name for output in session.get_outputs()]
    input_feed = {node.name: inputs[node.name] for node in session.get_inputs()}
    return dict(zip(output_names, session.run(output_names, input_feed), strict=True))


def _get_providers(device: str) -> list[str | tuple[str, dict[str, str]]]:
    device_type, _, device_index = device.partition(":")
    if device_type in ("auto", "cuda") and _CUDA_PROVIDER in onnxruntime.get_available_providers():
        return [(_CUDA_PROVIDER, {"device_id": device_index or "0"}), _CPU_PROVIDER]
    if device_type in ("auto", "cpu"):
        return [_CPU_PROVIDER]
    raise UserError(
        f"device={device!r} is unavailable for an ONNX model. Use cpu, or install "
        "onnxruntime-gpu for cuda."
    )
