"""Matching embeddings to enrolled people at a given false-accept rate.

A face is compared with each person's template, the normalized mean of their embeddings. Its best
score must exceed the highest of three bounds:

1. The calibrated similarity for the false-accept rate divided by the number of people.
2. That similarity, raised by as much as the enrolled people resemble each other more than the
   calibration's people did. Impostors usually come from the same population and camera.
3. The highest score that another enrolled person's face reaches against the matched person.
"""

import math
from statistics import NormalDist, linear_regression

import numpy as np

from anyface_pl.identity.embedder import Calibration
from anyface_pl.identity.gallery import EnrolledFaces
from anyface_pl.metrics.verification import interpolate_threshold

_MIN_COMPARISON_COUNT = 10
"""The minimum number of people by which the false-accept rate is divided."""
_SINGLE_FACE_PENALTY = 0.1
"""Subtracted from a single enrolled face's similarity, which is scored besides the template."""
_TAIL_SAMPLE_COUNT = 20
"""The gallery's impostor scores are compared with the calibration at this rank from the top."""
_MAX_TAIL_RATE = 0.1  # The highest rate that a calibration contains.
_MAX_SAMPLED_FACES, _MAX_SAMPLED_PEOPLE = 1000, 500
_TOLERANCE = 1e-5  # Exceeds the rounding error of a float32 cosine.


class Matcher:
    """Names embeddings against one revision of a gallery, which must not be empty.

    Args:
        enrolled: the gallery's faces.
        calibration: the embedder's calibration. Unused with `fixed_similarity`.
        false_accept_rate: the probability that an impostor matches any person.
        fixed_similarity: instead, name the nearest enrolled face if its cosine exceeds this.

    Attributes:
        threshold: the score to exceed, before the bound of the matched person.
        comparison_rate: the false-accept rate of one comparison.
    """

    def __init__(
        self,
        enrolled: EnrolledFaces,
        calibration: Calibration,
        false_accept_rate: float,
        fixed_similarity: float | None = None,
    ) -> None:
        self.enrolled, self._calibration = enrolled, calibration
        self._is_fixed = fixed_similarity is not None
        self._names, self._person_indices = np.unique(enrolled.names, return_inverse=True)
        embedding_sums = np.zeros((len(self._names), enrolled.embeddings.shape[1]), np.float32)
        np.add.at(embedding_sums, self._person_indices, enrolled.embeddings)
        self._templates = embedding_sums / np.linalg.norm(
            embedding_sums, axis=1, keepdims=True
        ).clip(1e-12)
        self.comparison_rate = false_accept_rate / max(len(self._names), _MIN_COMPARISON_COUNT)
        self.threshold = self._compute_threshold() if fixed_similarity is None else fixed_similarity

    def match(self, embedding: np.ndarray) -> tuple[str | None, float]:
        """Identify one face.

        Args:
            embedding: a (D,) unit vector, or the mean of a track's, which averages their scores.

        Returns:
            The person's name, or None without a match; and the cosine to the nearest enrolled face
            of the best-scoring person.
        """
        similarities = (self.enrolled.embeddings @ embedding).clip(-1, 1)
        if self._is_fixed:
            similarity = float(similarities.max())
            nearest_name = self.enrolled.names[similarities.argmax()]
            return nearest_name if similarity > self.threshold else None, similarity
        scores = self._templates @ embedding
        np.maximum.at(scores, self._person_indices, similarities - _SINGLE_FACE_PENALTY)
        person_index = int(scores.argmax())
        person_mask = self._person_indices == person_index
        template_scores = self.enrolled.embeddings @ self._templates[person_index]
        threshold = template_scores[~person_mask].max(initial=self.threshold) + _TOLERANCE
        name = self._names[person_index] if scores[person_index] > threshold else None
        return name, float(similarities[person_mask].max())

    def _compute_threshold(self) -> float:
        """Return the higher of the first two bounds, on a subsample if the gallery is large."""
        face_step = math.ceil(len(self._person_indices) / _MAX_SAMPLED_FACES)
        person_step = math.ceil(len(self._names) / _MAX_SAMPLED_PEOPLE)
        scores = self.enrolled.embeddings[::face_step] @ self._templates[::person_step].T
        face_person_indices = self._person_indices[::face_step, None]
        template_person_indices = np.arange(len(self._names))[::person_step]
        impostor_mask = face_person_indices != template_person_indices
        if len(self._names) > 2:
            # An outlier pair with a very high similarity, such as twins or one person under two
            # names, does not represent impostors. The third bound covers that pair.
            impostor_scores = np.where(impostor_mask, scores, -np.inf)
            row, column = np.unravel_index(impostor_scores.argmax(), scores.shape)
            pair = [face_person_indices[row, 0], template_person_indices[column]]
            pair_mask = np.isin(face_person_indices, pair) & np.isin(template_person_indices, pair)
            threshold = self._shift_calibration(scores[impostor_mask & ~pair_mask])
            if scores[row, column] > threshold:
                return threshold
        return self._shift_calibration(scores[impostor_mask])

    def _shift_calibration(self, impostor_scores: np.ndarray) -> float:
        """Return the calibrated threshold, raised by any excess of `impostor_scores`."""
        threshold = extrapolate_threshold(self._calibration, self.comparison_rate)
        if not len(impostor_scores):
            return threshold
        tail_rate = min(_TAIL_SAMPLE_COUNT / len(impostor_scores), _MAX_TAIL_RATE)
        observed_quantile = float(np.quantile(impostor_scores, 1 - tail_rate))
        excess = observed_quantile - extrapolate_threshold(self._calibration, tail_rate)
        if tail_rate == _MAX_TAIL_RATE:  # A few scores underestimate a tail, but not a mean.
            excess = max(excess, float(impostor_scores.mean()) - _estimate_mean(self._calibration))
        return threshold + max(excess, 0)


def _estimate_mean(calibration: Calibration) -> float:
    """Return the mean of the normal distribution that has the calibration's 10% and 1% points."""
    rates = (0.1, 0.01)
    z_scores = [-NormalDist().inv_cdf(rate) for rate in rates]
    similarities = [interpolate_threshold(calibration, rate) for rate in rates]
    return linear_regression(z_scores, similarities).intercept


def extrapolate_threshold(calibration: Calibration, false_accept_rate: float) -> float:
    """Return the threshold for `false_accept_rate`, extrapolated beyond the calibration."""
    last_rate, last_similarity = calibration[-1]
    if false_accept_rate >= last_rate:
        return interpolate_threshold(calibration, false_accept_rate)
    slope = (last_similarity - interpolate_threshold(calibration, 100 * last_rate)) / 2
    extrapolated_threshold = last_similarity + slope * math.log10(last_rate / false_accept_rate)
    return min(extrapolated_threshold, (1 + last_similarity) / 2)
