import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.notes import Note
from tests.datasets.dataset_factories import FACE_BOX, FACE_LANDMARKS, IMAGE_SIZE

BOX_ROW = "0 .5 .5 .5 .5"
NORMALIZED_LANDMARKS = np.divide(FACE_LANDMARKS, IMAGE_SIZE)


def make_label_files(*image_names):
    """Return a label file with FACE_BOX for each image, at the path that Ultralytics expects."""
    return {name.replace("images/", "labels/")[:-3] + "txt": BOX_ROW for name in image_names}


def format_row(*values):
    return " ".join(f"{value:g}" for value in np.concatenate([np.ravel(entry) for entry in values]))


def make_ellipse(vertex_count, center=(0.5, 0.5), radius=0.25):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radius + center


@pytest.mark.parametrize(
    "config",
    [
        "train: images/one\nval: images/two",
        "train: [images/one]\nval:\n  - ./images/two/\ntest:",
        "path: ../datasets/faces\ntrain: images/one\nval: images/two",
        "path: /content/faces\ntrain: images/one\nval: images/two",
        "train: ../images/one\nval: ../images/two\ntest: ../test/images",
        "train: D:\\faces\\images\\one\nval: D:\\faces\\images\\two",
        "train: lists/fit.txt\nval: lists/check.txt",
        "train: images\nval: lists/check.txt",
        "train: images/one\nval: images/two\ntest: images/two",
        "Train: lists/fit.txt\nValidation: lists/check.txt\npath: .",
    ],
)
@pytest.mark.parametrize("source", ["", "data.yaml"])
def test_config_splits_are_honored(prepare, config, source):
    names = ["images/one/a.jpg", "images/one/b.jpg", "images/two/a.jpg"]
    files = make_label_files(*names) | {
        "data.yaml": f"{config}\nnames: [face]",
        "lists/fit.txt": "./images/one/a.jpg\r\n/home/ann/faces/images/one/b.jpg\r\n",
        "lists/check.txt": "data/images/two/a.jpg\n",
    }
    dataset = prepare("yolo", *names, files=files, source=source)
    assert dataset.get_names("val") == names[2:] and dataset.get_names("train", "dev") == names[:2]


def test_config_outside_dataset_directory(prepare):
    names = ["datasets/faces/images/one/a.jpg", "datasets/faces/images/two/b.jpg"]
    config = "path: ../datasets/faces\ntrain: images/one\nval: images/two\nnames: [face]"
    files = make_label_files(*names) | {"project/faces.yaml": config}
    dataset = prepare("yolo", *names, files=files, source="project/faces.yaml")
    assert list(dataset.splits.values()) == ["train", "val"] and len(dataset.get_boxes()) == 2


def test_config_with_val_equal_to_train_produces_disjoint_splits(prepare):
    names = [f"images/{index}.jpg" for index in range(12)]
    files = make_label_files(*names) | {"data.yaml": "train: images\nval: images"}
    assert set(prepare("yolo", *names, files=files).splits.values()) == {"train", "dev", "val"}


def test_config_with_equal_train_and_val_paths_preserves_directory_splits(prepare):
    names = ["images/train/a.jpg", "images/val/b.jpg"]
    files = make_label_files(*names) | {"data.yaml": "names: [face]\rtrain: images\rval: images"}
    assert list(prepare("yolo", *names, files=files).splits.values()) == ["train", "val"]


def test_missing_image_of_val_list_makes_val_partial(prepare):
    names = ["images/a.jpg", "images/b.jpg", "images/c.jpg"]
    files = make_label_files(*names) | {"val.txt": "./images/b.jpg\n./images/c.jpg"}
    val_split = prepare("yolo", *names[:2], files=files, allow_missing=True).shards.get_split("val")
    assert (val_split.image_count, val_split.missing_count) == (1, 1)


def test_other_text_files_of_project_are_skipped(prepare):
    files = make_label_files("images/a.jpg", "runs/detect/predict/images/a.jpg") | {
        "images/a.txt": "A portrait.",
        "test.txt": "hello",
        "scripts/empty.txt": "",
    }
    assert prepare("yolo", "images/a.jpg", files=files).get_boxes() == [FACE_BOX]


def test_unlisted_images_are_excluded_and_missing_val_path_is_rejected(prepare):
    names = ["images/one/a.jpg", "images/two/b.jpg", "images/old/c.jpg"]
    files = make_label_files(*names) | {"data.yaml": "train: images/one\nval: images/two"}
    dataset = prepare("yolo", *names, files=files)
    assert list(dataset.records) == names[:2] and dataset.notes[Note.EXCLUDED_NOT_LISTED] == 1
    with pytest.raises(UserError, match=r"the val path 'images/too' does not exist"):
        prepare("yolo", *names, files=files | {"data.yaml": "train: images/one\nval: images/too"})


@pytest.mark.parametrize("list_name", ["valid.txt", "Validation.txt", "autosplit_val.txt"])
def test_split_lists_without_config_are_honored(prepare, list_name):
    names = [f"images/{index}.jpg" for index in range(4)]
    files = make_label_files(*names) | {list_name: "./images/1.jpg\n./images/2.jpg"}
    assert prepare("yolo", *names, files=files).get_names("val") == names[1:3]


def test_each_export_in_one_source_has_separate_class_names(prepare):
    names = ["one/train/images/a.jpg", "two/train/images/b.jpg"]
    files = make_label_files(*names) | {
        "one/data.yaml": "names: [cat]",
        "two/data.yaml": "names: [man]",
    }
    dataset = prepare("yolo", *names, files=files, classes={"cat": "animal", "man": "human"})
    assert [record.faces.domain[0] for record in dataset.records.values()] == ["animal", "human"]


