"""Recognizing the outputs of version 0.1, which wrote no output manifest."""

import json
from collections.abc import Iterator
from pathlib import Path

from anyface_pl.inference.file_discovery import OUTPUT_MARKER_FILENAME

_FILE_PREFIXES = {
    "predictions.jsonl": (b'{"source":"',),
    "predictions.csv": (b"\xef\xbb\xbfsource,frame,time,width,height,error,face,",),
    "coco.json": (b'[\n{"image_id":', b"[\n]\n"),
}
_DIRECTORY_SUFFIXES = {"drawn": (".jpg", ".mp4"), "crops": (".jpg",), "wider": (".txt",)}
_MAX_SETTINGS_BYTES = 4096


def find_legacy_outputs(directory: Path) -> Iterator[Path]:
    """Yield the files in `directory` whose contents show that version 0.1 wrote them."""
    settings_path = directory / "settings.json"
    try:
        settings = json.loads(_read_prefix(settings_path, _MAX_SETTINGS_BYTES))
    except ValueError, RecursionError:
        return
    if not isinstance(settings, dict) or list(settings) != ["format", "model", "settings"]:
        return
    if "min_attribute_size" in str(settings["settings"]):  # Written by a later version.
        return
    yield settings_path
    for filename, prefixes in _FILE_PREFIXES.items():
        prefix = _read_prefix(directory / filename, 64)
        if not prefix or prefix.startswith(prefixes):  # A killed run left empty files.
            yield directory / filename
    for name, suffixes in _DIRECTORY_SUFFIXES.items():
        if (marker_path := directory / name / OUTPUT_MARKER_FILENAME).exists():
            yield marker_path
            yield from (path for path in (directory / name).rglob("*") if path.suffix in suffixes)


def _read_prefix(path: Path, byte_count: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(byte_count)
