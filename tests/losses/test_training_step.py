"""The training step has static shapes, and padding and compilation do not change its result."""

import numpy as np
import pytest
import torch
from torch import nn

from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.losses.assigners.base import Assigner, Assignment
from anyface_pl.losses.detection import DetectionLoss
from anyface_pl.losses.padding import pad_crops, pad_targets
from anyface_pl.losses.targets import Targets
from anyface_pl.losses.training_step import compute_detection_loss
from anyface_pl.models.heads.base import compute_ltrb_distances
from tests.batch_factories import make_human_faces, make_random_images, make_targets
from tests.model_factories import ARCHITECTURES, LABEL_SCHEMA, SCORE_LOSSES, build_tiny_detector
from tests.training.synchronization_recorder import HostSynchronizationRecorder

CROP_SIZE = 48


def make_random_faces(face_count):
    rng = np.random.default_rng(face_count)
    corners, sizes = rng.uniform(0, 24, (face_count, 2)), rng.uniform(4, 40, (face_count, 2))
    return make_human_faces(
        np.hstack([corners, corners + sizes]),
        landmarks=corners[:, None] + sizes[:, None] * rng.random((face_count, 5, 2)),
        attributes={"age": np.full((face_count, 2), 30.0), "gender": ["male"] * face_count},
    )


def make_batch(network, face_count, *, padded=False):
    """Return the arguments of `compute_detection_loss` after the network and the loss."""
    faces = [make_random_faces(face_count), make_random_faces(face_count // 2)]
    labels = LabelSchema(LABEL_SCHEMA.domains) if network.analyser else LABEL_SCHEMA
    targets = make_targets(faces, labels=labels)
    batch = (make_random_images(), pad_targets(targets) if padded else targets)
    if not network.analyser:
        return batch
    crop_count = 5 + face_count % 7
    crop_faces, background = [make_random_faces(1)] * crop_count, np.zeros((crop_count, 1, 1), bool)
    crops = make_random_images(crop_count, (CROP_SIZE, CROP_SIZE))
    crop_targets = Targets.collate(crop_faces, background, CROP_SIZE, LABEL_SCHEMA)
    return (*batch, *(pad_crops(crops, crop_targets) if padded else (crops, crop_targets)))


def build_network_and_loss(family, **loss_options):
    network = build_tiny_detector(family)
    analyser_head = network.analyser.head if network.analyser else None
    loss_options = {"score": SCORE_LOSSES.get(family, "bce"), "weighting": "learnt"} | loss_options
    return network, DetectionLoss(network.head, None, analyser_head, **loss_options)


def run_step(network, loss, batch, function=compute_detection_loss):
    """Return the loss output and the gradients."""
    output = function(network, loss, *batch)
    return output, torch.autograd.grad(output.total, [*network.parameters(), *loss.parameters()])


def assert_steps_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("family", ARCHITECTURES)
def test_step_never_synchronizes_with_host(family, padded):
    network, loss = build_network_and_loss(family)
    batch = make_batch(network, 9, padded=padded)
    with HostSynchronizationRecorder() as recorder:
        run_step(network, loss, batch)
    assert recorder.operation_names == []


@pytest.mark.parametrize("face_count", [0, 9])
@pytest.mark.parametrize("family", ARCHITECTURES)
def test_padding_changes_neither_loss_nor_gradients_nor_statistics(family, face_count):
    step_results = []
    for padded in (True, False):
        network, loss = build_network_and_loss(family)
        step_result = run_step(network, loss, make_batch(network, face_count, padded=padded))
        step_results.append((step_result, list(network.buffers())))
    assert_steps_close(*step_results)


def test_bucket_sizes_are_geometric():
    network = build_tiny_detector("swift")
    batches = [make_batch(network, face_count, padded=True) for face_count in (0, 85, 86, 400)]
    assert [len(targets.boxes) for _, targets in batches] == [128, 128, 512, 2048]


@pytest.mark.parametrize("family", ["anyface", "yolov3", "van_fcos", "two_stages"])
def test_step_compiles_once_to_one_graph_that_matches_eager(family):
    graphs = []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled_step = torch.compile(
        compute_detection_loss, fullgraph=True, dynamic=False, backend=record_graph
    )
    network, loss = build_network_and_loss(family)
    for face_count in (9, 0, 40):
        actual = run_step(
            network, loss, make_batch(network, face_count, padded=True), compiled_step
        )
        assert_steps_close(actual, run_step(network, loss, make_batch(network, face_count)))
    assert len(graphs) == 1


class UnmaskedTerm(nn.Module):
    """A term that counts its rows, and would be wrong if it received padding."""

    def __init__(self, head):
        super().__init__()

    def forward(self, matched):
        row_count = torch.tensor(float(len(matched.raw) + len(matched.targets.boxes)))
        return matched.raw.square().sum(), row_count


class FirstPriorsAssigner(Assigner):
    """An assigner that would make padding faces positives."""

    def __call__(self, outputs, targets):
        face_indices = torch.arange(len(targets.boxes))
        return Assignment(face_indices, face_indices, targets.boxes)


def test_custom_term_receives_no_padding():
    network, loss = build_network_and_loss("swift", terms={"unmasked": UnmaskedTerm})
    term_inputs = []
    loss.terms[-1].register_forward_pre_hook(lambda _, arguments: term_inputs.extend(arguments))
    output, _ = run_step(network, loss, make_batch(network, 9, padded=True))
    assert len(term_inputs[0].raw) == output.positive_counts.sum() > 0
    assert len(term_inputs[0].targets.boxes) == 9 + 4


def test_custom_assigner_receives_no_padding():
    network, loss = build_network_and_loss("swift", assigner=FirstPriorsAssigner())
    output, _ = run_step(network, loss, make_batch(network, 9, padded=True))
    assert output.positive_counts.sum() == 9 + 4


def test_head_term_that_is_undefined_outside_box_is_finite_with_padding():
    def compute_log_distances(raw, priors, gt_boxes):
        distances = compute_ltrb_distances(priors.centres, gt_boxes)
        return {"centerness": (raw[:, 3:7] - distances.log()).square().sum(dim=1)}

    network, loss = build_network_and_loss("van_fcos")
    network.head.own_terms = compute_log_distances
    output, gradients = run_step(network, loss, make_batch(network, 9, padded=True))
    assert output.terms["centerness"] > 0
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_priors_cached_in_inference_mode_do_not_break_training():
    network, loss = build_network_and_loss("swift")
    batch = make_batch(network, 9)
    with torch.inference_mode():
        expected = compute_detection_loss(network, loss, *batch)
    assert run_step(network, loss, batch)[0].total == expected.total
