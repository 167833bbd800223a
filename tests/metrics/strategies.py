"""Faces for metric tests. Random boxes lie on a coarse grid, so overlaps and ties are common."""

import numpy as np
from hypothesis import strategies as st

from anyface_pl.core.faces import Faces
from anyface_pl.metrics.matching import Match

box_strategy = st.builds(
    lambda x, y, width, height: [x, y, x + width, y + height],
    *(st.integers(-1, 3), st.integers(0, 2), st.integers(0, 9) | st.just(8), st.integers(7, 9)),
)


@st.composite
def image_strategy(draw):
    """Draw one image's ground-truth faces, a quarter of them ignored, and its detections."""
    labels = draw(st.lists(st.tuples(box_strategy, st.integers(0, 3)), max_size=6))
    predictions = draw(st.lists(st.tuples(box_strategy, st.integers(1, 12)), max_size=9))
    gt_faces = Faces.from_arrays(
        [box for box, _ in labels], ignore=[quartile == 3 for _, quartile in labels]
    )
    detections = Faces.from_arrays(
        [box for box, _ in predictions], scores=[numerator / 16 for _, numerator in predictions]
    )
    return gt_faces, detections


def make_box_grid(face_count, **columns):
    """Return `face_count` disjoint faces of 20 pixels."""
    corners = np.column_stack(np.divmod(np.arange(face_count), 40)) * 30
    return Faces.from_arrays(np.hstack([corners, corners + 20]), **{"domain": "human", **columns})


def compute_metric(metric, *images, **match_options):
    for gt_faces, detections in images:
        metric.update(Match(gt_faces, detections, **match_options))
    return {name: value.item() for name, value in metric.compute().items()}
