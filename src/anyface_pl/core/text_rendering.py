"""Rendering one line of text, in an installed font that covers its script."""

import math
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

type Color = tuple[int, int, int]
type Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_DEFAULT_FONT = "DejaVuSans.ttf"  # It covers more scripts than Pillow's built-in font.
_MACOS_AND_WINDOWS_FONTS = ("Arial Unicode.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf")
_UNASSIGNED_CHARACTER = "\U0010ffff"
_MAX_TEXT_LENGTH = 200


@lru_cache(maxsize=256)
def render_text(
    text: str, font_size: int, background: Color, foreground: Color = (0, 0, 0)
) -> np.ndarray:
    """Return `text` as a read-only (H, W, 3) uint8 image that is 1.3 times `font_size` high."""
    text = " ".join(text.split())[:_MAX_TEXT_LENGTH]
    font = _load_font(_select_font_file(text), font_size)
    image_size = math.ceil(font.getlength(text)) + 4, round(font_size * 1.3)
    image = Image.new("RGB", image_size, background)
    ImageDraw.Draw(image).text((2, font_size), text, foreground, font, anchor="ls")
    return np.asarray(image)


def _select_font_file(text: str) -> str:
    """Return the first font with a glyph for every character, or else the default font."""
    characters = {character for character in text if not character.isascii()}
    for font_file in _iter_candidate_fonts(characters):
        if all(_has_glyph(font_file, character) for character in characters):
            return font_file
    return _DEFAULT_FONT


def _iter_candidate_fonts(characters: set[str]) -> Iterator[str]:
    yield _DEFAULT_FONT
    code_points = " ".join(f"{ord(character):x}" for character in sorted(characters))
    with suppress(OSError, subprocess.SubprocessError):  # Fontconfig is not installed everywhere.
        command = ["fc-match", "--format=%{file}", f"sans:charset={code_points}"]
        yield subprocess.check_output(command, text=True, timeout=30)
    yield from _MACOS_AND_WINDOWS_FONTS


@cache
def _has_glyph(font_file: str, character: str) -> bool:
    """Return whether `character` renders differently from the font's missing-glyph box."""
    font = _load_font(font_file, 16)
    return bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED_CHARACTER))


@cache
def _load_font(font_file: str, font_size: int) -> Font:
    try:
        return ImageFont.truetype(font_file, font_size)
    except OSError:
        return ImageFont.load_default(font_size)
