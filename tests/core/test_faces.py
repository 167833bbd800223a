"""Operations on the `Faces` that `predict` returns."""

import io
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from anyface_pl import Faces, UserError
from anyface_pl.core.alignment import ARCFACE_TEMPLATE
from anyface_pl.core.file_io import escape_csv_cell
from anyface_pl.core.visualization import draw_faces, make_image_grid
from tests.inference.fake_detector import draw_patch_image, make_patch_predictor


def test_repr_lists_first_faces():
    faces = make_patch_predictor().predict(draw_patch_image())
    title, row = repr(faces).splitlines()
    assert title == f"1 face in {faces.source}"
    assert row == "  0: [   40    60   120   160]  0.98 age 32 female"
    assert repr(Faces.from_arrays(np.zeros((500, 4)))).endswith("and 490 more")


def test_caption_starts_with_track_id():
    attributes = {"age": [30.0, 40.0], "track_id": np.array([7, None], object)}
    faces = Faces.from_arrays(np.zeros((2, 4)), scores=0.5, attributes=attributes)
    assert [faces.format_caption(index) for index in (0, 1)] == ["#7 0.50 age 30", "0.50 age 40"]
    assert faces.track_id.tolist() == [7, None]


def test_dicts_are_strict_json():
    faces = Faces.from_arrays(
        [[1, 2, 3, 4]] * 2,
        landmarks=[[[1, 2], [np.nan, np.nan]], np.full((2, 2), np.nan)],
        attributes={"age": [[20, 29], [np.nan, np.nan]], "hat": ["cap", None]},
    )
    labeled_face, unlabeled_face = json.loads(json.dumps(faces.to_dicts(), allow_nan=False))
    assert (labeled_face["landmarks"], labeled_face["age"], labeled_face["hat"]) == (
        [[1, 2], None],
        [20, 29],
        "cap",
    )
    assert {key for key, value in unlabeled_face.items() if value is not None} == {"box"}


def test_selection_renders_in_notebook_without_modifying_image():
    image = draw_patch_image()
    faces = make_patch_predictor().predict(image)
    visualization = np.array(Image.open(io.BytesIO(faces[faces.scores > 0.5]._repr_jpeg_())))
    assert visualization[100, 40, 1] > 120
    assert (np.array(faces[:0].draw()) == draw_patch_image()).all()
    assert (image == draw_patch_image()).all()


def test_drawing_labels_requires_image():
    labels = Faces.from_arrays([[1, 1, 9, 9]])
    assert labels._repr_jpeg_() is None
    with pytest.raises(UserError, match="Pass the `image` argument"):
        labels.draw()


def test_ignored_and_approximate_faces_are_drawn_differently():
    visualizations = {
        draw_faces(draw_patch_image(), Faces.from_arrays([[9, 9, 99, 99]], **flags)).tobytes()
        for flags in ({}, {"ignore": True}, {"approximate": True})
    }
    assert len(visualizations) == 3


@pytest.mark.parametrize("image_size", [(1, 1), (40, 8), (300, 200)])
def test_drawing_accepts_extreme_coordinates_and_captions(image_size):
    landmarks = [[[np.nan] * 2, [1e12, 0], [3, 3]]]
    faces = Faces.from_arrays([[-50, -50, 5000, 90]], landmarks=landmarks)
    image = draw_patch_image(*image_size, boxes=[])
    assert draw_faces(image, faces, captions=["Алия\n" * 99]).shape == image.shape


def test_image_grid_contains_every_image():
    images = [np.full((9 * index, 50, 3), 100 + index, np.uint8) for index in range(1, 6)]
    grid = make_image_grid(images, tile_size=64)
    assert {101, 102, 103, 104, 105} <= set(np.unique(grid))
    assert len(make_image_grid(images, list("abcde"), 64)) > len(grid)


@pytest.mark.parametrize(("degrees", "face_size"), [(0, 112), (40, 200), (-100, 600)])
def test_crops_align_landmarks_with_template(degrees, face_size):
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, face_size)[:, :2]
    landmarks = (ARCFACE_TEMPLATE - 0.5) @ rotation.T + 450
    y, x = np.mgrid[:900, :900] + 0.5
    image = np.zeros((900, 900, 3), np.uint8)
    for channel, (landmark_x, landmark_y) in enumerate(landmarks[[0, 1, 4]]):
        squared_distances = (x - landmark_x) ** 2 + (y - landmark_y) ** 2
        image[..., channel] = 255 * np.exp(-squared_distances / (face_size / 25) ** 2)
    box = [450 - face_size / 2] * 2 + [450 + face_size / 2] * 2
    (crop,) = Faces.from_arrays([box], landmarks=[landmarks]).crops(112, image)
    for channel, expected in enumerate(ARCFACE_TEMPLATE[[0, 1, 4]] * 112):
        moments = cv2.moments(crop[..., channel])
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        np.testing.assert_allclose(centroid, expected, atol=0.15)


def test_crops_fall_back_to_box_without_known_scheme():
    faces = make_patch_predictor().predict(draw_patch_image())
    box_crops = Faces.from_arrays(faces.boxes).crops(64, draw_patch_image())
    assert box_crops[0, 32, 32].tolist() == [250, 0, 0]
    assert box_crops[0, 32, 2].tolist() == [40, 40, 40]
    assert (replace(faces, scheme="custom_five").crops(64) == box_crops).all()
    assert (faces.crops(64) != box_crops).any()


def test_csv_escaping_changes_only_formulas():
    formulas = ["=1+1", "+1", "-1", "@a", "\ta", " =1"]
    assert [escape_csv_cell(cell) for cell in formulas] == [f"'{cell}" for cell in formulas]
    assert [escape_csv_cell(cell) for cell in ("a=b", -1.5, None)] == ["a=b", -1.5, None]
