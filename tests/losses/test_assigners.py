import math
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.losses.assigners.dynamic import SimOtaAssigner, TaskAlignedAssigner
from anyface_pl.losses.assigners.fcos import FcosAssigner
from anyface_pl.losses.assigners.yolov3 import Yolov3Assigner
from anyface_pl.losses.detection import DetectionLoss
from anyface_pl.losses.matched import Matched
from anyface_pl.models.builder import build_module
from tests.batch_factories import (
    compute_head_outputs,
    make_human_faces,
    make_random_images,
    make_targets,
)
from tests.model_factories import ANCHORS, FAMILIES, build_tiny_detector, make_config

IMAGE_SIZE = (160, 224)
# The strides, the expansion and the range bounds of each FCOS variant.
FCOS_VARIANTS = {
    "ori": ([8, 16, 32, 64, 128], 1, [0, 64, 128, 256, 512, math.inf]),
    "rematch": ([8, 16, 32], 1, [0, 32, 64, math.inf]),
    "quad": ([8, 16, 32], 2, [0, 32, 64, math.inf]),
}


@st.composite
def generate_box(draw, margin=0):
    """Coordinates are multiples of 0.5, so that cell centers fall exactly on edges and bounds."""
    (top, bottom), (left, right) = (
        sorted(
            draw(st.sets(st.integers(-2 * margin, 2 * (length + margin)), min_size=2, max_size=2))
        )
        for length in IMAGE_SIZE
    )
    return [left / 2, top / 2, right / 2, bottom / 2]


@cache
def get_fcos_outputs(variant):
    strides, expansion, _ = FCOS_VARIANTS[variant]
    components = FAMILIES["swift"] | {
        "head": make_config("heads.fcos.FcosHead", expansion=expansion)
    }
    architecture = make_config("detector.Detector", **components, strides=strides)
    network = build_module(architecture, labels=LabelSchema())
    return compute_head_outputs(network, make_random_images(2, IMAGE_SIZE))


@cache
@torch.no_grad()
def get_outputs(family, image_size=IMAGE_SIZE, batch_size=2):
    images = make_random_images(batch_size, image_size)
    return compute_head_outputs(build_tiny_detector(family), images)


def assign_positives(assigner, outputs, targets):
    """Return the assignment without its padding rows."""
    matched = Matched.from_assignment(outputs, targets, assigner(outputs, targets))
    return matched.remove_padding().assignment


def run_reference_algorithm(boxes, strides, expansion, bounds):
    """Algorithm 1 of the VAN-FCOS paper: each positive's distances, by its stride and center."""
    distances_by_prior = {}
    for stride, lower_bound, upper_bound in zip(strides, bounds, bounds[1:], strict=False):
        cell_size = stride / expansion
        for row in range(math.ceil(IMAGE_SIZE[0] / stride) * expansion):
            for column in range(math.ceil(IMAGE_SIZE[1] / stride) * expansion):
                x, y = (column + 0.5) * cell_size, (row + 0.5) * cell_size
                for left, top, right, bottom in boxes:
                    distances = [x - left, y - top, right - x, bottom - y]
                    if min(distances) > 0 and lower_bound < max(distances) <= upper_bound:
                        previous_distances = distances_by_prior.get((cell_size, x, y), distances)
                        distances_by_prior[cell_size, x, y] = list(
                            map(min, previous_distances, distances, strict=True)
                        )
    return distances_by_prior


@pytest.mark.parametrize("variant", FCOS_VARIANTS)
@given(image_boxes=st.lists(st.lists(generate_box(margin=20), max_size=5), min_size=2, max_size=2))
@example(image_boxes=[[], [[-4.5, 0.0, -4.0, 0.5]]])
def test_fcos_assignment_matches_paper_algorithm(variant, image_boxes):
    outputs = get_fcos_outputs(variant)
    targets = make_targets(list(map(make_human_faces, image_boxes)), IMAGE_SIZE)
    assignment = assign_positives(FcosAssigner(), outputs, targets)
    priors, actual = outputs.priors.take(assignment.prior_indices), [{}, {}]
    for image_index, (stride,), (x, y), (left, top, right, bottom) in zip(
        targets.image_indices[assignment.face_indices].tolist(),
        priors.strides.tolist(),
        priors.centres.tolist(),
        assignment.boxes.tolist(),
        strict=True,
    ):
        actual[image_index][stride, x, y] = [x - left, y - top, right - x, bottom - y]
    expected = [run_reference_algorithm(boxes, *FCOS_VARIANTS[variant]) for boxes in image_boxes]
    assert actual == expected
    assert len(assignment.prior_indices) == sum(map(len, actual))


