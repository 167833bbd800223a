import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from anyface_pl.export.stem_fusion import fuse_input_normalization


def make_stem_model(channel_means):
    rng = np.random.default_rng(0)
    weight = rng.normal(0, 0.1, (8, 3, 5, 5))
    weight[0] = 0  # A dead channel, whose output is its bias.
    constants = {
        "mean": np.float32(channel_means).reshape(3, 1, 1),
        "inverse_std": np.float32([1 / 60, 1 / 64, 1 / 70]).reshape(3, 1, 1),
        "weight": np.float32(weight),
        "bias": np.float32(rng.uniform(0.2, 1, 8)),
        "scale": np.array(0.02, np.float32),
        "zero_point": np.array(0, np.uint8),
    }
    nodes = [
        helper.make_node("Transpose", ["images"], ["nchw"], perm=[0, 3, 1, 2]),
        helper.make_node("Cast", ["nchw"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Sub", ["float", "mean"], ["centered"]),
        helper.make_node("Mul", ["centered", "inverse_std"], ["normalized"]),
        helper.make_node("Conv", ["normalized", "weight", "bias"], ["conv"], pads=[2] * 4),
        helper.make_node("Relu", ["conv"], ["relu"]),
        helper.make_node("QuantizeLinear", ["relu", "scale", "zero_point"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "stem",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, [1, 16, 16, 3])],
        [helper.make_tensor_value_info("output", TensorProto.UINT8, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


@pytest.mark.parametrize(
    ("channel_means", "is_fusable"), [([114.75] * 3, True), ([124, 116, 104], False)]
)
def test_fusion_preserves_outputs_including_padded_border(channel_means, is_fusable):
    def run_model():
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return session.run(None, {"images": images})[0].astype(int)

    model = make_stem_model(channel_means)
    images = np.random.default_rng(1).integers(0, 256, (1, 16, 16, 3), np.uint8)
    expected = run_model()
    assert fuse_input_normalization(model.graph) == is_fusable
    assert len(model.graph.node) == (2 if is_fusable else 7)
    assert expected.std() > 20
    np.testing.assert_allclose(run_model(), expected, atol=3)
