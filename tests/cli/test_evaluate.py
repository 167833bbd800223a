import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from anyface_pl import load
from anyface_pl.core.faces import Faces
from anyface_pl.evaluation.scoring import SetScorer
from anyface_pl.identity.embedder import load_embedder
from anyface_pl.identity.scoring import compute_calibration
from anyface_pl.inference.model_paths import BUNDLED_DETECTOR_STEM
from anyface_pl.models.checkpoint import load_network, save_network
from anyface_pl.models.crop_networks import DomainClassifierNetwork
from anyface_pl.models.profiling import count_macs_and_parameters
from anyface_pl.shards.record import Record
from anyface_pl.shards.shard_set import ShardSet
from tests.evaluation.dataset_factories import write_dataset
from tests.identity.fake_models import write_identity_dataset, write_onnx_embedder
from tests.metrics.strategies import make_box_grid
from tests.model_factories import write_tiny_checkpoint

# Two of three faces are detected after one false positive, so precision is 2/3 up to recall 2/3.
WIDER_TEXT = "7\n3\n100 100 20 20 0.9\n0 0 20 20 0.8\n0 30 20 20 0.7\n"
AP50 = 2 / 3 * 67 / 101
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/version_1"


class ThirdPartyGate(DomainClassifierNetwork):
    """A class outside the package, which a checkpoint may name only with --trust."""


@pytest.fixture
def run_evaluate(anyface, tmp_path):
    def run_command(model, *options, records=None, **info_fields):
        records = records or [
            Record("images/e/7.png", make_box_grid(2)),
            Record("images/e/8.png", make_box_grid(1)),
        ]
        write_dataset(tmp_path, records, **info_fields)
        output_directory = tmp_path / "out"
        status, output = anyface(
            "evaluate", model, tmp_path / "dataset", "--out", output_directory, *options
        )
        metrics = None if status else json.loads((output_directory / "metrics.json").read_text())
        return metrics, " ".join(output.split())

    return run_command


def write_wider_directory(tmp_path, text=WIDER_TEXT, name="e/7.txt"):
    path = tmp_path / "predictions" / name
    path.parent.mkdir(parents=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "predictions"


def write_coco_results(tmp_path, **image_fields):
    rows = [[float(cell) for cell in line.split()] for line in WIDER_TEXT.splitlines()[2:]]
    results = [{"category_id": 1, "bbox": row[:4], "score": row[4], **image_fields} for row in rows]
    (tmp_path / "coco.json").write_text(json.dumps(results[::-1]))
    return tmp_path / "coco.json"


@pytest.mark.parametrize(
    "text", [WIDER_TEXT, "\ufeff" + WIDER_TEXT.replace(" ", "\t").replace("\n", " \r\n\r\n")]
)
def test_wider_directory_is_evaluated_and_missing_files_are_reported(run_evaluate, tmp_path, text):
    metrics, output = run_evaluate(write_wider_directory(tmp_path, text))
    assert metrics["toy/ap50"] == pytest.approx(AP50)
    assert f"ap50 {AP50:.4f}" in output
    assert "1 of 2 images have no prediction file, such as images/e/8.png" in output
    assert (tmp_path / "out/plots/toy_false_positives.png").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WIDER_TEXT.replace("0.8", "0,8"), "7.txt, line 4: '0 0 20 20 0,8' is not five numbers"),
        (WIDER_TEXT.replace("0.8", "nan"), "7.txt, line 4"),
        (WIDER_TEXT.replace(" 0.7", ""), "7.txt, line 5"),
        (
            WIDER_TEXT.replace("3\n", "4\n", 1),
            "line 2: '4' is not the number of boxes that follow, 3",
        ),
        (WIDER_TEXT[4:], "line 2: '0 0 20 20 0.8' is not a number of boxes"),
        ("", "7.txt ends before"),
        (WIDER_TEXT.encode("utf-16"), "7.txt is not UTF-8"),
    ],
)
def test_invalid_prediction_file_is_rejected_with_line_number(
    run_evaluate, tmp_path, text, message
):
    metrics, output = run_evaluate(write_wider_directory(tmp_path, text))
    assert metrics is None and message in output


@pytest.mark.parametrize(
    "image_fields",
    [
        {"image_id": 7},
        {"image_id": 7.0},
        {"image_id": "e/7"},
        {"image_id": 8, "file_name": "/d/e/7.png"},
    ],
)
def test_coco_results_match_images_by_name(run_evaluate, tmp_path, image_fields):
    assert run_evaluate(write_coco_results(tmp_path, **image_fields))[0][
        "toy/ap50"
    ] == pytest.approx(AP50)


