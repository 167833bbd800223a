"""Writing an anonymized copy of each input file."""

import glob
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from anyface_pl.core.errors import UserError
from anyface_pl.core.output_directory import FileSignature, OutputManifest, write_outputs
from anyface_pl.core.progress import track_progress
from anyface_pl.inference.anonymization.methods import METHODS, hide_regions
from anyface_pl.inference.anonymization.regions import (
    DEFAULT_PADDING,
    compute_regions,
    compute_selection_mask,
    configure_for_recall,
    fill_track_gaps,
    select_boxes,
)
from anyface_pl.inference.file_discovery import assign_output_stems, iter_image_sources
from anyface_pl.inference.image_sources import FileSource, ImageSource
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.predictor import Predictor

_COMMAND = "anonymize"
_IMAGE_QUALITY = 95
# Images of these types retain their suffix. Others are written as JPEG.
_PRESERVED_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".ppm")
_MAX_PADDING = 2


@dataclass
class AnonymizationCounts:
    """The totals of one run. `detection_count` covers all images and frames that were written."""

    image_count: int = 0
    video_count: int = 0
    detection_count: int = 0
    failed_count: int = 0


class Anonymizer:
    """Hides the faces in files.

    Args:
        predictor: the detector. Settings that its caller did not override are set for high recall.
        method: "blur", "pixelate" or "solid".
        padding: the fraction of a box's width and height that is added on each side.
    """

    def __init__(
        self, predictor: Predictor, method: str = "blur", padding: float = DEFAULT_PADDING
    ) -> None:
        if method not in METHODS:
            raise UserError(f"method={method!r} is unknown. Use one of {', '.join(METHODS)}.")
        if not 0 <= padding <= _MAX_PADDING:
            raise UserError(f"padding={padding} is out of range. Use 0 to {_MAX_PADDING}.")
        self.predictor = configure_for_recall(predictor)
        assert self.predictor.config.threshold is not None
        self._threshold = self.predictor.config.threshold
        self.method = method
        self.padding = padding

    def detect_faces(self, sources: Iterable[ImageSource]) -> Iterator[Prediction]:
        """Yield the boxes of each source, without running the analyser."""
        # A box that will not be hidden must not suppress the boxes that it overlaps or contains.
        candidate_filter = partial(
            compute_selection_mask,
            threshold=self._threshold,
            display_threshold=self.predictor.description.threshold,
        )
        return self.predictor.stream(
            sources,
            select_for_analysis=lambda *_: np.zeros(0, int),
            candidate_filter=candidate_filter,
        )

    def anonymize_files(
        self, files: Sequence[FileSource], output_directory: Path
    ) -> AnonymizationCounts:
        """Write a copy of each file under `output_directory`, with the inputs' relative paths.

        A file that fails is reported on stderr and has no output. The others are still written.
        An earlier output is replaced only by a new copy of an input with the same contents.
        """
        relative_paths = _plan_output_paths(files)
        input_paths = [file.path for file in files]
        _check_inputs_are_not_outputs(input_paths, relative_paths.values(), output_directory)
        digests = {file.name: _hash_input(file) for file in files if file.name in relative_paths}
        relative_paths = _rename_colliding_outputs(relative_paths, digests, output_directory)
        input_digests = {path: digests[name] for name, path in relative_paths.items()}
        patterns = [glob.escape(str(path)) for path in relative_paths.values()]
        anonymization_counts = AnonymizationCounts()
        image_predictions = self.detect_faces(file for file in files if not file.is_video)
        with write_outputs(
            output_directory,
            _COMMAND,
            patterns,
            input_paths=input_paths,
            input_digests=input_digests,
        ) as staging_directory:
            has_video = any(file.is_video for file in files)  # Each video has a progress bar.
            for file in files if has_video else track_progress(files, "Anonymizing"):
                path = staging_directory / relative_paths.get(file.name, "missing")
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    if file.is_video:
                        anonymization_counts.detection_count += self._write_video(file, path)
                        anonymization_counts.video_count += 1
                    else:
                        anonymization_counts.detection_count += self._write_image(
                            next(image_predictions), path
                        )
                        anonymization_counts.image_count += 1
                except UserError as error:
                    path.unlink(missing_ok=True)
                    print(f"skipped: {error}", file=sys.stderr)
                    anonymization_counts.failed_count += 1
        return anonymization_counts

    def _select_boxes(self, prediction: Prediction) -> tuple[np.ndarray, np.ndarray]:
        return select_boxes(prediction, self._threshold, self.predictor.description.threshold)

    def _hide_boxes(self, image: np.ndarray, boxes: np.ndarray) -> None:
        regions = compute_regions(boxes, self.padding, image.shape[1], image.shape[0])
        hide_regions(image, regions, self.method)

    def _write_image(self, prediction: Prediction, path: Path) -> int:
        """Encode from pixels alone, so that no EXIF data or thumbnail is copied."""
        boxes, _ = self._select_boxes(prediction)
        image = prediction.source()
        self._hide_boxes(image, boxes)
        is_lossy = path.suffix.lower() in (".jpg", ".jpeg", ".webp")
        options: dict[str, Any] = {"quality": _IMAGE_QUALITY} if is_lossy else {}
        Image.fromarray(image).save(path, **options)
        return len(boxes)

    def _write_video(self, file: FileSource, path: Path) -> int:
        """Decode twice: detection runs ahead of encoding, with only boxes buffered in between."""
        from anyface_pl.inference.anonymization.video_copy import copy_video
        from anyface_pl.inference.video import read_frame_count

        detection_count = 0

        def iter_detections() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            nonlocal detection_count
            predictions = self.detect_faces(iter_image_sources([file]))
            for prediction in track_progress(
                predictions, file.name, read_frame_count(file) or None
            ):
                boxes, is_confident = self._select_boxes(prediction)
                detection_count += len(boxes)
                yield boxes, is_confident

        def hide_faces(image: np.ndarray) -> None:
            if (boxes := next(frame_boxes, None)) is None:
                raise UserError(f"{file.name} changed while it was being read. Run again.")
            self._hide_boxes(image, boxes)

        frame_boxes = fill_track_gaps(iter_detections())
        copy_video(file, path, hide_faces)
        return detection_count


