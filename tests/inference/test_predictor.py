import gc
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

from anyface_pl import Faces, UserError
from anyface_pl.inference.config import InferenceConfig
from tests.inference.fake_detector import LANDMARK_LAYOUT, draw_patch_image, make_patch_predictor

BOX = [200, 120, 440, 400]


@pytest.mark.parametrize(
    ("settings", "input_shapes", "tolerance"),
    [
        ({}, [(224, 320)], 3),
        ({"size": 500}, [(352, 512)], 2),
        ({"resize": "640x480"}, [(480, 640)], 1.5),
        ({"resize": "full"}, [(608, 928)], 0),
        ({"resize": "crop"}, [(192, 192)], 9),
        ({"flip": True, "scales": [0.5, 2]}, [(128, 160), (448, 640)], 6),
    ],
)
def test_every_resize_mode_returns_original_coordinates(settings, input_shapes, tolerance):
    predictor = make_patch_predictor(**settings)
    faces = predictor.predict(draw_patch_image(901, 603, [BOX]))
    assert sorted({shape[1:3] for shape in predictor.backend.batch_shapes}) == input_shapes
    np.testing.assert_allclose(faces.boxes, [BOX], atol=tolerance)
    expected_landmarks = BOX[:2] + LANDMARK_LAYOUT * [240, 280]
    np.testing.assert_allclose(faces.landmarks, [expected_landmarks], atol=tolerance + 1e-3)


@pytest.mark.parametrize(
    ("width", "settings", "input_widths"),
    [
        (1280, {}, [320]),
        (1920, {}, [320]),
        (3840, {}, [640, 160]),
        (30_000, {}, [1280, 320]),
        (3840, {"size": 320}, [320]),
    ],
)
def test_default_input_size_grows_only_for_large_images(width, settings, input_widths):
    predictor = make_patch_predictor(**settings)
    predictor.predict(draw_patch_image(width, 64, []))
    assert [shape[2] for shape in predictor.backend.batch_shapes] == input_widths


def test_landmarks_from_flipped_input_preserve_left_and_right():
    faces = make_patch_predictor(flip=True, nms_iou=1.0).predict(draw_patch_image())
    assert len(faces) == 2
    np.testing.assert_allclose(faces.landmarks[0], faces.landmarks[1], atol=1e-3)


