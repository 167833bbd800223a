"""Writing predictions as annotated images, annotated videos and aligned crops."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import simplejpeg

from anyface_pl.core.visualization import draw_faces
from anyface_pl.inference.file_discovery import OUTPUT_MARKER_FILENAME, iter_image_sources
from anyface_pl.inference.image_sources import FileSource, ImageSource
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.writers.text_writers import WriteFunction

_JPEG_QUALITY = 92


@dataclass(frozen=True)
class OutputTree:
    """A directory of per-input files, with a marker that excludes them from input discovery.

    Attributes:
        directory: the root of the tree. It is created with the object.
        output_stems: from `assign_output_stems`.
    """

    directory: Path
    output_stems: Mapping[str, Path]

    def __post_init__(self) -> None:
        self.directory.mkdir()
        (self.directory / OUTPUT_MARKER_FILENAME).touch()

    def make_file_path(self, prediction: Prediction, suffix: str) -> Path:
        """Return the output path for the prediction's input file, creating its parent."""
        path = self.directory / f"{self.output_stems[prediction.source.name]}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def make_image_path(self, prediction: Prediction, suffix: str) -> Path:
        """Like `make_file_path`, but a video frame is `<video>.frames/<index><suffix>`."""
        position = prediction.source.frame_position
        frame_name = f".frames/{position.frame_index:06}" if position else ""
        return self.make_file_path(prediction, frame_name + suffix)


def write_jpeg(path: Path, image: np.ndarray) -> None:
    """Write an (H, W, 3) uint8 RGB image."""
    path.write_bytes(simplejpeg.encode_jpeg(image, quality=_JPEG_QUALITY))


@contextmanager
def open_drawing_writer(tree: OutputTree) -> Iterator[WriteFunction]:
    """Write an annotated JPEG for each still image, and an annotated MP4 for each video."""
    video_writer, video_name = None, None
    with ExitStack() as video_stack:

        def write_prediction(prediction: Prediction) -> None:
            nonlocal video_writer, video_name
            if prediction.error:
                return
            source = prediction.source
            image = draw_faces(source(), prediction.faces)
            if source.frame_position is None:
                write_jpeg(tree.make_file_path(prediction, ".jpg"), image)
                return
            if video_writer is None or source.name != video_name:
                from anyface_pl.inference.writers.video_writer import VideoWriter

                video_stack.close()
                path, video_name = tree.make_file_path(prediction, ".mp4"), source.name
                video_writer = VideoWriter(path, prediction.width, prediction.height)
                video_stack.enter_context(video_writer)
            video_writer.write(image, source.frame_position.timestamp)

        yield write_prediction


@contextmanager
def open_crop_writer(tree: OutputTree, crop_size: int) -> Iterator[WriteFunction]:
    """Write `<image>_<face index>.jpg`, with indices in the order of predictions.jsonl."""

    def write_prediction(prediction: Prediction) -> None:
        if len(prediction.faces):
            image = prediction.source()
            for index, face in enumerate(prediction.faces):
                crop = face.crops(crop_size, image)[0]
                write_jpeg(tree.make_image_path(prediction, f"_{index}.jpg"), crop)

    yield write_prediction


def reload_video_frames(
    predictions: Iterable[Prediction], files: Iterable[FileSource]
) -> Iterator[Prediction]:
    """Restore released frames by decoding each video again in order, which avoids seeking."""
    video_files = {file.name: file for file in files if file.is_video and not file.is_live}
    frames: Iterator[ImageSource] = iter(())
    for prediction in predictions:
        source, position = prediction.source, prediction.source.frame_position
        if position and source.name in video_files:
            if position.frame_index == 0:
                frames = iter_image_sources([video_files[source.name]])
            prediction = replace(prediction, source=next(frames, source))
        yield prediction