def test_coco_ids_are_resolved_from_dataset_or_annotation_file(run_evaluate, tmp_path):
    results_path = write_coco_results(tmp_path, image_id=1)
    assert "--coco-images" in run_evaluate(results_path)[1]
    (tmp_path / "ids.json").write_text('{"images": [{"id": 1, "file_name": "7.png"}]}')
    metrics, _ = run_evaluate(results_path, "--coco-images", tmp_path / "ids.json")
    assert metrics["toy/ap50"] == pytest.approx(AP50)
    records = [
        Record("0.png", make_box_grid(2), source_id=1),
        Record("1.png", make_box_grid(1), source_id=2),
    ]
    assert run_evaluate(results_path, records=records)[0]["toy/ap50"] == pytest.approx(AP50)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"image_id": 7,\n"bbox": [0, 0', "is not valid JSON: Expecting ',' delimiter: line 2"),
        ('[{"image_id": 7, "bbox": [0, 0, 5, 5], "score": NaN}]', "result 1"),
        ('{"images": []}', "is not COCO results"),
        ('[{"image_id": 7, "bbox": [0, 0, 5, 5]}]', "result 1"),
        ('[{"image_id": 7, "bbox": [0, 0, 5], "score": 1}]', "result 1"),
        ('[{"image_id": "cat", "bbox": [0, 0, 5, 5], "score": 1}]', "none of the split's images"),
    ],
)
def test_invalid_coco_results_are_rejected(run_evaluate, tmp_path, text, message):
    (tmp_path / "coco.json").write_text(text)
    metrics, output = run_evaluate(tmp_path / "coco.json")
    assert metrics is None and message in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", 320], "--size does not apply"),
        (["--split", "test"], "has no 'test' split"),
        (["--normaliser", "box"], "no landmarks in common"),
    ],
)
def test_inapplicable_options_are_rejected(run_evaluate, tmp_path, options, message):
    metrics, output = run_evaluate(write_wider_directory(tmp_path), *options)
    assert metrics is None and message in output


