"""The analyser's crops, verified against markers drawn at the landmarks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.augment.face_crops import RandomFaceCrop
from anyface_pl.augment.pipeline import Augmentation
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.mixture import SampleGroup
from anyface_pl.shards.record import Record, Sample
from tests.batch_factories import encode_image, make_human_faces

UNIT_LANDMARKS = np.array([[0.35, 0.35], [0.65, 0.35], [0.5, 0.5], [0.4, 0.65], [0.6, 0.65]])


def extract_crops(faces, image, seed=0, has_cartoon_domain=False, flip=0.0, **options):
    sample = Sample(Record("a.png", faces, *image.shape[1::-1]), encode_image(image))
    return Augmentation(cutter=RandomFaceCrop(**options), flip=flip).extract_crops(
        [SampleGroup(DatasetInfo("dataset"), [sample])],
        crop_size=64,
        rng=np.random.default_rng(seed),
        map_labels=lambda faces, info: faces,
        flip_order=FIVE.get_flip_order(),
        has_cartoon_domain=has_cartoon_domain,
    )


@given(st.integers(0, 1000), st.sampled_from([40, 100, 400]), st.booleans())
def test_landmarks_match_pixels_and_swap_under_flip(seed, face_size, is_flipped):
    image = np.zeros((2 * face_size, 2 * face_size, 3), np.uint8)
    landmarks = 20 + UNIT_LANDMARKS * face_size
    (x, y), radius = landmarks[0].round().astype(int), face_size // 20
    image[y - radius : y + radius, x - radius : x + radius, 0] = 255
    faces = make_human_faces([[20, 20, 20 + face_size, 20 + face_size]], landmarks=[landmarks])
    options = {"shift": 0.08, "zoom": 0.2, "rotate": 20, "per_scene": (2, 2)}
    batch = extract_crops(faces, image, seed, flip=float(is_flipped), **options)
    assert not np.array_equal(*batch.images)
    for crop, face in zip(batch.images, batch.faces, strict=True):
        redness = crop[..., 0].astype(float) - crop[..., 1]
        marker_centroid = (np.indices(redness.shape)[::-1] * redness).sum(
            axis=(1, 2)
        ) / redness.sum() + 0.5
        np.testing.assert_allclose(face.landmarks[0, int(is_flipped)], marker_centroid, atol=0.3)
        assert face.landmarks[0, 0, 0] < face.landmarks[0, 1, 0]


def test_crop_count_is_capped_and_ignored_faces_are_skipped():
    image = np.zeros((50, 400, 3), np.uint8)
    boxes = [[x, 0, x + 40, 40] for x in range(0, 400, 40)]
    attributes = {"index": list("0123456789")}
    crowd_faces = make_human_faces(boxes, attributes=attributes, ignore=np.arange(10) < 5)
    faces = extract_crops(crowd_faces, image, per_scene=(1, 4)).faces
    face_indices = set(Faces.concatenate(faces).attributes["index"])
    assert len(faces) == len(face_indices) == 4 and face_indices < set("56789")
    images, faces, background_mask = extract_crops(make_human_faces(boxes, ignore=True), image)
    assert len(images) == 2 and not len(Faces.concatenate(faces)) and not background_mask.any()


def test_cartoonization_requires_cartoon_domain_and_drops_attributes():
    image = np.random.default_rng(0).integers(256, size=(60, 60, 3), dtype=np.uint8)
    faces = make_human_faces([[5, 5, 55, 55]], attributes={"age": [[30, 30]]})
    unchanged_face = extract_crops(faces, image, has_cartoon_domain=False, redraw=1).faces[0]
    cartoon_face = extract_crops(faces, image, has_cartoon_domain=True, redraw=1).faces[0]
    assert (unchanged_face.domain[0], unchanged_face.age[0, 0]) == ("human", 30)
    assert (cartoon_face.domain[0], cartoon_face.age) == ("cartoon", None)
