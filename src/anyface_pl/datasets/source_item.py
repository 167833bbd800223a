"""What a reader yields: one image with its labels, as the source states them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import LandmarkScheme

MISSING_BOX = (np.nan,) * 4
"""The box of a face that is located by its landmarks, by the recipe's `crop_box` or by a model."""
NO_FACES = Faces.from_arrays()

type Row = tuple[str, dict[str, str]]
"""A location ("FILE, line N") and the text fields that were read there."""


class Keypoints(NamedTuple):
    """One face's keypoints in the source's order, with the metadata that the source declares.

    Attributes:
        points: (K, 2) x, y. A missing point is NaN.
        names: The K names, or () if the keypoints are unnamed.
        flip_order: For each keypoint, the index of its mirror image, or () if undeclared.
        is_ordered: False if each point is a separate shape, so that only its name identifies it.
    """

    points: np.ndarray
    names: tuple[str, ...] = ()
    flip_order: tuple[int, ...] = ()
    is_ordered: bool = True


@dataclass
class SourceItem:
    """One image as its source labels it. The recipe defines what the text fields mean.

    Attributes:
        name: The image's path relative to the source, or its name in the label file.
        image: Its file or its encoded bytes; None if the labels name it but it is missing.
        location: The file and line to cite in a message.
        faces: Boxes, landmarks and ignore flags.
        fields: Text about the image, such as its "split", "person" or "age".
        face_rows: For each face, its location and the text about that face alone.
        keypoints: For each face, keypoints that still have to be mapped to a landmark scheme.
            They replace `faces.landmarks`.
        is_normalized: Coordinates are fractions of the image's width and height.
        is_unlabelled: The image has no labels, and the source does not mark it as background.
        has_empty_label_file: The image has a per-image label file that lists no object.
        is_unlisted: The source has split lists, and they omit the image.
        declared_size: The width and height that the label file states.
        scheme: The landmark scheme, if the format defines it.
        face_subsets: As in `Record`.
        pairs: As in `Record`.
        source_id: As in `Record`.
        label_file: The label file's path relative to the source. `Reader` sets it.
        split: The split that the source or the user assigns. `filter_items` sets it.
    """

    name: str
    image: Path | bytes | None
    location: str
    faces: Faces = NO_FACES
    fields: dict[str, str] = field(default_factory=dict)
    face_rows: list[Row] = field(default_factory=list)
    keypoints: list[Keypoints | None] = field(default_factory=list)
    is_normalized: bool = False
    is_unlabelled: bool = False
    has_empty_label_file: bool = False
    is_unlisted: bool = False
    declared_size: tuple[float, float] | None = None
    scheme: LandmarkScheme | None = None
    face_subsets: dict[str, list[int]] = field(default_factory=dict)
    pairs: list[tuple[int, str]] = field(default_factory=list)
    source_id: int | str | None = None
    label_file: str = ""
    split: str | None = None


def stack_landmarks(landmarks: list[np.ndarray | None], location: str) -> np.ndarray:
    """Stack each face's (K, 2) landmarks into (N, K, 2). A None entry becomes NaN."""
    landmark_counts = {len(points) for points in landmarks if points is not None}
    if len(landmark_counts) > 1:
        raise UserError(
            f"{location}: the faces have different landmark counts, {sorted(landmark_counts)}. "
            "A dataset has one landmark scheme, so every face needs the same landmarks."
        )
    stacked_landmarks = np.full(
        (len(landmarks), max(landmark_counts, default=0), 2), np.nan, np.float32
    )
    for index, points in enumerate(landmarks):
        if points is not None:
            stacked_landmarks[index] = points
    return stacked_landmarks
