"""The parameter count and the multiply-accumulate (MAC) count of an ONNX detector."""

import base64
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from anyface_pl.inference.backends.onnx_backend import ANALYSER_KEY

_QUANTIZATION_OPERATORS = ("QuantizeLinear", "DequantizeLinear")


def count_onnx_macs_and_parameters(path: Path, height: int, width: int) -> dict[str, float]:
    """Count a detector's parameters, including its analyser's, and its MACs for one image.

    Args:
        path: An exported model, or a published SCRFD or YuNet file.
        height: The image height in pixels.
        width: The image width in pixels.

    Returns:
        `parameters`, and the `macs` of the convolutions and matrix products.
    """
    model = onnx.load(path, "protobuf", load_external_data=False)
    analysers = [
        onnx.load_from_string(base64.b64decode(entry.value))
        for entry in model.metadata_props
        if entry.key == ANALYSER_KEY
    ]
    parameter_count = sum(_count_parameters(network.graph) for network in (model, *analysers))
    return {"parameters": parameter_count, "macs": _count_macs(model, height, width)}


def _count_parameters(graph: onnx.GraphProto) -> int:
    scales_and_zero_points = {
        name
        for node in graph.node
        if node.op_type in _QUANTIZATION_OPERATORS
        for name in node.input[1:]
    }
    return sum(
        math.prod(tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in scales_and_zero_points and tensor.data_type != tensor.INT64
    )


def _count_macs(model: onnx.ModelProto, height: int, width: int) -> int:
    """Count MACs from the shapes of one run, since static shape inference can be incomplete."""
    nodes = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul")]
    # The length of each dot product follows from a convolution's weight or a left operand.
    operand_names = [node.input[1 if node.op_type == "Conv" else 0] for node in nodes]
    shape_names = {}
    for name in dict.fromkeys([*operand_names, *(node.output[0] for node in nodes)]):
        shape_names[name] = shape_name = f"{name}:shape"
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [shape_name]))
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(shape_name))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )

    image_input, *scalar_inputs = session.get_inputs()
    is_channels_last = image_input.type == "tensor(uint8)"
    default_shape = (1, height, width, 3) if is_channels_last else (1, 3, height, width)
    input_shape = [
        length if isinstance(length, int) else default_length
        for length, default_length in zip(image_input.shape, default_shape, strict=True)
    ]
    inputs = {scalar_input.name: np.zeros((), np.float32) for scalar_input in scalar_inputs}
    inputs[image_input.name] = np.zeros(input_shape, np.uint8 if is_channels_last else np.float32)
    tensor_shapes = dict(
        zip(shape_names, session.run(list(shape_names.values()), inputs), strict=True)
    )
    mac_count = 0
    for node, operand_name in zip(nodes, operand_names, strict=True):
        reduced_dimensions = slice(1, None) if node.op_type == "Conv" else slice(-1, None)
        mac_count += (
            tensor_shapes[node.output[0]].prod()
            * tensor_shapes[operand_name][reduced_dimensions].prod()
        )
    # A file with a fixed input shape was run at that shape, and MACs are proportional to pixels.
    return round(int(mac_count) * math.prod(default_shape) / math.prod(input_shape))
