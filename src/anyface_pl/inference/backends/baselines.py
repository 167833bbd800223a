"""SCRFD and YuNet as external detectors, from the ONNX files that their authors publish."""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from anyface_pl.core.errors import UserError
from anyface_pl.inference.backends.base import NamedArrays, concatenate_outputs
from anyface_pl.inference.backends.onnx_backend import create_session

_STRIDES = (8, 16, 32)
_YUNET_OUTPUTS = [
    f"{kind}_{stride}" for stride in _STRIDES for kind in ("cls", "obj", "bbox", "kps")
]
_SCRFD_ANCHOR_COUNT = 2
_PROBE_HEIGHT, _PROBE_WIDTH = 64, 96


class YuNet:
    """YuNet (Wu et al., 2023), which takes unnormalized BGR.

    A score is the class probability times the objectness, as in the authors' evaluation.
    OpenCV's `FaceDetectorYN` reports the square root of that product.
    """

    scheme = "five"
    threshold = 0.36
    nms_iou = 0.45

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._input_name = session.get_inputs()[0].name

    def detect(self, image: np.ndarray, threshold: float) -> NamedArrays:
        """Implement `ExternalDetector.detect`."""
        blob = cv2.dnn.blobFromImage(image, swapRB=True)
        outputs = self._session.run(_YUNET_OUTPUTS, {self._input_name: blob})
        levels = []
        for level, stride in enumerate(_STRIDES):
            class_scores, objectness, box_deltas, landmark_deltas = (
                output[0] for output in outputs[4 * level : 4 * level + 4]
            )
            scores = (class_scores * objectness)[:, 0]
            indices = np.flatnonzero(scores >= threshold)
            cells = _get_cell_coordinates(indices, image.shape[1] // stride)
            centers = cells + box_deltas[indices, :2]
            half_sizes = np.exp(box_deltas[indices, 2:]) / 2
            landmarks = cells[:, None] + landmark_deltas[indices].reshape(-1, 5, 2)
            levels.append(
                {
                    "boxes": np.hstack([centers - half_sizes, centers + half_sizes]) * stride,
                    "scores": scores[indices],
                    "landmarks": landmarks * stride,
                }
            )
        return concatenate_outputs(levels)


class Scrfd:
    """SCRFD (Guo et al., 2022), with or without landmarks."""

    threshold = 0.5
    nms_iou = 0.45

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._input_name = session.get_inputs()[0].name
        self.scheme = "five" if len(session.get_outputs()) == 3 * len(_STRIDES) else None

    def run_network(self, image: np.ndarray) -> list[np.ndarray]:
        """Return the (anchors, channels) scores, distances and landmarks, each by level."""
        blob = cv2.dnn.blobFromImage(image, 1 / 128, mean=(127.5,) * 3)
        outputs = self._session.run(None, {self._input_name: blob})
        # Exports differ in the names and order of their outputs, and in having a batch axis.
        matrices = [output.reshape(-1, output.shape[-1]) for output in outputs]
        return sorted(matrices, key=lambda matrix: (matrix.shape[1], -len(matrix)))

    def detect(self, image: np.ndarray, threshold: float) -> NamedArrays:
        """Implement `ExternalDetector.detect`."""
        outputs = self.run_network(image)
        levels = []
        for level, stride in enumerate(_STRIDES):
            scores, ltrb_distances, *landmark_deltas = outputs[level :: len(_STRIDES)]
            indices = np.flatnonzero(scores[:, 0] >= threshold)
            cells = _get_cell_coordinates(indices // _SCRFD_ANCHOR_COUNT, image.shape[1] // stride)
            boxes = np.tile(cells, 2) + ltrb_distances[indices] * (-1, -1, 1, 1)
            detections = {"boxes": boxes * stride, "scores": scores[indices, 0]}
            if landmark_deltas:
                landmarks = cells[:, None] + landmark_deltas[0][indices].reshape(-1, 5, 2)
                detections["landmarks"] = landmarks * stride
            levels.append(detections)
        return concatenate_outputs(levels)


def load_baseline(path: Path, device: str) -> YuNet | Scrfd:
    """Identify a third-party ONNX file by its outputs, and return its detector.

    Raises:
        UserError: the file is neither a YuNet nor an SCRFD model.
    """
    session = create_session(path, device, _serialize_with_dynamic_shapes(path))
    probe_image = np.zeros((_PROBE_HEIGHT, _PROBE_WIDTH, 3), np.uint8)
    output_names = [output.name for output in session.get_outputs()]
    reason = f"its outputs are {', '.join(output_names)}"
    try:
        if set(output_names) == set(_YUNET_OUTPUTS):
            yunet = YuNet(session)
            yunet.detect(probe_image, 0)
            return yunet
        if len(output_names) in (2 * len(_STRIDES), 3 * len(_STRIDES)):
            scrfd = Scrfd(session)
            expected_shapes = [
                (_SCRFD_ANCHOR_COUNT * _PROBE_HEIGHT * _PROBE_WIDTH // stride**2, channel_count)
                for channel_count in ((1, 4, 10) if scrfd.scheme else (1, 4))
                for stride in _STRIDES
            ]
            if [output.shape for output in scrfd.run_network(probe_image)] == expected_shapes:
                return scrfd
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        reason = f"it fails on a {_PROBE_WIDTH}x{_PROBE_HEIGHT} image: {error}"
    raise UserError(
        f"{path} was not made by anyface_pl, and is not an SCRFD or YuNet model ({reason}). "
        "To use another detector, pass a .py file that defines detect(image, threshold)."
    )


def _serialize_with_dynamic_shapes(path: Path) -> bytes:
    """Remove the declared shapes: many files declare 640x640 but accept any input size."""
    import onnx  # Slow to import, and not needed for exported models.

    model = onnx.load_model_from_string(path.read_bytes())
    weight_names = {initializer.name for initializer in model.graph.initializer}
    for value_info in (*model.graph.input, *model.graph.output):
        if value_info.name not in weight_names:
            value_info.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return model.SerializeToString()


def _get_cell_coordinates(cell_indices: np.ndarray, column_count: int) -> np.ndarray:
    """Return the (N, 2) column and row of each index into a row-major grid."""
    rows, columns = np.divmod(cell_indices, column_count)
    return np.column_stack([columns, rows]).astype(np.float32)