def test_run_directory_is_not_overwritten(run_evaluate, tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("config.yaml", "metrics.json"):
        (tmp_path / "out" / name).write_text("original")
    assert "is a run directory" in run_evaluate(write_wider_directory(tmp_path))[1]
    assert (tmp_path / "out/metrics.json").read_text() == "original"


def test_split_without_labels_is_rejected(run_evaluate, tmp_path):
    records = [Record("e/7.png", Faces.from_arrays())]
    assert (
        "no labels"
        in run_evaluate(write_wider_directory(tmp_path), records=records, exhaustive=False)[1]
    )


def test_ap_against_model_detections_is_one_only_at_same_size(run_evaluate, tmp_path):
    model = write_tiny_checkpoint(tmp_path / "model.ckpt")
    sample = next(write_dataset(tmp_path, [Record("a.png", Faces.from_arrays())]).read("val"))
    faces = load(model, threshold=0.02).predict(sample.image_bytes)
    records = [Record("a.png", Faces.from_arrays(faces.boxes, domain="human"))]
    assert run_evaluate(model, records=records)[0]["toy/ap"] == 1
    metrics, _ = run_evaluate(model, "--size", 64, "--flip", "--scales", "1,2", records=records)
    assert metrics["toy/ap"] < 1
    protocol = metrics["protocol"]["toy"]
    assert [protocol[key] for key in ("size", "flip", "scales")] == [64, True, [1, 2]]


@pytest.mark.parametrize(
    ("info_fields", "options", "expected"),
    [
        ({}, [], ["long", 128, 0.02]),
        ({"protocol": "wider"}, [], ["long", 640, 0.02]),
        ({"protocol": "wider"}, ["--size", 96, "--threshold", 0.3], ["long", 96, 0.3]),
        ({"crops": True}, [], ["crop", 96, 0.02]),
    ],
)
def test_dataset_determines_default_inference_config(
    run_evaluate, tmp_path, info_fields, options, expected
):
    metrics, _ = run_evaluate(
        write_tiny_checkpoint(tmp_path / "model.ckpt"), *options, **info_fields
    )
    assert [metrics["protocol"]["toy"][key] for key in ("resize", "size", "threshold")] == expected


@pytest.mark.parametrize("size", [None, 128])
def test_python_evaluator_equals_command(run_evaluate, tmp_path, size):
    path = write_tiny_checkpoint(tmp_path / "model.ckpt")
    network, metadata = load_network(path)
    save_network(path, network, replace(metadata, largest_face=40))
    metrics, _ = run_evaluate(path, *(["--size", size] if size else []), protocol="wider")
    model, dataset = load(path, **({"size": size} if size else {})), ShardSet(tmp_path / "dataset")
    scorer = SetScorer(dataset, "val", model.description)
    scorer.run(model, dataset.read("val"))
    results = scorer.compute()
    assert results.protocol["toy"] == metrics["protocol"]["toy"]
    assert results.metrics == {key: metrics[key] for key in metrics if key.startswith("toy/")}
    assert [results.protocol["toy"][key] for key in ("size", "largest_face")] == [size or 640, None]


def test_cost_equals_training_profile_and_doubles_with_flip(run_evaluate, tmp_path):
    path = write_tiny_checkpoint(tmp_path / "model.ckpt")
    expected = count_macs_and_parameters(load_network(path)[0], 480, 640)
    metrics, _ = run_evaluate(path, "--flip")
    assert metrics["cost/macs"] == 2 * expected["macs"]
    assert metrics["cost/parameters"] == expected["parameters"]
    assert metrics["cost/latency_ms"] > 0


def test_onnx_cost_is_close_to_checkpoint_cost(run_evaluate):
    network, _ = load_network(BUNDLED_DETECTOR_STEM.with_suffix(".ckpt"))
    expected = count_macs_and_parameters(network, 480, 640)
    metrics, _ = run_evaluate(BUNDLED_DETECTOR_STEM.with_suffix(".onnx"))
    for name in ("macs", "parameters"):
        assert metrics[f"cost/{name}"] == pytest.approx(expected[name], rel=0.03)


def test_third_party_metrics_file_is_not_overwritten(run_evaluate, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/metrics.json").write_text('{"accuracy": 0.9}')
    assert (
        "was not written by `anyface evaluate`" in run_evaluate(write_wider_directory(tmp_path))[1]
    )
    assert (tmp_path / "out/metrics.json").read_text() == '{"accuracy": 0.9}'


def test_version_1_evaluation_is_replaced_with_its_plots(run_evaluate, tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "evaluation", tmp_path / "out")
    (plot_directory := tmp_path / "out/plots").mkdir()
    for name in ("toy_gender_confusion.png", "user_plot.png"):
        (plot_directory / name).write_bytes(b"image")
    assert run_evaluate(write_wider_directory(tmp_path))[0]["toy/ap50"] == pytest.approx(AP50)
    assert {path.stem for path in plot_directory.iterdir()} == {
        "user_plot",
        "toy_precision_recall",
        "toy_false_positives",
    }


def test_failed_evaluation_creates_no_default_directory(anyface, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path, [Record("a.png", make_box_grid(1))])
    assert anyface("evaluate", "missing.ckpt", "dataset")[0] == 1
    assert not list(tmp_path.glob("evaluation*"))


def test_gate_receives_trust_and_device_options(run_evaluate, tmp_path):
    network, metadata = load_network(FIXTURE_DIRECTORY / "checkpoints/gate.ckpt")
    architecture = metadata.architecture | {"_target_": "tests.cli.test_evaluate.ThirdPartyGate"}
    path = tmp_path / "gate.ckpt"
    save_network(path, network, replace(metadata, architecture=architecture))
    records = [Record("a.png", Faces.from_arrays([0, 0, 100, 100], domain="human"))]
    assert "trust" in run_evaluate(path, records=records)[1]
    assert run_evaluate(path, "--trust", "tests", records=records)[0]["toy/faces"] == 1
    metrics, output = run_evaluate(path, "--trust", "tests", "--device", "cuda:99", records=records)
    assert metrics is None and "cuda:99" in output


def test_calibrated_onnx_embedder_is_evaluated(anyface, tmp_path):
    dataset_path = write_identity_dataset(tmp_path / "people", identity_count=4)
    embedder = load_embedder(write_onnx_embedder(tmp_path / "uncalibrated.onnx"))
    calibration = compute_calibration(embedder, [(ShardSet(dataset_path), "dev")])
    embedder.save(tmp_path / "calibrated.onnx", calibration)
    for name, expected_metric in (("uncalibrated", "auc"), ("calibrated", "true_accept_rate")):
        arguments = [tmp_path / f"{name}.onnx", dataset_path, "--out", tmp_path / name]
        status, output = anyface("evaluate", *arguments)
        assert status == 0 and expected_metric in output


def test_python_plug_in_detector_is_evaluated(run_evaluate, tmp_path):
    (tmp_path / "detector.py").write_text(
        "def detect(image, threshold):\n    return {'boxes': [[0, 0, 20, 20]], 'scores': [0.9]}\n"
    )
    metrics, _ = run_evaluate(tmp_path / "detector.py", "--size", 256)
    assert metrics["toy/recall"] == pytest.approx(2 / 3)
    assert "cost/latency_ms" in metrics and "cost/macs" not in metrics
