"""Writing predictions as JSON Lines, CSV, COCO results and WIDER FACE submissions.

Each writer is a context manager that yields a function, which is called with each prediction in
order. No writer retains the predictions in memory.
"""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from anyface_pl.core.file_io import escape_csv_cell
from anyface_pl.core.label_schema import DOMAINS, TRACK_ID_KEY
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.inference.image_sources import format_path
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.track_pooling import TrackStatistics, update_track_statistics
from anyface_pl.inference.tracking import get_sequence_name

type WriteFunction = Callable[[Prediction], None]

CSV_IMAGE_COLUMNS = ("source", "frame", "time", "width", "height", "error")
_TRACK_COLUMNS = (
    *("source", TRACK_ID_KEY, "first_frame", "last_frame", "start_time", "end_time"),
    *("frame_count", "score", "domain"),
)
_MAX_INT64_DIGITS = 18


def to_json_record(prediction: Prediction) -> dict[str, Any]:
    """Return the prediction's line of predictions.jsonl."""
    record: dict[str, Any] = {"source": prediction.source.name}
    if prediction.error:
        return record | {"error": str(prediction.error)}
    if position := prediction.source.frame_position:
        record |= {"frame": position.frame_index, "time": round(position.timestamp, 6)}
    size = {"width": prediction.width, "height": prediction.height}
    return record | size | {"faces": prediction.faces.to_dicts()}


def get_attribute_names(metadata: ModelMetadata) -> list[str]:
    """Return the attributes that a model was trained to predict."""
    names = (attribute.name for attribute in metadata.labels.attributes)
    return [name for name in names if metadata.trained_tasks.get(name)]


@contextmanager
def open_jsonl_writer(path: Path) -> Iterator[WriteFunction]:
    """Write one JSON line for each image or frame."""
    with path.open("wb") as file:

        def write_prediction(prediction: Prediction) -> None:
            file.write(orjson.dumps(to_json_record(prediction), option=orjson.OPT_APPEND_NEWLINE))

        yield write_prediction


@contextmanager
def _open_csv_file(path: Path, header: Sequence[str]) -> Iterator[Callable[[Sequence[Any]], Any]]:
    """Yield a function that writes one row, escaped and padded to the header's length."""
    # Without a byte order mark, Excel decodes a file with the local code page.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        yield lambda row: writer.writerow(
            [*map(escape_csv_cell, row), *[None] * (len(header) - len(row))]
        )


@contextmanager
def open_csv_writer(
    path: Path, metadata: ModelMetadata, extra_attributes: Iterable[str] = ()
) -> Iterator[WriteFunction]:
    """Write a row for each face, and one for each image that has none or is unreadable."""
    attribute_names = [*get_attribute_names(metadata), *extra_attributes]
    landmark_count = (
        metadata.labels.landmark_count if metadata.trained_tasks.get("landmarks") else 0
    )
    header = [*CSV_IMAGE_COLUMNS, "face", "x1", "y1", "x2", "y2", "score", "domain"]
    header += attribute_names
    header += [f"point{index}_{axis}" for index in range(landmark_count) for axis in "xy"]
    with _open_csv_file(path, header) as write_row:

        def write_prediction(prediction: Prediction) -> None:
            record = to_json_record(prediction)
            image_cells = [record.get(name) for name in CSV_IMAGE_COLUMNS]
            if not record.get("faces"):
                write_row(image_cells)
            for index, face in enumerate(record.get("faces", [])):
                row = [*image_cells, index, *face["box"], face["score"], face["domain"]]
                row += [face[name] for name in attribute_names]
                for landmark in face["landmarks"] or []:
                    row += landmark or (None, None)
                write_row(row)

        yield write_prediction


