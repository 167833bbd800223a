"""Resizing, flipping, padding and tiling one image into network inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from anyface_pl.core import image_io
from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.inference.image_sources import ImageSource

MAX_INPUT_PIXELS = 40_000_000

# The automatic size is the model's up to this long edge, and then grows in proportion to it.
_AUTO_SIZE_START = 1920
_AUTO_SIZE_MAX_REDUCTION = 3
_AUTO_SIZE_MAX_GROWTH = 4

# A box within the margin of a tile's inner edge may be truncated, and is discarded. Every face of
# up to 3/16 of a tile is then complete in some tile, and coarser levels detect the larger ones.
_TILE_OVERLAP_DIVISOR = 4
_TILE_MARGIN_DIVISOR = 32
_PYRAMID_FACTOR = 4
# A coarser level's minimum face size, as a fraction of the finer level's maximum.
_LEVEL_OVERLAP_FRACTION = 0.6


@dataclass(frozen=True)
class NetworkInput:
    """One image that is passed to the network: a pyramid level, a flip or a tile.

    Attributes:
        image: (H, W, 3) uint8, with H and W multiples of the model's stride.
        to_original: the (2, 3) affine matrix from its pixels to those of the original image.
        is_flipped: whether that matrix flips horizontally.
        valid_region: for a tile, the xyxy region that must contain a box.
        face_size_range: the minimum and maximum long edge of a box, in its pixels.
    """

    image: np.ndarray
    to_original: np.ndarray
    is_flipped: bool
    valid_region: np.ndarray | None = None
    face_size_range: tuple[float, float] = (0, np.inf)

    def get_valid_mask(self, boxes: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of the (N, 4) boxes within `face_size_range` and `valid_region`."""
        x1, y1, x2, y2 = boxes.T
        long_edges = np.maximum(x2 - x1, y2 - y1)
        min_size, max_size = self.face_size_range
        is_valid = (long_edges >= min_size) & (long_edges <= max_size)
        if self.valid_region is not None:
            left, top, right, bottom = self.valid_region
            is_valid &= (x1 >= left) & (y1 >= top) & (x2 <= right) & (y2 <= bottom)
        return is_valid


class PreprocessedImage(NamedTuple):
    """An image's network inputs, its decoded and possibly reduced pixels, and its original size."""

    inputs: list[NetworkInput]
    image: np.ndarray
    width: int
    height: int


class _PyramidLevel(NamedTuple):
    width: int
    height: int
    face_size_range: tuple[float, float]


