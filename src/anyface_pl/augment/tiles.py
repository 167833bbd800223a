"""The layout of a training sample: source images, warped into rectangles."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anyface_pl.core.faces import Faces
from anyface_pl.shards.record import Sample

type Rect = tuple[int, int, int, int]
"""Left, top, right and bottom, in output pixels."""


@dataclass(frozen=True, eq=False)
class SourceImage:
    """An input image of a batch. Instances hash by identity, so that each is decoded once.

    Attributes:
        sample: The record and its encoded image.
        name: The image's name in error messages.
        faces: Its faces, in the model's label space.
        has_valid_background: Whether the area outside the boxes may be supervised as background.
        scale: The largest scale at which the image is used, which sets the decoded resolution.
    """

    sample: Sample
    name: str
    faces: Faces
    has_valid_background: bool
    scale: float

    @cached_property
    def valid_face_indices(self) -> np.ndarray:
        """The indices of the faces that are not ignored."""
        return (~self.faces.ignore).nonzero()[0]


class Tile(NamedTuple):
    """A rectangle of the output that is filled with a warped source image.

    Attributes:
        source: The image. Positions outside the image are `PAD_VALUE`.
        matrix: (2, 3) affine map from the source's full-resolution pixels to output pixels.
        rect: The rectangle to fill.
        is_pasted: Whether the tile is a face crop on top of the sample's earlier tiles.
    """

    source: SourceImage
    matrix: np.ndarray
    rect: Rect
    is_pasted: bool = False
