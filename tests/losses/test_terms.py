import math
from functools import partial

import pytest
import torch
from torch import nn
from torchvision import ops

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.losses.detection import DetectionLoss
from anyface_pl.losses.iou import compute_ciou_loss, compute_diou_loss, compute_giou_loss
from anyface_pl.losses.terms import compute_wing_loss
from tests.batch_factories import make_human_faces, make_random_images, make_targets
from tests.model_factories import build_tiny_detector

BOXES = [[12, 12, 44, 48]]


def compute_terms(faces, background=True, class_counts=None, **options):
    """Compute each term for raw outputs of zero: age 50, and equally probable classes."""
    network = build_tiny_detector("van_fcos")
    raw, feature_maps = network.forward_raw(make_random_images(1))
    targets = make_targets([faces])
    targets.background[:] = background
    loss = DetectionLoss(network.head, class_counts, **options)
    output = loss(network.head, raw * 0, feature_maps, targets)
    return {name: value.item() for name, value in output.terms.items()}


@pytest.mark.parametrize(
    ("interval", "loss_name", "expected"),
    [([40, 59], "l1", 0), ([60, 69], "l1", 10 / 25), ([0, 0], "squared", (50 / 25) ** 2)],
)
def test_age_loss_is_distance_to_interval(interval, loss_name, expected):
    faces = make_human_faces(BOXES, attributes={"age": [interval]})
    assert compute_terms(faces, age=loss_name)["age"] == pytest.approx(expected)


def test_balanced_attribute_upweights_rare_class():
    faces = make_human_faces(BOXES, attributes={"gender": ["female"]})
    compute_gender_terms = partial(compute_terms, faces, class_counts={"gender": [1, 9]})
    assert compute_gender_terms()["gender"] == pytest.approx(math.log(2))
    assert compute_gender_terms(balanced=["gender"])["gender"] == pytest.approx(5 * math.log(2))


def test_approximate_box_is_not_regression_target():
    terms = compute_terms(
        make_human_faces(BOXES, approximate=True, attributes={"gender": ["male"]})
    )
    assert terms["box"] == terms["centerness"] == 0
    assert terms["gender"] > 0 and compute_terms(make_human_faces(BOXES))["box"] > 0


def test_priors_outside_background_mask_are_not_negatives():
    assert compute_terms(Faces.from_arrays(), background=False)["score"] == 0
    assert compute_terms(make_human_faces(BOXES, ignore=True), background=False)["score"] == 0
    # Only the positives remain, each with a probability of 0.5 in three domains.
    score_loss = compute_terms(make_human_faces(BOXES), background=False)["score"]
    assert score_loss == pytest.approx(3 * math.log(2))


@pytest.mark.parametrize(
    ("key", "loss_names"),
    [
        ("box", ["giou", "diou", "ciou"]),
        ("score", ["bce", "focal", "quality_focal"]),
        ("landmarks", ["wing", "squared", "smooth_l1"]),
    ],
)
def test_each_name_selects_distinct_loss(key, loss_names):
    faces = make_human_faces(BOXES, landmarks=[[[20, 22], [36, 22], [28, 30], [22, 40], [34, 40]]])
    assert len({compute_terms(faces, **{key: name})[key] for name in loss_names}) == len(loss_names)
    with pytest.raises(UserError, match=loss_names[0]):
        compute_terms(faces, **{key: "other"})


@pytest.mark.parametrize(
    ("key", "loss_name", "function"),
    [
        ("box", "giou", ops.generalized_box_iou_loss),
        ("score", "bce", nn.BCEWithLogitsLoss(reduction="none")),
    ],
)
def test_callable_loss_equals_named_loss(key, loss_name, function):
    faces = make_human_faces(BOXES)
    expected = compute_terms(faces, **{key: loss_name})[key]
    assert compute_terms(faces, **{key: function})[key] == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"box": nn.L1Loss()}, {"score": nn.BCEWithLogitsLoss()}])
def test_callable_loss_that_reduces_is_rejected(options):
    with pytest.raises(UserError, match="reduction=none"):
        compute_terms(make_human_faces(BOXES), **options)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (compute_giou_loss, ops.generalized_box_iou_loss),
        (compute_diou_loss, ops.distance_box_iou_loss),
        (compute_ciou_loss, ops.complete_box_iou_loss),
    ],
)
def test_iou_loss_and_gradient_match_torchvision(function, reference):
    corners, sizes = torch.rand(2, 2, 200, 2, generator=torch.Generator().manual_seed(0)) * 30 + 1
    pred_boxes, gt_boxes = torch.cat([corners, corners + sizes], dim=-1)
    pred_boxes = pred_boxes.clone().requires_grad_()
    actual, expected = function(pred_boxes, gt_boxes), reference(pred_boxes, gt_boxes)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), pred_boxes),
        torch.autograd.grad(expected.sum(), pred_boxes),
    )


def test_wing_loss_is_continuous_between_logarithmic_and_linear_parts():
    transition_value = 10 * math.log(6)
    expected = [0, 10 * math.log(2), transition_value, transition_value, transition_value + 3]
    losses = compute_wing_loss(torch.tensor([0, -2, 9.9999, 10, 13]))
    assert losses.tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"gains": {"landmark": 5}}, {"balanced": ["emotions"]}, {"learnt_terms": [["boxes"]]}],
)
def test_misspelled_term_is_rejected(options):
    with pytest.raises(UserError, match=f"loss.{next(iter(options))}="):
        compute_terms(make_human_faces(BOXES), **options)
