"""A 256-bit perceptual hash (ImageHash's DCT-based pHash) robust to resizing and re-encoding.

64 bits are too few for aligned face crops, which all share their lowest frequencies.
"""

import cv2
import imagehash
import numpy as np
from PIL import Image

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import decode_image_with_size, get_reduction_factor
from anyface_pl.shards.index import PERCEPTUAL_HASH_BYTES

HASH_SIZE = 16
"""The hash has one bit for each of the lowest `HASH_SIZE` x `HASH_SIZE` DCT coefficients."""
NO_HASH = bytes(PERCEPTUAL_HASH_BYTES)
"""The value for an image with too little detail to hash. The search excludes this value."""

_INPUT_SIZE = 64
# Below this median magnitude of the orthonormal DCT coefficients, rounding determines most bits.
_MIN_MEDIAN_MAGNITUDE = 1.0


def get_thumbnail_scale(width: int, height: int) -> float:
    """Return the decoding scale that `compute_perceptual_hash` requires for an image size."""
    return _INPUT_SIZE / min(width, height)


def compute_perceptual_hash(thumbnail: np.ndarray, original_size: tuple[int, int]) -> bytes:
    """Hash a decoded image.

    Args:
        thumbnail: (H, W, 3) uint8 RGB image, decoded with `get_thumbnail_scale`.
        original_size: The width and height of the image at full resolution.

    Returns:
        `PERCEPTUAL_HASH_BYTES` bytes, or `NO_HASH` for a nearly uniform image.
    """
    width, height = original_size
    reduction_factor = get_reduction_factor(get_thumbnail_scale(width, height))
    # Reduced decoding rounds the size up. The fractional box excludes that padding.
    box = (0, 0, width / reduction_factor, height / reduction_factor)
    gray_image = Image.fromarray(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY))
    image = np.asarray(
        gray_image.resize((_INPUT_SIZE, _INPUT_SIZE), Image.Resampling.BILINEAR, box)
    )
    coefficients = cv2.dct(image.astype(np.float32))[:HASH_SIZE, :HASH_SIZE]
    if np.count_nonzero(np.abs(coefficients) >= _MIN_MEDIAN_MAGNITUDE) < coefficients.size / 2:
        return NO_HASH
    image = _normalize_orientation(image, coefficients[0, 1], coefficients[1, 0])
    bits = imagehash.phash(Image.fromarray(image), HASH_SIZE, _INPUT_SIZE // HASH_SIZE).hash
    return np.packbits(bits).tobytes()


def _normalize_orientation(image: np.ndarray, gradient_x: float, gradient_y: float) -> np.ndarray:
    """Map all flips and 90-degree rotations of an image to the same orientation.

    The result is unstable where a gradient is near zero, so the search also tests each orientation.
    """
    image = image[:: -1 if gradient_y < 0 else 1, :: -1 if gradient_x < 0 else 1]
    return np.ascontiguousarray(image.T if abs(gradient_x) > abs(gradient_y) else image)


def hash_encoded_image(image_bytes: bytes) -> bytes:
    """Decode and hash an image. The result is `NO_HASH` if decoding fails."""
    try:
        thumbnail, width, height = decode_image_with_size(image_bytes, "image", get_thumbnail_scale)
    except UserError:
        return NO_HASH
    return compute_perceptual_hash(thumbnail, (width, height))
