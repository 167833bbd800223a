"""Predictions as COCO results: one JSON list of boxes, each with its image's id."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.structured_files import read_json
from anyface_pl.evaluation.prediction_files.base import PredictionFile, parse_rows
from anyface_pl.evaluation.prediction_files.filename_matching import split_reversed_path
from anyface_pl.shards.record import Record


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Disable cycle collection, which takes 80% of the time to parse a large JSON file."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def is_coco_results(path: Path) -> bool:
    """Return whether `path` names a JSON file."""
    return path.suffix.lower() == ".json" and not path.is_dir()


@_pause_garbage_collector()
def read_coco_results(
    path: Path, records: Sequence[Record], annotation_path: Path | None
) -> PredictionFile:
    """Read COCO results for a split.

    A result's image is identified by the first of these that exists: its id in `annotation_path`,
    its `file_name`, the id that the image had when the dataset was prepared, its id as a file name.

    Args:
        path: The JSON file of results.
        records: The split's records.
        annotation_path: The COCO annotation file that defines the image ids, if there is one.

    Returns:
        The predictions of all categories.
    """
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f"{path} is not COCO results: a list of image_id, bbox and score.")
    has_filenames = not annotation_path and all(
        isinstance(entry, dict) and entry.get("file_name") for entry in entries
    )
    image_key = "file_name" if has_filenames else "image_id"
    rows, indices_by_id, category_ids = [], defaultdict(list), set()
    for index, entry in enumerate(entries):
        try:
            rows.append(entry["bbox"] + [entry["score"]])
            indices_by_id[_normalize_id(entry[image_key])].append(index)
            category_ids.add(entry.get("category_id"))
        except KeyError, TypeError:
            raise _make_result_error(path, index, entry) from None
    row_array = parse_rows(rows)
    if row_array is None:
        index = next(index for index, row in enumerate(rows) if parse_rows([row]) is None)
        raise _make_result_error(path, index, entries[index])

    prediction_names = list(indices_by_id)
    notes: list[str] = []
    if not has_filenames:
        prediction_names, notes = _resolve_image_ids(
            path, prediction_names, records, annotation_path
        )
    indices_by_name = dict(zip(prediction_names, indices_by_id.values(), strict=True))
    if len(indices_by_name) < len(indices_by_id):
        raise UserError(f"{path}: several image ids refer to one file. Use one id for each image.")
    if len(category_ids) > 1:
        notes.append(f"The boxes of all {len(category_ids)} categories are evaluated as faces.")
    predictions = PredictionFile.from_names(
        path,
        [record.name for record in records],
        prediction_names,
        lambda name: row_array[indices_by_name[name]],
    )
    predictions.notes.extend(notes)
    return predictions


def _resolve_image_ids(
    path: Path, image_ids: list[str], records: Sequence[Record], annotation_path: Path | None
) -> tuple[list[str], list[str]]:
    """Return a file name for each of `image_ids`, and notes on how they were resolved."""
    if annotation_path:
        return _resolve_ids_from_annotations(path, image_ids, annotation_path), []
    names_by_id = {
        _normalize_id(record.source_id): record.name
        for record in records
        if record.source_id is not None
    }
    if names_by_id:
        return [names_by_id.get(image_id, f"image id {image_id}") for image_id in image_ids], []
    if all(image_id.isdecimal() for image_id in image_ids):
        note = "Image ids were read as file names. If they are not, pass --coco-images."
        return _resolve_ids_as_filenames(path, image_ids, records), [note]
    return image_ids, []


def _normalize_id(image_id: object) -> str:
    """Return `image_id` as a string. A float id such as 7.0 becomes "7"."""
    return str(image_id).removesuffix(".0") if isinstance(image_id, float) else str(image_id)


def _make_result_error(path: Path, index: int, entry: object) -> UserError:
    return UserError(
        f"{path}, result {index + 1}: {str(entry)[:120]} needs an image_id, a bbox of four "
        "numbers (x, y, width, height) and a score."
    )


def _resolve_ids_from_annotations(
    path: Path, image_ids: list[str], annotation_path: Path
) -> list[str]:
    try:
        images = read_json(annotation_path)["images"]
        names_by_id = {_normalize_id(image["id"]): str(image["file_name"]) for image in images}
    except KeyError, TypeError:
        raise UserError(
            f"{annotation_path} is not a COCO annotation file: it needs images with id and "
            "file_name."
        ) from None
    if unknown_ids := [image_id for image_id in image_ids if image_id not in names_by_id]:
        raise UserError(
            f"{path}: image id {unknown_ids[0]} is not in {annotation_path}. "
            "Pass the annotation file that the detector used as --coco-images."
        )
    return [names_by_id[image_id] for image_id in image_ids]


def _resolve_ids_as_filenames(
    path: Path, image_ids: list[str], records: Sequence[Record]
) -> list[str]:
    """Match each id to a file stem. All must match, since ids may instead be arbitrary keys."""
    names_by_stem = defaultdict(list)
    for record in records:
        names_by_stem[split_reversed_path(record.name)[0].lstrip("0")].append(record.name)
    for image_id in image_ids:
        if len(names_by_stem[image_id.lstrip("0")]) != 1:
            raise UserError(
                f"{path}: image id {image_id} is not the name of exactly one image in the split. "
                "Pass the annotation file that defines the ids as --coco-images FILE."
            )
    return [names_by_stem[image_id.lstrip("0")][0] for image_id in image_ids]
