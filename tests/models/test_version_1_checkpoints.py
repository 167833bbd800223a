"""Checkpoints that the first release wrote must load, and reproduce their recorded outputs."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from anyface_pl.models.backbones.inception_resnet import InceptionResNetV1
from anyface_pl.models.checkpoint import load_network
from anyface_pl.models.crop_networks import EmbedderNetwork
from anyface_pl.models.mtcnn.detector import Mtcnn
from tests.model_factories import LABEL_SCHEMA, build_tiny_detector

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/version_1/checkpoints"
IMAGES = (torch.arange(2 * 32 * 32 * 3).reshape(2, 32, 32, 3) ** 2 % 251).to(torch.uint8)


@torch.no_grad()
def predict_outputs(network, model_type):
    if model_type == "detector":
        analyser_outputs = network.analyser(IMAGES).items()
        return network(IMAGES) | {f"analyser_{name}": values for name, values in analyser_outputs}
    if model_type == "mtcnn":
        return network.predict_candidates(IMAGES, 0.3, [0])
    return {"output": network(IMAGES)}


@pytest.mark.parametrize("model_type", ["detector", "gate", "embedder", "mtcnn"])
def test_version_1_checkpoint_reproduces_recorded_outputs(model_type):
    network, metadata = load_network(FIXTURE_DIRECTORY / f"{model_type}.ckpt")
    with np.load(FIXTURE_DIRECTORY / "outputs.npz") as archive:
        expected = {
            key.removeprefix(f"{model_type}/"): torch.from_numpy(values)
            for key, values in archive.items()
            if key.startswith(f"{model_type}/")
        }
    assert metadata.model_type == model_type
    torch.testing.assert_close(predict_outputs(network, model_type), expected, rtol=1e-4, atol=1e-4)


def test_version_1_metadata_is_read_completely():
    _, detector_metadata = load_network(FIXTURE_DIRECTORY / "detector.ckpt")
    assert detector_metadata.labels == LABEL_SCHEMA
    assert detector_metadata.trained_tasks["age"] == ["human"]
    assert detector_metadata.trained_landmarks == {"human": [0, 1, 2, 3, 4]}
    assert (detector_metadata.analyser_size, detector_metadata.threshold) == (32, 0.25)
    _, embedder_metadata = load_network(FIXTURE_DIRECTORY / "embedder.ckpt")
    assert embedder_metadata.calibration == [[0.1, 0.2], [0.01, 0.5]]


def build_facenet():
    with torch.device("meta"):
        return EmbedderNetwork(backbone=InceptionResNetV1, dimensions=128)


@pytest.mark.parametrize(
    ("build_network", "expected_digest"),
    [
        (lambda: build_tiny_detector("anyface"), "670835b2ed1a47c9"),
        (lambda: build_tiny_detector("van_fcos"), "bf1951447af240d6"),
        (lambda: build_tiny_detector("swift"), "98e8b71bb0e6225a"),
        (lambda: build_tiny_detector("yolov3").neck, "a78fc94f2b61a850"),
        (lambda: build_tiny_detector("yolov3").head, "8181aa5459a21479"),
        (build_facenet, "02f5b2de4422ca1b"),
        (Mtcnn, "f69c972e3f3e06f4"),
    ],
)
def test_state_dict_preserves_version_1_keys_shapes_and_order(build_network, expected_digest):
    layout = [[key, list(tensor.shape)] for key, tensor in build_network().state_dict().items()]
    assert hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:16] == expected_digest