@dataclass(frozen=True)
class Preprocessor:
    """Applies an `InferenceConfig` to images, each independently of the others."""

    config: InferenceConfig
    metadata: ModelMetadata

    def preprocess(self, source: ImageSource) -> PreprocessedImage:
        """Decode `source` at the lowest sufficient resolution, and build its network inputs."""

        def get_scale(width: int, height: int) -> float:
            finest_level = self._plan_levels(width, height)[0]
            self._check_input_size(finest_level, source.name)
            return max(finest_level.width / width, finest_level.height / height)

        image, width, height = source.read(get_scale)
        inputs: list[NetworkInput] = []
        resized = image
        for level in self._plan_levels(width, height):
            # An added coarse level is resized from the previous level, which is cheaper.
            is_added_level = level.face_size_range[0] > 0
            resized = _resize_image(resized if is_added_level else image, level.width, level.height)
            scale_x, scale_y = width / level.width, height / level.height
            variants = [(resized, np.array([[scale_x, 0, 0], [0, scale_y, 0]]))]
            if self.config.flip:
                flip_matrix = np.array([[-scale_x, 0, width], [0, scale_y, 0]])
                variants.append((cv2.flip(resized, 1), flip_matrix))
            inputs += (
                replace(network_input, face_size_range=level.face_size_range)
                for variant, to_original in variants
                for network_input in self._pad_and_tile(variant, to_original)
            )
        return PreprocessedImage(inputs, image, width, height)

    def _check_input_size(self, level: _PyramidLevel, name: str) -> None:
        width, height = self._get_padded_size(level.width, level.height)
        if self.config.tile is None or self.config.tile**2 > MAX_INPUT_PIXELS:
            limit, remedy = MAX_INPUT_PIXELS, "Use tiles (tile=1024), or a smaller size."
        else:
            limit, remedy = 2 * image_io.MAX_PIXELS, "Use smaller scales."
        if width * height > limit:
            raise UserError(
                f"{name} would be a network input of {width}x{height} pixels with its padding, "
                f"and the limit is {limit:,} pixels. {remedy}"
            )

    def _get_auto_size(self, long_edge: int) -> int:
        """Return an input size at which small faces in a large image remain detectable."""
        base_size = self.metadata.size
        growth_factor = long_edge / max(_AUTO_SIZE_START, _AUTO_SIZE_MAX_REDUCTION * base_size)
        return round(base_size * min(max(growth_factor, 1), _AUTO_SIZE_MAX_GROWTH))

    def _plan_levels(self, width: int, height: int) -> list[_PyramidLevel]:
        """Return the image pyramid's levels, finest first."""
        config = self.config
        scales = sorted(config.scales, reverse=True)
        max_face_size = config.largest_face or np.inf
        if config.stretch_size:
            width, height = config.stretch_size
        elif not config.uses_full_resolution:
            size = self.metadata.crop_size if config.resize == "crop" else config.size
            if size is None:
                size = self._get_auto_size(max(width, height))
                if size > self.metadata.size:  # Faces can now exceed the training face sizes.
                    max_face_size = config.largest_face or self.metadata.size / 2
            scales = [scale * size / max(width, height) for scale in scales]

        # A network that was trained on small images detects parts of a large face instead of the
        # face. Coarser levels are added until no face can be much larger than `max_face_size`.
        long_edge, requested_count = max(width, height), len(scales)
        tile_size = config.tile or np.inf
        while min(scales) * long_edge > min(tile_size, 2 * max_face_size):
            scales.append(min(scales) / _PYRAMID_FACTOR)
        finer_level_limit = min(max_face_size, tile_size / _TILE_OVERLAP_DIVISOR)
        coarse_min_size = finer_level_limit * _LEVEL_OVERLAP_FRACTION / _PYRAMID_FACTOR
        return [
            _PyramidLevel(
                width=max(round(width * scale), 1),
                height=max(round(height * scale), 1),
                face_size_range=(
                    0 if index < requested_count else coarse_min_size,
                    max_face_size if scale * long_edge > 2 * max_face_size else np.inf,
                ),
            )
            for index, scale in enumerate(scales)
        ]

    def _get_padded_size(self, width: int, height: int) -> tuple[int, int]:
        if self.config.resize == "crop":
            width = height = 2 * max(width, height)
        return _round_up(width, self.metadata.stride), _round_up(height, self.metadata.stride)

    def _pad_and_tile(self, image: np.ndarray, to_original: np.ndarray) -> Iterator[NetworkInput]:
        height, width = image.shape[:2]
        is_flipped = bool(to_original[0, 0] < 0)
        padded_width, padded_height = self._get_padded_size(width, height)
        if self.config.resize == "crop":
            left, top = (padded_width - width) // 2, (padded_height - height) // 2
            padded = _pad_image(image, padded_width, padded_height, left, top)
            yield NetworkInput(padded, _shift_origin(to_original, -left, -top), is_flipped)
            return
        padded = _pad_image(image, padded_width, padded_height)
        if self.config.tile is None:
            yield NetworkInput(padded, to_original, is_flipped)
            return
        tile_size = _round_up(self.config.tile, self.metadata.stride)
        rows, columns = _plan_tiles(padded_height, tile_size), _plan_tiles(padded_width, tile_size)
        for (top, y1, y2), (left, x1, x2) in product(rows, columns):
            yield NetworkInput(
                padded[top : top + tile_size, left : left + tile_size],
                _shift_origin(to_original, left, top),
                is_flipped,
                valid_region=np.array([x1, y1, x2, y2]),
            )


def _resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    # Bilinear, as in training. It aliases below half size, so blocks are averaged first.
    image = image_io.downscale_image(image, max(width / image.shape[1], height / image.shape[0]))
    if image.shape[:2] == (height, width):
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def _round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def _pad_image(
    image: np.ndarray, width: int, height: int, left: int = 0, top: int = 0
) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    right, bottom = width - left - image.shape[1], height - top - image.shape[0]
    color = (image_io.PAD_VALUE,) * 3
    return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=color)


def _shift_origin(affine_matrix: np.ndarray, x: int, y: int) -> np.ndarray:
    """Return the same transform for coordinates whose origin is at (x, y) of the old ones."""
    return affine_matrix @ np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def _plan_tiles(length: int, tile_size: int) -> list[tuple[int, float, float]]:
    """Return each tile's start along one axis, and the valid range of coordinates within it."""
    last_start = max(length - tile_size, 0)
    step = tile_size - tile_size // _TILE_OVERLAP_DIVISOR
    margin = tile_size / _TILE_MARGIN_DIVISOR
    return [
        (start, margin if start else -np.inf, tile_size - margin if start < last_start else np.inf)
        for start in [*range(0, last_start, step), last_start]
    ]