@contextmanager
def open_tracks_writer(path: Path, attribute_names: Sequence[str]) -> Iterator[WriteFunction]:
    """Write a row for each track, when its video ends.

    A sequence of still images has no times, and its frames are numbered in input order.
    """
    tracks: dict[int, TrackStatistics] = {}
    first_frames: dict[int, tuple[str, int, float | None]] = {}
    last_frames: dict[int, tuple[int, float | None]] = {}
    sequence_name, still_image_count = None, 0

    with _open_csv_file(path, [*_TRACK_COLUMNS, *attribute_names]) as write_row:

        def flush_tracks() -> None:
            for track_id, track in sorted(tracks.items()):
                source_name, first_frame, start_time = first_frames.pop(track_id)
                last_frame, end_time = last_frames.pop(track_id)
                row = [source_name, track_id, first_frame, last_frame, start_time, end_time]
                row += [track.frame_count, track.score_sum / track.frame_count, track.domain]
                row += map(track.get_final_value, attribute_names)
                write_row([round(cell, 4) if isinstance(cell, float) else cell for cell in row])
            tracks.clear()

        def write_prediction(prediction: Prediction) -> None:
            nonlocal sequence_name, still_image_count
            if get_sequence_name(prediction) != sequence_name:
                flush_tracks()
                sequence_name = get_sequence_name(prediction)
            frame_index, timestamp = prediction.source.frame_position or (still_image_count, None)
            still_image_count += sequence_name is None
            update_track_statistics(tracks, prediction.faces)
            for track_id in prediction.faces.attributes.get(TRACK_ID_KEY, ()):
                first_frames.setdefault(track_id, (prediction.source.name, frame_index, timestamp))
                last_frames[track_id] = (frame_index, timestamp)

        yield write_prediction
        flush_tracks()


def _assign_coco_image_ids(output_stems: Mapping[str, Path]) -> dict[str, int | str]:
    """Use a file's stem, as an integer if it is one, or its relative path if stems collide."""
    image_ids: dict[str, int | str] = {}
    for name, stem in output_stems.items():
        is_integer = stem.name.isdecimal() and len(stem.name) <= _MAX_INT64_DIGITS
        image_ids[name] = int(stem.name) if is_integer else format_path(stem.name)
    id_counts = Counter(image_ids.values())
    return {
        name: image_id if id_counts[image_id] == 1 else format_path(output_stems[name].as_posix())
        for name, image_id in image_ids.items()
    }


@contextmanager
def open_coco_writer(path: Path, output_stems: Mapping[str, Path]) -> Iterator[WriteFunction]:
    """Write a COCO results list. A video frame's image id is `<video id>/<frame index>`."""
    image_ids = _assign_coco_image_ids(output_stems)
    with path.open("wb") as file:
        file.write(b"[")

        def write_prediction(prediction: Prediction) -> None:
            source, position = prediction.source, prediction.source.frame_position
            for face in prediction.faces.to_dicts():
                image_id = image_ids[source.name]
                x1, y1, x2, y2 = face["box"]
                coco_result = {
                    "image_id": f"{image_id}/{position.frame_index}" if position else image_id,
                    "file_name": source.name,
                    "category_id": DOMAINS.index(face["domain"]) + 1,
                    "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
                    "score": face["score"],
                }
                if face["landmarks"]:
                    keypoints = ([*xy, 1] if xy else [0, 0, 0] for xy in face["landmarks"])
                    coco_result["keypoints"] = [
                        component for keypoint in keypoints for component in keypoint
                    ]
                separator = b",\n" if file.tell() > 1 else b"\n"
                file.write(separator + orjson.dumps(coco_result))

        yield write_prediction
        file.write(b"\n]\n")


@contextmanager
def open_wider_writer(get_path: Callable[[Prediction, str], Path]) -> Iterator[WriteFunction]:
    """Write a text file for each image: its name, a count, and `x y w h score` for each face."""

    def write_prediction(prediction: Prediction) -> None:
        if prediction.error:
            return
        path, boxes = get_path(prediction, ".txt"), prediction.faces.boxes
        top_left, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
        rows = np.column_stack([top_left, sizes, prediction.faces.scores])
        lines = ["{:.2f} {:.2f} {:.2f} {:.2f} {:.6f}".format(*row) for row in rows.tolist()]
        path.write_text("\n".join([format_path(path.stem), str(len(lines)), *lines, ""]), "utf-8")

    yield write_prediction
