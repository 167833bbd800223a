import json
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.five_landmarks import (
    find_indices_by_name,
    order_sides,
    score_face_geometry,
)
from tests.datasets.dataset_factories import FACE_LANDMARKS, IMAGE_SIZE

LANDMARKS = np.array(FACE_LANDMARKS, np.float32)
NOSE_FIRST_LANDMARKS = LANDMARKS[[2, 1, 0, 4, 3]]


def make_coco_files(points, names):
    keypoints = np.column_stack([points, np.full(len(points), 2)]).ravel().tolist()
    annotation = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [50, 25, 100, 50],
        "keypoints": keypoints,
    }
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [annotation],
        "categories": [{"id": 1, "name": "face", "keypoints": names}],
    }
    return {"labels.json": json.dumps(document)}


def make_yolo_files(points, config):
    cells = " ".join(map(str, (points / IMAGE_SIZE).ravel()))
    return {
        "a.txt": f"0 .5 .5 .5 .5 {cells}",
        "data.yaml": f"kpt_shape: [{len(points)}, 2]\n{config}",
    }


@pytest.mark.parametrize(
    "names",
    [
        "left_eye right_eye nose left_mouth right_mouth",
        "RightEye LeftEye NoseTip MouthRight MouthLeft",
        "eye-l eye-r nose lip-corner-l lip-corner-r",
        "le re n lm rm",
        "l_eye r_eye nose_tip l_mouth r_mouth nose_bridge left_eyebrow upper_lip mouth_center",
    ],
)
def test_common_keypoint_names_are_recognized(names):
    assert find_indices_by_name(tuple(names.split())) == (0, 1, 2, 3, 4)


@given(st.floats(-np.pi, np.pi), st.booleans(), st.booleans())
def test_sides_are_ordered_at_any_roll(angle, swap_eyes, swap_mouth):
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    expected = LANDMARKS @ rotation
    order = [*([1, 0] if swap_eyes else [0, 1]), 2, *([4, 3] if swap_mouth else [3, 4])]
    np.testing.assert_array_equal(order_sides(expected[order]), expected)


def test_side_of_single_eye_is_inferred_from_nose():
    profile = np.array([[120, 40], [np.nan] * 2, [100, 50], [115, 60], [np.nan] * 2])
    assert np.isnan(order_sides(profile)[:, 0]).tolist() == [True, False, False, True, False]


def test_only_standard_order_has_face_geometry():
    orders = np.array(list(permutations(range(5))))
    assert orders[score_face_geometry(LANDMARKS[orders]) > 0].tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    "recipe_name, files",
    [
        (
            "coco",
            make_coco_files(NOSE_FIRST_LANDMARKS, ["nose", "eye_l", "eye_r", "mouth_l", "mouth_r"]),
        ),
        ("coco", make_coco_files(NOSE_FIRST_LANDMARKS, ["3", "2", "1", "5", "4"])),
        ("yolo", make_yolo_files(NOSE_FIRST_LANDMARKS, "flip_idx: [0, 2, 1, 4, 3]")),
        ("yolo", make_yolo_files(LANDMARKS[[1, 0, 2, 4, 3]], "flip_idx: [1, 0, 2, 4, 3]")),
        ("yolo", make_yolo_files(LANDMARKS[[1, 0, 2, 4, 3]], "flip_idx: [0, 1, 2, 3, 4]")),
        ("yolo", make_yolo_files(LANDMARKS[::-1], "kpt_names: {0: [lm, rm, nose, le, re]}")),
    ],
)
def test_declared_order_is_mapped_to_five(prepare, recipe_name, files):
    faces = prepare(recipe_name, "a.jpg", files=files).faces
    np.testing.assert_allclose(faces.landmarks, [LANDMARKS], atol=1e-3)


@pytest.mark.parametrize("scheme", [None, "five"])
def test_undeclared_other_order_is_rejected_until_listed(prepare, scheme):
    files = make_yolo_files(NOSE_FIRST_LANDMARKS, "")
    with pytest.raises(UserError, match=r"cannot be read as the scheme `five`.*--keypoints"):
        prepare("yolo", "a.jpg", files=files, scheme=scheme)
    dataset = prepare("yolo", "a.jpg", files=files, scheme="five", keypoints=[*"21043"])
    np.testing.assert_allclose(dataset.faces.landmarks, [LANDMARKS], atol=1e-3)


def test_ears_are_not_stored_as_mouth_corners(prepare):
    files = make_coco_files(
        NOSE_FIRST_LANDMARKS, ["nose", "left_eye", "right_eye", "left_ear", "right_ear"]
    )
    with pytest.raises(UserError, match="Pass --scheme five to keep"):
        prepare("coco", "a.jpg", files=files)
    landmarks = prepare("coco", "a.jpg", files=files, scheme="five").faces.landmarks[0]
    np.testing.assert_array_equal(landmarks, [*LANDMARKS[:3], *[[np.nan] * 2] * 2])


def test_flip_order_of_other_scheme_is_rejected(prepare):
    files = make_yolo_files(np.tile(LANDMARKS[2], (29, 1)), f"flip_idx: {list(range(29))[::-1]}")
    with pytest.raises(UserError, match="is not that of the scheme cofw29"):
        prepare("yolo", "a.jpg", files=files, scheme="cofw29")
