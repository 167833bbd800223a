"""The types of input that a predictor accepts, behind one decoding interface."""

import os
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np
from PIL import Image

from anyface_pl.core import image_io
from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import ScaleFunction

if TYPE_CHECKING:
    from torch import Tensor

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".3gp", ".3g2", ".y4m"}
)

type ImageInput = str | os.PathLike[str] | bytes | np.ndarray | Image.Image | Tensor | ImageSource


class FramePosition(NamedTuple):
    """A video frame's zero-based index, and its time in seconds from the start."""

    frame_index: int
    timestamp: float


def format_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as valid Unicode, escaping any bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


class ImageSource(ABC):
    """One image that is decoded on demand. Calling it returns the full-resolution RGB array."""

    name: str

    @property
    def frame_position(self) -> FramePosition | None:
        """The position in a video, or None for a still image."""
        return None

    @property
    def is_live(self) -> bool:
        """Whether the image comes from a real-time source, which must not be read ahead."""
        return False

    def release_frame(self) -> ImageSource:
        """Return an equivalent source without the decoded pixels, if they can be decoded again."""
        return self

    @abstractmethod
    def read(self, get_scale: ScaleFunction) -> tuple[np.ndarray, int, int]:
        """Decode the image.

        Args:
            get_scale: maps the width and height to the largest scale at which it will be used.

        Returns:
            The (H, W, 3) uint8 RGB image in display orientation, reduced as far as that scale
            allows, and the original width and height.
        """

    def __call__(self) -> np.ndarray:
        """Decode the image at full resolution."""
        return self.read(lambda width, height: 1.0)[0]


@dataclass(frozen=True)
class BytesSource(ImageSource):
    """The contents of an image file, and its name for messages."""

    data: bytes = field(repr=False)
    name: str

    @override
    def read(self, get_scale: ScaleFunction) -> tuple[np.ndarray, int, int]:
        return image_io.decode_image_with_size(self.data, self.name, get_scale)


@dataclass(frozen=True)
class UnreadableSource(ImageSource):
    """A placeholder that carries an error, so that iteration continues with the next input."""

    name: str
    error_message: str

    @override
    def read(self, get_scale: ScaleFunction) -> tuple[np.ndarray, int, int]:
        raise UserError(self.error_message)


class FileSource(ImageSource):
    """A file. It is decoded on each read, so that results do not retain its pixels."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = format_path(path)
        self.path = Path(path).absolute()

    @property
    def is_video(self) -> bool:
        """Whether the file is decoded as a sequence of frames."""
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    @override
    def read(self, get_scale: ScaleFunction) -> tuple[np.ndarray, int, int]:
        try:
            if self.path.is_dir():
                raise UserError(f"{self.name} is a directory with no readable images.")
            image_bytes = image_io.read_image_file(self.path, self.name)
        except OSError as error:
            raise UserError(f"{self.name} cannot be read: {error.strerror}.") from None
        return image_io.decode_image_with_size(image_bytes, self.name, get_scale)


class ArraySource(ImageSource):
    """An image in memory. It is copied, because capture loops reuse their buffers."""

    def __init__(self, image: np.ndarray | Image.Image) -> None:
        self.name = getattr(image, "filename", "") or "<pixels>"
        self.image = image_io.convert_in_memory_image(image, self.name)

    @override
    def read(self, get_scale: ScaleFunction) -> tuple[np.ndarray, int, int]:
        height, width = self.image.shape[:2]
        return image_io.downscale_image(self.image, get_scale(width, height)), width, height


def is_tensor(value: object) -> bool:
    """Return whether `value` is a torch tensor, without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_image_source(image: Any, *, bgr: bool = False) -> ImageSource:
    """Wrap one `ImageInput`. With `bgr`, an array or tensor has OpenCV's channel order."""
    if isinstance(image, ImageSource):
        return image
    if isinstance(image, str | os.PathLike):
        return FileSource(image)
    if isinstance(image, bytes):
        return BytesSource(image, "<bytes>")
    if is_tensor(image):
        image = _convert_tensor(image)
    if bgr and isinstance(image, np.ndarray) and image.shape[2:] in ((3,), (4,)):
        image = image.take([2, 1, 0, 3][: image.shape[2]], axis=2)
    if isinstance(image, np.ndarray | Image.Image):
        return ArraySource(image)
    raise UserError(
        f"A {type(image).__name__} is not an image. Pass a path, a NumPy array, a torch tensor, "
        "a PIL image or the bytes of a file."
    )


def _convert_tensor(tensor: Tensor) -> np.ndarray:
    """Convert a (C, H, W), (H, W, C) or (H, W) tensor to a channels-last array."""
    tensor = tensor.detach()
    if tensor.is_floating_point() and tensor.numel():
        minimum, maximum = (bound.item() for bound in tensor.aminmax())
        # The tolerance admits the overshoot of bicubic interpolation, but not normalized images.
        if not -0.25 <= minimum <= maximum <= 1.25:
            raise UserError(
                f"The float tensor has values from {minimum:g} to {maximum:g}. Pass values from "
                "0 to 1 without normalization, or a uint8 tensor."
            )
        tensor = (tensor.float() * 255).round().clamp(0, 255).byte()
    if tensor.ndim == 3 and len(tensor) in (1, 3, 4):
        tensor = tensor.permute(1, 2, 0)
    return tensor.cpu().numpy()