@pytest.mark.parametrize("flip", [False, True])
def test_tiling_detects_each_face_once_and_untruncated(flip):
    small_boxes = [[x, x // 9, x + 9, x // 9 + 12] for x in range(0, 1490, 23)]
    boxes = [*small_boxes, [150, 300, 250, 420], [400, 250, 1300, 900], [1480, 880, 1500, 900]]
    faces = make_patch_predictor(tile=256, flip=flip).predict(draw_patch_image(1500, 900, boxes))
    sorted_boxes = faces.boxes[np.lexsort(faces.boxes.T[:2][::-1])]
    np.testing.assert_allclose(sorted_boxes, sorted(boxes), atol=10)
    assert all(box in sorted_boxes.tolist() for box in small_boxes)


@pytest.mark.parametrize("face_size", [10, 50, 75, 100, 101, 130, 300, 640])
def test_largest_face_recovers_faces_beyond_network_range(face_size):
    predictor = make_patch_predictor(size=640)
    image = draw_patch_image(640, 640, [[0, 0, face_size, face_size]])
    predict_candidates = predictor.backend.predict_candidates

    def predict_truncated_boxes(*arguments):
        outputs = predict_candidates(*arguments)
        return outputs | {"boxes": outputs["boxes"].clip(max=170)}

    predictor.backend.predict_candidates = predict_truncated_boxes
    assert predictor.predict(image).boxes.tolist() == [[0, 0, *[min(face_size, 170)] * 2]]
    faces = predictor.predict(image, largest_face=100)
    np.testing.assert_allclose(faces.boxes, [[0, 0, face_size, face_size]], atol=3)


def test_every_input_type_returns_same_faces(tmp_path):
    image, path = draw_patch_image(700, 500, [BOX]), tmp_path / "a [1], ü.png"
    Image.fromarray(image).save(path)
    rgba = np.dstack([image, np.full(image.shape[:2], 255, np.uint8)])
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    float_tensor = (tensor / 255).requires_grad_()
    predictor = make_patch_predictor()
    expected = predictor.predict(image).to_dicts()
    assert len(expected) == 1
    files = (path, str(path), path.read_bytes(), Image.open(path))
    for source in (*files, rgba, tensor, float_tensor, torch.from_numpy(image)):
        assert predictor.predict(source).to_dicts() == expected
    for sources in (tmp_path, image[None], float_tensor[None], [path], iter([image])):
        assert [faces.to_dicts() for faces in predictor.predict(sources)] == [expected]
    bgr_sources = [image[..., ::-1], rgba[..., [2, 1, 0, 3]], tensor.flip(0), path]
    assert [faces.to_dicts() for faces in predictor.predict(bgr_sources, bgr=True)] == [
        expected
    ] * 4
    assert predictor.predict(image[..., ::-1], bgr=True, size=320).to_dicts() == expected


def test_float_tensor_outside_unit_range_is_rejected():
    with pytest.raises(UserError, match="from 0 to 1"):
        make_patch_predictor().predict(torch.from_numpy(draw_patch_image()).float())


def test_batches_group_equal_shapes_and_preserve_order():
    images = [
        draw_patch_image(320, 100 + 90 * (index % 3), [[index, 5, index + 40, 50]])
        for index in range(12)
    ]
    predictor = make_patch_predictor(batch_pixels=10_000_000)
    actual = [faces.to_dicts() for faces in predictor.predict(images)]
    assert [shape[0] for shape in predictor.backend.batch_shapes] == [4, 4, 4]
    assert actual == [predictor.predict(image).to_dicts() for image in images]


def test_infinite_iterator_may_reuse_its_buffer():
    def iter_frames():
        buffer = draw_patch_image()
        for x in itertools.count():
            buffer[:] = draw_patch_image(boxes=[[x, 10, x + 50, 60]])
            yield buffer

    detections = itertools.islice(make_patch_predictor().predict(iter_frames()), 20)
    assert [faces.boxes[0, 0] for faces in detections] == list(range(20))


@pytest.mark.parametrize("image_size", [(1, 1), (1, 900), (900, 1), (64, 48)])
@pytest.mark.parametrize("settings", [{}, {"resize": "crop"}, {"tile": 128}])
def test_image_without_faces_returns_empty_result(image_size, settings):
    faces = make_patch_predictor(**settings).predict(draw_patch_image(*image_size, boxes=[]))
    assert isinstance(faces, Faces)
    assert (faces.boxes.shape, faces.landmarks.shape, faces.age.shape) == ((0, 4), (0, 5, 2), (0,))
    assert faces.to_dicts() == []
    assert faces.crops().shape == (0, 112, 112, 3)
    assert faces.draw().size == image_size


def test_outputs_are_missing_for_untrained_tasks_and_domains():
    boxes, colors = [[10, 10, 60, 60], [99, 10, 160, 60]], [(0, 200, 0), (250, 0, 0)]
    image = draw_patch_image(boxes=boxes, colors=colors)
    human_face, animal_face = make_patch_predictor().predict(image).to_dicts()
    assert [human_face[key] for key in ("domain", "age", "gender")] == ["human", 31.5, "female"]
    assert [animal_face[key] for key in ("domain", "age", "gender")] == ["animal", None, None]
    assert human_face["emotion"] is None
    assert [xy is None for xy in animal_face["landmarks"]] == [False, False, False, True, True]

    (face,) = make_patch_predictor({"boxes": ["human"]}).predict(image).to_dicts()
    assert (face["box"], face["landmarks"], face["age"]) == ([99, 10, 160, 60], None, None)


def test_face_is_reported_once_across_domains():
    faces = make_patch_predictor().predict(draw_patch_image(colors=[(200, 220, 0)]))
    assert faces.domain.tolist() == ["animal"]


def test_override_applies_to_one_call():
    predictor = make_patch_predictor()
    assert len(predictor.predict(draw_patch_image(), threshold=0.99)) == 0
    assert len(predictor.predict(draw_patch_image())) == 1


def test_iteration_continues_after_unreadable_file(tmp_path):
    sources = [draw_patch_image(), tmp_path / "missing.jpg", draw_patch_image()]
    detections = make_patch_predictor().predict(sources)
    assert len(next(detections)) == 1
    with pytest.raises(UserError, match=r"missing\.jpg cannot be read"):
        next(detections)
    assert len(next(detections)) == 1
    predictions = make_patch_predictor().stream(sources)
    assert [prediction.error is None for prediction in predictions] == [True, False, True]


def test_file_results_retain_no_pixels_and_can_be_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(draw_patch_image(640, 480)).save("a.bmp")
    predictor = make_patch_predictor()
    predictor.predict("a.bmp")
    tracemalloc.start()
    detections = list(predictor.predict(["a.bmp"] * 30))
    gc.collect()
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 640 * 480 * 3
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(pickle.dumps(detections[0])).draw().size == (640, 480)


@pytest.mark.parametrize(
    ("image_size", "settings"),
    [
        ((320, 240), {"size": 20_000}),
        ((1, 1000), {"size": 2_000_000}),  # 2,000 pixels wide.
        ((1, 60_000), {"size": 1_300_000}),  # Within the limit until it is padded to the stride.
        ((2000, 2000), {"tile": 512, "scales": [16]}),
    ],
)
def test_oversize_network_input_is_rejected(image_size, settings):
    with pytest.raises(UserError, match=r"the limit is [\d,]+ pixels"):
        make_patch_predictor(**settings).predict(draw_patch_image(*image_size, []))


@pytest.mark.parametrize(
    "invalid_input",
    [draw_patch_image() / 255, draw_patch_image().transpose(2, 0, 1), draw_patch_image()[:0], 7],
)
def test_non_image_input_is_rejected(invalid_input):
    with pytest.raises(UserError, match=r"not an image|no pixels"):
        make_patch_predictor().predict(invalid_input)


@pytest.mark.parametrize(
    "settings",
    [
        {"resize": "vga"},
        {"resize": "0x480"},
        {"threshold": 50},
        {"nms_iou": float("nan")},
        {"size": 0},
        {"scales": []},
        {"tile": 8},
        {"tile": 640, "resize": "crop"},
        {"min_attribute_size": -1},
    ],
)
def test_invalid_settings_are_rejected_by_name(settings):
    with pytest.raises(UserError, match=f"{next(iter(settings))}="):
        InferenceConfig(**settings)
