"""Another detector's boxes, independent of the file format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.evaluation.prediction_files.filename_matching import match_filenames

_MAX_ABSOLUTE_VALUE = 1e9


@dataclass(frozen=True)
class PredictionFile:
    """Predictions for the images of one split.

    Attributes:
        prediction_names: Maps a dataset image name to its name in the prediction file.
        read_rows: Returns the (N, 5) x, y, width, height and score for a prediction name.
        notes: Messages to print with the results.
    """

    prediction_names: dict[str, str]
    read_rows: Callable[[str], np.ndarray]
    notes: list[str]

    @classmethod
    def from_names(
        cls,
        path: Path,
        image_names: list[str],
        prediction_names: list[str],
        read_rows: Callable[[str], np.ndarray],
    ) -> PredictionFile:
        """Match the `prediction_names` found in `path` to a split's `image_names`."""
        try:
            matches = match_filenames(image_names, prediction_names)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        if prediction_names and not matches:
            raise UserError(
                f"{path} names none of the split's images: it has {prediction_names[0]!r}, and "
                f"the split has names like {image_names[0]!r}. Check SHARDS and --split."
            )
        unused_count = len(prediction_names) - len(matches)
        note = f"Predictions for images outside the split were not used ({unused_count:,} images)."
        return cls(matches, read_rows, [note] if unused_count else [])

    def read_faces(self, image_name: str) -> Faces:
        """Return the detections for `image_name`, which are empty if the file has no entry."""
        if image_name not in self.prediction_names:
            return Faces.from_arrays()
        rows = self.read_rows(self.prediction_names[image_name])
        rows[:, 2:4] += rows[:, :2]
        return Faces.from_arrays(rows[:, :4], scores=rows[:, 4])


def parse_rows(rows: list[Any]) -> np.ndarray | None:
    """Return `rows` as an (N, 5) array, or None unless every row is five finite numbers."""
    try:
        values = np.array(rows, np.float64).reshape(len(rows), 5)
    except ValueError, TypeError:
        return None
    return values if (np.abs(values) < _MAX_ABSOLUTE_VALUE).all() else None
