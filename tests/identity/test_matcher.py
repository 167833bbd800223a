import numpy as np
import pytest

from anyface_pl.identity.gallery import EnrolledFaces
from anyface_pl.identity.matcher import Matcher
from anyface_pl.metrics.verification import calibrate_thresholds, compute_pair_similarities

DIMENSION_COUNT = 128


def normalize_rows(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def sample_embeddings(person_count, seed, group_weight=0.0):
    """Return (people, 3 photos, D) embeddings that share a component of `group_weight`."""
    rng = np.random.default_rng(seed)
    person_centers = rng.normal(size=(person_count, 1, DIMENSION_COUNT)) + group_weight
    return normalize_rows(
        person_centers + 0.6 * rng.normal(size=(person_count, 3, DIMENSION_COUNT))
    )


@pytest.fixture(scope="module")
def calibration():
    embeddings = sample_embeddings(1000, seed=0)[:, 0]
    return calibrate_thresholds(compute_pair_similarities(embeddings, range(1000))[1])


def build_matcher(person_embeddings, calibration, **options):
    """Enroll the first two photos of each person, under their index."""
    names = np.repeat(np.arange(len(person_embeddings)).astype(str), 2).astype(object)
    embeddings = person_embeddings[:, :2].reshape(len(names), -1)
    enrolled = EnrolledFaces(names, embeddings, np.arange(len(names)))
    return Matcher(enrolled, calibration, 0.01, **options)


@pytest.mark.parametrize("person_count", [2, 5, 100])
@pytest.mark.parametrize("group_weight", [0.0, 0.6])
def test_false_accept_rate_is_bounded_in_homogeneous_gallery(
    calibration, person_count, group_weight
):
    false_accepts, true_accepts = [], []
    for seed in range(1, 41, 2):
        person_embeddings = sample_embeddings(person_count, seed, group_weight)
        matcher = build_matcher(person_embeddings, calibration)
        impostor_embeddings = sample_embeddings(100, seed + 1, group_weight)[:, 0]
        false_accepts += [
            matcher.match(embedding)[0] is not None for embedding in impostor_embeddings
        ]
        true_accepts += [
            matcher.match(embedding)[0] == str(index)
            for index, embedding in enumerate(person_embeddings[:, 2])
        ]
    assert np.mean(false_accepts) <= 0.02
    assert np.mean(true_accepts) >= 0.95


def test_threshold_increases_with_gallery_size_beyond_calibration(calibration):
    short_calibration = calibration[:5]
    thresholds = [
        build_matcher(sample_embeddings(person_count, 1), short_calibration).threshold
        for person_count in (1, 100, 2000)
    ]
    assert thresholds[0] + 0.03 < thresholds[1] < thresholds[2] - 0.03


def test_person_under_two_names_is_ambiguous_and_does_not_affect_others(calibration):
    person_embeddings = sample_embeddings(3, 1)
    matcher = build_matcher(person_embeddings[[0, 0, 1, 2]], calibration)
    assert [matcher.match(embedding)[0] for embedding in person_embeddings[:, 2]] == [
        None,
        "2",
        "3",
    ]


def test_fixed_similarity_compares_nearest_face():
    person_embeddings = sample_embeddings(3, 1)
    expected = float((person_embeddings[1, :2] @ person_embeddings[1, 2]).max())
    for offset, name in ((-0.01, "1"), (0.01, None)):
        matcher = build_matcher(person_embeddings, [], fixed_similarity=expected + offset)
        assert matcher.match(person_embeddings[1, 2]) == (name, pytest.approx(expected, abs=1e-5))
