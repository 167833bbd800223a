"""report.html: a self-contained page without scripts or network requests."""

import base64
import html
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyface_pl.report.tables import ReportTable

_HEAD = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>anyface report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
       max-width: 75rem; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.2rem; margin: 2rem 0 0.5rem; overflow-wrap: anywhere; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; border-block: 2px solid; font-variant-numeric: tabular-nums; }
thead { border-bottom: 1px solid; }
th, td { padding: 0.3rem 0.8rem; }
tbody tr:hover { background: #f2f5f9; }
.label { text-align: left; }
.number { text-align: right; white-space: nowrap; }
ul { color: #555; font-size: 0.85rem; padding-left: 1.2rem; overflow-wrap: anywhere; }
img { max-width: 100%; }
</style>
</head>
<body>
<h1>Report</h1>"""


class EmbeddedImage(NamedTuple):
    """The contents of an image file, and its media type, such as "image/png"."""

    contents: bytes
    media_type: str


def format_html_page(tables: Sequence[ReportTable], images: Mapping[str, EmbeddedImage]) -> str:
    """Return a page of `tables`, followed by `images`, which are keyed by heading."""
    sections = [table.to_html() for table in tables]
    for title, (contents, media_type) in images.items():
        # As the source of an <img>, an SVG file cannot run scripts or load resources.
        source = f"data:{media_type};base64,{base64.b64encode(contents).decode()}"
        heading = html.escape(title)
        sections.append(f'<h2>{heading}</h2>\n<img alt="{heading}" src="{source}">')
    return "\n".join([_HEAD, *sections, "</body>\n</html>\n"])
