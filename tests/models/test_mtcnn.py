from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl import load
from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import decode_image
from anyface_pl.models.mtcnn.detector import Mtcnn
from anyface_pl.models.mtcnn.proposals import IntegralImageCropper


@given(st.integers(-9, 30), st.integers(-9, 20), st.integers(12, 50))
def test_window_crop_matches_adaptive_average_pooling(left, top, size):
    image = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    region = image[max(top - 1, 0) : top + size, max(left - 1, 0) : left + size]
    expected = torch.nn.AdaptiveAvgPool2d(12)(torch.from_numpy(region).permute(2, 0, 1).float())
    windows = np.array([[left, top, left + size, top + size]])
    crop = IntegralImageCropper(image).crop_windows(windows, 12)[0]
    np.testing.assert_allclose(crop, expected.permute(1, 2, 0), atol=1e-3)


def test_integral_image_overflow_does_not_affect_averages():
    cropper = IntegralImageCropper(np.full((3000, 3000, 3), 255, np.uint8))
    assert (cropper.resize_image(12, 12) == 255).all()


@pytest.mark.parametrize("stage_count", [1, 2, 3])
def test_image_smaller_than_pyramid_has_no_faces(stage_count):
    images = torch.zeros(2, 5, 9, 3, dtype=torch.uint8)
    assert Mtcnn(stages=stage_count).predict_candidates(images, 0.5, [0])["boxes"].shape == (0, 4)


def test_directory_with_other_weights_is_rejected(tmp_path):
    torch.save({"conv1.weight": torch.ones(2)}, tmp_path / "pnet.pt")
    with pytest.raises(UserError, match=r"pnet\.pt does not contain"):
        load(tmp_path)


def test_pretrained_weights_match_facenet_pytorch(samples, monkeypatch):
    facenet_pytorch = pytest.importorskip("facenet_pytorch")
    predictor = load(Path(facenet_pytorch.__file__).parent / "data", resize="full")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # facenet-pytorch needs it.
    reference, face_count = facenet_pytorch.MTCNN(keep_all=True, select_largest=False), 0
    for path in sorted(samples.glob("wider/WIDER_val/images/*/*.jpg"))[10:40:10]:
        image = decode_image(path.read_bytes(), path)
        boxes, scores, landmarks = reference.detect(image, landmarks=True)
        order = np.argsort(landmarks[:, 0, 0])
        expected_boxes = boxes.astype(float).clip(0, np.tile(image.shape[1::-1], 2))[order]
        faces = predictor.predict(image)
        faces = faces[np.argsort(faces.landmarks[:, 0, 0])]
        np.testing.assert_allclose(faces.boxes, expected_boxes, atol=0.01)
        np.testing.assert_allclose(faces.landmarks, landmarks[order].astype(float), atol=0.01)
        np.testing.assert_allclose(faces.scores, scores[order].astype(float), atol=1e-4)
        face_count += len(faces)
    assert face_count > 20
