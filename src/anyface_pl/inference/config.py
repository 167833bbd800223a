"""The settings that, together with a model, determine a prediction."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from anyface_pl.core.errors import UserError

if TYPE_CHECKING:
    from anyface_pl.core.model_metadata import ModelMetadata

SCORING_THRESHOLD = 0.02
"""The score threshold for computing AP. A higher one truncates the precision-recall curve."""

_RESIZE_MODES = ("long", "full", "crop")
_MIN_TILE_SIZE = 128
_MAX_SCALE = 16


@dataclass(frozen=True)
class InferenceConfig:
    """Preprocessing and postprocessing settings.

    Attributes:
        size: the long edge of the network input with `resize="long"`, in pixels. None is the
            model's size, increased for images whose long edge exceeds 1,920 pixels.
        resize: "long" scales the long edge to `size`. "full" does not resize. "640x480"
            stretches to that width and height. "crop" is for images of one face: it scales the
            long edge to the model's `crop_size`, centered in a gray square twice as large.
        threshold: the minimum score of a reported face. None is the model's.
        nms_iou: the IoU above which NMS suppresses the lower-scoring box. None is the model's.
        flip: also run on the horizontally flipped image.
        scales: run at each of these multiples of the size that `resize` specifies.
        tile: run at full resolution, on overlapping square tiles of this size.
        largest_face: the maximum long edge of a box, in input pixels. Larger faces are detected
            at a coarser pyramid level. None is no limit; `load` starts from the model's value.
        min_attribute_size: attributes such as age are missing on a face whose long edge, in
            pixels of the original image, is below this size.
    """

    size: int | None = None
    resize: str = "long"
    threshold: float | None = None
    nms_iou: float | None = None
    flip: bool = False
    scales: tuple[float, ...] = (1.0,)
    tile: int | None = None
    largest_face: int | None = None
    min_attribute_size: int = 24

    def __post_init__(self) -> None:
        object.__setattr__(self, "scales", tuple(self.scales))
        if self.resize not in _RESIZE_MODES and self.stretch_size is None:
            raise UserError(
                f"resize={self.resize!r} is invalid. Use {', '.join(_RESIZE_MODES)}, or a width "
                "and height such as 640x480."
            )
        for name in ("threshold", "nms_iou"):
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise UserError(f"{name}={value} is out of range. Use a value from 0 to 1.")
        minimums = {"size": 1, "largest_face": 1, "tile": _MIN_TILE_SIZE, "min_attribute_size": 0}
        for name, minimum in minimums.items():
            if (value := getattr(self, name)) is not None and not value >= minimum:
                raise UserError(f"{name}={value} is too small. Use at least {minimum} (pixels).")
        if not self.scales or not all(0 < scale <= _MAX_SCALE for scale in self.scales):
            raise UserError(
                f"scales={self.scales} is invalid. Use values above 0 and at most {_MAX_SCALE}."
            )
        if self.tile is not None and self.resize not in ("long", "full"):
            raise UserError(
                f"tile={self.tile} runs at full resolution, which conflicts with "
                f"resize={self.resize!r}. Remove one of them."
            )

    @property
    def stretch_size(self) -> tuple[int, int] | None:
        """The width and height in `resize`, or None if it is a named mode."""
        match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", self.resize)
        return (int(match[1]), int(match[2])) if match else None

    @property
    def uses_full_resolution(self) -> bool:
        """Whether images are not resized before `scales` is applied."""
        return self.resize == "full" or self.tile is not None

    def with_model_defaults(self, metadata: ModelMetadata) -> InferenceConfig:
        """Return a copy in which an unset `threshold` and `nms_iou` are the model's."""
        unset_names = [name for name in ("threshold", "nms_iou") if getattr(self, name) is None]
        return replace(self, **{name: getattr(metadata, name) for name in unset_names})
