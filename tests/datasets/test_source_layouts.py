import json

import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.path_patterns import parse_sibling_splits
from tests.datasets.dataset_factories import prepare_source, write_files

YOLO_ROW = "0 .5 .5 .3 .3\n"


def test_affixed_directories_state_splits(prepare):
    files = {"faces_train/a.txt": YOLO_ROW, "faces_val/b.txt": YOLO_ROW}
    dataset = prepare("yolo", "faces_train/a.jpg", "faces_val/b.jpg", files=files)
    assert list(dataset.get_names("val")) == ["faces_val/b.jpg"]


@pytest.mark.parametrize("names", [["test_shots", "faces"], ["Val_Kilmer", "Dev_Patel"]])
def test_unrelated_names_state_no_split(names):
    assert parse_sibling_splits(names) == {}


@pytest.mark.parametrize(("prefix", "source"), [("", ""), ("face_", ""), ("", "labels.json")])
def test_lists_beside_coco_file_state_splits(prepare, prefix, source):
    names = ["a.jpg", "b.jpg", "c.jpg"]
    document = {
        "images": [{"id": index, "file_name": name} for index, name in enumerate(names)],
        "annotations": [{"image_id": index, "bbox": [1, 1, 9, 9]} for index in range(3)],
    }
    files = {
        "labels.json": json.dumps(document),
        f"{prefix}train.txt": "a.jpg\n",
        f"{prefix}val.txt": "b.jpg\nc.jpg\n",
    }
    assert sorted(prepare("coco", *names, files=files, source=source).get_names("val")) == names[1:]


@pytest.mark.parametrize(("policy", "image_count"), [("skip", 1), ("background", 3)])
def test_majority_of_empty_label_files_requires_policy(prepare, policy, image_count):
    names, files = ["a.jpg", "b.jpg", "c.jpg"], {"a.txt": YOLO_ROW, "b.txt": "", "c.txt": ""}
    with pytest.raises(UserError, match="2 of the 3 images"):
        prepare("yolo", *names, files=files)
    assert len(prepare("yolo", *names, files=files, unlabelled=policy).records) == image_count


def test_unrelated_source_replaces_only_corrupt_dataset(tmp_path):
    first_source, second_source = (write_files(tmp_path / stem, f"{stem}.jpg") for stem in "ab")
    output_directory = tmp_path / "shards"
    prepare_source("images", first_source, output_directory)
    write_files(first_source, "c.jpg")
    assert len(prepare_source("images", first_source, output_directory).records) == 2
    with pytest.raises(UserError, match="no image in common"):
        prepare_source("images", second_source, output_directory)
    next(output_directory.glob("*.index.npy")).write_bytes(b"")
    assert list(prepare_source("images", second_source, output_directory).records) == ["b.jpg"]
