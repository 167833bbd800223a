"""The prediction pipeline: decoding, batching, detection, analysis and postprocessing."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, overload

import cv2
import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.inference.backends.base import Backend, select_rows
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.inference.face_analysis import FaceAnalysisStage
from anyface_pl.inference.file_discovery import (
    find_files,
    is_stream_address,
    is_video,
    iter_image_sources,
)
from anyface_pl.inference.image_sources import ImageInput, ImageSource, is_tensor, to_image_source
from anyface_pl.inference.postprocessing import (
    CandidateFilter,
    Postprocessor,
    mask_small_face_attributes,
    merge_detections,
)
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.preprocessing import NetworkInput, PreprocessedImage, Preprocessor
from anyface_pl.inference.track_pooling import pool_track_attributes
from anyface_pl.inference.tracking import assign_track_ids, extract_face_thumbnails

_MAX_BATCH_IMAGES = 128
_MAX_DECODE_THREADS = 8

type FaceSelector = Callable[[ImageSource, Faces], np.ndarray]
"""Maps a source and its detections to the indices of the faces that the analyser runs on."""


class _PendingImage(NamedTuple):
    """A prediction without its faces yet. `preprocessed` is None if decoding failed."""

    prediction: Prediction
    preprocessed: PreprocessedImage | None = None


class Predictor:
    """A detector with its settings. Use `load` to create one.

    Attributes:
        backend: runs the network.
        description: the model's metadata.
        config: the settings, with the model's defaults applied.
        overrides: the settings that were passed to `load` and `with_config`.
    """

    def __init__(
        self, backend: Backend, description: ModelMetadata, config: InferenceConfig | None = None
    ) -> None:
        self.backend = backend
        self.description = description
        self.config = (config or InferenceConfig()).with_model_defaults(description)
        self.overrides: dict[str, Any] = {}
        self._preprocessor = Preprocessor(self.config, description)
        self._postprocessor = Postprocessor(description.first_stage, flip=self.config.flip)
        self._analysis_stage = None
        if description.analyser_size:
            self._analysis_stage = FaceAnalysisStage(
                backend.analyse_crops, description, backend.batch_pixels
            )

    def __repr__(self) -> str:
        return f"Predictor({self.description.name}, {self.config})"

    def with_config(self, **overrides: Any) -> Predictor:
        """Return a predictor that shares this backend, with some settings replaced."""
        predictor = Predictor(self.backend, self.description, replace(self.config, **overrides))
        predictor.overrides = self.overrides | overrides
        return predictor

    @overload
    def predict(self, images: ImageInput, **options: Any) -> Faces: ...
    @overload
    def predict(self, images: Iterable[ImageInput], **options: Any) -> Iterator[Faces]: ...
    def predict(
        self, images: Any, *, bgr: bool = False, track: bool = False, **overrides: Any
    ) -> Faces | Iterator[Faces]:
        """Detect the faces in one image or in many.

        Args:
            images: one image (a path, an array, a tensor, a PIL image or a file's bytes) or many
                (an iterable of those, a batch, a directory, a video, a camera or a stream URL).
            bgr: arrays and tensors have OpenCV's channel order instead of RGB.
            track: the images are consecutive frames. Each face has a `track_id`, and its
                attributes are pooled over its track.
            **overrides: fields of `InferenceConfig`, for this call only.

        Returns:
            The faces in descending order of score, or for many images a lazy iterator of them.
            An unreadable image raises `UserError` when it is reached, and iteration can continue.
        """
        predictor = self.with_config(**overrides) if overrides else self
        if (collection := expand_image_collection(images)) is not None:
            predictions = predictor.stream(collection, bgr=bgr, track=track)
            return map(Prediction.get_faces_or_raise, predictions)
        if track:
            raise UserError(
                "track=True needs a sequence of frames, and one image was given. Pass a video, or "
                "an iterable that yields the frames."
            )
        pending_image = predictor._preprocess(to_image_source(images, bgr=bgr))
        return predictor._predict_batch([pending_image])[0].get_faces_or_raise()

    def stream(
        self,
        images: Any,
        *,
        bgr: bool = False,
        track: bool = False,
        select_for_analysis: FaceSelector | None = None,
        with_thumbnails: bool = False,
        candidate_filter: CandidateFilter | None = None,
    ) -> Iterator[Prediction]:
        """Yield a `Prediction` for each image, including the unreadable ones.

        Args:
            images: as for `predict`.
            bgr: as for `predict`.
            track: as for `predict`.
            select_for_analysis: restricts the analyser to some of each image's faces.
            with_thumbnails: set `face_thumbnails`, for a caller that runs the tracker itself.
            candidate_filter: rejects candidates before NMS.
        """
        collection = expand_image_collection(images)
        sources = (
            to_image_source(image, bgr=bgr)
            for image in ([images] if collection is None else collection)
        )
        predictions: Iterator[Prediction] = (
            prediction
            for batch in self._iter_batches(sources)
            for prediction in self._predict_batch(
                batch, select_for_analysis, with_thumbnails or track, candidate_filter
            )
        )
        return pool_track_attributes(assign_track_ids(predictions)) if track else predictions

    def _iter_batches(self, sources: Iterable[ImageSource]) -> Iterator[list[_PendingImage]]:
        batch: list[_PendingImage] = []
        pixel_count = 0
        for pending_image in self._prefetch_images(sources):
            batch.append(pending_image)
            if pending_image.preprocessed:
                pixel_count += sum(
                    network_input.image.size // 3
                    for network_input in pending_image.preprocessed.inputs
                )
            is_full = 2 * pixel_count > self.backend.batch_pixels or len(batch) == _MAX_BATCH_IMAGES
            if is_full or pending_image.prediction.source.is_live:
                yield batch
                batch, pixel_count = [], 0
        yield batch

    def _preprocess(self, source: ImageSource) -> _PendingImage:
        try:
            preprocessed = self._preprocessor.preprocess(source)
        except UserError as error:
            # A new exception, because the caught one's traceback references the file's bytes.
            return _PendingImage(Prediction(source, error=UserError(str(error))))
        prediction = Prediction(source, preprocessed.width, preprocessed.height)
        return _PendingImage(prediction, preprocessed)

    def _prefetch_images(self, sources: Iterable[ImageSource]) -> Iterator[_PendingImage]:
        """Preprocess in threads, at least one device batch ahead of the network."""
        thread_count, queue_size = 1, 2
        if not self.config.uses_full_resolution:
            thread_count = min(cv2.getNumberOfCPUs(), _MAX_DECODE_THREADS)
            input_size = self.config.size or self.description.size
            batch_size = min(self.backend.batch_pixels // input_size**2, _MAX_BATCH_IMAGES)
            queue_size = max(2 * thread_count, batch_size)
        futures: deque[Future[_PendingImage]] = deque()
        executor = ThreadPoolExecutor(thread_count, "decode")
        try:
            for source in sources:
                futures.append(executor.submit(self._preprocess, source))
                while len(futures) > (0 if source.is_live else queue_size):
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def _predict_batch(
        self,
        batch: list[_PendingImage],
        select_for_analysis: FaceSelector | None = None,
        with_thumbnails: bool = False,
        candidate_filter: CandidateFilter | None = None,
    ) -> list[Prediction]:
        images = [
            pending_image.preprocessed for pending_image in batch if pending_image.preprocessed
        ]
        sources = [
            pending_image.prediction.source for pending_image in batch if pending_image.preprocessed
        ]
        detections = self._detect_faces(images, candidate_filter)
        if self._analysis_stage:
            selections = [
                select_for_analysis(source, faces) if select_for_analysis else None
                for source, faces in zip(sources, detections, strict=True)
            ]
            detections = self._analysis_stage(images, detections, selections)
        remaining_detections = iter(detections)
        predictions = []
        for prediction, preprocessed in batch:
            if preprocessed:
                faces = next(remaining_detections)
                faces = mask_small_face_attributes(faces, self.config.min_attribute_size)
                faces = replace(faces, image_source=prediction.source.release_frame())
                thumbnails = (
                    extract_face_thumbnails(preprocessed, faces.boxes) if with_thumbnails else None
                )
                prediction = replace(prediction, faces=faces, face_thumbnails=thumbnails)
            predictions.append(prediction)
        return predictions

    def _detect_faces(
        self, images: list[PreprocessedImage], candidate_filter: CandidateFilter | None
    ) -> list[Faces]:
        nms_iou = self.config.nms_iou
        assert nms_iou is not None
        candidates = iter(
            self._run_network([network_input for image in images for network_input in image.inputs])
        )
        detections = []
        for image in images:
            image_candidates = [next(candidates) for _ in image.inputs]
            finest_scale = image.inputs[0].to_original[1, 1]
            large_face_size = (self.config.largest_face or np.inf) * finest_scale
            detections.append(
                merge_detections(
                    image_candidates,
                    image.width,
                    image.height,
                    nms_iou,
                    large_face_size,
                    candidate_filter,
                )
            )
        return detections

    def _run_network(self, inputs: list[NetworkInput]) -> list[Faces]:
        """Return each input's candidates. Padding would change them, so batches have one shape."""
        assert self.config.threshold is not None
        indices_by_shape = defaultdict(list)
        for index, network_input in enumerate(inputs):
            indices_by_shape[network_input.image.shape].append(index)
        candidates = {}
        for (height, width, _), indices in indices_by_shape.items():
            batch_size = max(self.backend.batch_pixels // (height * width), 1)
            for batch_indices in batched(indices, batch_size):  # noqa: B911
                outputs = self.backend.predict_candidates(
                    np.stack([inputs[index].image for index in batch_indices]),
                    self.config.threshold,
                    self._postprocessor.domain_indices,
                )
                for batch_index, index in enumerate(batch_indices):
                    rows = np.flatnonzero(outputs["image"] == batch_index)
                    rows = rows[inputs[index].get_valid_mask(outputs["boxes"][rows])]
                    candidates[index] = self._postprocessor.decode_candidates(
                        inputs[index], select_rows(outputs, rows)
                    )
        return [candidates[index] for index in range(len(inputs))]


def expand_image_collection(images: Any) -> Iterable[ImageInput] | None:
    """Return the images that `images` refers to, or None if it is a single image."""
    if isinstance(images, np.ndarray) or is_tensor(images):
        return images if images.ndim == 4 else None
    if isinstance(images, str | os.PathLike):
        if is_stream_address(images) or Path(images).is_dir() or is_video(Path(images)):
            return iter_image_sources(find_files([images], include_streams=True))
        return None
    return images if isinstance(images, Iterable) and not isinstance(images, bytes) else None
