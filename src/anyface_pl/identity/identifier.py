"""The identification pipeline: detect, reject faces that are not real, align, embed and match."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from anyface_pl.core.boxes import compute_areas, compute_long_edges
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.identity_names import NOT_REAL_NAME, UNKNOWN_NAME
from anyface_pl.core.label_schema import HUMAN_DOMAIN
from anyface_pl.identity.embedder import STORED_CROP_SIZE, Embedder, load_embedder
from anyface_pl.identity.gallery import DuplicatePhotoError, Gallery, normalize_name
from anyface_pl.identity.gate import MIN_FACE_SIZE, GatedDetector
from anyface_pl.identity.matcher import Matcher
from anyface_pl.inference.image_sources import ImageInput
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.predictor import Predictor, expand_image_collection

DEFAULT_GALLERY_FALSE_ACCEPT_RATE = 0.01
_MIN_SUBJECT_AREA_RATIO = 4
"""A face is the subject of its photo if it has this many times the area of every other face."""


class Identifier(GatedDetector):
    """Enrolls people in a gallery, and names the faces in images.

    Args:
        gallery: the gallery file. The default is `get_default_gallery_path()`.
        model: as for `GatedDetector`.
        gate: as for `GatedDetector`.
        embedder: as for `load_embedder`. The default is the gallery's embedder, if any.
        false_accept_rate: the probability that an impostor is matched. The threshold is derived
            from it, the size of the gallery and the similarities between its people.
        similarity: a fixed threshold on the cosine to the nearest enrolled face, instead.
        trust: packages whose classes a checkpoint may name.
        device: "auto", "cpu", "cuda" or "cuda:N".
        **settings: the detector's inference settings, such as `threshold` or `size`.
    """

    def __init__(
        self,
        gallery: str | Path | None = None,
        *,
        model: str | Path | Predictor | None = None,
        gate: str | Path | None = None,
        embedder: str | Path | Embedder | None = None,
        false_accept_rate: float = DEFAULT_GALLERY_FALSE_ACCEPT_RATE,
        similarity: float | None = None,
        trust: Sequence[str] = (),
        device: str = "auto",
        **settings: Any,
    ) -> None:
        if not 0 < false_accept_rate < 1:
            raise UserError(f"false_accept_rate={false_accept_rate} must be between 0 and 1.")
        if similarity is not None and not -1 <= similarity <= 1:
            raise UserError(f"similarity={similarity} must be between -1 and 1.")
        self.gallery = Gallery(gallery)
        self._false_accept_rate, self._similarity = false_accept_rate, similarity
        self._matcher: Matcher | None = None
        if not embedder and (location := self.gallery.read_embedder_location()):
            try:
                embedder = load_embedder(location, trust=trust, device=device)
            except UserError as error:
                raise UserError(
                    f"The embedder of {self.gallery.path} cannot be loaded: {error} If it has "
                    "moved, run `anyface gallery reembed --embedder MODEL`."
                ) from None
        if not isinstance(embedder, Embedder):
            embedder = load_embedder(embedder, trust=trust, device=device)
        self.embedder = embedder
        self.gallery.read_faces(embedder)  # A mismatch is reported before the detector loads.
        super().__init__(model, gate, trust=trust, device=device, **settings)

    def enrol(self, name: str, *photos: ImageInput) -> int:
        """Enroll the subject of each photo under `name`, and return how many photos were new.

        Raises:
            UserError: a photo has no clear subject or belongs to another person. None is enrolled.
        """
        name = normalize_name(name)
        crops, source_names, errors = [], [], []
        for prediction in self.detector.stream(photos):
            try:
                faces = self.classify_domains(_cache_image(prediction.get_faces_or_raise()))
                subject = _select_subject(faces, prediction.source.name)
                crops.append(subject.crops(STORED_CROP_SIZE)[0])
                source_names.append(prediction.source.name)
            except UserError as error:
                errors.append(str(error))
        if crops and not errors:
            try:
                return self.gallery.add(name, crops, self.embedder)
            except DuplicatePhotoError as error:
                errors.append(f"{source_names[error.crop_index]}: {error}")
        raise UserError("\n".join([*(errors or ["No photo was given."]), "Nobody was enrolled."]))

    def identify(self, images: ImageInput | Iterable[ImageInput]) -> Any:
        """Return faces as `Predictor.predict` does, with the attributes of `name_faces`."""
        results = map(self.name_faces, self.detector.stream(images))
        return next(results) if expand_image_collection(images) is None else results

    def name_faces(self, prediction: Prediction) -> Faces:
        """Return the faces of a prediction, with two attributes instead of the detector's.

        `name` is a person's, "unknown" or "not a real face". `similarity` is the cosine to the
        nearest enrolled face of the best-scoring person, or NaN where nothing was compared.
        """
        detections = prediction.get_faces_or_raise()
        # `prediction.source` references the decoded frame; `detections` would have to seek to it.
        faces, embeddings = self.embed_faces(replace(detections, image_source=prediction.source))
        faces = self.match_faces(faces, embeddings)
        return replace(faces, image_source=detections.image_source)

    def embed_faces(self, faces: Faces) -> tuple[Faces, dict[int, np.ndarray]]:
        """Return `faces` with the gate's domains, and by index the embeddings of the real ones.

        A face under `MIN_FACE_SIZE` pixels is not embedded.
        """
        faces = self.classify_domains(_cache_image(faces))
        is_large = compute_long_edges(faces.boxes) >= MIN_FACE_SIZE
        indices = np.flatnonzero((faces.domain == HUMAN_DOMAIN) & is_large).tolist()
        if not indices:
            return faces, {}
        embeddings = self.embedder.embed_crops(faces[indices].crops(STORED_CROP_SIZE))
        return faces, dict(zip(indices, embeddings, strict=True))

    def match_faces(self, faces: Faces, embeddings: dict[int, np.ndarray]) -> Faces:
        """Return `faces` with `name` and `similarity`, given the results of `embed_faces`."""
        names = np.where(faces.domain == HUMAN_DOMAIN, UNKNOWN_NAME, NOT_REAL_NAME).astype(object)
        similarities = np.full(len(faces), np.nan, np.float32)
        if embeddings and (matcher := self.get_matcher()):
            for index, embedding in embeddings.items():
                name, similarities[index] = matcher.match(embedding)
                names[index] = name or UNKNOWN_NAME
        return replace(faces, attributes={"name": names, "similarity": similarities})

    def get_matcher(self) -> Matcher | None:
        """Return the matcher for the gallery's current contents, or None if it is empty."""
        enrolled_faces, matcher = self.gallery.read_faces(self.embedder), self._matcher
        if not len(enrolled_faces.names):
            return None
        if matcher is None or matcher.enrolled is not enrolled_faces:
            calibration = self.embedder.get_calibration() if self._similarity is None else []
            matcher = Matcher(
                enrolled_faces, calibration, self._false_accept_rate, self._similarity
            )
            self._matcher = matcher
            if message := self.get_threshold_warning():
                warnings.warn(message, stacklevel=1)
        return matcher

    def get_threshold_warning(self) -> str | None:
        """Return a warning about the current threshold, if one applies."""
        matcher = self.get_matcher()
        if matcher is None or self._similarity is not None:
            return None
        if matcher.threshold >= 1:
            return (
                "The enrolled people are too similar for this embedder, so no face can match at "
                f"false_accept_rate={self._false_accept_rate}. Check that no person has two names."
            )
        if matcher.comparison_rate < self.embedder.get_calibration()[-1][0]:
            return (
                "The embedder's calibration does not reach one false accept in "
                f"{1 / matcher.comparison_rate:,.0f} comparisons, so the threshold is "
                "extrapolated. Run `anyface calibrate` on a dataset with more people."
            )
        return None


def _cache_image(faces: Faces) -> Faces:
    """Decode the image only once, although both the gate and the alignment need it."""
    return replace(faces, image_source=faces.image_source and cache(partial(faces.image_source)))


def _select_subject(faces: Faces, source_name: str) -> Faces:
    """Return the one face that an enrollment photo shows, or raise `UserError`."""
    if not len(faces):
        raise UserError(f"{source_name}: no face was found. Use a clear frontal photo.")
    areas = compute_areas(faces.boxes)
    subject = faces[int(areas.argmax())]
    if subject.domain[0] != HUMAN_DOMAIN:
        raise UserError(
            f"{source_name}: {NOT_REAL_NAME} ({subject.domain[0]}). Use a photo of the person."
        )
    real_areas = areas[faces.domain == HUMAN_DOMAIN]
    if (candidate_count := int((real_areas * _MIN_SUBJECT_AREA_RATIO > areas.max()).sum())) > 1:
        raise UserError(
            f"{source_name}: {candidate_count} faces are of similar size. Crop it to one person."
        )
    if compute_long_edges(subject.boxes)[0] < MIN_FACE_SIZE:
        raise UserError(
            f"{source_name}: the face is under {MIN_FACE_SIZE} pixels. Use a closer photo."
        )
    return subject
