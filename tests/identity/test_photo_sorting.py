import os
from pathlib import Path

import pytest

from anyface_pl.core.output_directory import lock_output_directory
from tests.identity.fake_models import make_patch, write_image

PATCHES_BY_TARGET_PATH = {
    "real/two.png": [make_patch(1), make_patch(2)],
    "real/trip/two.png": [make_patch(3)],
    "cartoon/show.png": [make_patch(1, domain="cartoon")],
    "animal/cat.png": [make_patch(1, domain="animal")],
    "mixed/walk.png": [make_patch(1), make_patch(2, domain="animal")],
    "no-face/night.png": [],
}


def read_files(directory):
    files = (
        path
        for path in Path(directory).rglob("*")
        if path.is_file() and ".anyface" not in path.parts
    )
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def source_files():
    for name, patches in PATCHES_BY_TARGET_PATH.items():
        write_image(Path("album", name.partition("/")[2]), *patches)
    return read_files("album")


def test_photos_are_copied_to_category_directories(anyface, detector_options, source_files):
    assert anyface("sort", "album", "--out", "out", *detector_options)[0] == 0
    assert read_files("out") == {
        name: source_files[name.partition("/")[2]] for name in PATCHES_BY_TARGET_PATH
    }
    assert read_files("album") == source_files


def test_dry_run_writes_nothing(anyface, detector_options, source_files):
    output = anyface("sort", "album", "--out", "out", "--dry-run", *detector_options)[1]
    assert "album/cat.png -> out/animal/cat.png" in output
    assert not Path("out").exists()


def test_nothing_is_overwritten_or_copied_twice_even_inside_the_source(
    anyface, detector_options, source_files
):
    user_file_bytes = write_image(Path("album/sorted/real/two.png"), make_patch(9)).read_bytes()
    for copied_count in (6, 0):
        assert (
            f"Copied: {copied_count}."
            in anyface("sort", "album", "--out", "album/sorted", *detector_options)[1]
        )
    sorted_files = read_files("album/sorted")
    assert (sorted_files["real/two.png"], sorted_files["real/two-2.png"]) == (
        user_file_bytes,
        source_files["two.png"],
    )
    assert len(sorted_files) == 7


def test_unreadable_photo_is_reported_and_others_are_sorted(
    anyface, detector_options, source_files
):
    Path("album/broken.jpg").write_text("nothing")
    status, output = anyface("sort", "album", "--out", "out", *detector_options)
    assert (status, "broken.jpg" in output) == (1, True)
    assert read_files("out").keys() == PATCHES_BY_TARGET_PATH.keys()


def test_non_utf8_filename_is_sorted(anyface, detector_options, source_files):
    name = os.fsdecode(b"caf\xe9.png")
    Path("album/cat.png").rename(Path("album", name))
    assert anyface("sort", "album", "--out", "out", *detector_options)[0] == 0
    assert Path("out/animal", name).read_bytes() == source_files["cat.png"]


def test_rerun_with_other_result_leaves_each_photo_in_one_category(
    anyface, detector_options, source_files
):
    anyface("sort", "album", "--out", "out", *detector_options)
    Path("out/no-face/night.png").rename("out/cartoon/night.png")  # The user's correction.
    Path("album/cat.png").unlink()
    assert anyface("sort", "album", "--out", "out", *detector_options, "--gate", "none")[0] == 0
    assert read_files("out").keys() == {
        *("real/two.png", "real/trip/two.png", "real/show.png", "real/walk.png"),
        *("cartoon/night.png", "animal/cat.png"),
    }


def test_concurrent_sort_is_rejected(anyface, detector_options, source_files):
    with lock_output_directory(Path("out"), "sort"):
        status, output = anyface("sort", "album", "--out", "out", *detector_options)
    assert (status, "Another `anyface sort`" in output) == (1, True)
    assert read_files("out") == {}


def test_photos_of_people_are_rarely_sorted_as_faceless(anyface, samples):
    assert anyface("sort", samples / "wider/WIDER_val/images", "--out", "sorted")[0] == 0
    assert len(list(Path("sorted").rglob("*.jpg"))) == 101
    assert len(list(Path("sorted/no-face").rglob("*.jpg"))) <= 10
