"""Drawing labels and predictions on images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.file_io import atomic_write
from anyface_pl.core.identity_names import NOT_REAL_NAME, RESERVED_NAMES, UNKNOWN_NAME
from anyface_pl.core.label_schema import HUMAN_DOMAIN
from anyface_pl.core.text_rendering import Color, render_text

if TYPE_CHECKING:
    from anyface_pl.core.faces import Faces

type Region = tuple[slice, slice]

_GREEN, _ORANGE, _BLUE = (60, 220, 110), (255, 170, 40), (90, 190, 255)
_WHITE, _GRAY, _BACKGROUND = (240, 240, 240), (170, 170, 170), (32, 32, 32)
_DOMAIN_COLORS = {HUMAN_DOMAIN: _GREEN, "animal": _ORANGE, "cartoon": _BLUE}
_RESERVED_NAME_COLORS = {UNKNOWN_NAME: _WHITE, NOT_REAL_NAME: _ORANGE}
# Left landmarks are red or yellow and right ones blue or cyan, which exposes a wrong flip order.
_LANDMARK_COLORS = [(255, 50, 50), (40, 120, 255), (255, 255, 255), (255, 220, 0), (0, 240, 240)]
_FRACTIONAL_BITS = 4  # OpenCV takes subpixel coordinates in fixed point.
_GRID_GAP, _GRID_CAPTION_HEIGHT = 4, 18


def draw_faces(
    image: np.ndarray,
    faces: Faces,
    *,
    captions: Sequence[str] | None = None,
    colors: Sequence[Color] | None = None,
    show_captions: bool = True,
) -> np.ndarray:
    """Draw boxes, landmarks and captions.

    An ignored face is gray and crossed out, and an approximate box shows only its corners.

    Args:
        image: (H, W, 3) uint8 RGB, which is not modified.
        faces: N faces, in the pixels of `image`.
        captions: N strings, which are all drawn. The default is each face's score and attributes,
            omitted where they would cover a small face or another caption. In a result of
            identification the default is the name, and matched names are always drawn, first.
        colors: N box colors. The default is by domain, or by whether the face was matched.
        show_captions: whether to draw captions at all.

    Returns:
        (H, W, 3) uint8 RGB.
    """
    canvas = np.array(image, order="C")
    style_scale = max(max(canvas.shape[:2]) / 640, 1)
    long_edges = compute_long_edges(faces.boxes)
    names = faces.attributes.get("name") if "similarity" in faces.attributes else None
    if colors is None and names is not None:
        colors = [_RESERVED_NAME_COLORS.get(name, _GREEN) for name in names]
    elif colors is None:
        colors = [_DOMAIN_COLORS.get(domain, _WHITE) for domain in faces.domain]

    for index in reversed(range(len(faces))):
        thickness = int(np.clip(long_edges[index] / 24, 1, 2 * style_scale))
        _draw_box(canvas, faces, index, colors[index], thickness)
        radius = min(long_edges[index] / 36, 3 * style_scale)
        _draw_landmarks(canvas, faces.landmarks[index], radius)
    if not show_captions:
        return canvas

    required_mask = np.full(len(faces), captions is not None)
    if captions is None and names is not None:
        captions = names.tolist()
        required_mask = np.array([name not in RESERVED_NAMES for name in names], bool)
    optional_mask = ~required_mask & ~faces.ignore & (long_edges >= 16 * style_scale)
    layout = _CaptionLayout(canvas, faces.boxes)
    for index in (*np.flatnonzero(required_mask), *np.flatnonzero(optional_mask)):
        if caption := faces.format_caption(index) if captions is None else captions[index]:
            text_image = render_text(caption, round(11 * style_scale), colors[index])
            layout.draw_caption(text_image, faces.boxes[index], required=required_mask[index])
    return canvas


class _CaptionLayout:
    """Places captions above or below their boxes, avoiding faces and earlier captions."""

    def __init__(self, canvas: np.ndarray, boxes: np.ndarray) -> None:
        self.canvas = canvas
        self.face_mask = np.zeros(canvas.shape[:2], bool)
        self.caption_mask = np.zeros(canvas.shape[:2], bool)
        for x1, y1, x2, y2 in boxes.round().clip(0).astype(int).tolist():
            self.face_mask[y1:y2, x1:x2] = True

    def draw_caption(self, text_image: np.ndarray, box: np.ndarray, *, required: bool) -> None:
        """Draw a caption. Overlapping a face is allowed only if `required` or `box` is large."""
        x1, y1, x2, y2 = box
        height = len(text_image)
        regions = [self._fit_region(text_image, x1, top) for top in (y1 - height, y2)]
        caption_free_regions = [region for region in regions if not self.caption_mask[region].any()]
        candidates = [region for region in caption_free_regions if not self.face_mask[region].any()]
        if required or max(x2 - x1, y2 - y1) > 6 * height:
            candidates += caption_free_regions
        if required:
            candidates += regions
        if candidates:
            self.canvas[candidates[0]] = text_image[: len(self.canvas), : self.canvas.shape[1]]
            self.caption_mask[candidates[0]] = True

    def _fit_region(self, text_image: np.ndarray, x: float, y: float) -> Region:
        """Return the region with its top-left corner at (x, y), shifted onto the canvas."""
        height, width = text_image.shape[:2]
        top = max(min(round(y), len(self.canvas) - height), 0)
        left = max(min(round(x), self.canvas.shape[1] - width), 0)
        return slice(top, top + height), slice(left, left + width)


def _draw_box(canvas: np.ndarray, faces: Faces, index: int, color: Color, thickness: int) -> None:
    x1, y1, x2, y2 = (int(edge) for edge in faces.boxes[index].round() - (0, 0, 1, 1))
    if faces.ignore[index]:
        cv2.rectangle(canvas, (x1, y1), (x2, y2), _GRAY, 1)
        cv2.line(canvas, (x1, y1), (x2, y2), _GRAY, 1, cv2.LINE_AA)
    elif faces.approximate[index]:
        for x, opposite_x in ((x1, x2), (x2, x1)):
            for y, opposite_y in ((y1, y2), (y2, y1)):
                cv2.line(canvas, (x, y), ((3 * x + opposite_x) // 4, y), color, thickness)
                cv2.line(canvas, (x, y), (x, (3 * y + opposite_y) // 4), color, thickness)
    else:
        cv2.rectangle(canvas, (x1, y1), (x2, y2), color, thickness)


def _draw_landmarks(canvas: np.ndarray, landmarks: np.ndarray, radius: float) -> None:
    has_five_landmarks = len(landmarks) == len(_LANDMARK_COLORS)
    fixed_radius = round((radius if has_five_landmarks else radius * 0.6) * 2**_FRACTIONAL_BITS)
    for index, (x, y) in enumerate(((landmarks - 0.5) * 2**_FRACTIONAL_BITS).tolist()):
        if abs(x) + abs(y) < 2**30:  # False for a missing (NaN) landmark too.
            color = _LANDMARK_COLORS[index if has_five_landmarks else 3]
            center = round(x), round(y)
            cv2.circle(canvas, center, fixed_radius, color, -1, cv2.LINE_AA, _FRACTIONAL_BITS)


def _resize_long_edge(image: np.ndarray, long_edge: int) -> np.ndarray:
    scale = long_edge / max(image.shape[:2])
    height, width = (max(round(edge * scale), 1) for edge in image.shape[:2])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def draw_faces_on_thumbnail(
    image: np.ndarray,
    faces: Faces,
    tile_size: int,
    original_size: tuple[int, int] | None = None,
    captions: Sequence[str] | None = None,
) -> np.ndarray:
    """Resize an image and then draw its faces, so that lines and captions remain legible.

    Args:
        image: (H, W, 3) uint8 RGB.
        faces: the faces to draw.
        tile_size: the long edge of the result, in pixels.
        original_size: the width and height that `faces` refers to; by default those of `image`.
        captions: as for `draw_faces`.

    Returns:
        The thumbnail, as uint8 RGB.
    """
    scale = tile_size / max(original_size or image.shape[:2])
    scaled_faces = faces.apply_affine(np.eye(2, 3) * scale)
    return draw_faces(_resize_long_edge(image, tile_size), scaled_faces, captions=captions)


def make_image_grid(
    images: Sequence[np.ndarray],
    captions: Sequence[str] | None = None,
    tile_size: int = 320,
    column_count: int | None = None,
) -> np.ndarray:
    """Arrange images in a grid.

    Args:
        images: uint8 RGB images of any size.
        captions: one line of text to draw below each image.
        tile_size: the edge length, in pixels, of the square that each image is fitted into.
        column_count: the default makes the grid roughly square.

    Returns:
        The grid, as uint8 RGB.
    """
    column_count = column_count or max(math.ceil(math.sqrt(len(images))), 1)
    row_count = max(math.ceil(len(images) / column_count), 1)
    stride_x = tile_size + _GRID_GAP
    stride_y = stride_x + (_GRID_CAPTION_HEIGHT if captions else 0)
    shape = row_count * stride_y + _GRID_GAP, column_count * stride_x + _GRID_GAP, 3
    grid = np.full(shape, _BACKGROUND, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        tile = grid[row * stride_y + _GRID_GAP :, column * stride_x + _GRID_GAP :][
            :stride_y, :tile_size
        ]
        thumbnail = _resize_long_edge(image, tile_size)
        height, width = thumbnail.shape[:2]
        top, left = (tile_size - height) // 2, (tile_size - width) // 2
        tile[top : top + height, left : left + width] = thumbnail
        if captions and captions[index]:
            text_image = render_text(captions[index], 12, _BACKGROUND, _WHITE)[:, :tile_size]
            tile[tile_size : tile_size + len(text_image), : text_image.shape[1]] = text_image
    return grid


def save_image(path: Path, image: np.ndarray) -> None:
    """Write an RGB array atomically, in the format of the suffix of `path`."""
    with atomic_write(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, compress_level=1)


def save_faces_grid(
    path: Path, samples: Sequence[tuple[np.ndarray, Faces]], tile_size: int = 384
) -> None:
    """Write a grid of images with their faces drawn. Nothing is written if `samples` is empty."""
    if thumbnails := [draw_faces_on_thumbnail(image, faces, tile_size) for image, faces in samples]:
        save_image(path, make_image_grid(thumbnails, tile_size=tile_size))
