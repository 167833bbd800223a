"""Running a predictor over files, and writing the requested outputs."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import TRACK_ID_KEY
from anyface_pl.core.output_directory import write_outputs
from anyface_pl.core.progress import track_progress
from anyface_pl.inference.config import SCORING_THRESHOLD
from anyface_pl.inference.file_discovery import assign_output_stems, iter_image_sources
from anyface_pl.inference.image_sources import FileSource, ImageSource
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.predictor import Predictor
from anyface_pl.inference.track_pooling import pool_track_attributes
from anyface_pl.inference.tracking import assign_track_ids
from anyface_pl.inference.writers import image_writers, text_writers
from anyface_pl.inference.writers.image_writers import OutputTree
from anyface_pl.inference.writers.legacy_outputs import find_legacy_outputs
from anyface_pl.inference.writers.text_writers import WriteFunction

FORMAT_VERSION = 1
MAX_AUTO_DRAWN_IMAGES = 50

type PredictionTransform = Callable[[Prediction], Prediction]


@dataclass(frozen=True)
class OutputOptions:
    """The outputs to write besides predictions.jsonl and settings.json.

    Attributes:
        draw: write drawn/. None enables drawing for at most `MAX_AUTO_DRAWN_IMAGES` still images.
        crop_size: the size of the aligned crops in crops/, or None for no crops.
        csv: write predictions.csv.
        coco: write coco.json.
        wider: write wider/.
        track: assign track ids, pool attributes and write tracks.csv.
    """

    draw: bool | None = None
    crop_size: int | None = None
    csv: bool = False
    coco: bool = False
    wider: bool = False
    track: bool = False

    def list_output_patterns(self) -> list[str]:
        """Return globs, relative to the output directory, of the files that will be written."""
        optional_outputs = {
            "predictions.csv": self.csv,
            "coco.json": self.coco,
            "tracks.csv": self.track,
            "wider/**": self.wider,
            "drawn/**": self.draw,
            "crops/**": self.crop_size,
        }
        enabled_patterns = [
            pattern for pattern, is_enabled in optional_outputs.items() if is_enabled
        ]
        return ["predictions.jsonl", "settings.json", *enabled_patterns]


@dataclass
class PredictionCounts:
    """The totals of one run. `image_count` includes video frames."""

    image_count: int = 0
    face_count: int = 0
    unreadable_count: int = 0
    has_drawings: bool = False

    def format_summary(self, output_directory: Path) -> str:
        """Return the lines that a command prints when it ends."""
        drawings = output_directory / "drawn" if self.has_drawings else "none; add --draw for them"
        lines = [
            f"Images: {self.image_count}. Faces: {self.face_count}.",
            f"Results: {output_directory / 'predictions.jsonl'}",
            f"Drawings: {drawings}",
        ]
        if self.unreadable_count:
            lines.append(f"Files that could not be read: {self.unreadable_count}.")
        return "\n".join(lines)


def create_numbered_directory(name: str) -> Path:
    """Create and return the first of `name`, `name-2`, `name-3` and so on that does not exist."""
    for number in count(1):
        directory = Path(name if number == 1 else f"{name}-{number}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def iter_predictions(
    predictor: Predictor,
    files: Sequence[FileSource],
    *,
    track: bool = False,
    transform: PredictionTransform | None = None,
    latest_attributes: Sequence[str] = (),
) -> Iterator[Prediction]:
    """Yield a prediction for each image and frame, with a progress bar and error messages.

    Args:
        predictor: the model.
        files: from `find_files`.
        track: track the faces of videos or, if `files` has no video, across the still images.
        transform: applied to each prediction in order, after tracking and before pooling.
        latest_attributes: as for `pool_track_attributes`.
    """
    predictions = predictor.stream(iter_image_sources(files), with_thumbnails=track)
    predictions = report_progress(predictions, files)
    return _apply_tracking(predictions, files, track, transform, latest_attributes)


def _apply_tracking(
    predictions: Iterator[Prediction],
    files: Sequence[FileSource],
    track: bool,
    transform: PredictionTransform | None,
    latest_attributes: Sequence[str],
) -> Iterator[Prediction]:
    if track:
        has_video = any(file.is_video for file in files)
        predictions = assign_track_ids(predictions, track_still_images=not has_video)
    if transform:
        predictions = map(transform, predictions)
    return pool_track_attributes(predictions, latest_attributes) if track else predictions


def predict_files(
    predictor: Predictor,
    files: Sequence[FileSource],
    output_directory: Path,
    options: OutputOptions,
    transform: PredictionTransform | None = None,
    *,
    latest_attributes: Sequence[str] = (),
    command_name: str = "predict",
) -> PredictionCounts:
    """Write the predictions for `files`, replacing the command's previous outputs atomically.

    Unless `predictor` overrides `threshold`, the COCO and WIDER FACE outputs include the faces
    down to `SCORING_THRESHOLD`. An unreadable file is reported, and does not stop the run.

    Args:
        predictor: the model.
        files: from `find_files`.
        output_directory: created if necessary.
        options: the outputs to write.
        transform: as for `iter_predictions`.
        latest_attributes: the attributes that `transform` adds, as for `pool_track_attributes`.
        command_name: the owner of the outputs.

    Returns:
        The totals of predictions.jsonl.
    """
    if options.draw is None:
        has_video = any(file.is_video for file in files)
        options = replace(options, draw=len(files) <= MAX_AUTO_DRAWN_IMAGES and not has_video)
    prediction_counts = PredictionCounts(has_drawings=bool(options.draw))
    with (
        write_outputs(
            output_directory,
            command_name,
            options.list_output_patterns(),
            input_paths=[file.path for file in files],
            find_legacy_outputs=find_legacy_outputs,
        ) as directory,
        ExitStack() as stack,
    ):
        settings = {"model": predictor.description.name, "settings": asdict(predictor.config)}
        settings_json = json.dumps({"format": FORMAT_VERSION, **settings}, indent=2)
        (directory / "settings.json").write_text(settings_json + "\n")

        needs_stems = options.draw or options.crop_size or options.coco or options.wider
        stems = assign_output_stems(files) if needs_stems else {}
        scoring_writers = _make_scoring_writers(directory, options, files, stems)
        scoring_write_functions = [stack.enter_context(writer) for writer in scoring_writers]
        writers = _make_writers(directory, options, predictor, stems, latest_attributes)
        write_functions = [stack.enter_context(writer) for writer in writers]

        predictions = _predict_for_scoring(predictor, files, options, scoring_write_functions)
        predictions = _apply_tracking(
            predictions, files, options.track, transform, latest_attributes
        )
        if options.track and (options.draw or options.crop_size):
            predictions = image_writers.reload_video_frames(predictions, files)
        for prediction in predictions:
            for write_prediction in write_functions:
                write_prediction(prediction)
            prediction_counts.image_count += prediction.error is None
            prediction_counts.unreadable_count += prediction.error is not None
            prediction_counts.face_count += len(prediction.faces)
    return prediction_counts


def _predict_for_scoring(
    predictor: Predictor,
    files: Sequence[FileSource],
    options: OutputOptions,
    write_functions: Sequence[WriteFunction],
) -> Iterator[Prediction]:
    """Pass all detections to `write_functions`, and yield those above the display threshold."""
    display_threshold = predictor.config.threshold
    assert display_threshold is not None
    if write_functions and predictor.overrides.get("threshold") is None:
        predictor = predictor.with_config(threshold=min(SCORING_THRESHOLD, display_threshold))

    def select_displayed(source: ImageSource, faces: Faces) -> np.ndarray:
        return np.flatnonzero(faces.scores >= display_threshold)

    # A WIDER FACE submission has boxes only, so its low-scoring faces need no analysis.
    selector = select_displayed if options.wider and not options.coco else None
    predictions = predictor.stream(
        iter_image_sources(files), select_for_analysis=selector, with_thumbnails=options.track
    )
    for prediction in report_progress(predictions, files):
        for write_prediction in write_functions:
            write_prediction(prediction)
        if write_functions:
            prediction = prediction.select_faces(
                select_displayed(prediction.source, prediction.faces)
            )
        yield prediction


def _make_scoring_writers(
    directory: Path, options: OutputOptions, files: Sequence[FileSource], stems: dict[str, Path]
) -> Iterator[AbstractContextManager[WriteFunction]]:
    if options.coco:
        yield text_writers.open_coco_writer(directory / "coco.json", stems)
    if options.wider:
        # The format needs an event directory, which the stems lack if all files are in one.
        if all(len(stem.parts) == 1 for stem in stems.values()):
            event_names = {file.name: file.path.parent.resolve().name for file in files}
            stems = {name: event_names[name] / stem for name, stem in stems.items()}
        yield text_writers.open_wider_writer(OutputTree(directory / "wider", stems).make_image_path)


def _make_writers(
    directory: Path,
    options: OutputOptions,
    predictor: Predictor,
    stems: dict[str, Path],
    latest_attributes: Sequence[str],
) -> Iterator[AbstractContextManager[WriteFunction]]:
    metadata = predictor.description
    yield text_writers.open_jsonl_writer(directory / "predictions.jsonl")
    if options.csv:
        extra_attributes = [TRACK_ID_KEY] if options.track else []
        yield text_writers.open_csv_writer(
            directory / "predictions.csv", metadata, extra_attributes
        )
    if options.track:
        attribute_names = latest_attributes or text_writers.get_attribute_names(metadata)
        yield text_writers.open_tracks_writer(directory / "tracks.csv", attribute_names)
    if options.draw:
        yield image_writers.open_drawing_writer(OutputTree(directory / "drawn", stems))
    if options.crop_size:
        tree = OutputTree(directory / "crops", stems)
        yield image_writers.open_crop_writer(tree, options.crop_size)


def report_progress(
    predictions: Iterable[Prediction], files: Sequence[FileSource]
) -> Iterator[Prediction]:
    """Yield `predictions`, showing a progress bar on a terminal and printing each error."""
    prediction_count: int | None = len(files)
    if video_files := [file for file in files if file.is_video]:
        from anyface_pl.inference.video import read_frame_count

        frame_counts = [0 if file.is_live else read_frame_count(file) for file in video_files]
        prediction_count = (
            len(files) - len(video_files) + sum(frame_counts) if all(frame_counts) else None
        )
    for prediction in track_progress(predictions, "Detecting faces", prediction_count):
        if prediction.error:
            print(f"skipped: {prediction.error}", file=sys.stderr)
        yield prediction
