"""A dataset that release 0.1 wrote."""

from pathlib import Path

import numpy as np
import pytest

from anyface_pl.core.label_schema import AGE, GENDER, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.shards import signatures
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.writer import DatasetEntry, write_dataset

DATASET_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "version_1" / "shards"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def read_train_names(**options):
    mixture = Mixture(str(DATASET_DIRECTORY.parent), "shards", seed=0, batch_size=1, **options)
    samples = mixture.datasets["shards"].read("train", mixture.train_indices["shards"])
    return sorted(record.name for record, _ in samples)


def test_manifest_preserves_checksum_and_contents():
    dataset = ShardSet(DATASET_DIRECTORY)
    assert dataset.checksum == "08a83f75a468151686ed41a0d0790066fdae7a8123b0dacff0a50ceb42c8db6c"
    assert dataset.info.labels == LabelSchema(["human"], FIVE, [AGE, GENDER])
    assert (dataset.info.credit, dataset.info.terms) == ("Synthetic.", "Public domain.")
    assert dataset.manifest.notes["boxes ignored: marked invalid"] == 8
    assert dataset.get_split("val").missing_count == 1
    coverage = dataset.get_split("train").coverage
    assert (coverage.face_count, coverage.ignored_count) == (6, 6)
    assert (coverage.landmarks, coverage.ranges) == ({"human": [6] * 5}, {"age": [20, 34]})


def test_record_preserves_all_fields():
    ((record, _),) = ShardSet(DATASET_DIRECTORY).read("val")
    assert (record.name, record.source_id, record.width) == ("7.jpg", 7, 64)
    assert (record.person, record.source_image_id) == ("person1", "original7")
    assert (record.groups, record.subsets) == ({"camera": "a"}, ["day"])
    assert (record.face_subsets, record.pairs) == ({"easy": [0]}, [[1, "0.jpg"]])
    assert record.labelled_by == {"boxes": "a script"}
    assert record.faces.ignore.tolist() == [False, True]
    assert record.faces.landmark_mask.sum(axis=1).tolist() == [5, 0]
    np.testing.assert_array_equal(record.faces.age, [[27, 36], [np.nan] * 2])


def test_rewritten_dataset_has_identical_shards_and_signatures(tmp_path):
    dataset = ShardSet(DATASET_DIRECTORY)
    entries = [DatasetEntry("train", *sample) for sample in dataset.read("train")]
    manifest = write_dataset(tmp_path / "copy", dataset.info, entries)
    assert manifest.splits["train"].shards == dataset.get_split("train").shards
    np.testing.assert_array_equal(
        signatures.load_signatures(ShardSet(tmp_path / "copy"), "train"),
        signatures.load_signatures(dataset, "train"),
    )


def test_near_duplicates_are_excluded_and_hashes_are_cached(monkeypatch):
    assert len(read_train_names(exclude_near_duplicates=False)) == 6
    assert read_train_names() == ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]
    monkeypatch.delattr(signatures, "hash_encoded_image")
    assert len(read_train_names()) == 4


def test_unusable_cache_directory_still_excludes_near_duplicates(cache_directory):
    cache_directory.write_text("This is a file.")
    assert len(read_train_names()) == 4
