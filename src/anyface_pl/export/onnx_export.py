"""Converting a network to one ONNX file, and verifying that file against PyTorch."""

import base64
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.inference.backends.base import NamedArrays
from anyface_pl.inference.backends.onnx_backend import (
    ANALYSER_KEY,
    IMAGES_INPUT,
    THRESHOLD_INPUT,
    OnnxBackend,
)
from anyface_pl.models.fusion import fuse_conv_bn

OPSET_VERSION = 18
PARITY_TOLERANCE = 2e-3
"""The maximum difference from PyTorch, relative to an output's largest magnitude or to 1."""

_EMBEDDINGS_OUTPUT = "embeddings"


class _TupleOutputWrapper(nn.Module):
    """Returns a network's named outputs as a tuple, in the order of `output_names`."""

    def __init__(self, network: nn.Module, output_names: list[str]) -> None:
        super().__init__()
        self.network = network
        self.output_names = output_names

    @override
    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        outputs = _name_outputs(self.network(*inputs))
        return tuple(outputs[name] for name in self.output_names)


def _name_outputs(outputs: dict[str, Tensor] | Tensor) -> dict[str, Tensor]:
    return outputs if isinstance(outputs, dict) else {_EMBEDDINGS_OUTPUT: outputs}


def _list_output_names(metadata: ModelMetadata) -> list[str]:
    """Omit the outputs that had no labels, which also removes their operators from the graph."""
    optional_names = ["landmarks", *(attribute.name for attribute in metadata.labels.attributes)]
    return ["boxes", "scores", *filter(metadata.trained_tasks.get, optional_names)]


def export_onnx(network: Any, metadata: ModelMetadata, path: Path) -> None:
    """Write a detector or an embedder, with BatchNorm fused.

    The batch size is dynamic. A detector's height and width are dynamic multiples of its stride.
    """
    fused_network = fuse_conv_bn(network)
    analyser_model = None
    if metadata.model_type == "embedder":
        inputs = {IMAGES_INPUT: _make_blank_batch(metadata.size, metadata.size)}
        model = _trace_graph(fused_network, inputs, [_EMBEDDINGS_OUTPUT], dynamic_axis_count=1)
    else:
        images = _make_blank_batch(4 * metadata.stride, 6 * metadata.stride)
        inputs = {IMAGES_INPUT: images, THRESHOLD_INPUT: torch.tensor(0.0)}
        output_names = _list_output_names(metadata.first_stage)
        model = _trace_graph(fused_network, inputs, output_names, dynamic_axis_count=3)
    if crop_size := metadata.analyser_size:
        inputs = {IMAGES_INPUT: _make_blank_batch(crop_size, crop_size)}
        output_names = [name for name in _list_output_names(metadata) if name != "boxes"]
        analyser_model = _trace_graph(
            fused_network.analyser, inputs, output_names, dynamic_axis_count=1
        )
    write_onnx_graphs(model, analyser_model, metadata, path)


def _make_blank_batch(height: int, width: int) -> Tensor:
    return torch.zeros(2, height, width, 3, dtype=torch.uint8)


def _trace_graph(
    network: Any, inputs: dict[str, Tensor], output_names: list[str], *, dynamic_axis_count: int
) -> onnx.ModelProto:
    """Trace `network`, with the first `dynamic_axis_count` axes of its images dynamic."""
    dynamic_axes = dict.fromkeys(range(dynamic_axis_count), torch.export.Dim.DYNAMIC)
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _TupleOutputWrapper(network, output_names).eval(),
            (list(inputs.values()),),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=([dynamic_axes if name == IMAGES_INPUT else None for name in inputs],),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def read_onnx_graphs(path: Path) -> tuple[onnx.ModelProto, onnx.ModelProto | None]:
    """Return an exported file's main model, without its metadata, and its analyser or None."""
    model = onnx.load_model_from_string(path.read_bytes())
    encoded_analyser = {entry.key: entry.value for entry in model.metadata_props}.get(ANALYSER_KEY)
    del model.metadata_props[:]
    if not encoded_analyser:
        return model, None
    return model, onnx.load_model_from_string(base64.b64decode(encoded_analyser))


def write_onnx_graphs(
    model: onnx.ModelProto,
    analyser_model: onnx.ModelProto | None,
    metadata: ModelMetadata,
    path: Path,
) -> None:
    """Write `model` with `metadata` and `analyser_model` embedded in its metadata entries."""
    entries = {METADATA_KEY: metadata.to_json()}
    if analyser_model:
        _finalize_graph(analyser_model.graph, ["faces"], ["faces"])
        entries[ANALYSER_KEY] = base64.b64encode(analyser_model.SerializeToString()).decode()
    if metadata.model_type == "embedder":
        _finalize_graph(model.graph, ["faces"], ["faces"])
    else:
        _finalize_graph(model.graph, ["batch", "height", "width"], ["batch", "priors"])
    onnx.helper.set_model_props(model, entries)
    path.write_bytes(model.SerializeToString())


def _finalize_graph(graph: onnx.GraphProto, input_axes: list[str], output_axes: list[str]) -> None:
    """Name the dynamic axes, and strip the exporter's stack traces, which contain local paths."""
    for message in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del message.metadata_props[:]
    del graph.value_info[:]
    for value_info in (*graph.input, *graph.output):
        axis_names = input_axes if value_info.name == IMAGES_INPUT else output_axes
        for dimension, name in zip(value_info.type.tensor_type.shape.dim, axis_names, strict=False):
            dimension.dim_param = name


@torch.no_grad()
def verify_onnx_parity(network: Any, path: Path) -> float:
    """Compare an exported file with the unfused `network`, on shapes that were not traced.

    Returns:
        The maximum difference, in the units of `PARITY_TOLERANCE`.

    Raises:
        UserError: an output differs by more than `PARITY_TOLERANCE`.
    """
    backend = OnnxBackend(path, "cpu")
    metadata, stride = backend.metadata, backend.metadata.stride
    shapes = [(3, 7 * stride, 5 * stride), (1, stride, 9 * stride)]
    if metadata.model_type == "embedder":
        shapes = [(batch_size, metadata.size, metadata.size) for batch_size in (1, 5)]
    cases: list[tuple[Any, Callable[[np.ndarray], NamedArrays], tuple[int, int, int]]]
    cases = [(network, backend, shape) for shape in shapes]
    if crop_size := metadata.analyser_size:
        cases += [
            (network.analyser, backend.analyse_crops, (batch_size, crop_size, crop_size))
            for batch_size in (1, 5)
        ]

    rng = np.random.default_rng(0)
    max_error = 0.0
    for run_torch, run_onnx, (batch_size, height, width) in cases:
        noise = rng.integers(0, 256, (batch_size, height, width, 3), np.uint8)
        # Blocks of 8x8 pixels, since per-pixel noise averages out in the first layers.
        images = noise[:, np.arange(height)[:, None] // 8, np.arange(width) // 8].copy()
        expected_outputs = _name_outputs(run_torch(torch.from_numpy(images)))
        for name, actual in run_onnx(images).items():
            expected = expected_outputs[name].numpy()
            error = np.inf
            if actual.shape == expected.shape:
                error = float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1))
            if not error <= PARITY_TOLERANCE:
                raise UserError(
                    f"The exported {name} differ from PyTorch's by {error:.2g} on a batch of shape "
                    f"{images.shape}, so nothing was written. Check that the weights are finite, "
                    "and that custom modules do not branch on shapes or values."
                )
            max_error = max(max_error, error)
    return max_error
