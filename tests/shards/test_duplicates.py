import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from anyface_pl.shards.duplicates import group_near_duplicates, match_perceptual_hashes
from anyface_pl.shards.hash_search import MAX_DISTANCE
from anyface_pl.shards.perceptual_hash import NO_HASH, hash_encoded_image
from tests.shards.image_factories import encode_jpeg, make_texture

TRANSFORMS = {
    "reencoded": lambda image: image,
    "downscaled": lambda image: ImageOps.scale(image, 0.37),
    "stretched": lambda image: image.resize((300, 701)),
    "flipped": ImageOps.mirror,
    "rotated": lambda image: image.rotate(90, expand=True),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "grayscale": ImageOps.grayscale,
}


def list_groups(hashes, names):
    group_ids = group_near_duplicates(hashes, names)
    return sorted(np.flatnonzero(group_ids == group_id).tolist() for group_id in set(group_ids))


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_copies_are_grouped_with_their_originals_only(transform):
    originals = [make_texture(seed, (531, 403)) for seed in range(3)]
    encoded_images = [
        *map(encode_jpeg, originals),
        *(encode_jpeg(transform(image), 50) for image in originals),
    ]
    assert list_groups(map(hash_encoded_image, encoded_images), list("abcdef")) == [
        [0, 3],
        [1, 4],
        [2, 5],
    ]


def test_images_without_detail_match_nothing():
    images = [Image.new("L", (90, 90), 40), Image.new("L", (90, 90), 200), Image.new("L", (1, 1))]
    images.append(Image.linear_gradient("L"))
    hashes = [hash_encoded_image(encode_jpeg(image)) for image in images]
    assert hashes == [NO_HASH] * 4
    assert list_groups(hashes, list("abcd")) == [[0], [1], [2], [3]]


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.booleans())
def test_search_finds_13_bit_differences_in_any_orientation(seed, flip_x, flip_y, transpose):
    rng = np.random.default_rng(seed)
    references = rng.integers(2, size=(20, 16, 16), dtype=np.uint8)
    queries = references.reshape(20, 256).copy()
    for index, query in enumerate(queries):
        query[rng.choice(256, 13 if index < 10 else MAX_DISTANCE + 1, replace=False)] ^= 1
    queries = queries.reshape(20, 16, 16)
    queries[:, :, 1::2] ^= flip_x
    queries[:, 1::2] ^= flip_y
    queries = queries.transpose(0, 2, 1) if transpose else queries
    hashes, reference_hashes = (
        np.packbits(bits.reshape(20, 256), 1) for bits in (queries, references)
    )
    assert match_perceptual_hashes(hashes, reference_hashes).tolist() == [True] * 10 + [False] * 10


def test_large_cluster_forms_one_group():
    hashes = [hash_encoded_image(encode_jpeg(make_texture(seed))) for seed in (0, 1)] * 300
    groups = list_groups(hashes, [f"{index}.jpg" for index in range(600)])
    assert groups == [list(range(0, 600, 2)), list(range(1, 600, 2))]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train/images/a_jpg.rf.1f.jpg", "valid/images/a_jpg.rf.2e.jpg"], [[0, 1]]),
        (["a_jpg.rf.1f_jpg.rf.3d.jpg", "a.jpg", "b_jpg.rf.2e.jpg"], [[0, 1], [2]]),
        (["a.png", "a_aug_1.png", "a-flipped_rot90.png", "aug_2_a.png"], [[0, 1, 2, 3]]),
        (["x/a.jpg", f"x/output/x_original_a.jpg_{'0' * 36}.jpg"], [[0, 1]]),
        (["a.jpg", "a - Copy (2).jpg", "a (2).jpg"], [[0, 1], [2]]),
        (["train/1.jpg", "val/1.jpg"], [[0], [1]]),
        (["train/1.jpg", "val/1.jpg", "train/1_aug.jpg"], [[0, 2], [1]]),
        (["alice/1.jpg", "bob/1_aug.jpg"], [[0], [1]]),
        (["2002_aug_11.jpg", "2002_aug_12.jpg"], [[0], [1]]),
        ([f"image_jpg.rf.{index}.jpg" for index in range(70)], [[index] for index in range(70)]),
    ],
)
def test_augmented_copies_are_grouped_by_name(names, expected):
    assert list_groups([NO_HASH] * len(names), names) == expected
