"""Static int8 quantization of an exported detector, with its effect on held-out metrics."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import override

import numpy as np
import onnx
from onnxruntime import quantization

from anyface_pl.core.boxes import compute_areas
from anyface_pl.core.errors import UserError
from anyface_pl.evaluation.scoring import SetScorer
from anyface_pl.export.onnx_export import read_onnx_graphs, write_onnx_graphs
from anyface_pl.export.stem_fusion import fuse_input_normalization
from anyface_pl.inference.backends.base import NamedArrays
from anyface_pl.inference.backends.onnx_backend import IMAGES_INPUT, make_input_feed
from anyface_pl.inference.face_analysis import iter_face_crops
from anyface_pl.inference.image_sources import BytesSource
from anyface_pl.inference.model_loader import load
from anyface_pl.inference.predictor import Predictor
from anyface_pl.inference.preprocessing import PreprocessedImage, Preprocessor
from anyface_pl.shards.record import Record
from anyface_pl.shards.shard_set import ShardSet

_CALIBRATION_FACES_PER_IMAGE = 4


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, input_feeds: Iterator[NamedArrays]) -> None:
        self._input_feeds = input_feeds

    @override
    def get_next(self) -> NamedArrays | None:
        return next(self._input_feeds, None)


class Int8Quantizer:
    """Quantizes exported detectors. The dataset is validated on construction, before any export.

    Args:
        dataset_location: a prepared dataset with a train split and a held-out split.
        calibration_image_count: the number of train images to calibrate on.
    """

    def __init__(self, dataset_location: str, calibration_image_count: int) -> None:
        self._dataset = ShardSet(dataset_location)
        # Records are shuffled when they are prepared, so the first ones are a random sample.
        train_count = len(self._dataset.load_index("train"))
        self._calibration_indices = range(min(calibration_image_count, train_count))
        self._split = self._dataset.reported_split or "dev"
        if self._split not in self._dataset.manifest.splits:
            raise UserError(
                f"--int8 {dataset_location} has no held-out split on which to evaluate the "
                "quantized model. Prepare it with a val or dev split."
            )

    def quantize_file(self, path: Path) -> str:
        """Quantize `path` in place, and return a table of its metrics before and after."""
        float_predictor = load(path, device="cpu")
        float_metrics = self._evaluate_predictor(float_predictor)
        model, analyser_model = read_onnx_graphs(path)
        model = _quantize_model(model, self._iter_detector_feeds(float_predictor))
        if analyser_model:
            analyser_feeds = self._iter_analyser_feeds(float_predictor)
            analyser_model = _quantize_model(analyser_model, analyser_feeds)
        write_onnx_graphs(model, analyser_model, float_predictor.description, path)
        int8_metrics = self._evaluate_predictor(load(path, device="cpu"))

        name_width = max(map(len, float_metrics))
        lines = [
            f"Calibrated on {len(self._calibration_indices)} train images, evaluated on "
            f"{self._split}.",
            f"{'':{name_width}}{'float32':>10}{'int8':>10}{'change':>10}",
        ]
        for name, float_value in float_metrics.items():
            if (int8_value := int8_metrics.get(name)) is not None:
                lines.append(
                    f"{name:{name_width}}{float_value:10.4f}{int8_value:10.4f}"
                    f"{int8_value - float_value:+10.4f}"
                )
        return "\n".join(lines)

    def _iter_calibration_images(
        self, predictor: Predictor
    ) -> Iterator[tuple[Record, PreprocessedImage]]:
        evaluator = SetScorer(self._dataset, self._split, predictor.description)
        config = evaluator.configure_predictor(predictor).config
        preprocessor = Preprocessor(config, predictor.description)
        for record, image_bytes in self._dataset.read("train", self._calibration_indices):
            yield record, preprocessor.preprocess(BytesSource(image_bytes, record.name))

    def _iter_detector_feeds(self, predictor: Predictor) -> Iterator[NamedArrays]:
        for _, preprocessed in self._iter_calibration_images(predictor):
            yield make_input_feed(preprocessed.inputs[0].image[None], threshold=0)

    def _iter_analyser_feeds(self, predictor: Predictor) -> Iterator[NamedArrays]:
        """Crop each image's largest labeled faces, and the whole image in case it has none."""
        crop_size = predictor.description.analyser_size
        assert crop_size
        for record, preprocessed in self._iter_calibration_images(predictor):
            largest_indices = np.argsort(-compute_areas(record.faces.boxes))
            boxes = record.faces.boxes[largest_indices[:_CALIBRATION_FACES_PER_IMAGE]]
            boxes = np.vstack([boxes, (0, 0, preprocessed.width, preprocessed.height)])
            yield {IMAGES_INPUT: np.stack(list(iter_face_crops(preprocessed, boxes, crop_size)))}

    def _evaluate_predictor(self, predictor: Predictor) -> dict[str, float]:
        evaluator = SetScorer(self._dataset, self._split, predictor.description)
        start_time = time.perf_counter()
        evaluator.run(predictor, self._dataset.read(self._split))
        elapsed_seconds = time.perf_counter() - start_time
        image_count = len(self._dataset.load_index(self._split))
        return {**evaluator.compute().metrics, "seconds per image": elapsed_seconds / image_count}


def _quantize_model(model: onnx.ModelProto, input_feeds: Iterator[NamedArrays]) -> onnx.ModelProto:
    with TemporaryDirectory() as scratch_directory:
        float_path = Path(scratch_directory, "float32.onnx")
        int8_path = Path(scratch_directory, "int8.onnx")
        onnx.save(model, float_path)
        quantization.quant_pre_process(float_path, float_path, skip_symbolic_shape=True)
        logging.disable(logging.WARNING)
        try:
            quantization.quantize_static(
                float_path,
                int8_path,
                _CalibrationReader(input_feeds),
                nodes_to_quantize=_select_hidden_nodes(onnx.load(float_path).graph),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                reduce_range=True,  # Full-range weights overflow on CPUs without VNNI.
            )
        finally:
            logging.disable(logging.NOTSET)
        quantized_model = onnx.load(int8_path)
    fuse_input_normalization(quantized_model.graph)
    return quantized_model


def _select_hidden_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the nodes between two convolutions, from the second convolution on.

    The output convolutions and the decoding remain float32, because 256 levels are too few for
    coordinates and scores. The first convolution is quantized by `fuse_input_normalization`.
    """
    upstream_tensors: set[str] = set()
    upstream_nodes = set()
    for node in reversed(graph.node):
        if not upstream_tensors.isdisjoint(node.output):
            upstream_nodes.add(node.name)
        if node.name in upstream_nodes or node.op_type == "Conv":
            upstream_tensors.update(node.input)

    downstream_tensors: set[str] = set()
    hidden_nodes: list[str] = []
    for node in graph.node:
        is_downstream = not downstream_tensors.isdisjoint(node.input)
        if is_downstream or node.op_type == "Conv":
            downstream_tensors.update(node.output)
        is_hidden = is_downstream and node.name in upstream_nodes
        if is_hidden and (hidden_nodes or node.op_type == "Conv"):
            hidden_nodes.append(node.name)
    return hidden_nodes
