import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from anyface_pl import Faces
from anyface_pl.core.output_directory import lock_output_directory
from anyface_pl.inference import batch_prediction, model_loader
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset
from tests.inference.fake_detector import PatchBackend, draw_patch_image, make_patch_predictor
from tests.inference.media_factories import write_video


@pytest.fixture(autouse=True)
def _use_patch_predictor(monkeypatch, tmp_path):
    """Replace the model with a fake. tests/export runs `anyface predict` with real models."""

    def load_patch_predictor(model, trust, device, half, **settings):
        return make_patch_predictor(**settings)

    monkeypatch.setattr(model_loader, "load", load_patch_predictor)
    monkeypatch.chdir(tmp_path)


def write_image(path, **image_options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_patch_image(**image_options)).save(path, "PNG")


def read_records(directory="out"):
    return list(map(json.loads, Path(directory, "predictions.jsonl").read_bytes().splitlines()))


def read_csv_rows(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8-sig"))))


def list_jpegs(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*.jpg"))


def list_outputs():
    return sorted(path.name for path in Path("out").iterdir() if path.name != ".anyface")


def test_all_output_formats_agree(anyface):
    write_image("0--Parade/17.png")
    write_image("0--Parade/none.png", boxes=[])
    flags = ["--csv", "--coco", "--wider", "--crops"]
    status, output = anyface("predict", "0--Parade", "--out", "out", *flags)
    assert status == 0
    assert "Images: 2. Faces: 1." in output
    face = {
        "box": [40, 60, 120, 160],
        "score": 0.980392,
        "domain": "human",
        "landmarks": [[64, 90], [96, 90], [80, 110], [68, 135], [92, 135]],
        **{"age": 31.5, "gender": "female", "emotion": None},
    }
    assert read_records() == [
        {"source": "0--Parade/17.png", "width": 320, "height": 240, "faces": [face]},
        {"source": "0--Parade/none.png", "width": 320, "height": 240, "faces": []},
    ]
    row, empty_row = read_csv_rows("out/predictions.csv")
    assert [row[key] for key in ("x2", "gender", "point4_y")] == ["120.0", "female", "135.0"]
    assert (empty_row["source"], empty_row["x1"]) == ("0--Parade/none.png", "")
    (coco_result,) = json.loads(Path("out/coco.json").read_text())
    assert (coco_result["image_id"], coco_result["bbox"]) == (17, [40, 60, 80, 100])
    submission = Path("out/wider/0--Parade/17.txt").read_text()
    assert submission == "17\n1\n40.00 60.00 80.00 100.00 0.980392\n"
    assert Path("out/wider/0--Parade/none.txt").read_text() == "none\n0\n"
    assert list_jpegs("out/drawn") == ["17.jpg", "none.jpg"]
    assert list_jpegs("out/crops") == ["17_0.jpg"]
    assert np.array(Image.open("out/drawn/17.jpg"))[100, 40, 1] > 150


@pytest.mark.parametrize(("flags", "scored_count"), [([], 2), (["--threshold", "0.4"], 1)])
def test_scoring_outputs_include_low_scores_by_default(anyface, monkeypatch, flags, scored_count):
    def predict_with_low_score(backend, images, threshold, domain_indices):
        outputs = predict_candidates(backend, images, threshold, domain_indices)
        outputs["scores"][1] = 0.05
        return {name: rows[: 2 if threshold <= 0.05 else 1] for name, rows in outputs.items()}

    predict_candidates = PatchBackend.predict_candidates
    monkeypatch.setattr(PatchBackend, "predict_candidates", predict_with_low_score)
    write_image("event/a.png", boxes=[[10, 10, 60, 60], [99, 10, 160, 60]])
    anyface("predict", "event", "--out", "out", "--wider", "--coco", "--crops", *flags)
    assert len(json.loads(Path("out/coco.json").read_text())) == scored_count
    assert Path("out/wider/event/a.txt").read_text().splitlines()[1] == str(scored_count)
    assert len(read_records()[0]["faces"]) == len(list_jpegs("out/crops")) == 1


def test_track_flag_adds_ids_to_video_frames_only(anyface):
    write_video("a.mp4")
    write_image("b.png")
    assert anyface("predict", "a.mp4", "b.png", "--out", "out", "--track", "--csv")[0] == 0
    assert [record["faces"][0]["track_id"] for record in read_records()] == [1] * 8 + [None]
    assert [row["track_id"] for row in read_csv_rows("out/predictions.csv")] == ["1"] * 8 + [""]
    (row,) = read_csv_rows("out/tracks.csv")
    assert [row[key] for key in ("last_frame", "age", "gender")] == ["7", "31.5", "female"]


def test_unreadable_and_unsupported_files_are_reported(anyface):
    write_image("in/b.png")
    Path("in/a.jpg").write_text("<html>not found</html>")
    for name in ("._b.png", "notes.txt", "a.txt", "scan.cr2"):
        Path("in", name).write_text("other")
    status, output = anyface("predict", "in", "missing.jpg", "--out", "out", "--crops", "--wider")
    assert status == 1
    assert [set(record) == {"source", "error"} for record in read_records()] == [True, False, True]
    assert "in/a.jpg is not a" in output
    assert "missing.jpg cannot be read" in output
    assert "unsupported types: 3 (.txt: 2, .cr2: 1)" in output
    assert list_jpegs("out/drawn") == ["b.jpg"]


def test_oversize_image_does_not_stop_next_file(anyface):
    Image.new("RGB", (70_000, 10)).save("a.png")
    write_image("b.png")
    status, output = anyface("predict", "a.png", "b.png", "--out", "out")
    assert status == 1 and "65,500" in output
    assert list_jpegs("out/drawn") == ["b.jpg"]


def test_special_characters_in_names_are_preserved(anyface):
    names = ["=1+1.png", "a [1], b.png", "a 1, b.png", "Алия 写真.PNG", 'q"\n[bold].png']
    for name in names:
        write_image(name)
    assert anyface("predict", *names, "--out", "out", "--csv", "--coco", "--wider")[0] == 0
    assert [record["source"] for record in read_records()] == names
    rows = read_csv_rows("out/predictions.csv")
    assert [row["source"] for row in rows] == ["'=1+1.png", *names[1:]]
    assert len(list_jpegs("out/drawn")) == len(names)


def test_non_utf8_filename_is_accepted(anyface):
    write_image(os.fsdecode(b"in/caf\xe9.png"))
    assert anyface("predict", "in", "--out", "out", "--csv", "--coco", "--wider")[0] == 0
    assert len(read_records()[0]["faces"]) == 1


def test_equal_stems_have_distinct_outputs(anyface):
    for name in ("a/x.png", "b/x.png", "b/x.jpg", "b/X.webp", "b/x-2.png"):
        write_image(name)
    anyface("predict", "a", "*/x.png", "b", "--out", "out", "--crops", "--coco")
    assert len(read_records()) == len(list_jpegs("out/drawn")) == len(list_jpegs("out/crops")) == 5
    coco_results = json.loads(Path("out/coco.json").read_text())
    assert len({coco_result["image_id"] for coco_result in coco_results}) == 5


def test_outputs_in_input_directory_neither_replace_nor_become_inputs(anyface):
    write_image("a.jpg")
    original_bytes = Path("a.jpg").read_bytes()
    for source in (".", ".", "**/*.jpg"):
        assert anyface("predict", source, "--out", ".", "--crops")[0] == 0
        assert len(read_records(".")) == 1
    assert Path("a.jpg").read_bytes() == original_bytes
    status, output = anyface("predict", "drawn", "--out", ".")
    assert status == 1
    assert "Choose another --out" in output
    assert len(read_records(".")) == 1


@pytest.mark.parametrize("name", ["coco.json", "settings.json", "drawn/other.jpg"])
def test_user_file_is_not_replaced(anyface, name):
    write_image("out/a.png")
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).write_text("{}")
    status, output = anyface("predict", "out/a.png", "--out", "out", "--coco")
    assert status == 1 and f"{name} was not written by" in output
    assert Path("out", name).read_text() == "{}"


def test_default_output_directory_is_numbered(anyface):
    write_image("a.png")
    anyface("predict", "a.png")
    anyface("predict", "a.png", "--threshold", "1")
    directories = ("predictions", "predictions-2")
    assert [len(read_records(name)[0]["faces"]) for name in directories] == [1, 0]


@pytest.mark.parametrize("is_version_1", [False, True])
def test_second_run_removes_outputs_of_first(anyface, is_version_1):
    write_image("a.png")
    anyface("predict", "a.png", "--out", "out", "--crops", "--csv", "--coco", "--wider")
    if is_version_1:
        shutil.rmtree("out/.anyface")
        Path("out/settings.json").write_text('{"format": 1, "model": "a", "settings": {}}')
    Path("out/notes.txt").touch()
    assert anyface("predict", "a.png", "--out", "out", "--no-draw")[0] == 0
    assert list_outputs() == ["notes.txt", "predictions.jsonl", "settings.json"]


def test_interrupted_run_preserves_previous_outputs(anyface, monkeypatch):
    def interrupt_run(*arguments):
        records_during_run.append(read_records())
        raise KeyboardInterrupt

    write_image("a.png")
    anyface("predict", "a.png", "--out", "out")
    expected, records_during_run = read_records(), []
    monkeypatch.setattr(PatchBackend, "predict_candidates", interrupt_run)
    assert anyface("predict", "a.png", "--out", "out", "--csv")[0] != 0
    assert records_during_run == [expected] == [read_records()]
    assert list_outputs() == ["drawn", "predictions.jsonl", "settings.json"]


def test_concurrent_run_into_same_directory_is_rejected(anyface):
    write_image("a.png")
    with lock_output_directory(Path("out"), "predict"):
        status, output = anyface("predict", "a.png", "--out", "out")
    assert status == 1 and "is writing to out" in output


def test_many_images_are_drawn_only_on_request(anyface, monkeypatch):
    monkeypatch.setattr(batch_prediction, "MAX_AUTO_DRAWN_IMAGES", 1)
    write_image("in/a.png")
    write_image("in/b.png")
    assert "add --draw" in anyface("predict", "in", "--out", "out")[1]
    assert not Path("out/drawn").exists()
    anyface("predict", "in", "--out", "out", "--draw")
    assert len(list_jpegs("out/drawn")) == 2


def test_symlinked_directories_are_read_once(anyface):
    write_image("target/a.png")
    Path("in").mkdir()
    Path("in/link").symlink_to("../target")
    Path("in/loop").symlink_to(".")
    anyface("predict", "in", "--out", "out")
    assert [record["source"] for record in read_records()] == ["in/link/a.png"]


def test_progress_bar_is_shown_on_terminal(anyface, monkeypatch):
    write_image("in/a.png")
    write_image("in/b.png")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "2/2" in anyface("predict", "in")[1]


@pytest.mark.parametrize("source", ["missing.jpg", "*.jpg", "."])
def test_no_inputs_is_an_error(anyface, source):
    status, output = anyface("predict", source)
    assert status == 1
    assert "No image or video was found" in output
    assert not Path("predictions").exists()


def test_evaluate_reads_coco_and_wider_outputs(anyface):
    entries = []
    for index in range(3):
        name, box = f"event{index % 2}/{index}.png", [20 + 50 * index, 30, 90 + 50 * index, 120]
        write_image(f"in/{name}", boxes=[box])
        record = Record(name, Faces.from_arrays([box], domain="human"))
        entries.append(DatasetEntry("val", record, Path("in", name)))
    write_dataset(Path("patches"), DatasetInfo("patches"), entries)
    anyface("predict", "in", "--out", "out", "--coco", "--wider")
    for predictions_path in ("out/coco.json", "out/wider"):
        status, output = anyface("evaluate", predictions_path, "patches", "--out", "scores")
        assert status == 0, output
        metrics = json.loads(Path("scores/metrics.json").read_text())
        assert metrics["patches/ap50"] == pytest.approx(1)
