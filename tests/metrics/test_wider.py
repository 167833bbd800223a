import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat

from anyface_pl.core.faces import Faces
from anyface_pl.evaluation.prediction_files.wider import read_wider_directory
from anyface_pl.metrics.matching import Match
from anyface_pl.metrics.wider import SUBSETS, WiderAveragePrecision
from anyface_pl.shards.record import Record
from tests.metrics.strategies import image_strategy, make_box_grid


def compute_wider_ap(images):
    metric = WiderAveragePrecision()
    for gt_faces, detections, subsets in images:
        metric.update(Match(gt_faces, detections, face_subsets=subsets))
    return {name: value.item() for name, value in metric.compute().items()}


def compute_inclusive_iou(box, other_box):
    width = min(box[2], other_box[2]) - max(box[0], other_box[0]) + 1
    height = min(box[3], other_box[3]) - max(box[1], other_box[1]) + 1
    intersection = max(width, 0) * max(height, 0)
    areas = [(x2 - x1 + 1) * (y2 - y1 + 1) for x1, y1, x2, y2 in (box, other_box)]
    return intersection / (sum(areas) - intersection)


def compute_reference_ap(images, subset):
    scores = [score for _, detections, _ in images for score in detections.scores.tolist()]
    outcomes = []
    for gt_faces, detections, subsets in images:
        matched_indices = set()
        rows = zip(detections.scores.tolist(), detections.boxes.tolist(), strict=True)
        for score, box in sorted(rows, key=lambda row: -row[0]):
            score_range = max(scores) - min(scores)
            score = (score - min(scores)) / score_range if score_range else 1
            ious = [compute_inclusive_iou(box, gt_box) for gt_box in gt_faces.boxes.tolist()]
            if max(ious, default=0) < 0.5:
                outcomes.append((score, False))
            elif (best_index := ious.index(max(ious))) in subsets[subset]:
                outcomes.append((score, best_index not in matched_indices))
                matched_indices.add(best_index)
    face_count, curve = sum(len(subsets[subset]) for *_, subsets in images), []
    for step in range(1, 1001):
        true_positive_flags = [
            is_true_positive for score, is_true_positive in outcomes if score >= 1 - step / 1000
        ]
        curve.append(
            (
                sum(true_positive_flags) / face_count,
                sum(true_positive_flags) / max(len(true_positive_flags), 1),
            )
        )
    area, previous_recall = 0, 0
    for index, (recall, _) in enumerate(curve):
        if recall > previous_recall:
            area += (recall - previous_recall) * max(precision for _, precision in curve[index:])
            previous_recall = recall
    return area


@st.composite
def wider_image_strategy(draw):
    gt_faces, detections = draw(image_strategy())
    subsets = {
        name: [index for index in range(len(gt_faces)) if draw(st.booleans())] for name in SUBSETS
    }
    return gt_faces, detections, subsets


@settings(max_examples=100)
@given(st.lists(wider_image_strategy(), min_size=1, max_size=4))
def test_ap_equals_reference_implementation(images):
    nonempty_subsets = [name for name in SUBSETS if any(subsets[name] for *_, subsets in images)]
    expected = {f"ap_{name}": compute_reference_ap(images, name) for name in nonempty_subsets}
    assert compute_wider_ap(images) == pytest.approx(expected)


def test_thousand_perfect_detections_have_ap_of_one():
    detections = make_box_grid(1000, scores=np.linspace(0.1, 0.9, 1000))
    subsets = {"easy": range(10), "medium": range(500), "hard": range(1000)}
    metrics = compute_wider_ap([(make_box_grid(1000), detections, subsets)])
    assert list(metrics.values()) == pytest.approx([1, 1, 1])


def test_ap_equals_reference_evaluator_on_full_val_split(samples):
    directory = samples / "wider/eval_tools/ground_truth"
    ground_truth = loadmat(directory / "wider_face_val.mat")
    subset_lists = {
        name: loadmat(directory / f"wider_{name}_val.mat")["gt_list"] for name in SUBSETS
    }
    records = []
    events = zip(ground_truth["file_list"], ground_truth["face_bbx_list"], strict=True)
    for event_index, (stems, boxes) in enumerate(events):
        for index, (stem, xywh) in enumerate(zip(stems[0][:, 0], boxes[0][:, 0], strict=True)):
            top_left, size = np.hsplit(xywh.astype(float).reshape(-1, 4), 2)
            subsets = {
                name: [int(number) - 1 for number in index_lists[event_index, 0][index, 0].ravel()]
                for name, index_lists in subset_lists.items()
            }
            faces = Faces.from_arrays(np.hstack([top_left, top_left + size]))
            records.append(Record(f"{stem[0]}.jpg", faces, face_subsets=subsets))
    predictions = read_wider_directory(samples / "wider/predictions/yolov7-tiny-leak", records)
    metrics = compute_wider_ap(
        (record.faces, predictions.read_faces(record.name), record.face_subsets)
        for record in records
    )
    assert (len(records), predictions.notes) == (3226, [])
    assert [round(value, 6) for value in metrics.values()] == [0.932493, 0.912794, 0.829721]
