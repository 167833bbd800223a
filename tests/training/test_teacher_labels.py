from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from anyface_pl import Faces, load
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset
from anyface_pl.training import teacher_labels
from anyface_pl.training.teacher_labels import apply_teacher_labels
from tests.batch_factories import encode_image

FACE_IMAGE = Image.open(Path(__file__).parents[1] / "fixtures/media/astronaut.jpg")


@pytest.fixture(scope="module")
def prediction():
    return load().predict(FACE_IMAGE)[:1]


def write_image_dataset(directory, faces, **info):
    images = {"train": FACE_IMAGE, "dev": ImageOps.invert(FACE_IMAGE).rotate(30)}
    entries = [
        DatasetEntry(
            split, Record(f"{split}.png", faces, *image.size), encode_image(np.asarray(image))
        )
        for split, image in images.items()
    ]
    write_dataset(directory, DatasetInfo(directory.name, **info), entries)


def read_teacher_labeled_faces(root, name):
    mixture = Mixture(str(root), name, seed=0, batch_size=1, exclude_near_duplicates=False)
    original_datasets = mixture.datasets
    apply_teacher_labels(mixture, "anyface_swift")
    ((record, _),) = mixture.datasets[name].read("train")
    return record.faces, original_datasets[name]


def test_unlabeled_image_is_labeled_by_teacher_in_train_split_only(tmp_path, prediction):
    write_image_dataset(tmp_path / "unlabeled", Faces.from_arrays(), exhaustive=False)
    faces, original_dataset = read_teacher_labeled_faces(tmp_path, "unlabeled")
    faces = faces[~faces.ignore]
    np.testing.assert_allclose(faces.boxes, prediction.boxes, atol=0.01)
    np.testing.assert_allclose(faces.attributes["age"], [[prediction.age[0]] * 2], atol=0.01)
    assert not original_dataset.info.exhaustive
    assert not len(next(original_dataset.iter_records("dev")).faces)


def test_labeled_box_is_preserved_and_missing_labels_are_added(tmp_path, prediction):
    boxes = prediction.boxes + 3
    write_image_dataset(tmp_path / "boxes", Faces.from_arrays(boxes, domain="human"))
    faces, _ = read_teacher_labeled_faces(tmp_path, "boxes")
    np.testing.assert_allclose(faces[~faces.ignore].boxes, boxes)
    np.testing.assert_allclose(faces[0].landmarks, prediction.landmarks, atol=0.01)
    assert faces.attributes["gender"][0] == prediction.gender[0]


def test_background_image_has_no_added_face_and_labels_are_cached(tmp_path, monkeypatch):
    write_image_dataset(tmp_path / "background", Faces.from_arrays())
    assert not len(read_teacher_labeled_faces(tmp_path, "background")[0])
    monkeypatch.delattr(teacher_labels, "_predict_train_labels")
    assert not len(read_teacher_labeled_faces(tmp_path, "background")[0])


def test_student_trains_on_unlabeled_images(train, root, tmp_path):
    write_image_dataset(tmp_path / "unlabeled", Faces.from_arrays(), exhaustive=False)
    (tmp_path / "boxes").symlink_to(root / "boxes")
    status, output = train("teacher=anyface_swift", data="unlabeled+boxes:0", root=tmp_path)
    assert status == 0, output
    assert "model-labelled by anyface_swift" in output
    trained_tasks = load(tmp_path / "run").description.trained_tasks
    assert {"boxes", "landmarks", "age", "gender", "emotion"} <= trained_tasks.keys()
