"""The image decoder: the bytes of any supported file to 8-bit RGB, with EXIF orientation applied.

The `name` parameter of these functions identifies the image in error messages.
"""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from anyface_pl.core.errors import UserError

MAX_PIXELS = 120_000_000
MAX_EDGE_LENGTH = 65_500
"""In pixels. This is libjpeg's limit, so every accepted image can be saved as a JPEG."""
MAX_FILE_BYTES = 1 << 30
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm"}
)
PAD_VALUE = 114
"""The gray level that pads images, in training and in inference."""

type ScaleFunction = Callable[[int, int], float]
"""Maps an image's width and height to the largest scale at which it will be used."""

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF", "AVIF")
_JPEG_END_MARKER = b"\xff\xd9"
_HEADER_CHECK_BYTES = 16 << 20
"""A file larger than this has its header validated before it is read into memory."""
# EXIF orientation to (horizontal flip first, counterclockwise quarter turns).
_TRANSFORMS = {
    1: (False, 0),
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}
_ROTATE_CODES = (cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE)

# Pillow warns below MAX_PIXELS, which is enforced here as an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _make_pixel_limit_error(name: object) -> UserError:
    return UserError(f"{name} has more than {MAX_PIXELS:,} pixels. Downscale it or split it.")


def check_image_size(width: int, height: int, name: object) -> None:
    """Raise `UserError` if an image is empty, or exceeds `MAX_PIXELS` or `MAX_EDGE_LENGTH`."""
    if width * height > MAX_PIXELS:
        raise _make_pixel_limit_error(name)
    if max(width, height) > MAX_EDGE_LENGTH:
        raise UserError(
            f"{name} is {width}x{height}, and the limit for an edge is {MAX_EDGE_LENGTH:,} pixels. "
            "Downscale it or split it."
        )
    if width * height == 0:
        raise UserError(f"{name} is {width}x{height}: it has no pixels.")


