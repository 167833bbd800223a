"""Rendering of the demo dataset's faces.

Each face is drawn in a local frame, where the head spans -1 to 1 and y points down. Every feature
that encodes a label is large and symmetric, so that a small detector learns it in minutes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageDraw

type Color = tuple[int, ...]
BLACK: Color = (35, 25, 30)
WHITE: Color = (255, 255, 255)
RED: Color = (205, 20, 55)
PINK: Color = (245, 120, 140)
MAX_AGE = 85

_SKIN_COLORS = [(255, 222, 196), (241, 198, 160), (224, 172, 125), (198, 143, 100), (172, 118, 82)]
_FUR_COLORS = [(225, 135, 45), (130, 130, 140), (125, 85, 55), (205, 175, 120)]
_CARTOON_COLORS = [(255, 225, 30), (70, 210, 90), (70, 175, 255), (195, 125, 255)]


def make_arc(
    x: float, y: float, radius_x: float, radius_y: float, start: int = 0, end: int = 360
) -> np.ndarray:
    """Return (N, 2) points on an ellipse from `start` to `end`, in degrees clockwise from +x."""
    angles = np.radians(np.arange(start, end + 1, 10))
    return np.stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)], axis=1)


HEAD_OUTLINE = make_arc(0, 0, 1, 1)


@dataclass(frozen=True)
class FaceCanvas:
    """Draws in a face's frame.

    Attributes:
        image_draw: The drawing context of the image.
        matrix: The (2, 3) affine matrix from the face's frame to the image's pixels.
    """

    image_draw: ImageDraw.ImageDraw
    matrix: np.ndarray

    def transform_points(self, points: ArrayLike) -> np.ndarray:
        """Map (N, 2) points from the face's frame to pixels."""
        return np.asarray(points) @ self.matrix[:, :2].T + self.matrix[:, 2]

    def draw_polygon(self, points: ArrayLike, color: Color) -> None:
        """Fill the polygon with the (N, 2) vertices `points`."""
        self.image_draw.polygon(self.transform_points(points).ravel().tolist(), color)

    def draw_line(self, points: ArrayLike, color: Color, width: float) -> None:
        """Draw a polyline through (N, 2) `points`. `width` is in head radii."""
        pixel_width = round(width * float(np.hypot(*self.matrix[:, 0])))
        self.image_draw.line(
            self.transform_points(points).ravel().tolist(), color, max(pixel_width, 1)
        )

    def draw_mirrored(self, points: ArrayLike, color: Color, width: float = 0) -> None:
        """Draw a polygon, or a polyline if `width` is given, and its reflection about x = 0."""
        for sign in (-1, 1):
            mirrored_points = np.asarray(points) * (sign, 1)
            if width:
                self.draw_line(mirrored_points, color, width)
            else:
                self.draw_polygon(mirrored_points, color)


def _blend_colors(start_color: Color, end_color: Color, weight: float) -> Color:
    return tuple(
        round(start + (end - start) * weight)
        for start, end in zip(start_color, end_color, strict=True)
    )


def _make_landmarks(
    eye: tuple[float, float], nose_y: float, mouth_corner: tuple[float, float]
) -> np.ndarray:
    """Return (5, 2) landmarks from the image-right eye and mouth corner, by symmetry."""
    return np.array(
        [(-eye[0], eye[1]), eye, (0, nose_y), (-mouth_corner[0], mouth_corner[1]), mouth_corner]
    )


