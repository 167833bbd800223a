"""Random rectangles and affine matrices for the tiles of a sample."""

import math
from dataclasses import dataclass

import numpy as np

from anyface_pl.augment.canvas import MASK_STRIDE
from anyface_pl.augment.scale_samplers import SampledScale, sample_log_uniform
from anyface_pl.augment.tiles import Rect, SourceImage, Tile
from anyface_pl.shards.record import Record


def sample_mosaic_rects(image_size: int, rng: np.random.Generator) -> list[Rect]:
    """Split a sample into four rectangles on the mask's grid, sorted by descending area."""
    x, y = (
        max(1, round(fraction * image_size / MASK_STRIDE)) * MASK_STRIDE
        for fraction in rng.uniform(0.25, 0.75, 2)
    )
    rects = [
        (0, 0, x, y),
        (x, 0, image_size, y),
        (0, y, x, image_size),
        (x, y, image_size, image_size),
    ]
    return sorted(rects, key=lambda rect: -(rect[2] - rect[0]) * (rect[3] - rect[1]))


def sample_paste_slots(image_size: int, slot_count: int, rng: np.random.Generator) -> list[Rect]:
    """Return disjoint squares of a grid over the sample. The first spans 2 x 2 grid cells."""
    grid_size = math.ceil(math.sqrt(slot_count + 3))
    cell_size = image_size // grid_size
    left, top = rng.integers(grid_size - 1, size=2).tolist()
    cells = (divmod(index, grid_size) for index in rng.permutation(grid_size**2).tolist())
    free_cells = [(x, y, 1) for y, x in cells if not (0 <= x - left < 2 and 0 <= y - top < 2)]
    return [
        (x * cell_size, y * cell_size, (x + span) * cell_size, (y + span) * cell_size)
        for x, y, span in [(left, top, 2), *free_cells][:slot_count]
    ]


@dataclass(frozen=True)
class TilePlacer:
    """Samples the affine matrix of a tile. The fields are those of `Augmentation`."""

    focus: float
    translate: float
    shear: float
    rotate: float
    flip: float
    crop_sizes: tuple[float, float]

    def place_image(
        self, source: SourceImage, scale: SampledScale, rect: Rect, rng: np.random.Generator
    ) -> Tile:
        """Position a full image, at a given scale, to cover as much of `rect` as possible."""
        matrix = self._sample_linear_map(float(scale.scale_x), float(scale.scale_y), rng)
        face_index, valid_indices = scale.face_index, source.valid_face_indices
        if face_index is None and rng.random() < self.focus and len(valid_indices):
            face_index = int(valid_indices[rng.integers(len(valid_indices))])
        focus_box = None if face_index is None else source.faces.boxes[face_index].tolist()

        # One axis at a time with Python floats, which is several times faster than small arrays.
        width, height = source.sample.record.width, source.sample.record.height
        for axis, fraction in enumerate(rng.random(2).tolist()):
            a, b = matrix[axis]
            tile_size, image_center = rect[axis + 2] - rect[axis], (a * width + b * height) / 2
            # The offset is that of the image's center from the tile's center.
            image_extent = abs(a) * width + abs(b) * height
            max_offset = abs(image_extent - tile_size) / 2 + self.translate * tile_size
            min_offset = -max_offset
            if focus_box:
                left, top, right, bottom = focus_box
                centering_offset = image_center - (a * (left + right) + b * (top + bottom)) / 2
                margin = max(tile_size - abs(a) * (right - left) - abs(b) * (bottom - top), 0) / 2
                min_offset, max_offset = (
                    min(max(bound, centering_offset - margin), centering_offset + margin)
                    for bound in (min_offset, max_offset)
                )
            center = rect[axis] + tile_size / 2 + min_offset + (max_offset - min_offset) * fraction
            matrix[axis].append(center - image_center)
        return Tile(source, np.array(matrix), rect)

    def place_crop(
        self, record: Record, slot: Rect, is_large: bool, rng: np.random.Generator
    ) -> tuple[float, np.ndarray, Rect]:
        """Position a face crop inside a slot.

        Args:
            record: The crop's record.
            slot: The square that must contain the crop.
            is_large: Whether the crop must have at least half of the largest possible size.
            rng: The step's generator.

        Returns:
            The scale, the (2, 3) affine matrix and the rectangle of the tile.
        """
        record_size = np.array([record.width, record.height])
        slot_size = np.subtract(slot[2:], slot[:2])
        max_edge = min(self.crop_sizes[1], slot_size.min())
        min_edge = min(max(self.crop_sizes[0], max_edge / 2 if is_large else 0), max_edge)
        scale = sample_log_uniform(min_edge, max_edge, rng) / record_size.max()
        linear = np.array(self._sample_linear_map(scale, scale, rng))
        # Random trimming prevents the crop's border from predicting the landmark positions.
        tile_size = np.maximum((record_size * scale * rng.uniform(0.9, 1, 2)).astype(int), 1)
        corner = slot[:2] + rng.integers(slot_size - tile_size + 1)
        center = (
            corner + tile_size / 2 + (record_size * scale - tile_size) * rng.uniform(-0.5, 0.5, 2)
        )
        matrix = np.column_stack([linear, center - linear @ record_size / 2])
        left, top, right, bottom = np.concatenate([corner, corner + tile_size]).tolist()
        return scale, matrix, (left, top, right, bottom)

    def _sample_linear_map(
        self, scale_x: float, scale_y: float, rng: np.random.Generator
    ) -> list[list[float]]:
        """Return a (2, 2) matrix that scales and flips, and then shears and rotates."""
        flip_value, *angle_values = rng.random(4).tolist()
        max_angles = (self.shear, self.shear, self.rotate)
        shear_x, shear_y, rotation = (
            math.radians((2 * angle_value - 1) * max_angle)
            for angle_value, max_angle in zip(angle_values, max_angles, strict=True)
        )
        cos, sin = math.cos(rotation), math.sin(rotation)
        signed_scale_x = -scale_x if flip_value < self.flip else scale_x
        return [
            [cos * signed_scale_x, (math.tan(shear_x) - sin) * scale_y],
            [(math.tan(shear_y) + sin) * signed_scale_x, cos * scale_y],
        ]
