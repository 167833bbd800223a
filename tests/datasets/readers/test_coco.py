import json

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.notes import Note
from tests.datasets.dataset_factories import FACE_BOX


def make_coco_json(file_names, annotation=None, categories=({"id": 1, "name": "face"},)):
    """Return a COCO file with one annotation, FACE_BOX by default, for each image."""
    annotation = {"bbox": [50, 25, 100, 50]} if annotation is None else annotation
    return json.dumps(
        {
            "images": [{"id": index, "file_name": name} for index, name in enumerate(file_names)],
            "annotations": [
                {"id": index, "image_id": index, "category_id": 1, **annotation}
                for index in range(len(file_names))
            ],
            "categories": list(categories),
        }
    )


def test_keypoints_crowds_and_classes(prepare):
    keypoints = [20, 30, 2, 40, 30, 1, *[0, 0, 0] * 3]
    annotations = [
        {"category_id": 1, "keypoints": keypoints, "attributes": {"gender": "Male"}},
        {"category_id": 1, "iscrowd": 1},
        {"category_id": 2},
    ]
    document = {
        "images": [
            {"id": 7, "file_name": "a.jpg", "width": 200, "height": 100},
            {"id": 8, "file_name": "b.jpg"},
        ],
        "annotations": [entry | {"image_id": 7, "bbox": [10, 20, 40, 50]} for entry in annotations],
        "categories": [{"id": 1, "name": "Face"}, {"id": 2, "name": "car"}],
    }

    def prepare_document(**overrides):
        files = {"annotations/instances_val2017.json": json.dumps(document)}
        return prepare("coco", "val2017/a.jpg", "val2017/b.jpg", files=files, **overrides)

    with pytest.raises(UserError, match="--scheme"):
        prepare_document(classes={"face": "human"})
    with pytest.raises(UserError, match=r"several classes.*--class"):
        prepare_document(scheme="five")
    with pytest.raises(UserError, match="No box has the class fcae"):
        prepare_document(scheme="five", classes={"fcae": "human"})
    dataset = prepare_document(scheme="five", classes={"face": "human"})
    assert dataset.get_boxes() == [[10, 20, 50, 70]] * 2
    assert dataset.notes[Note.BOX_CLASS_DROPPED.with_detail("car")] == 1
    assert dataset.faces.ignore.tolist() == [False, True] and dataset.faces.gender[0] == "male"
    assert dataset.faces.landmark_mask[0].tolist() == [True, True, False, False, False]
    assert [record.source_id for record in dataset.records.values()] == [7, 8]
    assert set(dataset.splits.values()) == {"val"}


def test_file_without_annotations_is_not_background(prepare):
    test_images = {"images": [{"id": 2, "file_name": "b.jpg"}]}
    files = {
        "train.json": make_coco_json(["a.jpg"]),
        "image_info_test.json": json.dumps(test_images),
    }
    files["captions_train.json"] = make_coco_json(["a.jpg"], {"caption": "A face."})
    dataset = prepare("coco", "a.jpg", "b.jpg", files=files)
    assert list(dataset.records) == ["a.jpg"] and dataset.notes[Note.FILE_WITHOUT_ANNOTATIONS] == 2


@pytest.mark.parametrize("source", ["", "annotations/instances_default.json"])
def test_cvat_default_subset(prepare, source):
    files = {"annotations/instances_default.json": make_coco_json(["a.jpg"])}
    assert prepare("coco", "images/default/a.jpg", files=files, source=source).get_boxes() == [
        FACE_BOX
    ]


def test_cvat_subsets_with_equal_file_names(prepare):
    subsets = {"Train": "train", "Validation": "val", "Test": "test"}
    files = {f"annotations/instances_{name}.json": make_coco_json(["0.jpg"]) for name in subsets}
    dataset = prepare("cvat", *(f"images/{name}/0.jpg" for name in subsets), files=files)
    assert dataset.splits == {f"images/{name}/0.jpg": split for name, split in subsets.items()}


def test_roboflow_split_directories(prepare):
    categories = [{"id": 0, "name": "faces"}, {"id": 1, "name": "face"}]
    names = ["train/a_jpg.rf.0a.jpg", "valid/b_jpg.rf.1b.jpg"]
    files = {
        f"{name[:5]}/_annotations.coco.json": make_coco_json([name[6:]], None, categories)
        for name in names
    }
    assert list(prepare("roboflow", *names, files=files).splits.values()) == ["train", "val"]


@pytest.mark.parametrize(
    "file_name",
    [
        "..\\..\\label-studio\\media\\upload\\7\\1a2b3c4d-my face.jpg",
        "/data/upload/7/1a2b3c4d-my%20face.jpg",
        "/data/local-files/?d=photos%5Cmy%20face.jpg",
        "C:\\Users\\ann\\my face.jpg",
        "https://bucket.example/photos/my%20face.jpg?signature=a/b",
    ],
)
def test_server_paths_resolve_by_unique_file_name(prepare, file_name):
    dataset = prepare(
        "coco", "photos/my face.jpg", files={"result.json": make_coco_json([file_name])}
    )
    assert list(dataset.records) == ["photos/my face.jpg"]


@pytest.mark.parametrize(
    "file_name, image_names",
    [
        ("/server/a.jpg", ["x/a.jpg", "y/a.jpg"]),
        ("train/a.jpg", ["val/a.jpg"]),
        ("x/a.jpg", ["x/b.jpg", "y/a.jpg"]),
    ],
)
def test_ambiguous_or_other_image_is_not_substituted(prepare, file_name, image_names):
    with pytest.raises(UserError, match="1 of the 1 images"):
        prepare("coco", *image_names, files={"result.json": make_coco_json([file_name])})


def make_rle():
    """Return the uncompressed run-length encoding of FACE_BOX. Runs follow the columns."""
    return {"size": [100, 200], "counts": [50 * 100 + 25, *[50, 50] * 99, 50, 25 + 50 * 100]}


@pytest.mark.parametrize(
    "annotation",
    [
        {"segmentation": [[50, 50, 100, 25, 120, 50], [130, 50, 150, 50, 140, 75]], "bbox": []},
        {"segmentation": make_rle()},
        {"segmentation": make_rle(), "iscrowd": 1, "attributes": {"occluded": False}},
        {"bbox": [75, 0, 50, 100], "attributes": {"occluded": False, "rotation": 90.0}},
    ],
    ids=["polygons", "mask", "cvat mask", "cvat rotation"],
)
def test_regions_are_converted_to_bounding_boxes(prepare, annotation):
    faces = prepare("coco", "a.jpg", files={"a.json": make_coco_json(["a.jpg"], annotation)}).faces
    np.testing.assert_allclose(faces.boxes, [FACE_BOX], atol=1e-3)
    assert not faces.ignore.any()
