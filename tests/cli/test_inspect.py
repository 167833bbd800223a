import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.datasets.dataset_factories import make_image_bytes, prepare_source, write_files

TABLE = """image,x,y,w,h,emotion,split
a.jpg,10,10,10,10,happy,train
a.jpg,50,10,60,60,happy,train
b.jpg,50,10,60,60,sad,val
"""


@pytest.fixture
def shards_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_files(
        tmp_path / "in", "a.jpg", files={"b.jpg": make_image_bytes("a.jpg"), "l.csv": TABLE}
    )
    prepare_source("table", source, tmp_path / "shards/table")
    prepare_source("images", source / "a.jpg", tmp_path / "shards/images")
    return tmp_path / "shards"


def test_datasets_are_counted_compared_and_drawn(anyface, shards_root):
    status, output = anyface("inspect", shards_root)
    assert status == 0
    for row in ("faces 2 1", "faces under 16 px 1 0", "emotion: happy 2 0", "emotion: sad 0 1"):
        assert row in re.sub(" +", " ", output)
    assert "1 images of table/train are identical to an image in table/val" in output
    assert "1 images of images/train are identical to an image in table/val" in output
    unlabelled_sheet, labelled_sheet = (
        np.array(Image.open(f"inspection/{name}.png")) for name in ("images", "table")
    )
    # Both sheets start with the same image.
    assert (unlabelled_sheet[:380, :380] != labelled_sheet[:380, :380]).any()


def test_corruption_outside_records_fails_checksum(anyface, shards_root):
    shard = shards_root / "table/val-00000.tar"
    shard.write_bytes(b"X" + shard.read_bytes()[1:])
    status, output = anyface("inspect", shards_root / "table")
    assert status == 1 and "val-00000.tar is corrupt" in output


def test_directory_without_dataset_is_rejected(anyface, shards_root):
    status, output = anyface("inspect", "in")
    assert status == 1 and "not a prepared dataset" in output


def test_near_duplicates_and_augmented_copies_are_reported(anyface, tmp_path):
    names = ["train/x_jpg.rf.1.jpg", "val/x_jpg.rf.2.jpg", "train/other.jpg", "train/a.jpg"]
    resized_copy = make_image_bytes("train/a.jpg", (160, 80), "PNG")
    source = write_files(tmp_path / "source", *names, files={"val/b.png": resized_copy})
    prepare_source("images", source, tmp_path / "faces", split={"dev": 0})
    _, output = anyface("inspect", tmp_path / "faces", "--pictures", 0)
    assert "2 images of faces/train are near-duplicates of an image in faces/val" in output


def test_contact_sheet_replaces_only_earlier_sheets(anyface, shards_root):
    assert anyface("inspect", shards_root / "table")[0] == 0
    assert anyface("inspect", shards_root / "images")[0] == 0
    shutil.rmtree("inspection/.anyface")  # Version 1 wrote no output manifest.
    assert anyface("inspect", shards_root / "images")[0] == 0
    user_image = make_image_bytes("user", image_format="PNG")
    sheet_path = Path("inspection/table.png")
    assert sheet_path.exists()
    sheet_path.write_bytes(user_image)
    status, output = anyface("inspect", shards_root / "table")
    assert status == 1 and "will not be replaced" in output
    assert sheet_path.read_bytes() == user_image
