import subprocess

import numpy as np
import pytest

from anyface_pl.core.faces import Faces
from anyface_pl.core.text_rendering import render_text
from anyface_pl.core.visualization import draw_faces


def contains_image(image, subimage):
    windows = np.lib.stride_tricks.sliding_window_view(image, subimage.shape)
    return (windows == subimage).all(axis=(3, 4, 5)).any()


def test_matched_name_is_drawn_in_crowd_with_distinct_color():
    corners = np.array([(x, y) for y in range(0, 120, 20) for x in range(0, 120, 20)])
    names = ["unknown"] * 14 + ["Ada"] + ["unknown"] * 21
    attributes = {"name": names, "similarity": [0.5] * 36}
    faces = Faces.from_arrays(np.hstack([corners, corners + 18]), attributes=attributes)
    image = draw_faces(np.zeros((120, 120, 3), np.uint8), faces)
    matched_color, unknown_color = tuple(image[50, 40].tolist()), tuple(image[110, 0].tolist())
    assert matched_color != unknown_color
    assert contains_image(image, render_text("Ada", 11, matched_color))


def test_japanese_text_is_not_drawn_as_missing_glyph_boxes():
    try:
        fonts = subprocess.check_output(["fc-list", ":lang=ja"])
    except OSError:
        fonts = b""
    if not fonts:
        pytest.skip("no Japanese font is installed")
    first_image, second_image = (
        render_text(text, 16, (255, 255, 255)) for text in ("山田", "佐藤")
    )
    assert not np.array_equal(first_image, second_image)