def test_label_studio_upload_prefix_is_ignored(prepare):
    files = {"labels/1a2b3c4d-my%20face.txt": BOX_ROW, "classes.txt": "face", "notes.json": "{}"}
    assert prepare("label_studio", "images/my face.jpg", files=files).get_boxes() == [FACE_BOX]


@pytest.mark.parametrize("scheme", [None, "none", "five"])
@pytest.mark.parametrize("vertex_count", [3, 4, 7, 8, 40])
def test_polygons_are_converted_to_bounding_boxes(prepare, vertex_count, scheme):
    # Near the center, the first two vertices also make a box that contains all the others.
    polygon = make_ellipse(vertex_count, radius=0.1)
    dataset = prepare("yolo", "a.jpg", files={"a.txt": format_row(0, polygon)}, scheme=scheme)
    expected = np.concatenate([polygon.min(axis=0), polygon.max(axis=0)]) * (IMAGE_SIZE * 2)
    np.testing.assert_allclose(dataset.faces.boxes, [expected], atol=1e-2)
    assert dataset.info.labels.scheme is None


def test_boxes_tracks_and_polygons_of_different_lengths_in_one_file(prepare):
    rows = [
        BOX_ROW,
        f"{BOX_ROW} 12",
        format_row(0, make_ellipse(4)),
        format_row(0, make_ellipse(8)),
    ]
    assert prepare("yolo", "a.jpg", files={"a.txt": "\n".join(rows)}).get_boxes() == [FACE_BOX] * 4


@pytest.mark.parametrize(
    "config", ["", "kpt_shape: [5, {}]", "kpt_shape: [5, {}]\nflip_idx: [0, 1, 2, 3, 4]"]
)
@pytest.mark.parametrize("value_count", [2, 3])
def test_pose_needs_no_options(prepare, config, value_count):
    keypoints = np.column_stack([NORMALIZED_LANDMARKS, np.full(5, 2)])[:, :value_count]
    files = {"a.txt": f"{BOX_ROW} {format_row(keypoints)}"}
    files["data.yaml"] = f"names: [face]\n{config.format(value_count)}"
    faces = prepare("yolo", "a.jpg", files=files).faces
    np.testing.assert_allclose(faces.landmarks, [FACE_LANDMARKS], atol=1e-3)
    assert faces.boxes.tolist() == [FACE_BOX]


@pytest.mark.parametrize(
    "keypoints", [".4 .4 .6 .4 " + "0 0 " * 3, ".4 .4 2 .6 .4 1 " + ".1 .1 0 " * 3]
)
def test_partial_pose_with_class_names_and_background(prepare, keypoints):
    files = {
        "labels/train/a.txt": f"1 .5 .5 .5 .5 {keypoints}",
        "data.yaml": "names: {0: hat, 1: cat}",
        "README.txt": "Hello",
        "train.txt": "images/train/a.jpg",
    }
    names = ["images/train/a.png", "images/train/b.jpg", "images/val/a.jpg"]
    dataset = prepare("yolo", *names, files=files, scheme="five", classes={"cat": "animal"})
    assert list(dataset.records) == names[:2] and dataset.get_boxes() == [FACE_BOX]
    np.testing.assert_allclose(dataset.faces.landmarks[0, :3], [[80, 40], [120, 40], [np.nan] * 2])
    assert dataset.faces.domain[0] == "animal" and dataset.notes[Note.BACKGROUND_UNLABELLED] == 1


@pytest.mark.parametrize(
    "row, config, message",
    [
        ("0 100 50 20 20", "", "fractions"),
        (f"{BOX_ROW} 0.93", "", "Remove scores"),
        (f"{BOX_ROW} .4 .4 .6 .4", "kpt_shape: [5, 2]", "requires 10"),
        ("0 .1 .1 .1 .1 .9 .5 .5 .9 .9 .9 .5 .5 .7 .9", "", "neither clearly a polygon"),
    ],
)
def test_invalid_row_is_rejected_with_its_line(prepare, row, config, message):
    files = {"a.txt": f"{BOX_ROW}\n{row}", "data.yaml": f"names: [face]\n{config}"}
    with pytest.raises(UserError, match=rf"a\.txt, line 2.*{message}"):
        prepare("yolo", "a.jpg", files=files)


def test_anyface_columns(prepare):
    landmarks = ".4 .4 .6 .4 .5 .5 -0.000 -0.002 -1 -1"
    rows = [f"{BOX_ROW} {landmarks} {code % 3} 30 {code}" for code in range(8)]
    rows += [f"{BOX_ROW} {'-1 ' * 10} -1 0.0198 -2", f"1 .5 .5 .5 .5 {'-1 ' * 10} 2 101 7"]
    files = {f"val/labels/{index}.txt": row for index, row in enumerate(rows)}
    dataset = prepare("yolo", *(f"val/images/{index}.jpg" for index in range(10)), files=files)
    emotions = ["angry", "happy", "fear", "sad", "surprise", "disgust", "neutral"]
    assert dataset.get_labels("emotion") == [*emotions, None, None, None]
    assert dataset.get_labels("gender")[:3] == ["female", "male", None]
    assert dataset.get_labels("age")[-3:] == [[30, 30], None, None]
    assert dataset.notes[Note.FRACTIONAL_AGE] == 1
    assert dataset.faces.landmark_mask.tolist() == [[True, True, True, False, False]]
    assert dataset.info.labels.scheme.name == "five"
    assert dataset.info.labels.domains == ["human", "animal"]
