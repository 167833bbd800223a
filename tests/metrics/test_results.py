import json
from pathlib import Path

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.metrics.per_image import PER_IMAGE_FILENAME, read_per_image_results
from anyface_pl.metrics.results import Results
from tests.evaluation.dataset_factories import (
    FULL_METADATA,
    evaluate_images,
    write_multitask_dataset,
)

VERSION_1_PATH = Path(__file__).parents[1] / "fixtures/version_1/evaluation/metrics.json"


@pytest.fixture(scope="module")
def multitask_data(tmp_path_factory):
    return write_multitask_dataset(tmp_path_factory.mktemp("multitask"))


@pytest.fixture(scope="module")
def results(multitask_data):
    dataset, images = multitask_data
    return evaluate_images(dataset, FULL_METADATA, images)


def test_results_round_trip_through_metrics_file(results, tmp_path):
    results = Results.merge([results, Results({"cost/macs": 3e9}, lower_is_better={"cost/macs"})])
    results.write(path := tmp_path / "metrics.json", step=7)
    assert Results.read(path) == results
    payload = json.loads(path.read_text())
    assert (payload["step"], payload["protocol"]["toy"]["normaliser"]) == (7, "pupils")
    path.write_text(json.dumps(payload | {"format": 2}))
    with pytest.raises(UserError, match="format version 2"):
        Results.read(path)


def test_version_1_file_has_same_values_and_directions(results):
    version_1_results = Results.read(VERSION_1_PATH)
    assert version_1_results.metrics == pytest.approx(results.metrics, abs=1e-12)
    assert version_1_results.confusion == results.confusion
    assert version_1_results.lower_is_better == results.lower_is_better
    assert version_1_results.protocol["toy"].keys() <= results.protocol["toy"].keys()


def test_stored_statistics_reproduce_metrics_of_resampled_images(multitask_data, results, tmp_path):
    dataset, images = multitask_data
    results.write(tmp_path / "metrics.json")
    per_image = read_per_image_results(tmp_path / PER_IMAGE_FILENAME)["toy"]
    weights = np.random.default_rng(0).integers(3, size=len(images))
    images_by_name = {record.name: (record, detections) for record, detections in images}
    resampled_images = [images_by_name[name] for name in np.repeat(per_image.image_names, weights)]
    expected = evaluate_images(dataset, FULL_METADATA, resampled_images).metrics
    for name in (
        *("ap_easy", "ap_hard", "recall", "mean_iou", "false_positives_per_image", "nme", "auc"),
        *("age_mae", "gender_accuracy", "gender_class_mean", "domain_accuracy", "indoor/nme"),
    ):
        actual = per_image.compute_values(name, weights[None])
        assert actual == pytest.approx([expected[f"toy/{name}"]], abs=1e-6), name
    assert per_image.compute_values("score", weights[None]) is None


def test_truncated_per_image_file_is_reported(results, tmp_path):
    results.write(tmp_path / "metrics.json")
    path = tmp_path / PER_IMAGE_FILENAME
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="is corrupt"):
        read_per_image_results(path)
