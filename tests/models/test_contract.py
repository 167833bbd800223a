"""Properties that every detector family must have."""

import numpy as np
import pytest
import torch

from anyface_pl.core.boxes import compute_pairwise_iou
from anyface_pl.core.faces import Faces
from anyface_pl.datasets.synthetic import generate_image
from anyface_pl.losses.detection import DetectionLoss
from anyface_pl.losses.targets import MaskedTensor
from anyface_pl.losses.training_step import compute_detection_loss
from anyface_pl.models.checkpoint import load_network
from anyface_pl.models.fusion import fuse_conv_bn
from tests.batch_factories import make_human_faces, make_random_images, make_targets
from tests.model_factories import (
    FAMILIES,
    LABEL_SCHEMA,
    SCORE_LOSSES,
    build_tiny_detector,
    write_tiny_checkpoint,
)

pytestmark = pytest.mark.parametrize("family", FAMILIES)

LANDMARKS = np.array([[18, 20], [30, 20], [24, 26], [19, 33], [29, 33]], np.float32)


def make_partially_labeled_targets():
    landmarks = np.stack([LANDMARKS, LANDMARKS + 22, LANDMARKS])
    landmarks[1, 3:], landmarks[2] = np.nan, np.nan
    attributes = {
        "age": [[30, 30], [np.nan] * 2, [np.nan] * 2],
        "gender": [None, "male", None],
        "emotion": ["sad", None, None],
    }
    boxes = [[10, 10, 38, 40], [34, 32, 60, 62], [12, 8, 40, 42]]
    faces = make_human_faces(boxes, landmarks=landmarks, attributes=attributes)
    return make_targets([faces[:2], faces[2:]])


def compute_gradients(network, loss, images, targets):
    """Return the loss output, and the gradient of every parameter."""
    network.zero_grad()
    loss.zero_grad()
    output = compute_detection_loss(network, loss, images, targets)
    output.total.backward()
    return output, [parameter.grad for parameter in (*network.parameters(), *loss.parameters())]


def build_network_and_loss(family, **loss_options):
    network = build_tiny_detector(family)
    return network, DetectionLoss(network.head, score=SCORE_LOSSES[family], **loss_options)


def test_detector_overfits_small_batch(family):
    samples = [generate_image(np.random.default_rng(seed), ("human", "animal")) for seed in (0, 1)]
    images = torch.from_numpy(np.stack([np.array(image) for image, _ in samples]))
    targets = make_targets([faces for _, faces in samples], (128, 128))
    network, loss = build_network_and_loss(family, gains={"box": 3}, landmarks="smooth_l1")
    optimizer = torch.optim.Adam(network.parameters(), 0.01, foreach=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, 150)
    for _ in range(150):
        compute_gradients(network, loss, images, targets)
        optimizer.step()
        scheduler.step()

    with torch.no_grad():
        outputs = network.eval()(images)
    for image_index, (_, faces) in enumerate(samples):
        predictions = {name: values[image_index].numpy() for name, values in outputs.items()}
        for face, domain_index in zip(faces, (0, 1), strict=True):
            prior_index = predictions["scores"][:, domain_index].argmax()
            assert predictions["scores"][prior_index, domain_index] > 0.3
            assert compute_pairwise_iou(predictions["boxes"][prior_index, None], face.boxes) > 0.7
            assert np.abs(predictions["landmarks"][prior_index] - face.landmarks).mean() < 3
        prior_index = predictions["scores"][:, 0].argmax()
        assert abs(predictions["age"][prior_index] - faces.age[0, 0]) < 6
        for attribute in LABEL_SCHEMA.attributes[1:]:
            predicted_class = attribute.classes[predictions[attribute.name][prior_index].argmax()]
            assert predicted_class == faces.attributes[attribute.name][0]


