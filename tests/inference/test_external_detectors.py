"""The plug-in protocol, and SCRFD and YuNet as synthetic graphs with their output layouts."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from anyface_pl import UserError, load
from tests.inference.fake_detector import draw_patch_image

DETECTOR_SOURCE = """
import numpy as np

size = 160
domain = "animal"

def detect(image, threshold):
    rows, columns = np.nonzero(image[..., 0] > 200)
    if not len(rows):
        return {"boxes": [], "scores": []}
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    return {"boxes": [box, box, [0, 0, 9, 9]], "scores": [0.8, 0.9, 0.1]}
"""


def test_python_file_works_as_model(tmp_path):
    (tmp_path / "red.py").write_text(DETECTOR_SOURCE)
    predictor = load(tmp_path / "red.py")
    faces, no_faces = predictor.predict([draw_patch_image(), draw_patch_image(boxes=[])])
    (face,) = faces.to_dicts()
    assert (face["box"], face["score"], face["domain"]) == ([40, 60, 120, 160], 0.9, "animal")
    assert face["landmarks"] is None and not len(no_faces)
    assert predictor.description.name == "red"


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([[0, 0, 9, 9]], "must return a dict"),
        ({"boxes": [[0, 0, 9, 9, 1]], "scores": [1]}, r"expected shape is \(1, 4\)"),
        ({"boxes": [[0, 0, 9, 9]], "scores": [3.5]}, "outside 0 to 1"),
    ],
)
def test_invalid_detector_outputs_are_rejected(outputs, message):
    predictor = load(SimpleNamespace(detect=lambda image, threshold: outputs))
    with pytest.raises(UserError, match=message):
        predictor.predict(draw_patch_image())


def write_pooling_graph(path, outputs):
    """Write a graph whose outputs are affine in the per-cell minimum of input channel 0.

    `outputs` has a (name, stride, weights, biases, channel count) for each output.
    """
    nodes, initializers = [helper.make_node("Neg", ["input"], ["negated"])], []
    for name, stride, weights, biases, channel_count in outputs:
        kernel = np.zeros((len(biases), 3, 1, 1), np.float32)
        kernel[:, 0, 0, 0] = np.negative(weights)
        constants = {"w": kernel, "b": np.float32(biases), "s": np.int64([1, -1, channel_count])}
        initializers += [
            numpy_helper.from_array(array, f"{name}.{key}") for key, array in constants.items()
        ]
        window = {"kernel_shape": [stride] * 2, "strides": [stride] * 2}
        nodes += [
            helper.make_node("MaxPool", ["negated"], [f"{name}.1"], **window),
            helper.make_node("Conv", [f"{name}.1", f"{name}.w", f"{name}.b"], [f"{name}.2"]),
            helper.make_node("Transpose", [f"{name}.2"], [f"{name}.3"], perm=[0, 2, 3, 1]),
            helper.make_node("Reshape", [f"{name}.3", f"{name}.s"], [name]),
        ]
    graph = helper.make_graph(
        nodes,
        "baseline",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, 640, 640])],
        [helper.make_tensor_value_info(row[0], TensorProto.FLOAT, None) for row in outputs],
        initializers,
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=8), path
    )
    return path


def make_yunet_outputs():
    for stride in (8, 16, 32):
        yield f"cls_{stride}", stride, [1 / 255], [0], 1
        yield f"obj_{stride}", stride, [0], [0.9 if stride == 32 else 0], 1
        yield f"bbox_{stride}", stride, [0] * 4, [0.5, 0.5, 0, np.log(2)], 4
        yield f"kps_{stride}", stride, [0] * 10, [0.25, 0.5] * 5, 10


def make_scrfd_outputs(has_landmarks):
    for stride in (32, 8, 16):
        yield f"a{stride}", stride, [0, 0.9 * (stride == 32)], [0, 0], 1
        yield f"b{stride}", stride, [0] * 8, [0] * 4 + [0, 0.5, 1, 1.5], 4
        if has_landmarks:
            yield f"c{stride}", stride, [0] * 20, [0] * 10 + [0.25, 0.5] * 5, 10


@pytest.mark.parametrize(
    ("outputs", "patch_color", "has_landmarks"),
    [
        (list(make_yunet_outputs()), (0, 0, 255), True),
        (list(make_scrfd_outputs(True)), (255, 0, 0), True),
        (list(make_scrfd_outputs(False)), (255, 0, 0), False),
    ],
)
def test_baselines_are_recognized_and_decoded(tmp_path, outputs, patch_color, has_landmarks):
    predictor = load(write_pooling_graph(tmp_path / "model.onnx", outputs), device="cpu")
    # At half size, the patch fills the stride-32 cell in column 3 and row 2.
    faces = predictor.predict(draw_patch_image(1280, 700, [[192, 128, 256, 192]], [patch_color]))
    np.testing.assert_allclose(faces.boxes, [[192, 96, 256, 224]], atol=1e-3)
    np.testing.assert_allclose(faces.scores, [0.9], atol=0.01)
    assert faces.landmarks[0].tolist() == [[208, 160]] * 5 * has_landmarks


def test_graph_with_other_output_shapes_is_not_identified_as_scrfd(tmp_path):
    outputs = [(f"out{index}", 8, [0], [0], 1) for index in range(6)]
    with pytest.raises(UserError, match="not an SCRFD or YuNet model"):
        load(write_pooling_graph(tmp_path / "model.onnx", outputs), device="cpu")
