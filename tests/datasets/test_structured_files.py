import os
import tracemalloc

import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.structured_files import read_json, read_yaml
from tests.datasets.dataset_factories import prepare_source, write_files

LABEL_FILE_NAMES = {
    "coco": "a.json",
    "cvat": "a.xml",
    "label_studio": "a.json",
    "labelme": "a.json",
    "retinaface": "label.txt",
    "table": "a.csv",
    "voc": "a.xml",
    "yolo": "a.txt",
}
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(28)
)


@pytest.mark.parametrize("size", [500 << 20, 2 << 30])
@pytest.mark.parametrize("recipe_name", LABEL_FILE_NAMES)
def test_large_file_of_null_bytes_is_rejected_with_bounded_memory(tmp_path, recipe_name, size):
    source = write_files(tmp_path / "source", "a.jpg", files={LABEL_FILE_NAMES[recipe_name]: ""})
    os.truncate(source / LABEL_FILE_NAMES[recipe_name], size)  # A sparse file.
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="limit of" if size > 1 << 30 else "limit of|not UTF-8"):
            prepare_source(recipe_name, source, tmp_path / "shards")
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "read_file, text, message",
    [
        (read_json, "[" * 400_000, "nesting limit"),
        (read_yaml, "read: " + "[" * 40 + "]" * 40, "limit of 32 levels"),
        (read_yaml, "read: " + "[" * 2000 + "]" * 2000, "limit of 32 levels"),
        (read_yaml, "read: &loop [*loop]", "limit of 32 levels"),
        (read_yaml, ALIAS_BOMB, "limit of 200,000 values"),
    ],
    ids=["deep json", "deep yaml", "very deep yaml", "recursive yaml", "alias bomb"],
)
def test_nesting_limits(tmp_path, read_file, text, message):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UserError, match=message):
        read_file(tmp_path / "file")
