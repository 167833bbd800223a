import os
import signal
import subprocess
import sys
import tarfile
from dataclasses import replace

import numpy as np
import orjson
import pytest
import webdataset

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.preparation_log import PreparationLog
from anyface_pl.shards.record import Record
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.writer import DatasetEntry, write_dataset
from tests.shards.image_factories import encode_jpeg, make_texture

INFO = DatasetInfo("original")
IMAGES = {f"in/{i:02d}.v1.jpg.chip.jpg": encode_jpeg(make_texture(i, (40, 20))) for i in range(30)}
NAMES = list(IMAGES)


def make_entries(names=NAMES, box=(1, 2, 3, 4.5)):
    attributes = {"age": [[3, 9], [np.nan] * 2], "gender": [None, "male"]}
    faces = Faces.from_arrays([box] * 2, domain="human", attributes=attributes)
    return [DatasetEntry("train", Record(name, faces, 40, 20), IMAGES[name]) for name in names]


def read_files(dataset_directory):
    return {path.name: path.read_bytes() for path in dataset_directory.iterdir()}


@pytest.fixture
def dataset_directory(tmp_path):
    write_dataset(tmp_path / "dataset", INFO, make_entries(), shard_bytes=20_000)
    return tmp_path / "dataset"


def test_records_round_trip_in_shuffled_order(dataset_directory):
    dataset = ShardSet(dataset_directory)
    samples = list(dataset.read("train"))
    names = [sample.record.name for sample in samples]
    assert len(dataset.get_split("train").shards) > 2 and sorted(names) == NAMES != names
    assert all(sample.image_bytes == IMAGES[sample.record.name] for sample in samples)
    np.testing.assert_array_equal(samples[0].record.faces.age, [[3, 9], [np.nan] * 2])
    indices = [29, 3, 4, 5, 0, 3]
    assert [sample.record.name for sample in dataset.read("train", indices)] == [
        names[i] for i in indices
    ]


def test_output_is_independent_of_entry_order_thread_count_and_path(dataset_directory, tmp_path):
    entries = make_entries(NAMES[::-1])
    write_dataset(tmp_path / "copy", INFO, entries, shard_bytes=20_000, worker_count=1)
    assert read_files(tmp_path / "copy") == read_files(dataset_directory)


def test_checksum_covers_data_and_semantics_but_not_free_text(tmp_path):
    def compute_checksum(info=INFO, entries=None, log=None):
        manifest = write_dataset(tmp_path / "dataset", info, entries or make_entries(), log)
        assert manifest.checksum == ShardSet(tmp_path / "dataset").checksum
        return manifest.checksum

    expected, log = compute_checksum(), PreparationLog()
    log.record_issue("box_clipped", "labels.txt, line 1", 3)
    assert compute_checksum(replace(INFO, credit="Someone", terms="CC0"), log=log) == expected
    assert ShardSet(tmp_path / "dataset").manifest.notes == {"box_clipped": 3}
    assert compute_checksum(replace(INFO, exhaustive=False)) != expected
    assert compute_checksum(entries=make_entries(box=(1, 2, 3, 5))) != expected
    assert compute_checksum(entries=make_entries(NAMES[1:])) != expected


def test_webdataset_library_reads_names_with_dots(dataset_directory):
    tar_paths = sorted(map(str, dataset_directory.glob("train-*.tar")))
    samples = webdataset.WebDataset(tar_paths, shardshuffle=False)
    assert {orjson.loads(sample["json"])["name"]: sample["jpg"] for sample in samples} == IMAGES


@pytest.mark.parametrize("at_member_boundary", [False, True])
def test_truncated_shard_is_reported(dataset_directory, at_member_boundary):
    shard_path = dataset_directory / "train-00001.tar"
    with tarfile.open(shard_path) as tar:
        member = tar.getmembers()[2]
    os.truncate(shard_path, member.offset if at_member_boundary else member.offset_data + 10)
    with pytest.raises(UserError, match=r"train-00001\.tar is truncated"):
        list(ShardSet(dataset_directory).read("train"))


def test_flipped_bit_is_reported(dataset_directory):
    shard_bytes = bytearray((dataset_directory / "train-00001.tar").read_bytes())
    shard_bytes[600] ^= 1
    (dataset_directory / "train-00001.tar").write_bytes(shard_bytes)
    with pytest.raises(UserError, match=r"train-00001\.tar is corrupt"):
        list(ShardSet(dataset_directory).read("train"))


@pytest.mark.parametrize("filename", ["manifest.json", "train.index.npy"])
def test_corrupt_dataset_is_reported_and_replaceable(dataset_directory, filename):
    os.truncate(dataset_directory / filename, 100)
    with pytest.raises(UserError, match=f"{filename} is corrupt"):
        ShardSet(dataset_directory).load_index("train")
    write_dataset(dataset_directory, INFO, make_entries(NAMES[:2]))
    assert sorted(read_files(dataset_directory)) == [
        "manifest.json",
        "train-00000.tar",
        "train.index.npy",
    ]


def test_unrelated_files_and_other_datasets_are_never_replaced(dataset_directory):
    with pytest.raises(UserError, match="contains the dataset original, not other"):
        write_dataset(dataset_directory, replace(INFO, name="other"), make_entries())
    (dataset_directory / "notes.txt").write_text("keep")
    expected = read_files(dataset_directory)
    with pytest.raises(UserError, match=r"notes\.txt"):
        write_dataset(dataset_directory, INFO, make_entries())
    assert read_files(dataset_directory) == expected


def test_dataset_created_during_write_is_not_replaced(tmp_path):
    def iter_entries():
        write_dataset(tmp_path / "dataset", replace(INFO, name="other"), make_entries())
        yield from make_entries()

    with pytest.raises(UserError, match="contains the dataset other"):
        write_dataset(tmp_path / "dataset", INFO, iter_entries())
    assert ShardSet(tmp_path / "dataset").info.name == "other"


KILLED_WRITER_SCRIPT = """
import os, signal, sys
from pathlib import Path
from anyface_pl.core.faces import Faces
from anyface_pl.shards.writer import DatasetEntry, DatasetInfo, Record, write_dataset
entries = [DatasetEntry("train", Record(str(i), Faces.from_arrays()), b"x") for i in range(9)]
kill_process = lambda _: os.kill(os.getpid(), signal.SIGKILL)
write_dataset(Path(sys.argv[1]), DatasetInfo("original"), entries, on_progress=kill_process)
"""


@pytest.mark.parametrize("target_name", ["dataset", "new"])
def test_killed_writer_leaves_previous_dataset_or_none(dataset_directory, target_name):
    expected, root = read_files(dataset_directory), dataset_directory.parent
    command = [sys.executable, "-c", KILLED_WRITER_SCRIPT, root / target_name]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert list(root.rglob("manifest.json")) == [dataset_directory / "manifest.json"]
    assert read_files(dataset_directory) == expected
    (stale_directory,) = root.glob(".*.partial-*")
    os.utime(stale_directory, (0, 0))
    write_dataset(root / target_name, INFO, make_entries())
    assert not stale_directory.exists()
