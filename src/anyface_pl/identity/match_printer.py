"""The console output of `anyface identify`."""

from typing import Any

from anyface_pl.core.label_schema import TRACK_ID_KEY
from anyface_pl.inference.prediction import Prediction


class MatchPrinter:
    """Prints a line for each face of a photo, and for each track once its video has ended."""

    def __init__(self) -> None:
        self._video_name: str | None = None
        self._first_frames: dict[int, int] = {}
        self._track_lines: dict[int, str] = {}

    def add_prediction(self, prediction: Prediction) -> Prediction:
        """Report a result of `TrackNamer`, and return it unchanged."""
        source, faces = prediction.source, prediction.faces.to_dicts()
        if source.name != self._video_name:
            self.print_tracks()
        if prediction.error:
            return prediction
        if source.frame_position is None:
            for face in faces:
                x1, y1, _, _ = face["box"]
                print(f"{source.name}: {_format_match(face)} at {x1:.0f},{y1:.0f}")
            if not faces:
                print(f"{source.name}: no face")
            return prediction
        self._video_name, frame_index = source.name, source.frame_position.frame_index
        for face in faces:
            track_id = face[TRACK_ID_KEY]
            frame_range = (
                f"frames {self._first_frames.setdefault(track_id, frame_index)}-{frame_index}"
            )
            self._track_lines[track_id] = f"track {track_id}, {frame_range}: {_format_match(face)}"
        return prediction

    def print_tracks(self) -> None:
        """Print the tracks of the current video, if there is one. Call it after the last frame."""
        if self._video_name is not None:
            for line in list(self._track_lines.values()) or ["no face"]:
                print(f"{self._video_name}: {line}")
        self._video_name, self._first_frames, self._track_lines = None, {}, {}


def _format_match(face: dict[str, Any]) -> str:
    if face["similarity"] is None:
        return face["name"]
    return f"{face['name']} (similarity {face['similarity']:.2f})"
