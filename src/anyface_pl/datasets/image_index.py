"""Lookup of images whose stored path belongs to another machine or to an annotation server."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from anyface_pl.datasets.path_patterns import (
    find_directory_split,
    has_image_suffix,
    remove_image_suffix,
)
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.text_parsing import normalize_text

# Label Studio prepends a random identifier to the name of each uploaded or downloaded file.
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(?:-|__)(?=[^/]+$)")


class ImageIndex:
    """The images below one directory, by file name. The index is built at the first lookup."""

    def __init__(self, source: SourceDirectory, directory: Path | None = None) -> None:
        self._source, self._directory = source, directory or source.root

    def find_matches(self, reference: str, split: str | None = None) -> list[Path]:
        """Return the images that share the longest path suffix with `reference`.

        Args:
            reference: A path or URL, with or without the image suffix.
            split: The split that the image belongs to. Since file names often repeat between
                splits, an image in a directory that is named after another split never matches.
        """
        for spelling in list_reference_spellings(reference):
            components = _normalize_path(spelling).split("/")
            expected_split = find_directory_split("/".join(components[-3:])) or split
            candidates = [
                name
                for name in self._names_by_stem.get(remove_image_suffix(components[-1]), ())
                if not expected_split or find_directory_split(name) in (None, expected_split)
            ]
            scores = [_score_match(components, name) for name in candidates]
            if scores:
                best_score = max(scores)
                return [
                    self._directory / name
                    for name, score in zip(candidates, scores, strict=True)
                    if score == best_score
                ]
        return []

    @cached_property
    def _names_by_stem(self) -> dict[str, list[str]]:
        names_by_stem = defaultdict(list)
        prefix_length = len(os.path.join(self._directory, ""))  # noqa: PTH118 (adds the separator)
        for path in filter(has_image_suffix, self._source.iter_files(self._directory)):
            name = path[prefix_length:].replace(os.sep, "/")
            stem = remove_image_suffix(_normalize_path(name.rpartition("/")[2]))
            names_by_stem[stem].append(name)
        return names_by_stem


def list_reference_spellings(reference: str) -> list[str]:
    """Return `reference` in POSIX form, then without URL encoding, then without upload prefix."""
    path = reference.replace("\\", "/")
    # Label Studio serves local files as /data/local-files/?d=PATH; cloud URLs end in a query.
    decoded = unquote(path.rpartition("?d=")[2].partition("?")[0]).replace("\\", "/")
    without_prefix = _UPLOAD_PREFIX.sub("", path.partition("?")[0])
    decoded_without_prefix = unquote(without_prefix).replace("\\", "/")
    spellings = [path, decoded, _UPLOAD_PREFIX.sub("", decoded), decoded_without_prefix]
    return list(dict.fromkeys(spellings))


def _normalize_path(path: str) -> str:
    return normalize_text(path).lower()


def _score_match(components: list[str], name: str) -> tuple[int, bool]:
    """Return the number of shared trailing directories, and whether the file suffixes agree."""
    candidate = _normalize_path(name).split("/")
    shared_count = 0
    for expected_component, actual_component in zip(
        components[-2::-1], candidate[-2::-1], strict=False
    ):
        if expected_component != actual_component:
            break
        shared_count += 1
    return shared_count, components[-1] == candidate[-1]
