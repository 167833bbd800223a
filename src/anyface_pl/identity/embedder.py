"""Embedders, which map aligned face crops to unit vectors, and their loader."""

import hashlib
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, override

import numpy as np

from anyface_pl.core.alignment import ARCFACE_TEMPLATE
from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import atomic_write
from anyface_pl.core.image_io import resize_square
from anyface_pl.core.migration import compute_version_1_fingerprint
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.inference.model_paths import BUNDLED_EMBEDDER_NAME, resolve_model_path
from anyface_pl.metrics.verification import DEFAULT_FALSE_ACCEPT_RATE, interpolate_threshold

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

SFACE_NAME = "sface"
SFACE_LOCATION = "hf://opencv/face_recognition_sface/face_recognition_sface_2021dec.onnx"
DEFAULT_EMBEDDER = BUNDLED_EMBEDDER_NAME
STORED_CROP_SIZE = 160
"""The edge length, in pixels, of the crops that a gallery stores and resizes for any embedder."""
BATCH_SIZE = 32

type Calibration = list[list[float]]
"""Decreasing false-accept rates of one comparison, each with its similarity threshold."""


class Embedder(ABC):
    """A loaded embedding model.

    Attributes:
        location: an absolute path, a bundled model's name or a hub address, to load it again.
        metadata: its `size` is the edge length of the model's input.
        suffix: the file type that `save` writes.
    """

    location: str
    metadata: ModelMetadata
    suffix: str

    @abstractmethod
    def _run_model(self, crops: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _serialize_weights(self) -> bytes: ...

    @abstractmethod
    def _write_model(self, path: Path, metadata: ModelMetadata) -> None: ...

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and the preprocessing, but not of the path or the calibration."""
        sizes = struct.pack("<3I", len(ARCFACE_TEMPLATE), STORED_CROP_SIZE, self.metadata.size)
        return hashlib.sha256(self._serialize_weights() + sizes).hexdigest()

    @cached_property
    def version_1_fingerprint(self) -> str:
        """The fingerprint that a version 1 gallery stores for this embedder."""
        return compute_version_1_fingerprint(self._serialize_weights(), self.metadata.size)

    def embed_crops(self, crops: np.ndarray) -> np.ndarray:
        """Map (N, S, S, 3) aligned uint8 RGB crops, with N >= 1, to (N, D) unit vectors."""
        inputs = np.stack([resize_square(crop, self.metadata.size) for crop in crops])
        embeddings = self._run_model(inputs).reshape(len(crops), -1).astype(np.float32)
        norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
        if not (np.isfinite(norms) & (norms > 0)).all():
            raise UserError(
                f"{self.location} returns zero or non-finite embeddings. Use another --embedder."
            )
        return embeddings / norms

    def get_calibration(self) -> Calibration:
        """Return `metadata.calibration`, or raise `UserError` if it is empty."""
        if not self.metadata.calibration:
            raise UserError(
                f"The embedder {self.location} has no calibration, so no threshold is known for "
                "it. Store one with `anyface calibrate`, pass a fixed one as --similarity, or "
                "convert the gallery with `anyface gallery reembed --embedder MODEL`."
            )
        return self.metadata.calibration

    def get_threshold(self, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> float:
        """Return the similarity that a fraction `false_accept_rate` of impostor pairs exceeds."""
        return interpolate_threshold(self.get_calibration(), false_accept_rate)

    def save(self, path: Path, calibration: Calibration) -> None:
        """Write a copy of the model that stores `calibration`. `path` should end in `suffix`."""
        self._write_model(path, attach_calibration(self.metadata, calibration))


def attach_calibration(metadata: ModelMetadata, calibration: Calibration) -> ModelMetadata:
    """Return `metadata` with `calibration` and the default threshold derived from it."""
    threshold = interpolate_threshold(calibration, DEFAULT_FALSE_ACCEPT_RATE)
    return replace(metadata, calibration=calibration, threshold=threshold)


class TorchEmbedder(Embedder):
    """An `EmbedderNetwork`, from a checkpoint or from third-party pretrained weights."""

    suffix = ".ckpt"

    def __init__(self, network: nn.Module, metadata: ModelMetadata, location: str) -> None:
        self.network, self.metadata, self.location = network, metadata, location

    @override
    def _run_model(self, crops: np.ndarray) -> np.ndarray:
        from anyface_pl.models.crop_networks import predict_crops

        return predict_crops(self.network, crops)

    @override
    def _serialize_weights(self) -> bytes:
        tensors = self.network.state_dict().values()
        return b"".join(tensor.cpu().numpy().tobytes() for tensor in tensors)

    @override
    def _write_model(self, path: Path, metadata: ModelMetadata) -> None:
        from anyface_pl.models.checkpoint import save_network

        save_network(path, self.network, metadata)


class OnnxEmbedder(Embedder):
    """An ONNX model that takes RGB crops on the ArcFace template, channels first or last.

    A graph that takes uint8, or starts with arithmetic as SFace does, normalizes its input and
    receives values from 0 to 255. Other graphs receive -1 to 1, as InsightFace and FaceNet expect.
    """

    suffix = ".onnx"

    def __init__(self, path: Path, location: str, device: str) -> None:
        import onnx

        from anyface_pl.inference.backends.onnx_backend import create_session

        self.location = location
        self._session = create_session(path, device)
        self._model = onnx.load_model_from_string(path.read_bytes())
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        input_dtypes = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8}
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type in input_dtypes else []
        if len(shape) != 4 or 3 not in (shape[1], shape[3]) or len(outputs) != 1:
            raise UserError(
                f"{location} is not an embedder: it must have one input, a batch of RGB images, "
                "and one output, their vectors."
            )
        self._input_name, self._input_dtype = inputs[0].name, input_dtypes[inputs[0].type]
        self._batch_size = 1 if shape[0] == 1 else BATCH_SIZE
        self._axes = (0, 3, 1, 2) if shape[1] == 3 else (0, 1, 2, 3)
        self._normalizes_input = self._input_dtype is np.uint8 or _find_first_operator(
            self._model, self._input_name
        ) in ("Sub", "Add", "Mul", "Div")
        if metadata_json := self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY):
            self.metadata = ModelMetadata.from_json(metadata_json, path)
        else:
            input_size = shape[2] if isinstance(shape[2], int) else 112
            self.metadata = ModelMetadata(path.stem, {}, "embedder", size=input_size)

    @override
    def _run_model(self, crops: np.ndarray) -> np.ndarray:
        inputs: np.ndarray = crops.transpose(self._axes).astype(self._input_dtype)
        if not self._normalizes_input:
            inputs = inputs / 127.5 - 1
        batches = np.split(inputs, range(self._batch_size, len(inputs), self._batch_size))
        outputs = [self._session.run(None, {self._input_name: batch})[0] for batch in batches]
        return np.concatenate(outputs)

    @override
    def _serialize_weights(self) -> bytes:
        return self._model.graph.SerializeToString()

    @override
    def _write_model(self, path: Path, metadata: ModelMetadata) -> None:
        import onnx

        properties = {entry.key: entry.value for entry in self._model.metadata_props}
        onnx.helper.set_model_props(self._model, properties | {METADATA_KEY: metadata.to_json()})
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(self._model.SerializeToString())


def _find_first_operator(model: ModelProto, tensor_name: str) -> str | None:
    """Return the type of the first node that changes the values of a tensor."""
    for node in model.graph.node:
        if tensor_name in node.input:
            if node.op_type not in ("Identity", "Transpose", "Cast"):
                return node.op_type
            tensor_name = node.output[0]
    return None


def load_embedder(
    model: str | Path | None = None, *, trust: Sequence[str] = (), device: str = "auto"
) -> Embedder:
    """Load an embedder.

    Args:
        model: a model's name, a file, a run directory, a directory with one model file, or a hub
            address. The default is `DEFAULT_EMBEDDER`.
        trust: packages whose classes a checkpoint may name.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The embedder. An ONNX file is loaded without importing torch.
    """
    location = str(model or DEFAULT_EMBEDDER)
    is_local = Path(location).expanduser().exists()
    if location == SFACE_NAME and not is_local:
        location = SFACE_LOCATION
    path = _resolve_embedder_path(location)
    if is_local:
        location = str(path.absolute())
    if path.suffix.lower() == ".onnx":
        return OnnxEmbedder(path, location, device)

    from anyface_pl.inference.backends.torch_backend import move_to_device
    from anyface_pl.models.crop_networks import load_network_of_type
    from anyface_pl.models.pretrained_embedders import load_pretrained_embedder

    if path.suffix.lower() in (".pt", ".pth", ".safetensors"):
        network, metadata = load_pretrained_embedder(path)
    else:
        network, metadata = load_network_of_type(path, "embedder", trust)
    return TorchEmbedder(move_to_device(network, device), metadata, location)


def _resolve_embedder_path(location: str) -> Path:
    directory = Path(location).expanduser()
    suffixes = (".onnx", ".ckpt", ".pt", ".safetensors")
    paths = [path for suffix in suffixes for path in directory.glob(f"*{suffix}")]
    if len(paths) == 1 and paths[0].suffix != ".ckpt":
        return paths[0]
    try:
        return resolve_model_path(location)
    except UserError:
        if location != SFACE_LOCATION:
            raise
    raise UserError(
        f"SFace could not be fetched from the Hugging Face hub ({SFACE_LOCATION}). Download that "
        "file on a machine that reaches the hub, and pass its path as --embedder."
    )
