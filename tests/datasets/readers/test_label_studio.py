import json

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from tests.datasets.dataset_factories import FACE_BOX, FACE_LANDMARKS

RECTANGLE = {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0}
ORIGINAL_SIZE = {"original_width": 200, "original_height": 100}


def make_result(region_id, from_name="label", **value):
    return {"id": region_id, "from_name": from_name, "value": value} | ORIGINAL_SIZE


def make_task(name, *annotations):
    data = {"photo_url": f"/data/upload/3/1a2b3c4d-{name}.jpg"}
    return {"id": name, "data": data, "annotations": annotations}


def prepare_tasks(prepare, tasks):
    files = {"project-3-at-2026-01-05.json": json.dumps(tasks)}
    return prepare("label_studio", "images/a.jpg", "images/b.jpg", "images/c.jpg", files=files)


def test_regions_keypoints_and_choices(prepare):
    keypoint_names = ["Right eye", "Left eye", "Nose", "Right mouth", "Left mouth"]
    results = [
        make_result("one", **RECTANGLE),
        make_result("one", labels=["Face"], **RECTANGLE),
        make_result("one", "gender", choices=["Female"], **RECTANGLE),
        make_result("two", x=75, y=25, width=25, height=100, rotation=90, rectanglelabels=["Face"]),
        make_result("three", points=[[25, 50], [50, 25], [75, 75]], polygonlabels=["Face"]),
        make_result("four", x=50, y=50, radiusX=25, radiusY=25, ellipselabels=["Face"]),
        {"type": "relation", "from_id": "one", "to_id": "two"},
    ]
    results += [
        make_result(name, x=x / 2, y=y, width=0.4, keypointlabels=[name]) | {"parentID": "two"}
        for name, (x, y) in zip(keypoint_names, FACE_LANDMARKS, strict=True)
    ]
    dataset = prepare_tasks(prepare, [make_task("a", {"result": results})])
    assert dataset.get_boxes() == [FACE_BOX] * 4
    assert dataset.faces.gender.tolist() == ["female", None, None, None]
    np.testing.assert_allclose(dataset.faces.landmarks[1], FACE_LANDMARKS)
    assert dataset.faces.landmark_mask.sum() == 5


def test_only_latest_submitted_annotation_is_read(prepare):
    result = [make_result("one", rectanglelabels=["Face"], **RECTANGLE)]
    tasks = [
        make_task(
            "a", {"result": result, "updated_at": "2026"}, {"result": [], "updated_at": "2025"}
        ),
        make_task("b", {"result": [], "was_cancelled": True})
        | {"predictions": [{"result": result}]},
        make_task("c", {"result": []}),
    ]
    dataset = prepare_tasks(prepare, tasks)
    face_counts = {name: len(record.faces) for name, record in dataset.records.items()}
    assert face_counts == {"images/a.jpg": 1, "images/c.jpg": 0}


def test_json_min(prepare):
    region = RECTANGLE | ORIGINAL_SIZE | {"rectanglelabels": ["Face"]}
    task = {"image": "/data/local-files/?d=images/a.jpg", "id": 1, "annotation_id": 1}
    dataset = prepare_tasks(prepare, [task | {"label": [region], "emotion": "happy"}])
    assert dataset.get_boxes() == [FACE_BOX] and dataset.get_labels("emotion") == ["happy"]


def test_brush_mask_is_rejected(prepare):
    with pytest.raises(UserError, match="task a, result 1 is a brush mask"):
        prepare_tasks(prepare, [make_task("a", {"result": [make_result("one", rle=[0])]})])
