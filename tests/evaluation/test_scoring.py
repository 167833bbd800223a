import multiprocessing
import pickle
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from rich.console import Console
from torch import distributed

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import Attribute, LabelSchema
from anyface_pl.evaluation.console_output import render_results
from anyface_pl.evaluation.scoring import SetScorer
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.metrics.average_precision import AveragePrecision
from anyface_pl.metrics.results import Results
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.record import Record, Sample
from tests.batch_factories import encode_image
from tests.evaluation.dataset_factories import (
    FULL_LABELS,
    FULL_METADATA,
    evaluate_images,
    make_metadata,
    write_dataset,
    write_multitask_dataset,
)
from tests.inference.fake_detector import make_patch_predictor
from tests.metrics.strategies import compute_metric, make_box_grid

NO_FACES = Faces.from_arrays()


@pytest.fixture(scope="module")
def multitask_data(tmp_path_factory):
    return write_multitask_dataset(tmp_path_factory.mktemp("multitask"))


def render_text(results, details=True):
    console = Console(width=200)
    with console.capture() as capture:
        console.print(render_results(results, details=details))
    return capture.get()


def compute_standalone_ap(images):
    pairs = [(record.faces, detections) for record, detections in images]
    return compute_metric(AveragePrecision(), *pairs)["ap"]


def run_rank(rank, directory, dataset, images):
    distributed.init_process_group(
        "gloo", f"file://{directory}/rendezvous", timedelta(seconds=120), world_size=2, rank=rank
    )
    interleaved_images, single_rank_images = images[rank::2], images if rank else []
    results = [
        evaluate_images(dataset, FULL_METADATA, local_images)
        for local_images in (interleaved_images, single_rank_images)
    ]
    payload = pickle.dumps((results, compute_standalone_ap(single_rank_images)))
    (directory / f"{rank}.pickle").write_bytes(payload)
    distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore:The ``compute`` method")
