"""Image grids that show individual boxes of a dataset with the surrounding image region."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from anyface_pl.core.faces import Faces
from anyface_pl.core.image_io import decode_image
from anyface_pl.core.visualization import draw_faces, make_image_grid
from anyface_pl.shards.shard_set import ShardSet

_TILE_SIZE = 224
_COLUMN_COUNT = 6
_CONTEXT_SCALE = 2.5
_MIN_WINDOW_SIZE = 32


class BoxTile(NamedTuple):
    """One tile of a grid. `box` is a (4,) xyxy box in pixels, or the index of a labeled face."""

    image_name: str
    box: np.ndarray | int
    caption: str


def make_box_grid(dataset: ShardSet, split: str, tiles: Sequence[BoxTile]) -> np.ndarray:
    """Return an RGB grid with each tile's box in red, and the nearby labeled faces."""
    image_names = {tile.image_name for tile in tiles}
    records = enumerate(dataset.iter_records(split))
    indices = [index for index, record in records if record.name in image_names]
    images = {}
    for record, image_bytes in dataset.read(split, indices):
        image = Image.fromarray(decode_image(image_bytes, record.name))
        for tile_index, (image_name, box, _) in enumerate(tiles):
            if image_name == record.name:
                pixel_box = record.faces.boxes[box] if isinstance(box, int) else box
                images[tile_index] = _draw_box_in_context(image, record.faces, pixel_box)
    return make_image_grid(
        [images[tile_index] for tile_index in range(len(tiles))],
        [tile.caption for tile in tiles],
        _TILE_SIZE,
        column_count=min(_COLUMN_COUNT, len(tiles)),
    )


def _draw_box_in_context(image: Image.Image, gt_faces: Faces, box: np.ndarray) -> np.ndarray:
    long_edge = (box[2:] - box[:2]).max()
    window_size = float(
        np.clip(_CONTEXT_SCALE * long_edge, _MIN_WINDOW_SIZE, 1.25 * max(image.size))
    )
    top_left = (box[:2] + box[2:] - window_size) / 2
    window = (*top_left.tolist(), *(top_left + window_size).tolist())
    tile = image.transform(
        (_TILE_SIZE, _TILE_SIZE), Image.Transform.EXTENT, window, Image.Resampling.BICUBIC
    )
    affine_matrix = _TILE_SIZE / window_size * np.column_stack([np.eye(2), -top_left])
    tile_faces = gt_faces.apply_affine(affine_matrix)
    tile = Image.fromarray(draw_faces(np.asarray(tile), tile_faces, show_captions=False))
    (x1, y1, x2, y2), *_ = Faces.from_arrays(box).apply_affine(affine_matrix).boxes.tolist()
    ImageDraw.Draw(tile).rectangle((x1, y1, x2, y2), outline="red", width=2)
    return np.asarray(tile)