def _plan_output_paths(files: Sequence[FileSource]) -> dict[str, Path]:
    """Map the name of each existing file to its output path, relative to the output directory."""
    stems = assign_output_stems(files)
    paths = {}
    for file in files:
        if file.name not in stems:
            continue
        suffix = file.path.suffix
        if file.is_video:
            from anyface_pl.inference.anonymization.video_copy import choose_output_suffix

            suffix = choose_output_suffix(file)
        elif suffix.lower() not in _PRESERVED_SUFFIXES:
            suffix = ".jpg"
        paths[file.name] = Path(f"{stems[file.name]}{suffix}")
    return paths


def _hash_input(file: FileSource) -> str:
    """Return the SHA-256 of `file`, or "" if it is unreadable, which decoding then reports."""
    with suppress(OSError):
        return FileSignature.from_path(file.path).sha256
    return ""


def _rename_colliding_outputs(
    relative_paths: dict[str, Path], digests: dict[str, str], output_directory: Path
) -> dict[str, Path]:
    """Add a numeric suffix to each path that stores the output of an input with another digest."""
    manifest = OutputManifest(output_directory, _COMMAND)
    recorded_digests = manifest.read_input_digests()
    # Case-folded, since some file systems are case-insensitive.
    outputs = {str(path).casefold(): path for path in manifest.read_unchanged_files()}
    reserved_keys = {str(output_directory / path).casefold() for path in relative_paths.values()}
    renamed_paths = {}
    for name, relative_path in relative_paths.items():
        path, copy_number = output_directory / relative_path, 1
        while True:
            key = str(path).casefold()
            is_reserved = copy_number > 1 and key in reserved_keys
            is_replaceable = (
                key not in outputs or recorded_digests.get(outputs[key]) == digests[name]
            )
            if is_replaceable and not is_reserved:
                break
            copy_number += 1
            path = path.with_stem(f"{relative_path.stem}-{copy_number}")
        reserved_keys.add(key)
        renamed_paths[name] = outputs.get(key, path).relative_to(output_directory)
        if copy_number > 1:
            print(
                f"{name}: the output is {path}, because {relative_path} belongs to another input.",
                file=sys.stderr,
            )
    return renamed_paths


def _check_inputs_are_not_outputs(
    input_paths: Iterable[Path], relative_paths: Iterable[Path], output_directory: Path
) -> None:
    resolved_inputs = {path.resolve() for path in input_paths}
    for relative_path in relative_paths:
        if (path := output_directory / relative_path).resolve() in resolved_inputs:
            raise UserError(f"{path} is an input, and would be overwritten. Choose another --out.")
