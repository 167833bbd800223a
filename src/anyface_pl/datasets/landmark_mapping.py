"""Mapping of a source's keypoints to the dataset's landmark scheme."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.landmark_schemes import FIVE, SCHEMES, LandmarkScheme
from anyface_pl.datasets import five_landmarks
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.recipe import Recipe
from anyface_pl.datasets.source_item import Keypoints, SourceItem, stack_landmarks
from anyface_pl.shards.preparation_log import PreparationLog

_GEOMETRY_SAMPLE_SIZE = 1000
_MAX_IMPLAUSIBLE_FRACTION = 0.75
_NUMBERED_NAME = re.compile(r"(\D*)(\d+)")
_ORDER_REMEDY = (
    "Pass --scheme with --keypoints, which lists the source's keypoint names or zero-based "
    "indices in the scheme's order (for `five`: image-left eye, image-right eye, nose, image-left "
    "mouth corner, image-right mouth corner), or drop the keypoints with --scheme none."
)


class LandmarkMapper:
    """Reorders keypoints by their declared names or flip order, and checks the result.

    Call `map_landmarks` and `sample_geometry` for each item, and then `validate_geometry`.
    """

    def __init__(self, recipe: Recipe, log: PreparationLog) -> None:
        self._recipe, self._log = recipe, log
        self._geometry_votes = Counter[float]()
        self._first_five_location = ""
        self._has_unverified_five = False

    def map_landmarks(
        self, item: SourceItem, keep_indices: np.ndarray
    ) -> tuple[np.ndarray, LandmarkScheme | None]:
        """Return the landmarks of the faces at `keep_indices`, and their scheme.

        Returns:
            (M, K, 2) landmarks in the source's units. K is 0, and the scheme is None, if no face
            has landmarks or the recipe drops them.
        """
        no_landmarks = np.empty((len(keep_indices), 0, 2), np.float32), None
        if self._recipe.scheme == "none":
            return no_landmarks
        scheme = self._recipe.landmark_scheme or item.scheme
        keypoints = item.keypoints
        if not keypoints and self._recipe.keypoints:
            keypoints = [Keypoints(points) for points in item.faces.landmarks]
        if keypoints:
            mapped_landmarks = [
                self._map_face(keypoints[index], scheme, item) for index in keep_indices
            ]
            landmarks = stack_landmarks(mapped_landmarks, item.location)
            scheme = scheme or FIVE
        else:
            landmarks = item.faces.landmarks[keep_indices]
        if np.isnan(landmarks).all():
            return no_landmarks
        _check_landmark_count(landmarks.shape[1], scheme, item.location)
        return landmarks, scheme

    def sample_geometry(self, landmarks: np.ndarray, location: str) -> None:
        """Record whether one image's (N, 5, 2) landmarks, in pixels, have a face's geometry."""
        if self._geometry_votes[1] + self._geometry_votes[-1] < _GEOMETRY_SAMPLE_SIZE:
            self._geometry_votes.update(five_landmarks.score_face_geometry(landmarks).tolist())
            self._first_five_location = self._first_five_location or location

    def validate_geometry(self) -> None:
        """Raise if the sampled geometry contradicts the landmark order of the scheme `five`."""
        plausible_count, implausible_count = self._geometry_votes[1], self._geometry_votes[-1]
        sample_count = plausible_count + implausible_count
        is_unconfirmed = self._has_unverified_five and plausible_count <= implausible_count
        if is_unconfirmed or implausible_count > _MAX_IMPLAUSIBLE_FRACTION * sample_count:
            evidence = f"only {plausible_count:,} of {sample_count:,} sampled faces show the order"
            raise UserError(
                f"{self._first_five_location}: the five keypoints cannot be read as the scheme "
                f"`five`, because {evidence} eyes, nose, mouth corners. {_ORDER_REMEDY}"
            )
        if self._has_unverified_five:
            self._log.record_remark(Note.SCHEME_INFERRED)

    def _map_face(
        self, keypoints: Keypoints | None, scheme: LandmarkScheme | None, item: SourceItem
    ) -> np.ndarray | None:
        if keypoints is None or np.isnan(keypoints.points).all():
            return None
        if self._recipe.keypoints:
            landmarks = self._select_listed_keypoints(keypoints, item.location)
        elif scheme in (None, FIVE) and (
            indices := _find_five_indices(keypoints, scheme, item.location)
        ):
            landmarks = five_landmarks.order_sides(self._select_keypoints(keypoints, indices))
        else:
            landmarks = _use_source_order(keypoints, scheme, item.location)
            self._has_unverified_five |= scheme is None
            # A tool that flips an image without flip pairs swaps left and right landmarks.
            if scheme in (None, FIVE) and item.scheme is None:
                landmarks = five_landmarks.order_sides(landmarks)
        is_reordered = not np.array_equal(landmarks, keypoints.points, equal_nan=True)
        self._log.record_issue(Note.LANDMARKS_REORDERED, item.location, is_reordered)
        return landmarks

    def _select_listed_keypoints(self, keypoints: Keypoints, location: str) -> np.ndarray:
        names = keypoints.names or tuple(map(str, range(len(keypoints.points))))
        index_by_name = {name.lower(): index for index, name in enumerate(names)}
        indices = [index_by_name.get(name.strip().lower()) for name in self._recipe.keypoints]
        for name, index in zip(self._recipe.keypoints, indices, strict=True):
            if name.strip() and index is None and keypoints.is_ordered:
                raise UserError(
                    f"{location} has no keypoint {name!r}. It has: {', '.join(names)}. "
                    "Correct --keypoints."
                )
        return self._select_keypoints(keypoints, indices)

    def _select_keypoints(self, keypoints: Keypoints, indices: Sequence[int | None]) -> np.ndarray:
        for index, name in enumerate(keypoints.names):
            if index not in indices:
                self._log.record_remark(Note.KEYPOINT_DROPPED.with_detail(name))
        landmarks = np.full((len(indices), 2), np.nan, np.float32)
        for target_index, source_index in enumerate(indices):
            if source_index is not None:
                landmarks[target_index] = keypoints.points[source_index]
        return landmarks


def _find_five_indices(
    keypoints: Keypoints, scheme: LandmarkScheme | None, location: str
) -> five_landmarks.FiveIndices | None:
    """Return the indices that the names or the flip order declare, or None if they declare none."""
    names = keypoints.names
    if not keypoints.is_ordered and len(names) > len(set(names)) and len(names) != 5:
        raise UserError(
            f"{location}: one face would get the keypoints {', '.join(names)}. Draw a box for "
            "each face, and group it with its keypoints in the annotation tool."
        )
    indices = five_landmarks.find_indices_by_name(names)
    if found_count := sum(index is not None for index in indices):
        if scheme is None and found_count not in (FIVE.landmark_count, len(names)):
            raise UserError(
                f"{location} has the keypoints {', '.join(names)}. Pass --scheme five to keep "
                "those that are eyes, nose or mouth corners, or --scheme none to drop them all."
            )
        return indices
    if _declares_flip_pairs(keypoints) and len(keypoints.points) == FIVE.landmark_count:
        return five_landmarks.find_indices_by_flip_order(keypoints.flip_order)
    return None


def _use_source_order(
    keypoints: Keypoints, scheme: LandmarkScheme | None, location: str
) -> np.ndarray:
    """Return keypoints with unrecognized names in the source's order, or sorted by number."""
    if scheme is None and len(keypoints.points) == FIVE.landmark_count:
        scheme = FIVE  # `validate_geometry` has to confirm it.
    _check_landmark_count(len(keypoints.points), scheme, location)
    assert scheme is not None
    has_flip_pairs = _declares_flip_pairs(keypoints) and scheme.flip_pairs is not None
    if has_flip_pairs and list(keypoints.flip_order) != scheme.get_flip_order().tolist():
        raise UserError(
            f"{location}: the declared flip order {list(keypoints.flip_order)} is not that of "
            f"the scheme {scheme.name}. {_ORDER_REMEDY}"
        )
    matches = [_NUMBERED_NAME.fullmatch(name) for name in keypoints.names]
    if matches and all(matches) and len({match[1] for match in matches if match}) == 1:
        return keypoints.points[np.argsort([int(match[2]) for match in matches if match])]
    if not keypoints.is_ordered:
        raise UserError(
            f"{location}: the order of the keypoints {', '.join(keypoints.names)} is unknown. "
            f"{_ORDER_REMEDY}"
        )
    return keypoints.points


def _declares_flip_pairs(keypoints: Keypoints) -> bool:
    """Return whether `flip_order` is not the identity, which Roboflow writes by default."""
    return any(index != mirror for index, mirror in enumerate(keypoints.flip_order))


def _check_landmark_count(count: int, scheme: LandmarkScheme | None, location: str) -> None:
    if scheme is None:
        raise UserError(
            f"{location} has {count} landmarks for a face. Name their scheme with --scheme "
            f"({', '.join(SCHEMES)}), declare your own in a recipe, or drop them with "
            "--scheme none."
        )
    if count != scheme.landmark_count:
        raise UserError(
            f"{location} has {count} landmarks for a face, but the scheme {scheme.name} has "
            f"{scheme.landmark_count}. Correct the file, or name another scheme."
        )
