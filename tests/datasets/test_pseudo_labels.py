from types import SimpleNamespace

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.pseudo_labels import PseudoLabeler
from anyface_pl.datasets.recipe_loader import load_recipe
from anyface_pl.inference.model_loader import load
from anyface_pl.inference.model_paths import resolve_model_path
from tests.datasets.dataset_factories import (
    EXPORTS_DIRECTORY,
    FACE_BOX,
    FACE_LANDMARKS,
    PreparedDataset,
    write_files,
)

PORTRAIT_DIRECTORY = EXPORTS_DIRECTORY / "yolo_stray_text_file"


@pytest.fixture(scope="module")
def model_path():
    return resolve_model_path(None)


def make_labeler(model_path, predict, fill=()):
    """Return a labeler with the bundled model's metadata and the predictions of `predict`."""
    labeler = PseudoLabeler(model_path, load_recipe("table"), fill=fill)
    labeler.predictor = SimpleNamespace(predict=predict)
    return labeler


def test_model_adds_only_boxes_to_unlabelled_images_by_default(anyface, model_path, tmp_path):
    source = PORTRAIT_DIRECTORY / "images"
    status, _ = anyface("prepare", "images", source, "--out", tmp_path / "a", "--model", model_path)
    dataset, expected = PreparedDataset(tmp_path / "a"), load(model_path).predict(source / "a.jpg")
    assert status == 0 and len(expected) and dataset.faces.boxes.tolist() == expected.boxes.tolist()
    assert dataset.records["a.jpg"].labelled_by == {
        "boxes": f"model anyface_swift ({model_path.name})"
    }
    assert not dataset.faces.attributes and not dataset.info.exhaustive
    assert dataset.info.labels.scheme is None


def test_fill_adds_landmarks_and_attributes_to_source_boxes(anyface, model_path, tmp_path):
    options = ["--out", tmp_path / "a", "--model", model_path, "--fill", "landmarks,attributes"]
    assert anyface("prepare", "yolo", PORTRAIT_DIRECTORY, *options)[0] == 0
    dataset = PreparedDataset(tmp_path / "a")
    assert dataset.get_boxes() == [[60, 50, 136, 140]] and dataset.info.exhaustive
    np.testing.assert_allclose(dataset.faces.landmarks[0, :2], [[82, 79], [114, 81]], atol=10)
    assert dataset.info.labels.scheme.name == "five"
    assert {"age", "gender", "emotion"} == {entry.name for entry in dataset.info.labels.attributes}
    assert dataset.records["images/a.jpg"].labelled_by.keys() == {
        "landmarks",
        "age",
        "gender",
        "emotion",
    }


def test_fill_preserves_source_labels_and_reported_splits(prepare, model_path):
    detections = Faces.from_arrays(
        [FACE_BOX, [0, 0, 40, 40], [160, 0, 200, 40]],
        scores=0.9,
        domain="human",
        landmarks=[FACE_LANDMARKS] * 3,
        attributes={"age": [50.0, 60.0, 70.0]},
    )
    labeler = make_labeler(model_path, lambda image: detections, ["age", "faces"])
    names = [f"{index}.jpg" for index in range(6)]
    rows = [f"{name},50,25,150,75,31\n{name},0,0,38,38," for name in names]
    files = {"labels.csv": "\n".join(["image,x1,y1,x2,y2,age", *rows])}
    dataset = prepare(
        "table", *names, files=files, pseudo_labeler=labeler, labelled_by={"age": "Ann"}
    )
    assert set(dataset.splits.values()) == {"train", "dev", "val"}
    filled_image_count = len(dataset.get_names("train", "dev"))
    assert dataset.notes[Note.MODEL_LABELLED.with_detail("age")] == 2 * filled_image_count
    for name, record in dataset.records.items():
        is_reported = dataset.splits[name] == "val"
        np.testing.assert_array_equal(
            record.faces.age[:, 0], [31, np.nan] if is_reported else [31, 60, 70]
        )
        assert record.labelled_by["age"] == ("Ann" if is_reported else f"Ann and {labeler.name}")
        assert not record.faces.landmark_mask.any()


def test_image_label_is_assigned_to_largest_face_unless_ambiguous(prepare, model_path):
    small_box, large_box = [0, 0, 20, 20], [50, 10, 120, 90]
    boxes = {"1": [small_box, large_box], "2": [], "3": [large_box, [130, 10, 195, 90]]}
    labeler = make_labeler(
        model_path, lambda path: Faces.from_arrays(boxes[path.name[0]], domain="human")
    )
    dataset = prepare("agedb", *(f"{key}_Ann_30_f.jpg" for key in boxes), pseudo_labeler=labeler)
    assert list(dataset.records) == ["1_Ann_30_f.jpg"] and dataset.get_boxes() == [large_box]
    assert dataset.get_labels("age") == [[30, 30]]
    assert (
        dataset.notes[Note.EXCLUDED_NO_DETECTION]
        == dataset.notes[Note.EXCLUDED_AMBIGUOUS_FACE]
        == 1
    )


def test_model_must_provide_domain_and_tasks(model_path):
    with pytest.raises(UserError, match="was not trained on fish faces"):
        PseudoLabeler(model_path, load_recipe("images").model_copy(update={"domain": "fish"}))
    with pytest.raises(UserError, match=r"--fill breed: .* Choose from: faces, landmarks"):
        PseudoLabeler(model_path, load_recipe("images"), fill=["breed"])
    with pytest.raises(UserError, match="does not convert to the dataset's, ibug68"):
        PseudoLabeler(model_path, load_recipe("300w"), fill=["landmarks"])


def test_align_adds_landmarks_and_counts_missed_faces(anyface, tmp_path):
    portrait_bytes = (PORTRAIT_DIRECTORY / "images/a.jpg").read_bytes()
    source = write_files(tmp_path / "source", "bob/1.jpg", files={"ann/1.jpg": portrait_bytes})
    anyface("prepare", "people", source, "--out", tmp_path / "people", "--crops")
    status, output = anyface("align", tmp_path / "people", "--out", tmp_path / "aligned")
    assert status == 0 and "without landmarks: 1." in output
    records = PreparedDataset(tmp_path / "aligned").records.values()
    assert [record.faces.landmark_mask.all() for record in records] == [True, False]
    assert anyface("align", tmp_path / "people", "--out", tmp_path / "people")[0] == 1