def test_distributed_results_equal_single_process_results_with_empty_rank(
    multitask_data, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dataset, images = multitask_data
    context = multiprocessing.get_context("spawn")
    processes = [
        context.Process(target=run_rank, args=(rank, tmp_path, *multitask_data))
        for rank in range(2)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    expected = evaluate_images(dataset, FULL_METADATA, images)
    assert 0 < expected.metrics["toy/ap50"] < 1
    for rank in range(2):
        actual = pickle.loads((tmp_path / f"{rank}.pickle").read_bytes())
        assert actual == ([expected, expected], compute_standalone_ap(images))


def test_subset_and_group_metrics_equal_separate_evaluation(multitask_data):
    dataset, images = multitask_data
    results = evaluate_images(dataset, FULL_METADATA, images)
    for subset, subset_images in {"indoor": images[:8], "light=bright": images[::3]}.items():
        expected = evaluate_images(dataset, FULL_METADATA, subset_images).metrics
        for name in ("ap50", "ap_hard", "nme", "age_mae", "gender_accuracy"):
            assert results.metrics[f"toy/{subset}/{name}"] == expected[f"toy/{name}"]
            assert results.metrics[f"toy/{subset}/{name}"] != results.metrics[f"toy/{name}"]
        assert subset in render_text(results)


def test_only_labeled_and_trained_tasks_are_evaluated(multitask_data, tmp_path):
    dataset, images = multitask_data
    trained_tasks = {"boxes": ["human"], "age": ["human"], "gender": ["cartoon"]}
    metadata = replace(FULL_METADATA, trained_tasks=trained_tasks)
    joined_keys = " ".join(evaluate_images(dataset, metadata, images).metrics)
    assert "age_mae" in joined_keys
    assert not any(substring in joined_keys for substring in ("gender", "nme", "domain"))
    record = Record("a.png", make_box_grid(1))
    box_only_dataset = write_dataset(tmp_path, [record], labels=FULL_LABELS)
    joined_keys = " ".join(
        evaluate_images(box_only_dataset, FULL_METADATA, [(record, images[1][1])]).metrics
    )
    assert not any(substring in joined_keys for substring in ("age_m", "gender", "nme", "ap_hard"))


def test_score_is_one_for_perfect_detections_and_zero_for_none(multitask_data):
    dataset, images = multitask_data
    perfect_images = []
    for record in dataset.iter_records("val"):
        if len(faces := record.faces):
            attributes = faces.attributes | {"age": faces.age[:, 0]}
            scores = np.ones(len(faces), np.float32)
            perfect_images.append((record, replace(faces, scores=scores, attributes=attributes)))
    metrics = evaluate_images(dataset, FULL_METADATA, perfect_images).metrics
    assert metrics["toy/score"] == pytest.approx(1)
    empty_images = [(record, NO_FACES) for record, _ in images]
    metrics = evaluate_images(dataset, FULL_METADATA, empty_images).metrics
    assert (metrics["toy/score"], metrics["toy/age_missed"]) == (0, 1)
    assert np.isfinite(list(metrics.values())).all()


@pytest.mark.parametrize(
    ("missing_count", "image_count", "is_partial"), [(0, 2, False), (5, 2, True), (0, 1, True)]
)
def test_incomplete_split_is_flagged_as_partial(tmp_path, missing_count, image_count, is_partial):
    records = [Record(f"{index}.png", make_box_grid(1)) for index in range(2)]
    dataset = write_dataset(tmp_path, records, missing_count=missing_count, synthetic=True)
    images = [(record, NO_FACES) for record in records[:image_count]]
    results = evaluate_images(dataset, make_metadata(), images)
    text = render_text(results)
    assert results.protocol["toy"]["partial"] is is_partial
    assert (f"part of val, {image_count} of {2 + missing_count} images" in text) is is_partial
    assert "synthetic" in text


def test_training_images_are_excluded_and_counted(tmp_path):
    records = [Record(f"{index}.png", make_box_grid(1)) for index in range(5)]
    train_dataset = write_dataset(tmp_path / "train", records[:3], split="train")
    mixture = Mixture(str(tmp_path / "train"), "dataset", seed=0, batch_size=1)
    metadata = replace(make_metadata(), trained_images=mixture.encode_trained_images())
    dataset = write_dataset(tmp_path / "overlapping", records[1:])
    seen_images = [(record, make_box_grid(1, scores=0.9)) for record in records[:3]]
    images = [*seen_images[1:], *((record, NO_FACES) for record in records[3:])]

    results = evaluate_images(dataset, metadata, images)
    assert results.metrics["toy/ap50"] == 0
    assert [results.protocol["toy"][key] for key in ("images", "seen_images")] == [2, 2]
    assert "2 images were excluded because the model was trained on them" in render_text(results)
    scorer = SetScorer(dataset, "val", metadata)
    scorer.run(make_patch_predictor(), dataset.read("val"))
    assert sorted(row.name for row in scorer.rows) == ["3.png", "4.png"]

    assert evaluate_images(train_dataset, metadata, seen_images, "train").metrics["toy/ap50"] == 1
    seen_dataset = write_dataset(tmp_path / "all_seen", records[:2])
    with pytest.raises(UserError, match="trained on all 2 images"):
        SetScorer(seen_dataset, "val", metadata).check_unseen_images_remain()


def test_dataset_without_faces_reports_false_positives_only(tmp_path):
    records = [Record(f"{index}.png", NO_FACES) for index in range(4)]
    detections = [make_box_grid(2, scores=0.9), make_box_grid(1, scores=0.1), NO_FACES, NO_FACES]
    images = zip(records, detections, strict=True)
    assert evaluate_images(write_dataset(tmp_path, records), make_metadata(), images).metrics == {
        "toy/score": 0.75,
        "toy/false_positives_per_image": 0.5,
        "toy/false_positive_images": 0.25,
    }


@pytest.mark.parametrize("crops", [True, False])
def test_non_exhaustive_dataset_reports_no_false_positives(tmp_path, crops):
    record = Record("a.png", make_box_grid(1, approximate=crops))
    dataset = write_dataset(tmp_path, [record], exhaustive=False, crops=crops)
    images = [(record, make_box_grid(2, scores=[0.6, 0.9]))]
    results = evaluate_images(dataset, make_metadata(), images)
    assert results.metrics.get("toy/ap50") == (None if crops else 1)
    assert not any("false" in key for key in results.metrics)
    assert ("no box AP" if crops else "Not every face is labeled") in render_text(results)


@pytest.mark.parametrize(
    ("protocol", "largest_face", "expected"),
    [(None, None, 40), ("wider", None, None), ("wider", 60, 60)],
)
def test_coarse_pass_is_default_except_on_wider(tmp_path, protocol, largest_face, expected):
    dataset = write_dataset(tmp_path, [Record("a.png", NO_FACES)], protocol=protocol)
    predictor = make_patch_predictor()
    metadata = replace(predictor.description, largest_face=40)
    scorer = SetScorer(dataset, "val", metadata, InferenceConfig(largest_face=largest_face))
    assert scorer.configure_predictor(predictor).config.largest_face == expected


def test_images_of_alternating_shapes_fill_device_batches(tmp_path, monkeypatch):
    predictor, batch_sizes = make_patch_predictor(), []
    predict_candidates = predictor.backend.predict_candidates

    def record_batch_size(images, *arguments):
        batch_sizes.append(len(images))
        return predict_candidates(images, *arguments)

    monkeypatch.setattr(predictor.backend, "predict_candidates", record_batch_size)
    # The predictor runs once its buffer exceeds `batch_pixels / 2`, which is after four images.
    monkeypatch.setattr(predictor.backend, "batch_pixels", 7 * 64 * 32)
    samples = [
        Sample(
            Record(f"{index}.png", NO_FACES, width, height),
            encode_image(np.zeros((height, width, 3), np.uint8)),
        )
        for index, (width, height) in enumerate([(64, 32), (32, 64)] * 4)
    ]
    dataset = write_dataset(tmp_path, [sample.record for sample in samples])
    SetScorer(dataset, "val", predictor.description, InferenceConfig(size=64)).run(
        predictor, samples
    )
    assert batch_sizes == [4, 4]


def test_reset_discards_images_and_every_plot_is_written(multitask_data, tmp_path):
    dataset, images = multitask_data
    scorer = SetScorer(dataset, "val", FULL_METADATA)
    for selected_images in (images[:3], images):
        scorer.reset()
        for record, detections in selected_images:
            scorer.update(record, detections)
    assert scorer.compute() == evaluate_images(dataset, FULL_METADATA, images)
    scorer.plot(tmp_path / "plots")
    assert {path.stem.removeprefix("toy_") for path in (tmp_path / "plots").iterdir()} == {
        "precision_recall",
        "landmark_error",
        "domain_confusion",
        "gender_confusion",
        "false_positives",
    }


def test_user_defined_names_are_not_interpreted_as_markup(tmp_path):
    markup = r"$\bad{$[/b]"
    labels = LabelSchema(attributes=[Attribute("who", classes=[markup])])
    attributes = {"who": [markup]}
    record = Record("a.png", make_box_grid(1, attributes=attributes), groups={"kind": markup})
    dataset = write_dataset(tmp_path, [record], labels=labels)
    scorer = SetScorer(dataset, "val", make_metadata(labels, "who"))
    scorer.update(record, make_box_grid(1, scores=1, attributes=attributes))
    text = render_text(scorer.compute())
    assert f"who_accuracy_of_{markup}" in text and f"kind={markup}" in text
    assert tmp_path / "toy_who_confusion.png" in scorer.plot(tmp_path)


def test_default_table_omits_details_but_includes_missed_fraction():
    metrics = {"a/age_mae": 3.0, "a/age_missed": 0.25, "a/ap75": 0.5, "a/gender_missed": 0.0}
    text = render_text(Results(metrics | {"cost/parameters": 3182045}), details=False)
    assert [key for key in metrics if key[2:] in text] == ["a/age_mae", "a/age_missed"]
    assert "3.18 M parameters" in text and "metrics.json" in text


def test_metric_direction_is_declared_and_independent_of_attribute_name(tmp_path):
    labels = LabelSchema(attributes=[Attribute("hair_loss", "numeric", range=(0, 9))])
    faces = make_box_grid(1, attributes={"hair_loss": [[1, 3]]})
    dataset = write_dataset(tmp_path, [Record("a.png", faces)], labels=labels)
    scorer = SetScorer(dataset, "val", make_metadata(labels, "hair_loss"))
    minimized_keys = ["toy/hair_loss_mae", "toy/x=y/hair_loss_missed", "toy/false_positive_images"]
    maximized_keys = ["toy/ap50", "toy/score", "toy/hair_loss_interval_accuracy_constant"]
    assert [
        key for key in minimized_keys + maximized_keys if scorer.is_lower_better(key)
    ] == minimized_keys
