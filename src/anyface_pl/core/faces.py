"""`Faces`, the data structure for both labels and predictions."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from anyface_pl.core.columns import convert_column_to_list, make_column
from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import ATTRIBUTES, HUMAN_DOMAIN, TRACK_ID_KEY

if TYPE_CHECKING:
    from PIL import Image

_ARRAY_FIELDS = ("boxes", "scores", "domain", "landmarks", "ignore", "approximate")
_MAX_REPR_ROWS = 10


def get_presence_mask(column: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the faces that have a value in an (N, ...) column."""
    if column.dtype == object:
        return np.not_equal(column, None)
    return ~np.isnan(column).any(axis=tuple(range(1, column.ndim)))


def make_missing_column(template: np.ndarray, face_count: int) -> np.ndarray:
    """Return `face_count` missing values with the dtype and row shape of `template`."""
    missing_value = None if template.dtype == object else np.nan
    return np.full((face_count, *template.shape[1:]), missing_value, template.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Faces:
    """The N faces of one image, in pixel coordinates after EXIF orientation is applied.

    The top-left pixel spans (0, 0) to (1, 1). A missing number is NaN and a missing class is None,
    so indexing, flipping and arithmetic preserve missing values. Construct it with `from_arrays`.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2.
        scores: (N,) confidence from 0 to 1. NaN in labels.
        domain: (N,) "human", "animal" or "cartoon".
        landmarks: (N, K, 2) x, y.
        attributes: Maps a name to (N,) class names or (N,) numeric predictions. A numeric label
            is an (N, 2) interval, whose bounds are equal if the value is exact.
        ignore: (N,) whether the region counts as neither a positive nor background.
        approximate: (N,) whether the box only locates the face, and is not a regression target.
        image_source: In predictions, a function that returns the RGB input image.
        scheme: In predictions, the name of the landmark scheme.
    """

    boxes: np.ndarray
    scores: np.ndarray
    domain: np.ndarray
    landmarks: np.ndarray
    attributes: dict[str, np.ndarray]
    ignore: np.ndarray
    approximate: np.ndarray
    image_source: Callable[[], np.ndarray] | None = None
    scheme: str | None = None

    @classmethod
    def from_arrays(
        cls,
        boxes: ArrayLike = (),
        *,
        scores: ArrayLike = np.nan,
        domain: ArrayLike | None = None,
        landmarks: ArrayLike | None = None,
        attributes: Mapping[str, Any] | None = None,
        ignore: ArrayLike = False,
        approximate: ArrayLike = False,
    ) -> Faces:
        """Construct `Faces` from lists or arrays with the shapes of the class's attributes.

        A scalar `scores`, `domain`, `ignore` or `approximate` is broadcast to all faces.
        """
        boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
        face_count = len(boxes)
        landmarks = np.asarray(() if landmarks is None else landmarks, np.float32)
        if landmarks.ndim != 3:
            landmarks = landmarks.reshape(face_count, landmarks.size // max(2 * face_count, 1), 2)
        columns = {name: make_column(values) for name, values in (attributes or {}).items()}
        for name, column in {"landmarks": landmarks, **columns}.items():
            if len(column) != face_count:
                raise ValueError(f"{name} has {len(column)} rows, but boxes has {face_count}.")
        return cls(
            boxes=boxes,
            scores=np.full(face_count, scores, np.float32),
            domain=np.full(face_count, domain, object),
            landmarks=landmarks,
            attributes=columns,
            ignore=np.full(face_count, ignore, bool),
            approximate=np.full(face_count, approximate, bool),
        )

    @classmethod
    def concatenate(cls, chunks: Sequence[Faces]) -> Faces:
        """Concatenate faces. Landmarks and attributes that a chunk lacks become missing values."""
        chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1] or [cls.from_arrays()]
        if len(chunks) == 1:
            return chunks[0]
        face_counts = [len(chunk) for chunk in chunks]

        def concatenate_columns(columns: list[np.ndarray | None]) -> np.ndarray:
            is_present = [column is not None for column in columns]
            values = np.concatenate([column for column in columns if column is not None])
            if all(is_present):
                return values
            padded_column = make_missing_column(values, sum(face_counts))
            padded_column[np.repeat(is_present, face_counts)] = values
            return padded_column

        landmark_count = max(chunk.landmarks.shape[1] for chunk in chunks)
        landmarks = [
            chunk.landmarks if chunk.landmarks.shape[1] == landmark_count else None
            for chunk in chunks
        ]
        attribute_names = dict.fromkeys(name for chunk in chunks for name in chunk.attributes)
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(chunk, name) for chunk in chunks])
            for name in _ARRAY_FIELDS
            if name != "landmarks"
        }
        return replace(
            chunks[0],
            **arrays,
            landmarks=concatenate_columns(landmarks),
            attributes={
                name: concatenate_columns([chunk.attributes.get(name) for chunk in chunks])
                for name in attribute_names
            },
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> Faces:
        """Select faces by integer, slice, index array or mask. The result is always `Faces`."""
        if isinstance(index, int | np.integer):
            index = [index]
        return Faces(
            **{name: getattr(self, name)[index] for name in _ARRAY_FIELDS},
            attributes={name: column[index] for name, column in self.attributes.items()},
            image_source=self.image_source,
            scheme=self.scheme,
        )

    def __iter__(self) -> Iterator[Faces]:
        return (self[index] for index in range(len(self)))

    @property
    def landmark_mask(self) -> np.ndarray:
        """The (N, K) mask of the landmarks that are present."""
        return ~np.isnan(self.landmarks[..., 0] + self.landmarks[..., 1])

    @property
    def age(self) -> np.ndarray | None:
        """The "age" attribute in years, or None if there is no such attribute."""
        return self.attributes.get("age")

    @property
    def gender(self) -> np.ndarray | None:
        """The "gender" attribute, or None if there is no such attribute."""
        return self.attributes.get("gender")

    @property
    def emotion(self) -> np.ndarray | None:
        """The "emotion" attribute, or None if there is no such attribute."""
        return self.attributes.get("emotion")

    @property
    def track_id(self) -> np.ndarray | None:
        """In tracked videos, each face's integer id or None. None if tracking is disabled."""
        return self.attributes.get(TRACK_ID_KEY)

    @property
    def source(self) -> str | None:
        """In predictions, the name of the input file."""
        return getattr(self.image_source, "name", None)

    def apply_affine(self, matrix: np.ndarray, flip_order: np.ndarray | None = None) -> Faces:
        """Transform the boxes and landmarks.

        Args:
            matrix: (2, 3) affine matrix.
            flip_order: (K,) result of `LandmarkScheme.get_flip_order`, if `matrix` reflects.

        Returns:
            New faces. Each box is the bounding box of its transformed corners.
        """
        transposed_matrix = matrix.T.astype(np.float32)
        linear, translation = transposed_matrix[:2], transposed_matrix[2]
        top_left, bottom_right = self.boxes[:, :2], self.boxes[:, 2:]
        centers = (top_left + bottom_right) / 2 @ linear + translation
        half_sizes = (bottom_right - top_left) / 2 @ np.abs(linear)
        boxes = np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)
        landmarks = self.landmarks.reshape(-1, 2) @ linear + translation
        landmarks = landmarks.reshape(self.landmarks.shape)
        if flip_order is not None and landmarks.shape[1]:
            landmarks = landmarks.take(flip_order, axis=1)
        # Several times faster than `dataclasses.replace`. The loader calls this for every tile.
        fields: dict[str, Any] = {**vars(self), "boxes": boxes, "landmarks": landmarks}
        return Faces(**fields)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict per face, as in predictions.jsonl. Missing values are None."""
        columns = {
            "box": convert_column_to_list(self.boxes, 2),
            "score": convert_column_to_list(self.scores, 6),
            "domain": self.domain.tolist(),
            "landmarks": convert_column_to_list(self.landmarks, 2),
            **{name: [None] * len(self) for name in ATTRIBUTES},
            **{name: convert_column_to_list(column, 4) for name, column in self.attributes.items()},
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def draw(self, image: np.ndarray | None = None) -> Image.Image:
        """Draw the faces on a copy of an (H, W, 3) RGB image, by default the input image."""
        from PIL import Image

        from anyface_pl.core.visualization import draw_faces

        return Image.fromarray(draw_faces(self._resolve_image(image), self))

    def crops(self, size: int = 112, image: np.ndarray | None = None) -> np.ndarray:
        """Extract one square crop per face, aligned by its landmarks if it has any.

        Args:
            size: The edge length of a crop, in pixels.
            image: (H, W, 3) RGB image. Defaults to the input image of the prediction.

        Returns:
            (N, size, size, 3) uint8 RGB crops.
        """
        from anyface_pl.core.alignment import extract_aligned_crops

        return extract_aligned_crops(self._resolve_image(image), self, size)

    def format_caption(self, index: int) -> str:
        """Return one line with a face's track id, score, domain unless human, and attributes."""
        words = [] if np.isnan(self.scores[index]) else [f"{self.scores[index]:.2f}"]
        if self.domain[index] not in (None, HUMAN_DOMAIN):
            words.append(self.domain[index])
        for name, column in self.attributes.items():
            face_value = column[[index]]
            if not get_presence_mask(face_value)[0]:
                continue
            if name == TRACK_ID_KEY:
                words.insert(0, f"#{face_value[0]}")
            elif face_value.dtype == object:
                words.append(str(face_value[0]))
            else:
                bounds = (f"{x:.0f}" if abs(x) >= 10 else f"{x:.2g}" for x in face_value.flat)
                words.append(f"{name} {'-'.join(dict.fromkeys(bounds))}")
        return " ".join(words)

    def _resolve_image(self, image: np.ndarray | None) -> np.ndarray:
        if image is not None:
            return image
        if self.image_source is None:
            raise UserError("These faces are not a result of `predict`. Pass the `image` argument.")
        return self.image_source()

    def __repr__(self) -> str:
        title = f"{len(self)} face{'' if len(self) == 1 else 's'}"
        lines = [f"{title} in {self.source}" if self.source else title]
        for index, box in enumerate(self.boxes[:_MAX_REPR_ROWS]):
            coordinates = " ".join(f"{coordinate:5.0f}" for coordinate in box)
            lines.append(f"  {index}: [{coordinates}]  {self.format_caption(index)}".rstrip())
        if len(self) > _MAX_REPR_ROWS:
            lines.append(f"  and {len(self) - _MAX_REPR_ROWS} more")
        return "\n".join(lines)

    def _repr_jpeg_(self) -> bytes | None:
        """Return the visualization that Jupyter displays."""
        if self.image_source is None:
            return None
        visualization, buffer = self.draw(), io.BytesIO()
        visualization.thumbnail((1280, 1280))
        visualization.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
