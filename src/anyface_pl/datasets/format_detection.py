"""Detection of a label file's format from its first bytes."""

import re
import shlex
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.text_parsing import read_head

_MAX_PROBED_FILES_PER_SUFFIX = 200


class LabelFormat(NamedTuple):
    """A label format.

    Attributes:
        title: Its name in messages.
        suffixes: The suffixes of its files.
        signature: A regular expression that matches the start of its files.
    """

    title: str
    suffixes: tuple[str, ...]
    signature: str


_XML_PROLOG = r"\s*(?:<[?!][^>]*>\s*)*"
LABEL_FORMATS = {
    "labelme": LabelFormat("LabelMe JSON", (".json",), r'\s*\{.*"shapes"\s*:\s*\['),
    "label_studio": LabelFormat(
        "Label Studio JSON", (".json",), r'.*"(?:original_width|was_cancelled|file_upload)"\s*:'
    ),
    "coco": LabelFormat("COCO JSON", (".json",), r'\s*\{.*"(?:images|annotations)"\s*:\s*\['),
    "cvat": LabelFormat("CVAT XML", (".xml",), _XML_PROLOG + r"<annotations[\s>]"),
    "voc": LabelFormat("Pascal VOC XML", (".xml",), _XML_PROLOG + r"<annotation[\s>]"),
    "retinaface": LabelFormat(
        "RetinaFace list",
        (".txt",),
        r"\s*#[^\n]+\.(?i:jpe?g|png|bmp|webp|tiff?|jfif|avif|hei[cf])(?:\s+\d+\s+\d+)?\s*\n",
    ),
    "wider": LabelFormat("WIDER FACE list", (".txt",), r"\s*\S+\.jpg\s+\d+\s*\n(?:\d+ +){9}\d"),
    "yolo": LabelFormat("YOLO text", (".txt",), r"\s*[\d.]+(?:[ \t]+[-+\d.eE]+){4}"),
    "table": LabelFormat("CSV table", (".csv", ".tsv"), r"[^\n]*(?i:image|file|path)[^\n]*\n"),
}
"""Formats by the name of the recipe that reads them, in order of precedence."""

_LABEL_SUFFIXES = {suffix for entry in LABEL_FORMATS.values() for suffix in entry.suffixes}


def detect_file_format(path: Path) -> str | None:
    """Return the key in `LABEL_FORMATS` of a file's format, or None if it is not recognized."""
    suffix = path.suffix.lower()
    if suffix not in _LABEL_SUFFIXES:
        return None
    head = read_head(path)
    for name, label_format in LABEL_FORMATS.items():
        if suffix in label_format.suffixes and re.match(label_format.signature, head, re.DOTALL):
            return name
    return None


def detect_source_formats(source: SourceDirectory) -> dict[str, list[Path]]:
    """Return the source's label files by format. At most 200 files of each suffix are probed."""
    files_by_format: dict[str, list[Path]] = {}
    probe_counts = Counter[str]()
    for path in [source.label_file] if source.label_file else map(Path, source.iter_files()):
        probe_counts[path.suffix] += 1
        if probe_counts[path.suffix] > _MAX_PROBED_FILES_PER_SUFFIX or not path.is_file():
            continue
        if format_name := detect_file_format(path):
            files_by_format.setdefault(format_name, []).append(path)
    return files_by_format


def reject_other_format(source: SourceDirectory, expected_formats: set[str]) -> None:
    """Raise a `UserError` that suggests a command if `source` has none of `expected_formats`.

    Nothing is raised if the source has an expected format, or no recognized format at all.
    """
    files_by_format = detect_source_formats(source)
    if not files_by_format or expected_formats & files_by_format.keys():
        return
    format_name = next(name for name in LABEL_FORMATS if name in files_by_format)
    paths = files_by_format[format_name]
    if len(paths) == 1:
        files_description = f"{paths[0]} is"
    else:
        count_prefix = "At least " if len(paths) >= _MAX_PROBED_FILES_PER_SUFFIX // 2 else ""
        files_description = f"{count_prefix}{len(paths)} files, such as {paths[0]}, are"
    expected = " or ".join(LABEL_FORMATS[name].title for name in sorted(expected_formats))
    source_argument = shlex.quote(str(source.label_file or source.root))
    raise UserError(
        f"{files_description} in the {LABEL_FORMATS[format_name].title} format"
        + (f", not {expected}" if expected else "")
        + f". Run `anyface prepare {format_name} {source_argument} --out SHARDS`."
    )