def test_batch_without_faces_yields_finite_gradient_for_every_parameter(family):
    network, loss = build_network_and_loss(family, weighting="learnt")
    targets = make_targets([Faces.from_arrays()] * 2)
    output, gradients = compute_gradients(network, loss, make_random_images(), targets)
    assert output.terms["score"] > 0
    assert all(value == 0 for name, value in output.terms.items() if name != "score")
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("fill_value", [float("nan"), float("inf"), -1.0, 1e6])
def test_masked_label_values_affect_neither_loss_nor_gradients(family, fill_value):
    def fill_masked_values(labels):
        mask = labels.mask if labels.mask.ndim == labels.values.ndim else labels.mask[..., None]
        value = fill_value if labels.values.is_floating_point() else 99
        return MaskedTensor(labels.values.where(mask, value), labels.mask)

    network, loss = build_network_and_loss(family, weighting="learnt")
    images, targets = make_random_images(), make_partially_labeled_targets()
    filled_targets = targets._replace(
        landmarks=fill_masked_values(targets.landmarks),
        attributes={
            name: fill_masked_values(labels) for name, labels in targets.attributes.items()
        },
    )
    expected, expected_gradients = compute_gradients(network, loss, images, targets)
    actual, actual_gradients = compute_gradients(network, loss, images, filled_targets)
    assert all(value > 0 for value in expected.terms.values())
    assert actual.total == expected.total
    assert all(map(torch.equal, actual_gradients, expected_gradients, strict=True))


def test_unlabeled_task_does_not_affect_training(family):
    targets = make_targets(
        [make_human_faces([[10, 10, 38, 40]]), make_human_faces([[20, 20, 50, 56]])]
    )
    zero_gains = dict.fromkeys(["landmarks", "age", "gender", "emotion"], 0)
    trained_parameters = []
    for gains in ({}, zero_gains):
        network, loss = build_network_and_loss(family, weighting="learnt", gains=gains)
        optimizer = torch.optim.Adam([*network.parameters(), *loss.parameters()], 0.01)
        for _ in range(3):
            output, _ = compute_gradients(network, loss, make_random_images(), targets)
            optimizer.step()
        assert output.weights["age"] == gains.get("age", 1)
        assert output.weights["box"] != 1
        trained_parameters.append(list(network.parameters()))
    assert all(map(torch.equal, *trained_parameters, strict=True))


def test_loss_is_float32_under_autocast(family):
    network, loss = build_network_and_loss(family)
    images, targets = make_random_images(), make_partially_labeled_targets()
    expected, _ = compute_gradients(network, loss, images, targets)
    with torch.autocast("cpu", torch.bfloat16):
        raw, feature_maps = network.forward_raw(images)
        actual = loss(network.head, raw, feature_maps, targets)
    actual.total.backward()
    assert (raw.dtype, actual.total.dtype) == (torch.bfloat16, torch.float32)
    assert actual.total.item() == pytest.approx(expected.total.item(), rel=0.25)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_loaded_and_fused_networks_match_original(family, tmp_path):
    path = write_tiny_checkpoint(tmp_path / "model.ckpt", family)
    state_dict = torch.load(path, weights_only=True)["state_dict"]
    reference = build_tiny_detector(family).eval()
    reference.load_state_dict(
        {key.removeprefix("network."): tensor for key, tensor in state_dict.items()}
    )
    network, metadata = load_network(path)
    images = make_random_images()
    assert metadata.labels == LABEL_SCHEMA
    torch.testing.assert_close(network(images), reference(images), rtol=0, atol=0)
    torch.testing.assert_close(
        fuse_conv_bn(network)(images), reference(images), rtol=1e-2, atol=1e-2
    )


@pytest.mark.parametrize(("height", "width"), [(33, 95), (97, 64), (50, 50)])
def test_odd_and_non_square_images_train_and_predict(family, height, width):
    network, loss = build_network_and_loss(family)
    images = make_random_images(2, (height, width))
    corner_face = make_human_faces([[width - 24, height - 24, width, height]])
    targets = make_targets([corner_face, Faces.from_arrays()], (height, width))
    output, _ = compute_gradients(network, loss, images, targets)
    assert output.positive_counts.sum() > 0 and output.total.isfinite()
    predictions = network.eval()(images)
    assert len({values.shape[:2] for values in predictions.values()}) == 1
    assert predictions["landmarks"].shape[2:] == (5, 2)


def test_candidates_are_rows_above_threshold(family, tmp_path):
    network, _ = load_network(write_tiny_checkpoint(tmp_path / "model.ckpt", family))
    predictions = network(make_random_images())
    max_scores = predictions["scores"][..., [0, 2]].amax(dim=-1)
    threshold = max_scores.flatten().sort().values[-21:-19].mean().item()
    keep_mask = max_scores >= threshold
    candidates = network.predict_candidates(make_random_images(), threshold, [0, 2])
    assert candidates.pop("image").tolist() == keep_mask.nonzero()[:, 0].tolist()
    expected = {name: values[keep_mask] for name, values in predictions.items()}
    torch.testing.assert_close(candidates, expected)
