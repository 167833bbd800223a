import numpy as np
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.core.nms import compute_intersection_over_minimum, nms


@given(
    box_count=st.sampled_from([0, 1, 2, 50, 400, 3000]),
    image_size=st.sampled_from([10, 200, 2000]),
    iou_threshold=st.sampled_from([0.0, 0.3, 0.6, 1.0]),
    seed=st.integers(0, 99),
)
def test_nms_matches_torchvision(box_count, image_size, iou_threshold, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, image_size, (box_count, 2))
    boxes = np.hstack([corners, corners + np.exp(rng.uniform(1, 5, (box_count, 2)))])
    scores = rng.random(box_count)
    expected = torchvision.ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores), iou_threshold)
    assert nms(boxes, scores, iou_threshold).tolist() == expected.tolist()


def test_nms_has_no_limit_on_box_count():
    corners = np.mgrid[:200, :200].reshape(2, -1).T * 10.0
    assert len(nms(np.hstack([corners, corners + 9]), np.ones(40_000), 0.4)) == 40_000


def test_intersection_over_minimum_suppresses_contained_box():
    boxes, scores = np.array([[0, 0, 100, 100], [10, 10, 30, 30.0]]), np.array([0.9, 0.8])
    assert nms(boxes, scores, 0.7).tolist() == [0, 1]
    assert nms(boxes, scores, 0.7, compute_intersection_over_minimum).tolist() == [0]
