import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from anyface_pl.core.faces import Faces
from anyface_pl.report.comparison import pair_datasets
from anyface_pl.report.run_loader import load_run
from anyface_pl.shards.record import Record
from tests.evaluation.dataset_factories import evaluate_images, make_metadata, write_dataset

SMALL_BOX, LARGE_BOX, BACKGROUND_BOX = [0, 0, 10, 10], [50, 50, 150, 150], [200, 200, 220, 220]
SHIFTED_BOX = [100, 50, 200, 150]
RECORDS = [
    Record(
        f"{index}.png", Faces.from_arrays([SMALL_BOX, LARGE_BOX]), face_subsets={"blur=heavy": [0]}
    )
    for index in range(4)
]


@pytest.fixture
def write_evaluation(tmp_path):
    """Writes an evaluation from each image's boxes, with scores in descending order."""
    dataset = write_dataset(tmp_path, RECORDS)

    def write_results(name, boxes_by_image, dataset=dataset, split="val"):
        images = [
            (record, Faces.from_arrays(boxes, scores=0.9 - np.arange(len(boxes)) / 10))
            for record, boxes in zip(RECORDS, boxes_by_image, strict=False)
        ]
        results = evaluate_images(dataset, make_metadata(), images, split)
        results.write(tmp_path / name / "metrics.json")
        return tmp_path / name

    return write_results


@pytest.fixture
def run_compare(anyface, tmp_path):
    def run_command(*arguments):
        status, output = anyface("compare", *arguments, "--out", tmp_path / "out")
        assert status == 0, output
        payload = json.loads((tmp_path / "out/comparison.json").read_text())
        return payload["datasets"]["toy"], output

    return run_command


def test_fixed_and_broken_faces_by_size_and_flag(write_evaluation, run_compare, tmp_path):
    result_a = write_evaluation("a", [[LARGE_BOX]] * 4)
    result_b = write_evaluation("b", [[SMALL_BOX, LARGE_BOX]] * 2 + [[SMALL_BOX], [LARGE_BOX]])
    payload, _ = run_compare(result_a, result_b)
    counts_by_slice = {
        name: [face_slice[key] for key in ("face_count", "fixed_count", "broken_count")]
        for name, face_slice in payload["faces"].items()
    }
    assert counts_by_slice == {
        "all": [8, 3, 1],
        "size=under_16px": [4, 3, 0],
        "size=96_to_256px": [4, 0, 1],
        "blur=none": [4, 0, 1],
        "blur=heavy": [4, 3, 0],
    }
    recall = payload["metrics"]["recall"]
    assert (recall["a"], recall["b"]) == (0.5, 0.75)
    # The percentiles of 0.25 +- 0.25 are widened by Student's t for four images.
    margin = 0.25 * 3.182446 / 1.959964 * (4 / 3) ** 0.5
    for interval in (recall["interval"], payload["faces"]["all"]["recall"]["interval"]):
        assert interval == pytest.approx([0.25 - margin, 0.25 + margin])
    fixed_width, broken_width = (
        Image.open(tmp_path / f"out/toy_{outcome}.png").width for outcome in ("fixed", "broken")
    )
    assert round(fixed_width / broken_width) == 3


@pytest.mark.parametrize(
    ("error_type", "boxes", "expected_ap"),
    [
        ("missed", [LARGE_BOX], 51 / 101),
        ("localization", [SMALL_BOX, SHIFTED_BOX], 51 / 101),
        ("duplicate", [LARGE_BOX, LARGE_BOX, SMALL_BOX], (51 + 50 * 2 / 3) / 101),
        ("background", [BACKGROUND_BOX, LARGE_BOX, SMALL_BOX], 2 / 3),
    ],
)
def test_lost_ap_is_attributed_to_its_error_type(write_evaluation, error_type, boxes, expected_ap):
    run = load_run(write_evaluation("a", [boxes] * 4))
    assert run.metrics["toy/ap50"] == pytest.approx(expected_ap)
    losses = pair_datasets(run, run)[0].model_a.compute_ap_losses()
    assert losses == pytest.approx(dict.fromkeys(losses, 0) | {error_type: 1 - expected_ap})


def test_recall_gain_from_lower_threshold_is_zero_at_equal_false_positives(write_evaluation):
    result_a = load_run(write_evaluation("a", [[LARGE_BOX]] * 4))
    result_b = load_run(write_evaluation("b", [[LARGE_BOX, BACKGROUND_BOX, SMALL_BOX]] * 4))
    (comparison,) = pair_datasets(result_a, result_b)
    assert comparison.compare_face_slices()["all"].fixed_count == 4
    assert comparison.compare_at_equal_false_positives() == pytest.approx((0.9, 0, 0))
    assert pair_datasets(result_b, result_b)[0].compare_at_equal_false_positives() == pytest.approx(
        (0.7, 0, 0)
    )


def test_only_shared_images_are_compared(write_evaluation, run_compare):
    result_a = write_evaluation("a", [[], [], [LARGE_BOX], [LARGE_BOX]])
    payload, output = run_compare(result_a, write_evaluation("b", [[LARGE_BOX], []]))
    assert (payload["images"], payload["faces"]["all"]["face_count"]) == (2, 4)
    assert [payload["metrics"]["recall"][model] for model in "ab"] == [0, 0.25]
    assert "on the shared images" in output


def test_moved_dataset_is_needed_only_for_grids(write_evaluation, run_compare, tmp_path):
    paths = write_evaluation("a", [[]] * 4), write_evaluation("b", [[LARGE_BOX]] * 4)
    shutil.move(tmp_path / "dataset", tmp_path / "moved")
    payload, output = run_compare(*paths)
    assert payload["faces"]["all"]["fixed_count"] == 4 and "Pass it as --shards" in output
    run_compare(*paths, "--shards", tmp_path / "moved")
    assert (tmp_path / "out/toy_fixed.png").exists()


def test_incomparable_results_are_rejected(anyface, write_evaluation, tmp_path):
    result_a = write_evaluation("a", [[]] * 4)
    dev_dataset = write_dataset(tmp_path / "other", RECORDS, split="dev")
    version_1_evaluation = Path(__file__).parents[1] / "fixtures/version_1/evaluation"
    for path, message in (
        (write_evaluation("dev", [[]] * 4, dev_dataset, "dev"), "Evaluate both on the same split"),
        (version_1_evaluation, "has no per-image results"),
        (tmp_path, "is not one run or evaluation"),
    ):
        status, output = anyface("compare", result_a, path, "--out", tmp_path / "out")
        assert status == 1 and message in output