def draw_human(
    canvas: FaceCanvas, rng: np.random.Generator, age: int, gender: str, emotion: str
) -> np.ndarray:
    """Draw a human face. Hair color and wrinkles encode age; hair and lips encode gender.

    Returns:
        (5, 2) landmarks in the face's frame.
    """
    skin_color = _SKIN_COLORS[rng.integers(len(_SKIN_COLORS))]
    hair_color = _blend_colors((40, 26, 20), (245, 245, 245), age / MAX_AGE)
    if gender == "female":
        long_hair = np.concatenate(
            [make_arc(0, -0.1, 1.2, 1.0, 180, 360), [(1.25, 1.1), (-1.25, 1.1)]]
        )
        canvas.draw_polygon(long_hair, hair_color)
    else:
        canvas.draw_mirrored(make_arc(0.98, 0.05, 0.17, 0.22), skin_color)
    canvas.draw_polygon(HEAD_OUTLINE, skin_color)
    canvas.draw_polygon(make_arc(0, -0.55, 0.9, 0.52, 180, 360), hair_color)
    if gender == "female":
        canvas.draw_mirrored(
            np.concatenate([make_arc(0, 0, 1.03, 1.03, -70, 40), [(0.76, -0.3)]]), hair_color
        )
        canvas.draw_mirrored(make_arc(0.56, 0.2, 0.18, 0.13), PINK)
    wrinkle_color = _blend_colors(skin_color, BLACK, 0.6 * age / MAX_AGE)
    canvas.draw_line([(-0.4, -0.48), (0.4, -0.48)], wrinkle_color, 0.04)
    canvas.draw_mirrored([(0.2, 0.1), (0.4, 0.26)], wrinkle_color, 0.05)
    eye = (rng.uniform(0.35, 0.43), rng.uniform(-0.14, -0.08))
    nose_y = rng.uniform(0.12, 0.18)
    canvas.draw_polygon(
        make_arc(0, nose_y, 0.1, 0.08), _blend_colors(skin_color, (110, 45, 30), 0.55)
    )
    _draw_eyes(canvas, eye, emotion)
    return _make_landmarks(
        eye, nose_y, _draw_mouth(canvas, emotion, RED if gender == "female" else BLACK)
    )


def _draw_eyes(canvas: FaceCanvas, eye: tuple[float, float], emotion: str) -> None:
    x, y = eye
    if emotion == "disgust":
        canvas.draw_mirrored([(x + 0.2, y - 0.13), (x - 0.14, y), (x + 0.2, y + 0.13)], BLACK, 0.1)
        return
    sclera_radius = {"fear": 0.26, "surprise": 0.19}.get(emotion, 0.15)
    if emotion == "sad":
        canvas.draw_mirrored([(x, y), (x + 0.2, y + 0.5), (x - 0.06, y + 0.5)], (40, 140, 255))
    canvas.draw_mirrored(make_arc(x, y, sclera_radius + 0.03, sclera_radius), WHITE)
    canvas.draw_mirrored(make_arc(x, y, 0.09, 0.09), BLACK)
    inner_brow_height, outer_brow_height = {
        "angry": (0.02, 0.32),
        "sad": (0.3, 0.14),
        "fear": (0.38, 0.26),
    }.get(emotion, (0.25, 0.25))
    width = 0.16 if emotion == "angry" else 0.07
    canvas.draw_mirrored(
        [(x - 0.26, y - inner_brow_height), (x + 0.22, y - outer_brow_height)], BLACK, width
    )


def _draw_mouth(canvas: FaceCanvas, emotion: str, lip_color: Color) -> tuple[float, float]:
    """Draw the mouth for `emotion`, and return its image-right corner."""
    outline, fill_color, mouth_corner = {
        "angry": ([(-0.4, 0.4), (0.4, 0.4), (0.4, 0.7), (-0.4, 0.7)], WHITE, (0.4, 0.55)),
        "disgust": ([(-0.4, 0.45), (0, 0.4), (0.4, 0.45)], None, (0.4, 0.45)),
        "fear": (make_arc(0, 0.7, 0.5, 0.3, 180, 360), BLACK, (0.5, 0.7)),
        "happy": (make_arc(0, 0.36, 0.55, 0.44, 0, 180), WHITE, (0.55, 0.36)),
        "sad": (make_arc(0, 0.72, 0.38, 0.27, 180, 360), None, (0.38, 0.72)),
        "surprise": (make_arc(0, 0.6, 0.22, 0.28), BLACK, (0.22, 0.6)),
        "neutral": ([(-0.34, 0.55), (0.34, 0.55)], None, (0.34, 0.55)),
    }[emotion]
    points = np.asarray(outline)
    if emotion == "disgust":
        canvas.draw_polygon(make_arc(0, 0.43, 0.28, 0.45, 0, 180), (70, 185, 60))
    if fill_color:
        canvas.draw_polygon(points, fill_color)
        points = np.concatenate([points, points[:2]])
    canvas.draw_line(points, lip_color, 0.09 if fill_color else 0.13)
    return mouth_corner


