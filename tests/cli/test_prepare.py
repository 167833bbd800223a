import shutil
import subprocess
import sys

import pytest

from tests.datasets.dataset_factories import PreparedDataset, write_files

TABLE = """Pic;Left;Top;W;H;Sex;Breed;Kind;Site
a.jpg;10;20;30;40;0;[red]Tabby;cat;north
b.jpg;10;20;30;40;1;Manx;cat;south
"""
OPTIONS = (
    "--column image=Pic --column x=Left --column y=Top --column class=Kind --class cat=animal "
    "--code gender:0=male --code gender:1=none --attribute breed --group site --split-by site "
    "--val 0.5 --dev 0 --not-exhaustive --name pets"
)


def test_options_override_recipe(anyface, tmp_path):
    write_files(tmp_path, "external/a.jpg", "external/b.jpg", files={"in/my labels.txt": TABLE})
    arguments = [
        "table",
        tmp_path / "in/my labels.txt",
        "--out",
        tmp_path / "shards",
        *OPTIONS.split(),
    ]
    status, output = anyface("prepare", *arguments)
    assert status == 1 and "--images" in output
    status, output = anyface("prepare", *arguments, "--images", tmp_path / "external")
    dataset = PreparedDataset(tmp_path / "shards")
    assert status == 0 and "1 gender labels dropped" in output and "line 3" in output
    assert dataset.faces.boxes.tolist() == [[10, 20, 40, 60]] and dataset.get_labels("gender") == [
        "male",
        None,
    ]
    assert (dataset.info.name, dataset.info.labels.domains, dataset.info.exhaustive) == (
        "pets",
        ["animal"],
        False,
    )
    assert sorted(dataset.splits.values()) == ["train", "val"]
    assert "breed: [red]tabby" in anyface("inspect", tmp_path / "shards", "--pictures", 0)[1]


def test_labels_from_image_paths(anyface, tmp_path):
    source = write_files(tmp_path / "in", "happy/31_a.jpg", "sad/8_b.jpg")
    options = ["--pattern", "{emotion}/{age}_*", "--crops"]
    assert anyface("prepare", "images", source, "--out", tmp_path / "emotions", *options)[0] == 0
    dataset = PreparedDataset(tmp_path / "emotions")
    assert dataset.get_labels("emotion") == ["happy", "sad"] and dataset.get_labels("age") == [
        [31, 31],
        [8, 8],
    ]
    assert dataset.info.name == "emotions" and dataset.info.crops


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("widder in", "Did you mean wider?"),
        ("wider in", "nothing to read"),
        ("images nonexistent", "nonexistent does not exist"),
        ("images in --domain fish", "domain"),
        ("images in --class face", "NAME=VALUE"),
        ("images in --crop-box 1,2", "crop_box"),
        ("images in --pattern {a", "not a valid path pattern"),
        ("images in --pattern {age}_*", "does not match the pattern"),
        ("images in --split-by person", "cannot be split by person"),
        ("images in --split-list val=none.txt", "none.txt"),
        ("images in --fill landmarks", "Pass --model"),
        ("images in --unlabelled maybe", "'background' or 'skip'"),
        ("images in --column image=file", "rename: unknown key"),
    ],
)
def test_invalid_arguments_are_rejected_without_output(
    anyface, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(write_files(tmp_path, "in/a.jpg"))
    status, output = anyface("prepare", *arguments.split(), "--out", "shards")
    assert status == 1 and message in output
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".lock"] == ["in"]


def test_output_is_reproducible_across_processes_and_paths_without_torch(anyface, tmp_path):
    source = write_files(tmp_path / "first", *(f"p{index % 7}/{index}.jpg" for index in range(40)))
    source_copy = shutil.copytree(source, tmp_path / "second")
    anyface("prepare", "people", source, "--out", tmp_path / "a/shards", "--crops")
    script = "import sys; sys.modules['torch'] = None; from anyface_pl.cli.main import main; main()"
    arguments = [
        "prepare",
        "people",
        source_copy,
        "--out",
        tmp_path / "b/shards",
        "--crops",
        "--workers",
        "3",
    ]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
    expected, actual = (
        {path.name: path.read_bytes() for path in (tmp_path / parent / "shards").iterdir()}
        for parent in "ab"
    )
    assert actual == expected
