"""Predictions in WIDER FACE's submission format: one text file for each image."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.text_parsing import read_lines
from anyface_pl.evaluation.prediction_files.base import PredictionFile, parse_rows
from anyface_pl.shards.record import Record

_FORMAT_HINT = "Expected: the image's name, the number of boxes, then rows of x y w h score."


def is_wider_directory(path: Path) -> bool:
    """Return whether `path` is a directory of text files that contains no checkpoint."""
    if not path.is_dir() or any(file.suffix in (".ckpt", ".pt") for file in path.iterdir()):
        return False
    return any(_iter_text_files(path))


def read_wider_directory(directory: Path, records: Sequence[Record]) -> PredictionFile:
    """Match the files under `directory` to a split's `records`. Each file is read on demand."""
    image_names = [record.name for record in records]
    paths = {name[: -len(".txt")]: directory / name for name in sorted(_iter_text_files(directory))}
    predictions = PredictionFile.from_names(
        directory, image_names, list(paths), lambda name: _read_rows(paths[name])
    )
    if missing_names := [name for name in image_names if name not in predictions.prediction_names]:
        predictions.notes.append(
            f"{len(missing_names):,} of {len(image_names):,} images have no prediction file, such "
            f"as {missing_names[0]}. Their faces count as missed."
        )
    return predictions


def _iter_text_files(directory: Path) -> Iterator[str]:
    for parent, _, filenames in directory.walk():
        relative_parent = parent.relative_to(directory).as_posix()
        for filename in filenames:
            # macOS adds an AppleDouble file, "._NAME", for each file of an archive.
            if filename.lower().endswith(".txt") and not filename.startswith("._"):
                yield f"{relative_parent}/{filename}".removeprefix("./")


def _read_rows(path: Path) -> np.ndarray:
    """Return the file's (N, 5) x, y, width, height and score."""
    lines = list(map(str.split, read_lines(path)))
    nonblank_lines = list(filter(None, lines))
    if len(nonblank_lines) < 2:
        raise UserError(f"{path} ends before the number of boxes. {_FORMAT_HINT}")

    def make_error(line: list[str], cause: str) -> UserError:
        line_number = next(number for number, candidate in enumerate(lines, 1) if candidate is line)
        excerpt = " ".join(line)[:80]
        return UserError(f"{path}, line {line_number}: {excerpt!r} {cause}. {_FORMAT_HINT}")

    _, count_line, *rows = nonblank_lines
    count_text = " ".join(count_line)
    if not (count_text.isdecimal() and len(count_text) < 10):
        raise make_error(count_line, "is not a number of boxes")
    row_array = parse_rows(rows)
    if row_array is None:
        invalid_row = next(row for row in rows if parse_rows([row]) is None)
        raise make_error(invalid_row, "is not five numbers")
    if len(row_array) != int(count_text):
        raise make_error(count_line, f"is not the number of boxes that follow, {len(row_array)}")
    return row_array