def draw_animal(canvas: FaceCanvas, rng: np.random.Generator) -> np.ndarray:
    """Draw the face of a cat or a bear.

    Returns:
        (5, 2) landmarks in the face's frame.
    """
    fur_color = _FUR_COLORS[rng.integers(len(_FUR_COLORS))]
    dark_color, light_color = (
        _blend_colors(fur_color, BLACK, 0.6),
        _blend_colors(fur_color, WHITE, 0.8),
    )
    if rng.random() < 0.6:
        canvas.draw_mirrored([(0.2, -0.85), (0.95, -1.25), (0.95, -0.25)], dark_color)
        canvas.draw_mirrored([(0.45, -0.75), (0.83, -1.0), (0.83, -0.45)], PINK)
    else:
        canvas.draw_mirrored(make_arc(0.75, -0.8, 0.38, 0.38), dark_color)
    canvas.draw_polygon(HEAD_OUTLINE, fur_color)
    for x in (0, 0.3):
        canvas.draw_mirrored([(x - 0.1, -0.92), (x + 0.1, -0.92), (x * 0.7, -0.42)], dark_color)
    eye, nose_y = (rng.uniform(0.38, 0.46), rng.uniform(-0.2, -0.12)), rng.uniform(0.2, 0.28)
    canvas.draw_polygon(make_arc(0, 0.45, 0.52, 0.42), light_color)
    canvas.draw_mirrored(make_arc(*eye, 0.21, 0.17), (175, 230, 70))
    canvas.draw_mirrored(make_arc(*eye, 0.07, 0.17), BLACK)
    canvas.draw_polygon([(-0.22, nose_y - 0.1), (0.22, nose_y - 0.1), (0, nose_y + 0.2)], BLACK)
    canvas.draw_mirrored(make_arc(0.15, 0.52, 0.15, 0.14, 0, 180), BLACK, 0.06)
    for whisker_offset in (-0.1, 0.08, 0.26):
        canvas.draw_mirrored(
            [(0.45, 0.35 + whisker_offset / 3), (1.15, 0.3 + whisker_offset)], BLACK, 0.03
        )
    return _make_landmarks(eye, nose_y, (0.3, 0.52))


def draw_cartoon(canvas: FaceCanvas, rng: np.random.Generator) -> np.ndarray:
    """Draw a saturated head with a thick outline and large eyes.

    Returns:
        (5, 2) landmarks in the face's frame.
    """
    head_color = _CARTOON_COLORS[rng.integers(len(_CARTOON_COLORS))]
    for x in (0, 0.4):
        canvas.draw_mirrored([(x - 0.22, -0.8), (x + 0.22, -0.8), (x * 1.4, -1.25)], BLACK)
    canvas.draw_polygon(HEAD_OUTLINE, BLACK)
    canvas.draw_polygon(HEAD_OUTLINE * 0.9, head_color)
    eye, nose_y = (rng.uniform(0.33, 0.38), rng.uniform(-0.3, -0.2)), rng.uniform(0.2, 0.26)
    for radius, color in ((0.37, BLACK), (0.31, WHITE), (0.13, BLACK)):
        canvas.draw_mirrored(make_arc(*eye, radius, radius * 1.15), color)
    canvas.draw_polygon(make_arc(0, nose_y, 0.16, 0.13), RED)
    canvas.draw_polygon(make_arc(0, 0.45, 0.45, 0.3, 0, 180), BLACK)
    canvas.draw_polygon(make_arc(0, 0.65, 0.2, 0.09), PINK)
    return _make_landmarks(eye, nose_y, (0.45, 0.45))
