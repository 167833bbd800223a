"""Landmark schemes. "Left" always means the left of the image, on an upright face."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.stored_keys import deserialize_fields, serialize_fields

BOX_NORMALIZER = "box"
"""The normalizer that every scheme supports: the square root of the box area."""

_STORED_KEYS = {
    "name": "name",
    "landmark_count": "points",
    "flip_pairs": "flip_pairs",
    "normalizers": "normalisers",
    "default_normalizer": "normaliser",
    "converts_to": "converts_to",
}


@dataclass(frozen=True)
class LandmarkScheme:
    """A named ordering of landmarks. Schemes match by name, never by landmark count.

    Attributes:
        name: The identifier that datasets and models share.
        landmark_count: The number of landmarks per face, K.
        flip_pairs: Index pairs that a horizontal flip swaps, or None if they are undeclared.
        normalizers: Maps a name to two groups of landmark indices. The distance between the
            groups' centroids normalizes the landmark error.
        default_normalizer: The normalizer that evaluation uses by default.
        converts_to: Maps another scheme's name to one index group per landmark of that scheme.
            The landmark is the group's centroid, or missing if the group is empty.
    """

    name: str
    landmark_count: int
    flip_pairs: list[list[int]] | None = None
    normalizers: dict[str, list[list[int]]] = field(default_factory=dict)
    default_normalizer: str = BOX_NORMALIZER
    converts_to: dict[str, list[list[int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        flip_pairs = self.flip_pairs or []
        index_tables = [flip_pairs, *self.normalizers.values(), *self.converts_to.values()]
        used_indices = {index for table in index_tables for group in table for index in group}
        if invalid_indices := sorted(used_indices - set(range(self.landmark_count))):
            raise UserError(
                f"Scheme {self.name!r} refers to the landmark indices {invalid_indices}. "
                f"Use indices from 0 to {self.landmark_count - 1}."
            )
        flip_indices = [index for pair in flip_pairs for index in pair]
        if len(set(flip_indices)) != len(flip_indices) or any(
            len(pair) != 2 for pair in flip_pairs
        ):
            raise UserError(
                f"Scheme {self.name!r} has flip_pairs={flip_pairs}. Use pairs of two indices, "
                "with each index in at most one pair."
            )
        normalizer_names = (BOX_NORMALIZER, *self.normalizers)
        if self.default_normalizer not in normalizer_names:
            raise UserError(
                f"Scheme {self.name!r} has normaliser={self.default_normalizer!r}, which it does "
                f"not declare. Choose from {', '.join(normalizer_names)}."
            )

    def to_dict(self) -> dict[str, Any]:
        """Return the form that recipes, manifests and model metadata store."""
        return serialize_fields(self, _STORED_KEYS)

    @classmethod
    def from_dict(cls, payload: Mapping[str, Any]) -> LandmarkScheme:
        """Parse the result of `to_dict`. Only the keys `name` and `points` are required."""
        return cls(**deserialize_fields(payload, _STORED_KEYS))

    def get_flip_order(self) -> np.ndarray:
        """Return the (K,) permutation that restores this ordering after a horizontal flip."""
        if self.flip_pairs is None:
            raise UserError(
                f"Scheme {self.name!r} declares no flip_pairs, so its images cannot be flipped. "
                "Add flip_pairs to the recipe ([] if no landmarks swap), or set augment.flip=0."
            )
        order = np.arange(self.landmark_count)
        for left, right in self.flip_pairs:
            order[left], order[right] = right, left
        return order

    def convert_landmarks(self, landmarks: np.ndarray, target: LandmarkScheme) -> np.ndarray:
        """Convert landmarks from this scheme to another.

        Args:
            landmarks: (N, K, 2) coordinates in this scheme.
            target: The scheme to convert to, with K' landmarks.

        Returns:
            (N, K', 2) coordinates, with NaN for landmarks that have no counterpart.
        """
        if target.name == self.name:
            return landmarks
        converted_landmarks = np.full(
            (len(landmarks), target.landmark_count, 2), np.nan, np.float32
        )
        for target_index, source_indices in enumerate(self.converts_to.get(target.name, [])):
            if source_indices:
                converted_landmarks[:, target_index] = landmarks[:, source_indices].mean(axis=1)
        return converted_landmarks


def _make_symmetric_pairs(first_index: int, last_index: int) -> list[list[int]]:
    """Return the flip pairs of a symmetric contour from `first_index` to `last_index`."""
    return [
        [first_index + offset, last_index - offset]
        for offset in range((last_index - first_index + 1) // 2)
    ]


FIVE = LandmarkScheme(
    name="five",  # left eye, right eye, nose tip, left mouth corner, right mouth corner
    landmark_count=5,
    flip_pairs=[[0, 1], [3, 4]],
    normalizers={"pupils": [[0], [1]]},
    default_normalizer="pupils",
)

_IBUG68_EYES = [list(range(36, 42)), list(range(42, 48))]
IBUG68 = LandmarkScheme(
    name="ibug68",
    landmark_count=68,
    flip_pairs=[
        *_make_symmetric_pairs(0, 16),  # jaw
        *_make_symmetric_pairs(17, 26),  # eyebrows
        *_make_symmetric_pairs(31, 35),  # nostrils
        *[[36, 45], [37, 44], [38, 43], [39, 42], [40, 47], [41, 46]],  # eyes
        *_make_symmetric_pairs(48, 54),  # outer lips
        *_make_symmetric_pairs(55, 59),
        *_make_symmetric_pairs(60, 64),  # inner lips
        *_make_symmetric_pairs(65, 67),
    ],
    normalizers={
        "outer_corners": [[36], [45]],
        "inner_corners": [[39], [42]],
        "pupils": _IBUG68_EYES,
    },
    default_normalizer="outer_corners",
    converts_to={"five": [*_IBUG68_EYES, [30], [48], [54]]},
)

COFW29 = LandmarkScheme(
    name="cofw29",
    landmark_count=29,
    flip_pairs=[
        *[[0, 1], [2, 3], [4, 6], [5, 7]],  # eyebrows
        *[[8, 9], [10, 11], [12, 14], [13, 15], [16, 17]],  # eyes
        *[[18, 19], [22, 23]],  # nostrils, mouth corners
    ],
    normalizers={
        "outer_corners": [[8], [9]],
        "inner_corners": [[10], [11]],
        "pupils": [[16], [17]],
    },
    default_normalizer="pupils",
    converts_to={"five": [[16], [17], [20], [22], [23]]},
)

SCHEMES = {scheme.name: scheme for scheme in (FIVE, IBUG68, COFW29)}
