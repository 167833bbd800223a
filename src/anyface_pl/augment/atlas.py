"""Packing of a batch plan into four arrays, which `training.device_rendering` renders.

The visible regions of all source images are copied into one texture atlas, so that a single
`grid_sample` call resamples every tile of the batch.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from anyface_pl.augment.rendering import BatchPlan, DecodedImages, compute_decoded_matrix
from anyface_pl.augment.tiles import SourceImage, Tile
from anyface_pl.core.boxes import compute_areas
from anyface_pl.core.image_io import PAD_VALUE

_IDENTITY_COLOR_MATRIX = np.eye(3, 4, dtype=np.float32)


class PackedImages[Array](NamedTuple):
    """B images of S x S pixels that are not rendered yet, as NumPy arrays or as tensors.

    Attributes:
        atlas: (H, W, 3) uint8 source regions, each with a 1-pixel border of `PAD_VALUE`.
        tile_map: (B, S / C, S / C) row of `tile_parameters` for each block of C x C output pixels.
            C is the largest block size that all tile edges allow: 8 or more for mosaics.
        tile_parameters: (T, 5, 2) float32 values in `grid_sample`'s normalized (x, y) coordinates:
            the step per output column, the step per output row, the position of output pixel
            (0, 0), and the lower and upper bounds of the position. Row 0 is a blank tile.
        color_matrices: (B, 3, 4) float32 affine maps of RGB values.
        image_size: S.
    """

    atlas: Array
    tile_map: Array
    tile_parameters: Array
    color_matrices: Array
    image_size: int


def pack_plan(plan: BatchPlan, decoded_images: DecodedImages) -> PackedImages[np.ndarray]:
    """Convert a plan and its decoded images to the input of the device renderer."""
    tiles = [tile for sample_tiles in plan.tiles for tile in sample_tiles]
    matrices = np.array([compute_decoded_matrix(tile) for tile in tiles])
    inverse_linear = np.linalg.inv(matrices[:, :, :2])
    inverse_offsets = -(inverse_linear @ matrices[:, :, 2:])[:, :, 0]

    source_sizes = np.array([decoded_images[tile.source].shape[1::-1] for tile in tiles])
    regions = _compute_source_regions(tiles, inverse_linear, inverse_offsets, source_sizes)
    atlas, origins = _build_atlas(tiles, _merge_regions(tiles, regions), decoded_images)

    first_pixel = inverse_offsets + inverse_linear.sum(axis=2) / 2 - regions[:, :2] + origins
    # Positions outside a region are clamped to the pixel centers of its border.
    lower_bounds, upper_bounds = origins - 0.5, origins + regions[:, 2:] - regions[:, :2] + 0.5
    parameters = np.full((len(tiles) + 1, 5, 2), 0.5)
    parameters[1:, :2] = inverse_linear.transpose(0, 2, 1)
    parameters[1:, 2:] = np.stack([first_pixel, lower_bounds, upper_bounds], axis=1)
    parameters *= 2 / np.array(atlas.shape[1::-1])
    parameters[:, 2:] -= 1

    color_matrices = [
        _IDENTITY_COLOR_MATRIX if matrix is None else matrix for matrix in plan.color_matrices
    ]
    return PackedImages(
        atlas,
        _build_tile_map(plan, len(tiles)),
        parameters.astype(np.float32),
        np.stack(color_matrices),
        plan.image_size,
    )


def _compute_source_regions(
    tiles: list[Tile],
    inverse_linear: np.ndarray,
    inverse_offsets: np.ndarray,
    source_sizes: np.ndarray,
) -> np.ndarray:
    """Return the (T, 4) integer box of source pixels that bilinear sampling reads for each tile."""
    rects = np.array([tile.rect for tile in tiles])[:, :, None]
    centers = (inverse_linear @ (rects[:, :2] + rects[:, 2:]) / 2)[:, :, 0] + inverse_offsets
    radii = (np.abs(inverse_linear) @ (rects[:, 2:] - rects[:, :2]) / 2)[:, :, 0] + 0.5
    bounds = np.hstack([np.floor(centers - radii), np.ceil(centers + radii)])
    return bounds.clip(0, np.tile(source_sizes, 2)).astype(int)


def _merge_regions(tiles: list[Tile], regions: np.ndarray) -> np.ndarray:
    """Replace the regions of one source in place with their bounding box, if its area is less."""
    rows_by_source: dict[SourceImage, list[int]] = defaultdict(list)
    for row, tile in enumerate(tiles):
        rows_by_source[tile.source].append(row)
    boxes, areas = regions.tolist(), compute_areas(regions).tolist()
    for rows in rows_by_source.values():
        lefts, tops, rights, bottoms = zip(*(boxes[row] for row in rows), strict=True)
        left, top, right, bottom = min(lefts), min(tops), max(rights), max(bottoms)
        if (right - left) * (bottom - top) < sum(areas[row] for row in rows):
            regions[rows] = left, top, right, bottom
    return regions


def _build_atlas(
    tiles: list[Tile], regions: np.ndarray, decoded_images: DecodedImages
) -> tuple[np.ndarray, np.ndarray]:
    """Copy each distinct region once. Return the atlas and the (T, 2) origin of each region."""
    keys = [(tile.source, *box) for tile, box in zip(tiles, regions.tolist(), strict=True)]
    patches = {}
    for key in keys:
        source, left, top, right, bottom = key
        patches[key] = decoded_images[source][top:bottom, left:right]
    origins, width, height = _pack_shelves([patch.shape[1::-1] for patch in patches.values()])
    atlas = np.full((height, width, 3), PAD_VALUE, np.uint8)
    for patch, (x, y) in zip(patches.values(), origins, strict=True):
        atlas[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
    origin_by_key = dict(zip(patches, origins, strict=True))
    return atlas, np.array([origin_by_key[key] for key in keys])


def _pack_shelves(sizes: list[tuple[int, ...]]) -> tuple[list[tuple[int, int]], int, int]:
    """Pack rectangles with 1-pixel gaps, by first-fit decreasing height.

    Returns:
        The (x, y) origin of each (width, height) rectangle, and the total width and height.
    """
    total_area = sum((width + 1) * (height + 1) for width, height in sizes)
    max_width = max(math.isqrt(total_area), *(width + 2 for width, _ in sizes))
    origins = [(0, 0)] * len(sizes)
    shelves: list[list[int]] = []  # the next free x, and the y, of each shelf
    total_height = 1
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index][1]):
        width, height = sizes[index]
        shelf = next((shelf for shelf in shelves if shelf[0] + width < max_width), None)
        if shelf is None:
            shelves.append(shelf := [1, total_height])
            total_height += height + 1
        origins[index] = (shelf[0], shelf[1])
        shelf[0] += width + 1
    return origins, max(x for x, _ in shelves), total_height


def _build_tile_map(plan: BatchPlan, tile_count: int) -> np.ndarray:
    edges = (edge for tiles in plan.tiles for tile in tiles for edge in tile.rect)
    block_size = math.gcd(plan.image_size, *edges)
    block_count = plan.image_size // block_size
    dtype = np.int16 if tile_count < 2**15 else np.int32
    tile_map = np.zeros((len(plan.tiles), block_count, block_count), dtype)
    parameter_row = 0
    for sample_map, tiles in zip(tile_map, plan.tiles, strict=True):
        for tile in tiles:
            parameter_row += 1
            left, top, right, bottom = (edge // block_size for edge in tile.rect)
            sample_map[top:bottom, left:right] = parameter_row
    return tile_map