@contextmanager
def _translate_decoder_errors(name: object) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise _make_pixel_limit_error(name) from None
    except Image.UnidentifiedImageError:
        raise UserError(
            f"{name} is not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF or PNM image."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UserError(f"{name} is a corrupt image ({error}). Replace or remove it.") from None


@contextmanager
def _open_image(file: BinaryIO, name: object) -> Iterator[Image.Image]:
    """Parse and validate the header. Decoder errors inside the block become `UserError`."""
    with _translate_decoder_errors(name):
        header = file.read(32)
        file.seek(0)
        is_heif = header[4:8] == b"ftyp" and header[8:12].startswith((b"he", b"mif", b"msf"))
        if is_heif and b"avif" not in header:
            import pillow_heif  # Slow to import, and only HEIF files need it.

            image: Image.Image = pillow_heif.HeifImageFile(file)
        else:
            image = Image.open(file, formats=_PILLOW_FORMATS)
        check_image_size(*image.size, name)
        yield image


def read_image_file(path: Path, name: object = None) -> bytes:
    """Return an image file's bytes. An oversize file or a large non-image is rejected unread."""
    name = name or path
    byte_count = path.stat().st_size
    if byte_count > MAX_FILE_BYTES:
        raise UserError(f"{name} has {byte_count:,} bytes, and the limit for an image is 1 GiB.")
    if byte_count > _HEADER_CHECK_BYTES:
        with path.open("rb") as file, _open_image(file, name):
            pass
    return path.read_bytes()


def _get_pending_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied to Pillow's pixels."""
    if image.format == "TIFF":  # Pillow applies a TIFF's orientation itself.
        return 1
    if image.format == "PNG":  # A PNG's EXIF chunk may follow its pixel data.
        image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError, struct.error:  # Viewers ignore corrupt EXIF data too.
        return 1
    return int(orientation) if orientation in _TRANSFORMS else 1


def _get_oriented_size(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if _get_pending_orientation(image) > 4 else image.size


def read_orientation(image_bytes: bytes, name: object) -> int:
    """Return the EXIF orientation, 1 to 8, that `decode_image` applies.

    The rotation of a HEIC file is part of its coding, and is reported as 1.
    """
    with _open_image(io.BytesIO(image_bytes), name) as image:
        if image.format == "TIFF":
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
        return _get_pending_orientation(image)


def read_image_size(image_bytes: bytes, name: object) -> tuple[int, int]:
    """Return the width and height after EXIF orientation. Only PNG pixels are decoded."""
    with _open_image(io.BytesIO(image_bytes), name) as image:
        return _get_oriented_size(image)


def convert_to_rgb(image: Image.Image) -> np.ndarray:
    """Return a Pillow image of any mode as oriented (H, W, 3) uint8, composited on white."""
    flip, quarter_turns = _TRANSFORMS[_get_pending_orientation(image)]
    if image.mode.startswith(("I", "F")):
        levels = np.nan_to_num(np.asarray(image, np.float32))
        image = Image.fromarray(_convert_to_uint8(levels))
    elif image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    rgb_array = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return flip_and_rotate(rgb_array, flip, quarter_turns)


def _convert_to_uint8(levels: np.ndarray) -> np.ndarray:
    """Rescale gray levels of a higher bit depth.

    If the 0.1 to 99.9 percentiles of `levels` span over a quarter of the 16-bit range, that full
    range maps to 0 to 255. Otherwise, as for thermal sensor values, the percentile range does.
    """
    low, high = np.percentile(levels, [0.1, 99.9])
    if low >= 0 and high < 2**16 and high - low > 2**14:
        low, high = 0, 2**16 - 1
    gain = 255 / max(high - low, 1e-9)
    return ((levels - low) * gain).clip(0, 255).round().astype(np.uint8)


def convert_in_memory_image(image: np.ndarray | Image.Image, name: object) -> np.ndarray:
    """Return a copy of a Pillow image, or of a gray, RGB or RGBA array, as (H, W, 3) uint8."""
    if isinstance(image, np.ndarray):
        array = image[..., 0] if image.shape[2:] == (1,) else image
        is_color = array.dtype == np.uint8 and array.shape[2:] in ((3,), (4,))
        is_gray = array.ndim == 2 and array.dtype in (np.uint8, np.uint16)
        if not is_color and not is_gray:
            raise UserError(
                f"An array of {image.dtype} with shape {image.shape} is not an image. Pass uint8 "
                "(H, W, 3) RGB, (H, W, 4) RGBA or (H, W) gray; gray may also be uint16."
            )
        check_image_size(array.shape[1], array.shape[0], name)
        if array.shape[2:] == (3,):
            return array.copy()
        image = Image.fromarray(array)
    check_image_size(*image.size, name)
    with _translate_decoder_errors(name):
        return convert_to_rgb(image)


def decode_image(image_bytes: bytes, name: object, scale: float = 1.0) -> np.ndarray:
    """Decode an image, at a reduced resolution if it is used at a `scale` of 0.5 or less.

    Args:
        image_bytes: the contents of an image file.
        name: identifies the image in error messages.
        scale: the largest scale at which the image will be used.

    Returns:
        (H, W, 3) uint8 RGB. Each edge is divided by `get_reduction_factor(scale)`, rounded up.
    """
    return decode_image_with_size(image_bytes, name, lambda width, height: scale)[0]


def decode_image_with_size(
    image_bytes: bytes, name: object, get_scale: ScaleFunction
) -> tuple[np.ndarray, int, int]:
    """Return `decode_image` at `get_scale(width, height)`, and the full width and height."""
    with _open_image(io.BytesIO(image_bytes), name) as image:
        width, height = _get_oriented_size(image)
        scale = get_scale(width, height)
        if image.format in ("JPEG", "MPO"):
            if image.mode in ("RGB", "L"):
                # simplejpeg is twice as fast, but also rejects harmless deviations from the
                # standard, so Pillow decides whether a file is corrupt.
                with suppress(ValueError):
                    return (
                        _decode_jpeg(image_bytes, image, get_reduction_factor(scale)),
                        width,
                        height,
                    )
            if _lacks_only_end_marker(image_bytes, image.mode):
                return decode_image_with_size(image_bytes + _JPEG_END_MARKER, name, get_scale)
        return downscale_image(convert_to_rgb(image), scale), width, height


def _decode_jpeg(image_bytes: bytes, header: Image.Image, reduction_factor: int) -> np.ndarray:
    width, height = -(-header.width // reduction_factor), -(-header.height // reduction_factor)
    image = simplejpeg.decode_jpeg(
        image_bytes, min_width=width, min_height=height, min_factor=reduction_factor
    )
    if image.shape[:2] != (height, width):  # Occurs for images of a few pixels.
        raise ValueError(f"libjpeg did not reduce the image by a factor of {reduction_factor}")
    return flip_and_rotate(image, *_TRANSFORMS[_get_pending_orientation(header)])


def _lacks_only_end_marker(image_bytes: bytes, mode: str) -> bool:
    """Return whether a JPEG has no end marker, but passes strict decoding once it is appended."""
    if image_bytes.endswith(_JPEG_END_MARKER):
        return False
    colorspace = "CMYK" if mode == "CMYK" else "GRAY"
    try:
        simplejpeg.decode_jpeg(
            image_bytes + _JPEG_END_MARKER, colorspace, min_width=1, min_height=1
        )
    except ValueError:
        return False
    return True


def get_reduction_factor(scale: float) -> int:
    """Return the largest of 1, 2, 4 and 8 that does not exceed 1 / `scale`, or else 1."""
    return next(
        (reduction_factor for reduction_factor in (8, 4, 2) if scale * reduction_factor <= 1), 1
    )


def downscale_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Average an (H, W, 3) image over square blocks of `get_reduction_factor(scale)` pixels."""
    for _ in range(get_reduction_factor(scale).bit_length() - 1):
        pad_bottom, pad_right = image.shape[0] % 2, image.shape[1] % 2
        if pad_bottom or pad_right:
            image = cv2.copyMakeBorder(image, 0, pad_bottom, 0, pad_right, cv2.BORDER_REPLICATE)
        # Bilinear interpolation at half size is OpenCV's fastest mean of 2x2 blocks.
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image


def resize_square(image: np.ndarray, size: int) -> np.ndarray:
    """Resize a square image to `size` by `size` pixels, by area averaging when downscaling."""
    interpolation = cv2.INTER_AREA if size < len(image) else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=interpolation)


def flip_and_rotate(image: np.ndarray, flip: bool | int, quarter_turns: int) -> np.ndarray:
    """Flip horizontally if `flip`, then rotate counterclockwise by 0 to 3 `quarter_turns`."""
    if not flip and not quarter_turns:
        return np.ascontiguousarray(image)
    image = cv2.flip(image, 1) if flip else image
    return cv2.rotate(image, _ROTATE_CODES[quarter_turns - 1]) if quarter_turns else image
