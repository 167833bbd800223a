"""Decoding and rendering of a batch plan on the CPU, with OpenCV."""

from typing import NamedTuple

import cv2
import numpy as np

from anyface_pl.augment.color_jitter import apply_color_matrix
from anyface_pl.augment.tiles import SourceImage, Tile
from anyface_pl.core.faces import Faces
from anyface_pl.core.image_io import PAD_VALUE, get_reduction_factor
from anyface_pl.shards.image_cache import ImageCache, decode_sample

type DecodedImages = dict[SourceImage, np.ndarray]


class BatchPlan(NamedTuple):
    """All random decisions and all labels of a batch of B samples. It contains no pixels.

    Attributes:
        image_size: The edge length S of a sample, in pixels.
        tiles: For each sample, its tiles in drawing order. Uncovered pixels are `PAD_VALUE`.
        color_matrices: For each sample, a result of `ColorJitter.sample_matrix`.
        faces: For each sample, its faces in output pixels.
        background_mask: (B, S / MASK_STRIDE, S / MASK_STRIDE) regions in which a prior without a
            face is supervised as background.
    """

    image_size: int
    tiles: list[list[Tile]]
    color_matrices: list[np.ndarray | None]
    faces: list[Faces]
    background_mask: np.ndarray


def decode_sources(plan: BatchPlan, cache: ImageCache | None = None) -> DecodedImages:
    """Decode each source image of `plan` once, at the lowest resolution that it requires."""
    sources = dict.fromkeys(tile.source for tiles in plan.tiles for tile in tiles)
    return {
        source: decode_sample(source.sample, source.name, source.scale, cache) for source in sources
    }


def compute_decoded_matrix(tile: Tile) -> np.ndarray:
    """Return the (2, 3) affine map from the pixels of the decoded source to output pixels."""
    reduction_factor = get_reduction_factor(tile.source.scale)
    return tile.matrix * (reduction_factor, reduction_factor, 1)


def render_plan(plan: BatchPlan, decoded_images: DecodedImages) -> np.ndarray:
    """Return the (B, S, S, 3) uint8 RGB images of `plan`. Each tile is resampled once."""
    image_size = plan.image_size
    images = np.empty((len(plan.tiles), image_size, image_size, 3), np.uint8)
    for image, tiles, color_matrix in zip(images, plan.tiles, plan.color_matrices, strict=True):
        if tiles[0].is_pasted:  # there is no full image behind the crops
            image[:] = PAD_VALUE
        for tile in tiles:
            _warp_into_tile(decoded_images[tile.source], tile, image)
        apply_color_matrix(image, color_matrix)
    return images


def _warp_into_tile(source_image: np.ndarray, tile: Tile, output_image: np.ndarray) -> None:
    left, top, right, bottom = tile.rect
    (a, b, x), (c, d, y) = compute_decoded_matrix(tile).tolist()
    # OpenCV has pixel centers at integer coordinates, whereas labels have pixel corners there.
    matrix = np.array([[a, b, x + (a + b - 1) / 2 - left], [c, d, y + (c + d - 1) / 2 - top]])
    cv2.warpAffine(
        source_image,
        matrix,
        (right - left, bottom - top),
        dst=output_image[top:bottom, left:right],
        borderValue=(PAD_VALUE,) * 3,
    )
