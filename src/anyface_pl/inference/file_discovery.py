"""Expanding the paths, directories and globs that a user passes into image and video files."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import IMAGE_SUFFIXES
from anyface_pl.inference.image_sources import VIDEO_SUFFIXES, FileSource, ImageSource, format_path

OUTPUT_MARKER_FILENAME = ".anyface-output"
"""Marks a directory of generated images, so that later runs exclude them from their inputs."""

_STREAM_PATTERN = re.compile(r"(rtsps?|rtmps?|https?|tcp|udp|srt)://.+|camera:\d+|/dev/video\d+")
_MAX_LISTED_SUFFIXES = 6

logger = logging.getLogger(__name__)


def is_video(path: Path) -> bool:
    """Return whether `path` has a video suffix."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_stream_address(name: object) -> bool:
    """Return whether `name` is a string that addresses a camera or a network stream."""
    return isinstance(name, str) and _STREAM_PATTERN.fullmatch(name) is not None


def find_files(
    input_paths: Sequence[str | os.PathLike[str]],
    *,
    include_videos: bool = True,
    include_streams: bool = False,
    excluded_directory: Path | None = None,
) -> list[FileSource]:
    """List the inputs in order and without duplicates, and log a count of the skipped files.

    Args:
        input_paths: files, directories (searched recursively) and globs. An existing path is never
            interpreted as a glob. An input without matches is listed, and fails when it is read.
        include_videos: also collect videos from directories and globs.
        include_streams: accept camera and stream addresses.
        excluded_directory: a subdirectory that is not searched, unless an input is inside it.

    Raises:
        UserError: no input exists.
    """
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES if include_videos else IMAGE_SUFFIXES
    excluded_directories = {excluded_directory.resolve()} if excluded_directory else set()
    files: dict[str, FileSource] = {}
    skipped_paths = set()
    for name in map(str, input_paths):
        if include_streams and is_stream_address(name):
            from anyface_pl.inference.live_streams import StreamSource

            files.setdefault(name, StreamSource(name))
            continue
        matches = []
        for path in _expand_input(name, set(excluded_directories)):
            if path == name or Path(path).suffix.lower() in suffixes or Path(path).is_dir():
                matches.append(path)
            else:
                skipped_paths.add(os.path.abspath(path))  # noqa: PTH100
        for path in matches or [name]:
            files.setdefault(os.path.abspath(path), FileSource(path))  # noqa: PTH100
    _log_skipped_files(skipped_paths - files.keys())
    if not any(
        is_stream_address(key) or (file.path.exists() and not file.path.is_dir())
        for key, file in files.items()
    ):
        raise UserError(
            f"No {'image or video' if include_videos else 'image'} was found at "
            f"{', '.join(file.name for file in files.values())}. Pass files, directories, or a "
            "glob in quotes."
        )
    return list(files.values())


def _log_skipped_files(paths: set[str]) -> None:
    suffix_counts = Counter(
        format_path(Path(path).suffix.lower()) or "no suffix" for path in sorted(paths)
    )
    if suffix_counts:
        suffix_summaries = [
            f"{suffix}: {file_count}"
            for suffix, file_count in suffix_counts.most_common(_MAX_LISTED_SUFFIXES)
        ]
        ellipsis = ", ..." if len(suffix_counts) > _MAX_LISTED_SUFFIXES else ""
        logger.warning(
            "Skipped files of unsupported types: %d (%s%s).",
            len(paths),
            ", ".join(suffix_summaries),
            ellipsis,
        )


def _expand_input(name: str, visited_directories: set[Path]) -> Iterator[str]:
    """Yield the files of any type that `name` refers to."""
    if os.path.lexists(name):
        yield from _walk_directory(name, visited_directories) if Path(name).is_dir() else [name]
        return
    pattern = os.path.expanduser(name)  # noqa: PTH111
    literal_parts = takewhile(lambda part: not re.search(r"[*?[]", part), Path(pattern).parts)
    base_directory = Path(*literal_parts).resolve()
    excluded_directories = {
        directory
        for directory in visited_directories
        if not base_directory.is_relative_to(directory)
    }
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
    for match in sorted(matches, key=lambda path: [*map(_make_natural_key, Path(path).parts)]):
        path = Path(match)
        if any((parent / OUTPUT_MARKER_FILENAME).exists() for parent in (path, *path.parents)):
            continue
        if not any(path.resolve().is_relative_to(excluded) for excluded in excluded_directories):
            yield from _walk_directory(match, visited_directories) if path.is_dir() else [match]


def _make_natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that compares digit sequences as integers: 2.jpg before 10.jpg."""
    tokens = re.split(r"(\d+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name


def _walk_directory(directory: str, visited_directories: set[Path]) -> Iterator[str]:
    """Yield files recursively, following each symlink once and skipping hidden entries."""
    visited_directories.add(Path(directory).resolve())
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: _make_natural_key(entry.name))
    except OSError:
        yield directory  # Reading it reports the error.
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if not entry.is_dir():
            yield entry.path
            continue
        is_output_directory = os.path.lexists(Path(entry.path, OUTPUT_MARKER_FILENAME))
        if not is_output_directory and Path(entry.path).resolve() not in visited_directories:
            yield from _walk_directory(entry.path, visited_directories)


def iter_image_sources(files: Iterable[FileSource]) -> Iterator[ImageSource]:
    """Yield each still image, and each frame of each video or stream."""
    for file in files:
        if not file.is_video:
            yield file
            continue
        # PyAV is slow to import, and still images do not need it.
        from anyface_pl.inference import live_streams, video

        if isinstance(file, live_streams.StreamSource):
            yield from file.iter_frames()
        else:
            yield from video.iter_frames(file)


def assign_output_stems(files: Sequence[FileSource]) -> dict[str, Path]:
    """Map each file's name to a unique relative path without a suffix.

    A stem is the file's path relative to the common ancestor of all files. A collision gets a
    numeric suffix, starting at `-2`.
    """
    paths = {file.name: Path(os.path.normpath(file.path)) for file in files if file.path.is_file()}
    root_directory = Path(os.path.commonpath([path.parent for path in paths.values()] or [Path()]))
    paths |= {file.name: root_directory / "stream" for file in files if file.is_live}
    stems = {}
    used_stems = set()  # Case-folded, since some file systems are case-insensitive.
    for name, path in paths.items():
        stem = path.relative_to(root_directory).with_suffix("")
        copy_number = 1
        while str(stem).casefold() in used_stems:
            copy_number += 1
            stem = stem.with_name(f"{path.stem}-{copy_number}")
        used_stems.add(str(stem).casefold())
        stems[name] = stem
    return stems
