import base64
import json

import pytest

from anyface_pl.core.errors import UserError
from tests.datasets.dataset_factories import FACE_BOX, FACE_LANDMARKS, make_image_bytes

KEYPOINT_NAMES = ["right_eye", "left_eye", "nose", "mouth_right", "mouth_left"]


def make_shape(shape_type, points, label="face", **overrides):
    return {
        "label": label,
        "points": points,
        "shape_type": shape_type,
        "group_id": None,
    } | overrides


def make_keypoint_shapes(x_offset=0, names=KEYPOINT_NAMES, **overrides):
    return [
        make_shape("point", [[x + x_offset, y]], name, **overrides)
        for name, (x, y) in zip(names, FACE_LANDMARKS, strict=True)
    ]


@pytest.fixture
def prepare_shapes(prepare):
    def prepare_document(*shapes, **overrides):
        document = {"shapes": shapes, "imagePath": "..\\old\\name.jpg", "imageData": None}
        return prepare("labelme", "a.jpg", files={"a.json": json.dumps(document)}, **overrides)

    return prepare_document


def test_regions_are_converted_to_bounding_boxes(prepare_shapes):
    dataset = prepare_shapes(
        make_shape("rectangle", [[150, 75], [50, 25]], attributes={"gender": "female"}),
        make_shape("circle", [[100, 50], [103, 54]]),
        make_shape("polygon", [[50, 50], [90, 25], [90, 60]], group_id=0),
        make_shape("polygon", [[110, 50], [150, 50], [120, 75]], group_id=0),
        make_shape("line", [[0, 0], [9, 9]]),
    )
    assert dataset.get_boxes() == [FACE_BOX, [95, 45, 105, 55], FACE_BOX]
    assert dataset.faces.gender.tolist() == ["female", None, None]


def test_keypoints_join_their_group_or_enclosing_box(prepare_shapes):
    faces = prepare_shapes(
        *make_keypoint_shapes(-60)[::-1],
        make_shape("rectangle", [[10, 25], [70, 75]]),
        make_shape("rectangle", [[75, 30], [125, 70]]),
        make_shape("rectangle", [[50, 25], [190, 75]], group_id=3),
        *make_keypoint_shapes(group_id=3),
    ).faces
    assert faces.landmarks[0].tolist() == [[x - 60, y] for x, y in FACE_LANDMARKS]
    assert not faces.landmark_mask[1].any()
    assert faces.landmarks[2].tolist() == FACE_LANDMARKS


def test_numbered_keypoints_are_sorted_and_unknown_names_need_order(prepare_shapes):
    box = make_shape("rectangle", [[50, 25], [150, 75]])
    numbered_shapes = make_keypoint_shapes(names=["1", "2", "3", "4", "5"])
    assert prepare_shapes(box, *numbered_shapes[::-1]).faces.landmarks.tolist() == [FACE_LANDMARKS]
    names = ["ojo_a", "ojo_b", "nariz", "boca_a", "boca_b"]
    shapes = box, *make_keypoint_shapes(names=names)[::-1]
    with pytest.raises(UserError, match="--keypoints"):
        prepare_shapes(*shapes)
    dataset = prepare_shapes(*shapes, scheme="five", keypoints=names)
    assert dataset.faces.landmarks.tolist() == [FACE_LANDMARKS]


def test_keypoints_of_two_faces_in_one_box_are_rejected(prepare_shapes):
    box = make_shape("rectangle", [[50, 25], [150, 75]])
    with pytest.raises(UserError, match="Draw a box for each face"):
        prepare_shapes(box, *make_keypoint_shapes(), *make_keypoint_shapes(-60))


def test_embedded_image_is_used_when_file_is_missing(prepare):
    document = {
        "shapes": [make_shape("rectangle", [[50, 25], [150, 75]])],
        "imagePath": "a.jpg",
        "imageData": base64.b64encode(make_image_bytes("a")).decode(),
    }
    dataset = prepare("labelme", files={"a.json": json.dumps(document)})
    assert next(dataset.shards.read("train")).image_bytes == make_image_bytes("a")
    assert list(dataset.records) == ["a.jpg"] and dataset.get_boxes() == [FACE_BOX]
