import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from anyface_pl.core.faces import Faces
from anyface_pl.metrics.average_precision import AveragePrecision
from tests.metrics.strategies import compute_metric, image_strategy, make_box_grid


def build_coco_index(images):
    annotations = [
        {
            "image_id": image_id,
            "category_id": 1,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "iscrowd": int(face.ignore[0]),
            "score": float(face.scores[0]),
        }
        for image_id, faces in enumerate(images)
        for face in faces
        for x1, y1, x2, y2 in face.boxes.tolist()
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image_id} for image_id in range(len(images))],
        "categories": [{"id": 1}],
        "annotations": [
            annotation | {"id": index} for index, annotation in enumerate(annotations, 1)
        ],
    }
    coco.createIndex()
    return coco


@settings(max_examples=120)
@given(st.lists(image_strategy(), min_size=1, max_size=4))
def test_ap_equals_pycocotools_with_crowds_and_ties(images):
    assume(any((~gt_faces.ignore).any() for gt_faces, _ in images))
    reference = COCOeval(*(build_coco_index(faces) for faces in zip(*images, strict=True)), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    actual = compute_metric(AveragePrecision(), *images)
    assert [actual["ap"], actual["ap50"], actual["ap75"]] == pytest.approx(
        reference.stats[:3], abs=1e-9
    )


def test_thousand_perfect_detections_have_ap_of_one():
    detections = make_box_grid(1000, scores=np.linspace(0.1, 0.9, 1000))
    assert compute_metric(AveragePrecision(), (make_box_grid(1000), detections)) == {
        "ap50": 1,
        "ap": 1,
        "ap75": 1,
    }


def test_non_exhaustive_labels_ignore_background_detections():
    gt_faces = Faces.from_arrays([0, 0, 20, 20])
    with_background = Faces.from_arrays([[50, 50, 70, 70], [0, 0, 20, 20]], scores=[0.9, 0.8])
    with_low_iou_box = Faces.from_arrays([[10, 0, 30, 20], [0, 0, 20, 20]], scores=[0.9, 0.8])
    assert compute_metric(AveragePrecision(), (gt_faces, with_background))["ap50"] == 0.5
    assert (
        compute_metric(AveragePrecision(), (gt_faces, with_background), exhaustive=False)["ap50"]
        == 1
    )
    assert (
        compute_metric(AveragePrecision(), (gt_faces, with_low_iou_box), exhaustive=False)["ap50"]
        == 0.5
    )


def test_approximate_box_and_its_detection_are_excluded():
    gt_faces = Faces.from_arrays([[0, 0, 20, 20], [50, 50, 70, 70]], approximate=[True, False])
    detections = Faces.from_arrays([[8, 0, 28, 20], [50, 50, 70, 70]], scores=[0.9, 0.8])
    assert compute_metric(AveragePrecision(), (gt_faces, detections))["ap"] == 1
    assert compute_metric(AveragePrecision(), (gt_faces[0], detections)) == {}
