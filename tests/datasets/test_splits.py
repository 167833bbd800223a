import io
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.image_validation import ImageInfo
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import SPLITS, parse_split_name
from anyface_pl.datasets.recipe import SplitRule
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.splits import Splitter
from anyface_pl.shards.index import hash64
from anyface_pl.shards.perceptual_hash import NO_HASH
from anyface_pl.shards.preparation_log import PreparationLog
from tests.datasets.dataset_factories import make_image_bytes


def assign_splits(images, **rule):
    """Return the split, or None, of each image, which is given as (content, fields)."""
    splitter = Splitter(SplitRule(**rule), SourceDirectory(Path(), PreparationLog()))
    for index, (content, fields) in enumerate(images):
        item = SourceItem(f"{index}.jpg", b"", "", fields=fields)
        item.split = splitter.get_stated_split(item)
        splitter.add_image(item, ImageInfo((1, 1), 1, hash64(str(content)), NO_HASH, ""))
    return [(*SPLITS, None)[index] for index in splitter.assign_splits()]


def make_resized_copy(image_bytes):
    buffer = io.BytesIO()
    Image.open(io.BytesIO(image_bytes)).resize((160, 80)).save(buffer, "WEBP", quality=70)
    return buffer.getvalue()


def test_fractions_are_met_and_dev_is_capped():
    split_counts = Counter(
        assign_splits([(index, {}) for index in range(4000)], test=0.1, dev_limit=100)
    )
    assert split_counts["dev"] == 100
    assert split_counts["test"] == pytest.approx(400, abs=60)
    assert split_counts["val"] == pytest.approx(0.15 * 3600, abs=70)


def test_adding_images_moves_no_existing_image():
    images = [(index, {"person": f"p{index % 300}"}) for index in range(600)]
    new_images = [(-index, {"person": f"p{index}"}) for index in range(1, 900)]
    actual = assign_splits(new_images + images, test=0.1)[len(new_images) :]
    assert actual == assign_splits(images, test=0.1)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), min_size=1, max_size=80))
def test_no_person_or_image_is_in_two_splits(pairs):
    images = [(content, {"person": f"p{person}"}) for content, person in pairs]
    splits = assign_splits(images, val=0.3, dev=0.3)
    for values in zip(*pairs, strict=True):
        assignments = {(value, split) for value, split in zip(values, splits, strict=True) if split}
        assert len(assignments) == len({value for value, _ in assignments})


def test_three_people_fill_three_splits():
    splits = assign_splits([(index, {"person": str(index)}) for index in range(3)])
    assert sorted(splits) == ["dev", "train", "val"]


def test_group_with_most_images_is_assigned_to_train():
    for seed in range(30):
        images = [(f"video {seed}", {})] * 20 + [(index, {}) for index in range(10)]
        assert set(assign_splits(images)[:20]) == {"train"}


def test_official_splits_are_preserved_and_dev_excludes_their_images():
    train_images = [(index, {"split": "Training"}) for index in range(200)]
    splits = assign_splits(
        train_images + [(index, {"split": "valid"}) for index in range(100)], dev=0.5
    )
    assert set(splits[:100]) == {"train"} and set(splits[200:]) == {"val"}
    assert set(splits[100:200]) == {"train", "dev"}


def test_listed_field_values_select_split():
    images = [(index, {"camera": camera}) for index, camera in enumerate("abcB")]
    assert assign_splits(images, by="camera", val=["b"], dev=["c"]) == [
        "train",
        "val",
        "dev",
        "val",
    ]
    with pytest.raises(UserError, match="No image has the camera 'z'"):
        assign_splits(images, by="camera", val=["z"])


def test_partially_stated_splits_are_rejected():
    images = [(0, {"split": "val"}), (1, {})]
    with pytest.raises(UserError, match="--resplit"):
        assign_splits(images)
    assert sorted(assign_splits(images, official=False)) == ["train", "val"]


def test_split_names():
    names = ["obj_valid_data", "WIDER_val", "val2017", "Validation", "val_images", "images-val"]
    assert {parse_split_name(name) for name in names} == {"val"}
    assert not any(map(parse_split_name, ["bullet_train", "Val Kilmer", "train_test", "images"]))


def test_person_named_val_is_not_a_split(prepare):
    dataset = prepare("people", "Val/1.jpg", "Dev/1.jpg", "Ann/1.jpg", crop_box=[0, 0, 1, 1])
    assert sorted(dataset.splits.values()) == ["dev", "train", "val"]


def test_path_field_assigns_each_video_to_one_split(prepare):
    names = [f"clip{clip}_{frame}.jpg" for clip in range(8) for frame in range(4)]
    dataset = prepare("images", *names, read={"pattern": "{video}_*"}, split={"by": "video"})
    assert len({(name[:5], split) for name, split in dataset.splits.items()}) == 8


def test_resized_and_reencoded_copies_share_one_split(prepare):
    originals = {f"{index}.jpg": make_image_bytes(str(index)) for index in range(20)}
    copies = {
        f"web/{name}.webp": make_resized_copy(image_bytes)
        for name, image_bytes in originals.items()
    }
    splits = prepare("images", files=originals | copies, split={"val": 0.4, "dev": 0.3}).splits
    assert all(splits[name] == splits[f"web/{name}.webp"] for name in originals)
    assert set(splits.values()) == {"train", "dev", "val"}


def test_augmented_copies_share_one_split_by_source_name(prepare):
    names = [f"p{index}_jpg.rf.{copy}.jpg" for index in range(10) for copy in "abc"]
    splits = prepare("images", *names, split={"val": 0.4, "dev": 0.3}).splits
    assert len({(name[:2], split) for name, split in splits.items()}) == 10
    assert set(splits.values()) == {"train", "dev", "val"}


def test_near_duplicate_in_another_group_is_excluded(prepare):
    image_bytes = make_image_bytes("shared")
    files = {"ann/1.jpg": image_bytes, "bob/1.webp": make_resized_copy(image_bytes)}
    options = {"crop_box": [0, 0, 1, 1], "split": {"val": ["ann"], "dev": 0}}
    dataset = prepare("people", "bob/2.jpg", files=files, **options)
    assert dataset.splits == {"ann/1.jpg": "val", "bob/2.jpg": "train"}
    assert dataset.notes[Note.EXCLUDED_DUPLICATE] == 1


def test_user_split_lists(prepare):
    def prepare_with_list(text):
        rule = {"lists": {"val": "list.txt"}, "dev": 0}
        return prepare(
            "images", "x/a.jpg", "x/b.jpg", "x/c.png", files={"list.txt": text}, split=rule
        )

    for text in ("A\r\n.\\x\\c.png\r\n", "data/x/a.jpg\n/home/ann/x/c.png"):
        assert list(prepare_with_list(text).splits.values()) == ["val", "train", "val"]
    with pytest.raises(UserError, match=r"d\.jpg \(.*list.txt, line 2"):
        prepare_with_list("a.jpg\nd.jpg\n")
