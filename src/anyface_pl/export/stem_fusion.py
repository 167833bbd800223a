"""Running the first convolution of a quantized graph directly on the uint8 image.

In float32, the transpose, cast and normalization before that convolution each make a pass over
the image. Together they take longer than the convolution itself.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from anyface_pl.inference.backends.onnx_backend import IMAGES_INPUT

_STEM_OP_TYPES = ("Transpose", "Cast", "Sub", "Mul", "Conv", "Relu", "QuantizeLinear")
_MAX_WEIGHT = 63  # As with `reduce_range`: larger weights overflow on CPUs without VNNI.


def fuse_input_normalization(graph: onnx.GraphProto) -> bool:
    """Replace normalization, Conv, ReLU and quantization with one QLinearConv, in place.

    The channel mean becomes the input's zero point, which is also the padding value. The
    graph is left unchanged if its stem has another structure, or its channels have different means.

    Returns:
        Whether the stem was replaced.
    """
    if (stem := _match_stem(graph)) is None:
        return False
    transpose, _, subtract, multiply, conv, _, quantize = stem
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constant_names = [subtract.input[1], multiply.input[1], *conv.input[1:], *quantize.input[1:]]
    if len(constant_names) != 6 or not all(name in constants for name in constant_names):
        return False
    mean, inverse_std, weight, bias, _, output_zero_point = (
        numpy_helper.to_array(constants[name]) for name in constant_names
    )
    input_zero_point = np.round(mean.mean()).astype(np.uint8)
    # With an output zero point of 0, saturation is the ReLU.
    if np.abs(mean - input_zero_point).max() > 0.5 or output_zero_point != 0:
        return False
    if weight.shape[1] != 3:  # A grouped convolution.
        return False

    weight = weight * inverse_std
    bias = bias + (weight * (input_zero_point - mean)).sum(axis=(1, 2, 3))
    # The lower bound prevents int32 overflow in the bias of a channel with negligible weights.
    weight_scale = np.maximum(np.abs(weight).max(axis=(1, 2, 3)) / _MAX_WEIGHT, 1e-12)
    weight_scale = np.maximum(weight_scale, np.abs(bias) / 2**30).astype(np.float32)
    initializers = {
        "stem_input_scale": np.array(1, np.float32),
        "stem_input_zero_point": np.array(input_zero_point),
        "stem_weight": np.round(weight / weight_scale[:, None, None, None]).astype(np.int8),
        "stem_weight_scale": weight_scale,
        "stem_weight_zero_point": np.zeros(len(weight), np.int8),
    }
    inputs = [transpose.output[0], *initializers, *quantize.input[1:], "stem_bias"]
    initializers["stem_bias"] = np.round(bias / weight_scale).astype(np.int32)
    fused_node = helper.make_node("QLinearConv", inputs, list(quantize.output), name="stem")
    fused_node.attribute.extend(conv.attribute)

    quantize.CopyFrom(fused_node)
    for node in stem[1:-1]:
        graph.node.remove(node)
    used_names = {name for node in graph.node for name in node.input}
    for name in set(constant_names) - used_names:
        graph.initializer.remove(constants[name])
    graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in initializers.items()
    )
    return True


def _match_stem(graph: onnx.GraphProto) -> list[onnx.NodeProto] | None:
    """Return the chain of `_STEM_OP_TYPES` from the input, if nothing else uses its values."""
    nodes: list[onnx.NodeProto] = []
    tensor_name = IMAGES_INPUT
    for op_type in _STEM_OP_TYPES:
        consumers = [node for node in graph.node if tensor_name in node.input]
        if not nodes:
            consumers = [node for node in consumers if node.op_type != "Shape"]
        if [(node.op_type, node.input[0]) for node in consumers] != [(op_type, tensor_name)]:
            return None
        nodes.append(consumers[0])
        tensor_name = consumers[0].output[0]
    return nodes