def test_fcos_prior_in_two_boxes_is_assigned_to_smaller_face():
    faces = make_human_faces([[10, 10, 30, 30], [8, 12, 32, 34]])
    outputs, targets = get_fcos_outputs("rematch"), make_targets([faces, faces[:0]], IMAGE_SIZE)
    assignment = assign_positives(FcosAssigner(intersect=False), outputs, targets)
    assert assignment.face_indices.tolist() == [0] * 9
    assert assignment.boxes.unique(dim=0).tolist() == [[10, 10, 30, 30]]


@pytest.mark.parametrize("assigner", [TaskAlignedAssigner(), SimOtaAssigner(), Yolov3Assigner()])
@given(generate_box(), st.lists(generate_box(), max_size=6))
def test_isolated_face_has_positive_and_priors_are_unique(assigner, isolated_box, crowd_boxes):
    outputs = get_outputs("yolov3" if isinstance(assigner, Yolov3Assigner) else "anyface")
    faces = [make_human_faces([isolated_box]), make_human_faces(crowd_boxes)]
    targets = make_targets(faces, IMAGE_SIZE)
    assignment = assign_positives(assigner, outputs, targets)
    image_indices = targets.image_indices[assignment.face_indices]
    positives = list(zip(image_indices.tolist(), assignment.prior_indices.tolist(), strict=True))
    assert 0 in assignment.face_indices
    assert len(set(positives)) == len(positives)
    if assignment.quality is not None:
        assert ((assignment.quality >= 0) & (assignment.quality <= 1)).all()
        assert assignment.face_indices.bincount().max() <= 10


def test_yolov3_assigns_most_similar_anchor_in_center_cell():
    (width, height), x, y = ANCHORS[4], 100, 70
    face = make_human_faces([[x - width / 2, y - height / 2, x + width / 2, y + height / 2]])
    outputs, targets = get_outputs("yolov3"), make_targets([face, face[:0]], IMAGE_SIZE)
    assignment = assign_positives(Yolov3Assigner(), outputs, targets)
    prior = outputs.priors.take(assignment.prior_indices)
    assert prior.centres.tolist() == [[104, 72]] and prior.strides.tolist() == [[16]]
    assert prior.sizes[0].tolist() == pytest.approx(ANCHORS[4])
    assert assignment.ignore_mask[0].sum() > 1 and not assignment.ignore_mask[1].any()


@pytest.mark.parametrize("assigner", [TaskAlignedAssigner(), SimOtaAssigner(), FcosAssigner()])
def test_memory_is_bounded_at_2000_faces(assigner):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 600, (2000, 2))
    faces = make_human_faces(np.hstack([corners, corners + rng.uniform(4, 40, (2000, 1))]))
    outputs, targets = get_outputs("anyface", (640, 640), 1), make_targets([faces], (640, 640))
    with torch.profiler.profile(profile_memory=True) as profile:
        assignment = assigner(outputs, targets)
    largest_allocation = max(event.self_cpu_memory_usage for event in profile.events())
    # One float for each pair of a face and a prior would take 67 MB.
    assert 0 < largest_allocation < 16e6
    assert len(assignment.face_indices[assignment.valid].unique()) > 1000


@pytest.mark.parametrize(
    ("family", "assigner", "options", "message"),
    [
        ("anyface", "anchor", {}, "this head has none"),
        ("yolov3", "range", {}, "offsets are bounded"),
        ("swift", "range", {"bounds": [32]}, "bounds needs 2 values"),
        ("swift", "atss", {}, "Choose from task_aligned"),
        ("swift", "simota", {"top_k": 0}, "loss.assigner_options.top_k=0"),
        ("swift", "simota", {"iou_weight": math.nan}, "loss.assigner_options.iou_weight=nan"),
        ("swift", "simota", {"alpha": 1}, "loss.assigner_options.alpha=1"),
    ],
)
def test_invalid_assigner_is_rejected_with_reason(family, assigner, options, message):
    with pytest.raises(UserError, match=message):
        DetectionLoss(build_tiny_detector(family).head, assigner=assigner, assigner_options=options)
