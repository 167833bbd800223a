from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

from anyface_pl.core.boxes import compute_intersection_areas
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces, get_presence_mask
from anyface_pl.datasets.synthetic import IMAGE_SIZE, generate_image, prepare_demo
from anyface_pl.shards.shard_set import ShardSet


def test_concurrent_processes_write_same_dataset_as_one(tmp_path):
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(partial(prepare_demo, image_count=12), [tmp_path / "a"] * 2))
    prepare_demo(tmp_path / "b", image_count=12)
    dataset = ShardSet(tmp_path / "a")
    assert dataset.checksum == ShardSet(tmp_path / "b").checksum
    assert [len(list(dataset.read(split))) for split in ("train", "dev", "val")] == [8, 2, 2]


def test_dataset_is_regenerated_only_if_it_differs(tmp_path):
    directory = tmp_path / "demo"
    prepare_demo(directory, image_count=12)
    manifest_inode = (directory / "manifest.json").stat().st_ino
    prepare_demo(directory, image_count=12)
    assert (directory / "manifest.json").stat().st_ino == manifest_inode
    prepare_demo(directory, image_count=13)
    assert ShardSet(directory).get_split("train").image_count == 9


def test_user_dataset_is_never_replaced(tmp_path):
    prepare_demo(tmp_path / "demo", image_count=12)
    manifest = tmp_path / "demo" / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"synthetic": true', '"synthetic": false'))
    with pytest.raises(UserError, match="another dataset"):
        prepare_demo(tmp_path / "demo", image_count=12)


def test_labels_are_dropped_in_train_only(tmp_path):
    prepare_demo(tmp_path / "demo", image_count=100)
    train_faces, val_faces = (
        Faces.concatenate(
            [sample.record.faces for sample in ShardSet(tmp_path / "demo").read(split)]
        )
        for split in ("train", "val")
    )
    assert val_faces.landmark_mask.all()
    assert not train_faces[train_faces.domain == "cartoon"].landmark_mask.any()
    for name in ("age", "gender", "emotion"):
        assert (
            get_presence_mask(val_faces.attributes[name]) == (val_faces.domain == "human")
        ).all()
        train_labels = train_faces[train_faces.domain == "human"].attributes[name]
        assert 0.6 < get_presence_mask(train_labels).mean() < 1
    assert (np.diff(train_faces.age) == 9).any()


def test_faces_are_disjoint_inside_image_and_contain_landmarks():
    for seed in range(40):
        _, faces = generate_image(np.random.default_rng(seed))
        assert not np.triu(compute_intersection_areas(faces.boxes, faces.boxes), 1).any()
        assert ((faces.boxes >= 0) & (faces.boxes <= IMAGE_SIZE)).all()
        assert (faces.landmarks > faces.boxes[:, None, :2]).all()
        assert (faces.landmarks < faces.boxes[:, None, 2:]).all()
