"""Assigning one name to each track of a video."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from anyface_pl.core.label_schema import HUMAN_DOMAIN, TRACK_ID_KEY
from anyface_pl.identity.identifier import Identifier
from anyface_pl.inference.prediction import Prediction

TRACK_ATTRIBUTES = ("name", "similarity")
"""A track's final values of these attributes apply to all of its frames."""
_SAMPLING_INTERVAL = 5
"""The interval, in appearances, between a track's embeddings. Adjacent frames are redundant."""


@dataclass
class _TrackEvidence:
    appearance_count: int = 0
    domain_votes: Counter[str] = field(default_factory=Counter)
    embedding_sum: np.ndarray | float = 0.0
    embedding_count: int = 0


class TrackNamer:
    """Names the faces of a stream of predictions: per track in a video, and per face in a photo.

    A track is matched by the mean of its embeddings, which averages their scores. Taking its best
    frame instead would increase the false-accept rate with the number of frames.
    """

    def __init__(self, identifier: Identifier) -> None:
        self._identifier = identifier
        self._source_name = ""
        self._tracks: dict[int, _TrackEvidence] = {}

    def __call__(self, prediction: Prediction) -> Prediction:
        """Return `prediction` with `name` and `similarity`, from its frame and earlier frames."""
        if prediction.error:
            return prediction
        if prediction.source.frame_position is None:
            return replace(prediction, faces=self._identifier.name_faces(prediction))
        if prediction.source.name != self._source_name or not prediction.source.frame_position[0]:
            self._source_name, self._tracks = prediction.source.name, {}

        faces = prediction.faces
        track_ids = faces.attributes[TRACK_ID_KEY]
        tracks = [self._tracks.setdefault(track_id, _TrackEvidence()) for track_id in track_ids]
        self._add_evidence(prediction, tracks)
        domains = np.array([track.domain_votes.most_common(1)[0][0] for track in tracks], object)
        embeddings = {
            index: np.asarray(track.embedding_sum / track.embedding_count)
            for index, track in enumerate(tracks)
            if track.embedding_count and domains[index] == HUMAN_DOMAIN
        }
        faces = self._identifier.match_faces(replace(faces, domain=domains), embeddings)
        faces = replace(faces, attributes={TRACK_ID_KEY: track_ids, **faces.attributes})
        return replace(prediction, faces=faces)

    def _add_evidence(self, prediction: Prediction, tracks: list[_TrackEvidence]) -> None:
        indices = [
            index
            for index, track in enumerate(tracks)
            if track.appearance_count % _SAMPLING_INTERVAL == 0
        ]
        for track in tracks:
            track.appearance_count += 1
        sampled_faces = replace(prediction.faces[indices], image_source=prediction.source)
        sampled_faces, embeddings = self._identifier.embed_faces(sampled_faces)
        for sample_index, index in enumerate(indices):
            track = tracks[index]
            track.domain_votes[sampled_faces.domain[sample_index]] += 1
            if sample_index in embeddings:
                track.embedding_sum = track.embedding_sum + embeddings[sample_index]
                track.embedding_count += 1
