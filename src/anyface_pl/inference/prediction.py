"""The result for one image or frame."""

from dataclasses import dataclass, field, replace

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.inference.image_sources import ImageSource


@dataclass(frozen=True)
class Prediction:
    """A source with its original size and faces, or with the error that reading it raised.

    `face_thumbnails` has a row for each face if `Predictor.stream` had `with_thumbnails=True`.
    """

    source: ImageSource
    width: int = 0
    height: int = 0
    faces: Faces = field(default_factory=Faces.from_arrays)
    error: UserError | None = None
    face_thumbnails: np.ndarray | None = field(default=None, repr=False)

    def select_faces(self, indices: np.ndarray) -> Prediction:
        """Return a copy with only the faces at `indices`."""
        thumbnails = None if self.face_thumbnails is None else self.face_thumbnails[indices]
        return replace(self, faces=self.faces[indices], face_thumbnails=thumbnails)

    def get_faces_or_raise(self) -> Faces:
        """Return `faces`, or raise `error` if there is one."""
        if self.error:
            raise self.error
        return self.faces
