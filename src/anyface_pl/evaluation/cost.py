"""A detector's size, multiply-accumulate (MAC) count and latency, defined as in training."""

import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anyface_pl.inference.backends.base import GPU_BATCH_PIXELS
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.inference.predictor import Predictor
from anyface_pl.metrics.results import Results

REFERENCE_HEIGHT, REFERENCE_WIDTH = 480, 640
_WARMUP_RUN_COUNT = 1
_TIMED_RUN_COUNT = 5


def measure_cost(
    path: Path, predictor: Predictor, default_config: InferenceConfig, trust: Sequence[str]
) -> Results:
    """Measure the network's cost for one 640x480 image, without decoding, resizing and NMS.

    Args:
        path: The model's file.
        predictor: The model as it was evaluated. Its `flip`, `scales` and `size` add to the cost.
        default_config: The configuration without overrides, which defines the base cost.
        trust: Packages whose classes a checkpoint may name.

    Returns:
        `cost/parameters`, `cost/macs` and `cost/latency_ms`, where they are defined. MTCNN's
        cost depends on the image, and so does that of tiled, stretched or full-size inference.
    """
    if path.is_dir() or predictor.description.model_type == "mtcnn":
        return Results()
    costs, runtime = _count_macs_and_parameters(path, trust)
    input_shapes = _get_input_shapes(predictor, default_config)
    if "macs" in costs:
        pixel_count = sum(height * width for height, width in input_shapes)
        costs["macs"] = round(costs["macs"] * pixel_count / (REFERENCE_HEIGHT * REFERENCE_WIDTH))
    if input_shapes:
        costs["latency_ms"] = sum(_measure_latency_ms(predictor, shape) for shape in input_shapes)
    metrics = {f"cost/{name}": value for name, value in costs.items() if value}
    device = "cuda" if predictor.backend.batch_pixels == GPU_BATCH_PIXELS else "cpu"
    conditions = f"one {REFERENCE_WIDTH}x{REFERENCE_HEIGHT} image, {runtime}, {device}"
    return Results(metrics, {"cost": {"input": conditions}}, lower_is_better=set(metrics))


def _count_macs_and_parameters(path: Path, trust: Sequence[str]) -> tuple[dict[str, float], str]:
    """Return the counts for the reference image, and a description of the runtime."""
    if path.suffix.lower() == ".py":
        return {}, "Python plug-in"
    if path.suffix.lower() == ".onnx":
        from anyface_pl.evaluation.onnx_cost import count_onnx_macs_and_parameters

        return count_onnx_macs_and_parameters(path, REFERENCE_HEIGHT, REFERENCE_WIDTH), "ONNX"

    from anyface_pl.models.checkpoint import load_network
    from anyface_pl.models.detector import Detector
    from anyface_pl.models.profiling import count_macs_and_parameters

    network, _ = load_network(path, trust=trust)
    if not isinstance(network, Detector):
        return {}, "float32"
    profile = count_macs_and_parameters(network, REFERENCE_HEIGHT, REFERENCE_WIDTH)
    return {name: profile[name] for name in ("parameters", "macs")}, "float32"


def _get_input_shapes(
    predictor: Predictor, default_config: InferenceConfig
) -> list[tuple[int, int]]:
    """Return the (height, width) of each forward pass, or [] if they depend on the image."""
    config, stride = predictor.config, predictor.description.stride
    if config.tile or config.resize != default_config.resize:
        return []
    assert config.size and default_config.size
    shapes = []
    for scale in config.scales:
        height, width = (
            math.ceil(length * scale * config.size / default_config.size / stride) * stride
            for length in (REFERENCE_HEIGHT, REFERENCE_WIDTH)
        )
        shapes += [(height, width)] * (2 if config.flip else 1)
    return shapes


def _measure_latency_ms(predictor: Predictor, shape: tuple[int, int]) -> float:
    images, durations = np.zeros((1, *shape, 3), np.uint8), []
    for _ in range(_WARMUP_RUN_COUNT + _TIMED_RUN_COUNT):
        start_time = time.perf_counter()
        predictor.backend.predict_candidates(images, predictor.description.threshold, [0])
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations[_WARMUP_RUN_COUNT:])
