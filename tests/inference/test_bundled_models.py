"""The bundled models, on images that they were not trained on."""

import numpy as np
from PIL import Image

from anyface_pl import load
from anyface_pl.core.boxes import compute_pairwise_iou
from anyface_pl.identity.gate import GatedDetector
from anyface_pl.inference.model_paths import resolve_checkpoint_path, resolve_model_path
from tests.inference.media_factories import PORTRAIT_BOX, PORTRAIT_PATH


def test_weights_are_within_size_limits():
    paths = resolve_model_path(None), resolve_checkpoint_path("anyface_swift")
    assert [path.name for path in paths] == ["anyface_swift.onnx", "anyface_swift.ckpt"]
    sizes = {path.name: path.stat().st_size for path in paths[0].parent.iterdir()}
    assert sum(sizes.values()) < 15e6
    assert sizes["anyface_embedder.onnx"] <= 5e6


def test_detector_finds_no_face_in_blank_image():
    assert not len(load().predict(np.full((480, 640, 3), 200, np.uint8)))


def test_detector_finds_face_in_portrait_and_in_tight_crop():
    portrait, predictor = Image.open(PORTRAIT_PATH), load()
    face = predictor.predict(portrait)[0]
    assert compute_pairwise_iou(face.boxes, PORTRAIT_BOX) > 0.6
    assert face.domain[0] == "human" and face.landmark_mask.all() and 20 < face.age[0] < 60
    faces = predictor.predict(portrait.crop((74, 55, 184, 185)))
    assert len(faces) == 1
    assert compute_pairwise_iou(faces.boxes, PORTRAIT_BOX - (74, 55, 74, 55)) > 0.6


def test_defaults_find_twenty_90_pixel_faces_in_24_megapixels():
    scale = 90 / 118
    portrait = np.array(Image.open(PORTRAIT_PATH).resize((round(256 * scale),) * 2))
    image = np.full((4000, 6000, 3), 150, np.uint8)
    origins = [(300 + 1171 * column, 250 + 937 * row) for row in range(4) for column in range(5)]
    for x, y in origins:
        image[y : y + len(portrait), x : x + len(portrait)] = portrait
    expected_boxes = PORTRAIT_BOX * scale + np.tile(origins, 2)
    faces = load().predict(image)
    assert len(faces) == 20
    assert (compute_pairwise_iou(expected_boxes, faces.boxes).max(axis=1) > 0.5).all()


def test_int8_file_matches_checkpoint():
    predictors = load(device="cpu"), load(resolve_checkpoint_path("anyface_swift"), device="cpu")
    assert predictors[0].description == predictors[1].description
    portrait = np.array(Image.open(PORTRAIT_PATH))
    age_differences = []
    for shift in range(8):
        image = np.roll(portrait, shift, 1)
        actual, expected = (predictor.predict(image, size=256)[0] for predictor in predictors)
        assert compute_pairwise_iou(actual.boxes, expected.boxes) > 0.9
        np.testing.assert_allclose(actual.landmarks, expected.landmarks, atol=3)
        age_differences.append(abs(actual.age - expected.age))
    # A box that moves by one pixel can change the age by years, so the median is compared.
    assert np.median(age_differences) < 2


def test_default_gate_separates_cartoons_from_humans(samples):
    gated_detector = GatedDetector()
    paths = sorted((samples / "cartoon_dexter/validare/validare").glob("*.jpg"))[:5]
    *cartoon_domains, human_domains = (
        gated_detector.classify_domains(faces).domain
        for faces in gated_detector.detector.predict([*paths, PORTRAIT_PATH])
    )
    assert set(np.concatenate(cartoon_domains)) == {"cartoon"}
    assert human_domains[0] == "human"
