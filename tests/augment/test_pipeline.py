import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.augment.canvas import MASK_STRIDE
from anyface_pl.augment.color_jitter import ColorJitter
from anyface_pl.augment.pipeline import Augmentation, AugmentedBatch
from anyface_pl.augment.rendering import decode_sources, render_plan
from anyface_pl.augment.scale_samplers import RandomScale, SquareCrop, StretchedCrop
from anyface_pl.core.image_io import PAD_VALUE
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.mixture import SampleGroup
from anyface_pl.shards.record import Record, Sample
from tests.batch_factories import encode_image, make_human_faces

BOX = [120, 60, 280, 240]
LANDMARKS = [[160, 110], [240, 110], [200, 150], [168, 200], [232, 200]]
BLUE, RED = (0, 0, 255), (255, 0, 0)
SCALE_SAMPLERS = [RandomScale(close_ups=0.3), SquareCrop((0.8, 1.5)), StretchedCrop()]


def make_sample(image_format="PNG", **face_fields):
    """Return a blue face on a black background, with a red square on each landmark."""
    image = np.zeros((300, 420, 3), np.uint8)
    image[BOX[1] : BOX[3], BOX[0] : BOX[2]] = BLUE
    for x, y in LANDMARKS:
        image[y - 12 : y + 12, x - 12 : x + 12] = RED
    faces = make_human_faces([BOX], landmarks=[LANDMARKS], **face_fields)
    return Sample(Record("a.png", faces, 420, 300), encode_image(image, image_format))


FULL_IMAGE = SampleGroup(DatasetInfo("images"), [make_sample()])
CROPS = SampleGroup(DatasetInfo("crops", crops=True), [make_sample(approximate=True)] * 6)


def make_plan(groups, seed=0, image_size=192, progress=0.0, trust_background=False, **options):
    return Augmentation(**options).plan_batch(
        groups,
        image_size=image_size,
        rng=np.random.default_rng(seed),
        progress=progress,
        map_labels=lambda faces, info: faces,
        flip_order=FIVE.get_flip_order(),
        trust_background=trust_background,
    )


def render_batch(groups, seed=0, **options):
    plan = make_plan(groups, seed, **options)
    return AugmentedBatch(render_plan(plan, decode_sources(plan)), plan.faces, plan.background_mask)


def is_face_center_supervised(plan):
    x, y = (plan.faces[0].boxes.reshape(2, 2).mean(axis=0) // MASK_STRIDE).astype(int)
    return plan.background_mask[0, y, x]


@given(st.integers(0, 10**6), st.sampled_from(SCALE_SAMPLERS))
def test_labels_match_pixels(seed, scale_sampler):
    options = {"mosaic": 0.7, "focus": 0.5, "translate": 0.1, "shear": 5, "rotate": 10, "flip": 0.5}
    batch = render_batch([FULL_IMAGE] * 2, seed, framing=scale_sampler, **options)
    for image, faces in zip(batch.images, batch.faces, strict=True):
        for face in faces[~faces.ignore]:
            left, top, right, bottom = face.boxes[0]
            for x, y in face.landmarks[0][face.landmark_mask[0]]:
                assert left <= x <= right and top <= y <= bottom
                if right - left > 24 and bottom - top > 24:
                    red, _, blue = image[min(int(y), int(bottom) - 1), min(int(x), int(right) - 1)]
                    assert red > blue
            # With or without a flip, the first eye and mouth corner are the left ones.
            x_values = face.landmarks[0, :, 0]
            assert not (x_values[0] > x_values[1] or x_values[3] > x_values[4])


@pytest.mark.parametrize(("image_format", "scale"), [("PNG", 1.3), ("JPEG", 0.9), ("JPEG", 0.4)])
def test_box_has_subpixel_alignment(image_format, scale):
    group = SampleGroup(FULL_IMAGE.info, [make_sample(image_format)])
    batch = render_batch([group], framing=RandomScale(scale=(scale, scale)), flip=1.0, focus=1.0)
    image = batch.images[0].astype(float)
    moments = cv2.moments((image[..., 0] + image[..., 2] - 2 * image[..., 1]).clip(0))
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    np.testing.assert_allclose(centroid, batch.faces[0].boxes.reshape(2, 2).mean(axis=0), atol=0.3)


def test_each_image_is_decoded_once_at_lowest_sufficient_resolution():
    plan = make_plan([FULL_IMAGE] * 5, mosaic=1.0, framing=RandomScale(scale=(0.8, 1.0)))
    assert [image.shape[:2] for image in decode_sources(plan).values()] == [(150, 210)] * 5


@pytest.mark.parametrize(("progress", "expected_face_count"), [(0.89, 4), (0.9, 1)])
def test_mosaic_stops_at_mosaic_until(progress, expected_face_count):
    plan = make_plan([FULL_IMAGE] * 3, progress=progress, mosaic=1.0, mosaic_until=0.9, focus=1.0)
    assert [len(faces) for faces in plan.faces] == [expected_face_count] * 3


def test_invalid_and_tiny_faces_are_ignored():
    invalid_face_plan = make_plan([SampleGroup(FULL_IMAGE.info, [make_sample(ignore=True)])])
    tiny_face_plan = make_plan([FULL_IMAGE], framing=RandomScale(scale=(0.04, 0.04)))
    for plan in (invalid_face_plan, tiny_face_plan):
        assert plan.faces[0].ignore.tolist() == [True]
        assert not is_face_center_supervised(plan) and plan.background_mask.mean() > 0.5
    assert make_plan([FULL_IMAGE]).background_mask.all()


def test_non_exhaustive_background_is_supervised_only_if_trusted():
    group = SampleGroup(DatasetInfo("portraits", exhaustive=False), FULL_IMAGE.samples)
    untrusted_plan = make_plan([group], focus=1.0)
    assert is_face_center_supervised(untrusted_plan) and untrusted_plan.background_mask.mean() < 0.5
    assert make_plan([group], trust_background=True).background_mask.all()


@given(st.integers(0, 10**6))
def test_pasted_crops_are_visible_and_disjoint(seed):
    images, faces, _ = render_batch([FULL_IMAGE, CROPS], seed, image_size=288, flip=0.5)
    pasted_faces = faces[1][faces[1].approximate]
    assert len(pasted_faces) == 6 and not pasted_faces.ignore.any()
    x, y = pasted_faces.landmarks[:, 2].astype(int).T
    assert (images[1][y, x, 0] > 128).all()


def test_crops_without_full_images_have_blank_background():
    assert (render_batch([CROPS], image_size=288).images == PAD_VALUE).mean() > 0.25


def test_color_jitter_preserves_gray_and_converts_to_grayscale():
    rng, image = np.random.default_rng(0), np.array([[[90, 90, 90], [200, 60, 40]]], np.uint8)
    ColorJitter(hue=0.2, saturation=0.5).apply_in_place(image, rng)
    assert image[0, 0].tolist() == [90] * 3 and image[0, 1].tolist() != [200, 60, 40]
    ColorJitter(grey=1.0).apply_in_place(image, rng)
    assert np.ptp(image[0, 1]) == 0
