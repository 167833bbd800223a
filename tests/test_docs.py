"""Runs the Python examples of every docs page, in a directory with their input files."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from anyface_pl import load
from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.inference.model_paths import resolve_checkpoint_path, resolve_model_path
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset

PROJECT_DIRECTORY = Path(__file__).parents[1]
MEDIA_DIRECTORY = PROJECT_DIRECTORY / "tests/fixtures/media"
IMAGE_PATH = MEDIA_DIRECTORY / "astronaut.jpg"


def read_python_blocks(page_path):
    return re.findall(r"^```python\n(.*?)^```", page_path.read_text(), re.DOTALL | re.MULTILINE)


PAGE_PATHS = [PROJECT_DIRECTORY / "README.md", *sorted(PROJECT_DIRECTORY.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    source_paths = {
        "photo.jpg": IMAGE_PATH,
        "photos/a.jpg": IMAGE_PATH,
        "clip.mp4": MEDIA_DIRECTORY / "trimmed_before_keyframe.mp4",
        "model.onnx": resolve_model_path("anyface_swift"),
        "runs/a/best.ckpt": resolve_checkpoint_path("anyface_swift"),
    }
    for name, source_path in source_paths.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source_path, directory / name)
    prepare_demo(directory / "shards/demo", image_count=24)
    faces = load().predict(IMAGE_PATH)
    record_fields = {
        "faces": faces.from_arrays(faces.boxes, domain="human"),
        "width": faces.draw().width,
        "height": faces.draw().height,
        "face_subsets": {subset: [0] for subset in ("easy", "medium", "hard")},
    }
    entries = [
        DatasetEntry("val", Record(f"{index}.jpg", **record_fields), IMAGE_PATH)
        for index in range(2)
    ]
    write_dataset(directory / "shards/wider", DatasetInfo("wider", protocol="wider"), entries)
    return directory


@pytest.mark.parametrize(
    "page_path", list(filter(read_python_blocks, PAGE_PATHS)), ids=lambda path: path.name
)
def test_python_examples_run(page_path, example_directory, monkeypatch):
    monkeypatch.chdir(example_directory)
    script_path = example_directory / f"{page_path.stem}_examples.py"
    script_path.write_text("\n".join(read_python_blocks(page_path)))
    runpy.run_path(str(script_path), run_name=script_path.stem)


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(page_path):
    prose = re.sub(r"```.*?```", "", page_path.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target_path = page_path.parent / target if target else page_path
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, target
