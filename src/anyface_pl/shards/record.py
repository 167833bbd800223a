"""The labels of one image, and their JSON form in a shard."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import orjson

from anyface_pl.core.faces import Faces
from anyface_pl.core.stored_keys import deserialize_fields, serialize_fields

_RECORD_KEYS = {
    "name": "name",
    "width": "width",
    "height": "height",
    "person": "person",
    "source_image_id": "photo",
    "groups": "groups",
    "subsets": "subsets",
    "face_subsets": "face_subsets",
    "labelled_by": "labelled_by",
    "source_id": "source_id",
    "pairs": "pairs",
}
_FACES_KEYS = {
    "boxes": "boxes",
    "domain": "domain",
    "landmarks": "landmarks",
    "attributes": "attributes",
    "ignore": "ignore",
    "approximate": "approximate",
}


@dataclass(frozen=True)
class Record:
    """The labels and metadata of one image.

    Attributes:
        name: The image's path in the source dataset, unique within a split.
        faces: The faces, with landmarks in the dataset's scheme.
        width: The width in pixels after EXIF orientation, in the coordinate frame of `faces`.
        height: The height in that frame.
        person: The identity of the person shown, if the dataset labels it.
        source_image_id: The original that this image was cropped or rendered from. The same id
            means the same original in every dataset.
        groups: For example {"race": "Indian"}. Metrics are also reported per value.
        subsets: The named subsets of the split that contain the image, evaluated separately.
        face_subsets: Maps a subset name, such as "easy", to the indices of its faces.
        labelled_by: Maps "boxes", "landmarks" or an attribute name to the origin of that label.
        source_id: The image's id in the source's label file.
        pairs: For a verification protocol, (fold, name of the other record) pairs.
        content_hash: The `hash64` of the image bytes, which `ShardSet.read` copies from the index.
    """

    name: str
    faces: Faces
    width: int = 0
    height: int = 0
    person: str | None = None
    source_image_id: str | None = None
    groups: dict[str, str] = field(default_factory=dict)
    subsets: list[str] = field(default_factory=list)
    face_subsets: dict[str, list[int]] = field(default_factory=dict)
    labelled_by: dict[str, str] = field(default_factory=dict)
    source_id: int | str | None = None
    pairs: list[tuple[int, str]] = field(default_factory=list)
    content_hash: int | None = None

    def to_json(self) -> bytes:
        """Return the record's tar member. NaN is written as null."""
        payload = serialize_fields(self, _RECORD_KEYS)
        payload["faces"] = serialize_fields(self.faces, _FACES_KEYS)
        options = orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY
        return orjson.dumps(payload, default=_convert_unsupported_array, option=options)

    @classmethod
    def from_json(cls, label_bytes: bytes, content_hash: int | None = None) -> Record:
        """Parse the result of `to_json`."""
        payload = orjson.loads(label_bytes)
        faces = Faces.from_arrays(**deserialize_fields(payload["faces"], _FACES_KEYS))
        arguments = deserialize_fields(payload, _RECORD_KEYS)
        return cls(**arguments, faces=faces, content_hash=content_hash)


def _convert_unsupported_array(array: np.ndarray) -> Any:
    """Convert an array for orjson, which serializes only contiguous numeric arrays."""
    return array.tolist() if array.dtype == object else np.ascontiguousarray(array)


class Sample(NamedTuple):
    """A record with its encoded image."""

    record: Record
    image_bytes: bytes
