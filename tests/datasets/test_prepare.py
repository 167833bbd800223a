import errno
import io
import tempfile

import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.notes import Note, format_note
from anyface_pl.datasets.prepare import prepare_dataset
from anyface_pl.datasets.recipe_loader import load_recipe
from tests.datasets.dataset_factories import (
    PreparedDataset,
    make_image_bytes,
    prepare_source,
    write_files,
)

TABLE = "image,x1,y1,x2,y2,split\na.jpg,1,1,9,9,val\nb.jpg,1,1,9,9,val\n"


@pytest.mark.parametrize(
    "content", [make_image_bytes("b")[:-900], b"", b"<html>"], ids=["truncated", "empty", "html"]
)
def test_corrupt_image_is_rejected_or_counted_as_missing(prepare, content):
    files = {"b.jpg": content, "labels.csv": TABLE}
    with pytest.raises(UserError, match=r"b\.jpg is .*--skip-bad"):
        prepare("table", "a.jpg", files=files)
    dataset = prepare("table", "a.jpg", files=files, skip_bad=True)
    assert list(dataset.records) == ["a.jpg"] and dataset.notes[Note.EXCLUDED_INVALID] == 1
    assert dataset.shards.get_split("val").missing_count == 1


def test_empty_result_lists_exclusions(prepare):
    with pytest.raises(UserError, match="every image was excluded: 1 images excluded: corrupt"):
        prepare("images", files={"a.jpg": b""}, skip_bad=True)


def test_concurrent_prepare_into_same_directory_is_rejected(tmp_path):
    first_source, second_source = (write_files(tmp_path / stem, f"{stem}.jpg") for stem in "ab")
    stages = []

    def start_second_prepare(description, total):
        with pytest.raises(UserError, match="Another `anyface prepare` is writing"):
            prepare_source("images", second_source, tmp_path / "shards")
        stages.append(description)

    prepare_dataset(
        load_recipe("images"), first_source, tmp_path / "shards", on_progress=start_second_prepare
    )
    assert stages == ["Validating", "Writing"]
    assert list(PreparedDataset(tmp_path / "shards").records) == ["a.jpg"]


def test_disk_full_error_names_temporary_directory(prepare, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: FullFile())
    with pytest.raises(OSError, match=f"No space left.*{tempfile.gettempdir()}"):
        prepare("images", "a.jpg")


def test_note_codes_are_formatted_and_version_1_sentences_are_unchanged():
    assert format_note("box_class_dropped:a:b", 1200, "x.txt") == (
        "1,200 boxes dropped: class 'a:b' is not a face class (first: x.txt)"
    )
    assert format_note("boxes ignored: crowds", 2) == "2 boxes ignored: crowds"
