"""The analysis stage, with an analyser whose outputs are known exactly."""

from dataclasses import replace

import numpy as np
import pytest

from anyface_pl.inference.predictor import Predictor
from tests.inference.fake_detector import PatchBackend, draw_patch_image, make_patch_predictor

BOXES = np.array([[20, 30, 60, 90], [100, 100, 180, 160], [220, 20, 260, 70]])
COLORS = [(250, 0, 0), (230, 0, 0), (200, 0, 0)]


class PatchAnalyserBackend(PatchBackend):
    """Predicts the patch's top-left corner for every landmark, and its red value as the age."""

    def __init__(self, batch_pixels):
        super().__init__(batch_pixels)
        self.crop_counts = []

    def analyse_crops(self, crops):
        self.crop_counts.append(len(crops))
        mask = crops[..., :2].max(axis=3) > 120
        corners = np.stack([mask.any(axis=axis).argmax(axis=1) for axis in (1, 2)], axis=1)
        red, green, _ = crops[:, 32, 32].astype(np.float32).T
        return {
            "scores": np.column_stack([red, green + 210, [999] * len(crops)]),
            "landmarks": corners[:, None].repeat(5, axis=1).astype(np.float32),
            "age": red,
            "gender": np.tile([0.1, 0.9], (len(crops), 1)),
        }


def make_two_stage_predictor(batch_pixels=400_000, **settings):
    metadata = replace(make_patch_predictor().description, analyser_size=64)
    return Predictor(PatchAnalyserBackend(batch_pixels), metadata).with_config(**settings)


@pytest.mark.parametrize("settings", [{}, {"flip": True}, {"tile": 512}, {"resize": "300x100"}])
@pytest.mark.parametrize("scale", [1, 5])
def test_analyser_outputs_are_mapped_to_original_pixels(scale, settings):
    image = draw_patch_image(320 * scale, 240 * scale, BOXES * scale, COLORS)
    faces = make_two_stage_predictor(2 * 64 * 64, **settings).predict(image)
    detections = make_patch_predictor(**settings).predict(image)
    np.testing.assert_array_equal(faces.boxes, detections.boxes)
    np.testing.assert_array_equal(faces.scores, detections.scores)
    np.testing.assert_allclose(faces.landmarks[:, 0], BOXES[:, :2] * scale, atol=1.5 * scale)
    # The analyser selects a trained domain, which determines which outputs are present.
    assert faces.domain.tolist() == ["human", "human", "animal"]
    np.testing.assert_array_equal(faces.age, [250, 230, np.nan])
    assert faces.landmark_mask.sum(axis=1).tolist() == [5, 5, 3] and faces.scheme == "five"


def test_crops_are_batched_and_no_detection_skips_analyser():
    predictor = make_two_stage_predictor(2 * 64 * 64)
    faces = predictor.predict(draw_patch_image(boxes=()))
    assert not predictor.backend.crop_counts
    assert len(faces.age) == 0 and faces.landmarks.shape[1] == 5
    predictor.predict(draw_patch_image(boxes=BOXES, colors=COLORS))
    assert predictor.backend.crop_counts == [2, 1]


def test_crops_of_several_images_share_one_device_batch():
    images = [
        draw_patch_image(boxes=BOXES[:face_count], colors=COLORS) for face_count in (3, 0, 1, 2)
    ]
    predictor = make_two_stage_predictor(10_000_000)
    actual = [faces.to_dicts() for faces in predictor.predict(images)]
    assert predictor.backend.crop_counts == [6]
    assert actual == [predictor.predict(image).to_dicts() for image in images]


@pytest.mark.parametrize("indices", [[], [1], [1, 0]])
def test_unselected_faces_retain_their_indices(indices):
    image, predictor = draw_patch_image(boxes=BOXES, colors=COLORS), make_two_stage_predictor()
    (prediction,) = predictor.stream(image, select_for_analysis=lambda *_: np.array(indices, int))
    assert sum(predictor.backend.crop_counts) == len(indices)
    np.testing.assert_array_equal(prediction.faces.boxes, BOXES)
    ages = [face["age"] for face in prediction.faces.to_dicts()]
    assert ages == [COLORS[index][0] if index in indices else None for index in range(3)]


@pytest.mark.parametrize("make_predictor", [make_patch_predictor, make_two_stage_predictor])
def test_attributes_are_missing_on_small_faces(make_predictor):
    image = draw_patch_image(boxes=[[20, 30, 60, 90], [100, 100, 109, 111]], colors=COLORS)
    large_face, small_face = make_predictor().predict(image).to_dicts()
    assert large_face["age"] is not None and large_face["gender"] is not None
    assert (small_face["age"], small_face["gender"], small_face["domain"]) == (None, None, "human")
    assert small_face["landmarks"] is not None
    assert make_predictor(min_attribute_size=0).predict(image).to_dicts()[1]["age"] is not None
