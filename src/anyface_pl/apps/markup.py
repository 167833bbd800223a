"""The HTML fragments and upload handling that both apps use. Their styles are in app.css."""

import base64
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import simplejpeg

from anyface_pl.core.image_io import read_image_file
from anyface_pl.inference.image_sources import BytesSource

THUMBNAIL_SIZE = 96
PREVIEW_SIZE = 960
"""The long edge of the annotated image on the page, in pixels."""


def read_upload(path: str | Path) -> BytesSource:
    """Return an uploaded file as a `BytesSource` with its original file name."""
    path = Path(path)
    return BytesSource(read_image_file(path, path.name), path.name)


def escape_text(text: object) -> str:
    """Escape all punctuation, because Gradio evaluates braces and backticks as well as tags."""
    return re.sub(r"[^\w .,:-]", lambda match: f"&#{ord(match[0])};", str(text))


def render_message(text: str, *, is_error: bool = False) -> str:
    """Return `text` as a paragraph, highlighted if `is_error`, or "" if `text` is empty."""
    css_class = "message-text error" if is_error else "message-text"
    return f'<p class="{css_class}" role="status">{escape_text(text)}</p>' if text else ""


def render_thumbnail(image: np.ndarray, description: str = "") -> str:
    """Return an RGB array as an inline image, so that Gradio caches no file of a face."""
    encoded = base64.b64encode(simplejpeg.encode_jpeg(np.ascontiguousarray(image), 80)).decode()
    alt_text = escape_text(description)
    return f'<img class="thumbnail" alt="{alt_text}" src="data:image/jpeg;base64,{encoded}">'


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a scrolling table. A cell is text, None for a missing value, or an RGB array."""

    def render_cell(value: object) -> str:
        if isinstance(value, np.ndarray):
            return f"<td>{render_thumbnail(value)}</td>"
        return f"<td>{'&ndash;' if value is None else escape_text(value)}</td>"

    head = "".join(f"<th>{escape_text(title)}</th>" for title in header)
    body = "".join(f"<tr>{''.join(map(render_cell, row))}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="result-table">{table}</div>' if body else ""
