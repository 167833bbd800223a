"""The manifest of a prepared dataset: its label semantics, splits, files and checksum."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from anyface_pl.core.errors import UserError, check_format_version
from anyface_pl.core.faces import Faces, get_presence_mask
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.stored_keys import deserialize_fields, serialize_fields

FORMAT_VERSION = 2
MANIFEST_FILENAME = "manifest.json"

_INFO_KEYS = {
    "name": "name",
    "exhaustive": "exhaustive",
    "crops": "crops",
    "synthetic": "synthetic",
    "protocol": "protocol",
    "credit": "credit",
    "terms": "terms",
}
_FILE_KEYS = {"name": "name", "size": "size", "sha256": "sha256"}
_COVERAGE_KEYS = {
    "face_count": "faces",
    "ignored_count": "ignored",
    "tasks": "tasks",
    "landmarks": "points",
    "classes": "classes",
    "ranges": "ranges",
    "face_subsets": "face_subsets",
}


@dataclass(frozen=True)
class DatasetInfo:
    """The semantics of a dataset's labels.

    Attributes:
        name: The dataset's name.
        labels: Its domains, landmark scheme and attributes.
        exhaustive: Whether every face has a box, so that the rest of an image is background.
        crops: Whether each image is a crop of one face, with an approximate box.
        synthetic: Whether the images are generated.
        protocol: The name of a benchmark's evaluation protocol, such as "wider".
        credit: The attribution text.
        terms: The license or terms of use.
    """

    name: str
    labels: LabelSchema = field(default_factory=LabelSchema)
    exhaustive: bool = True
    crops: bool = False
    synthetic: bool = False
    protocol: str | None = None
    credit: str = ""
    terms: str = ""


@dataclass(frozen=True)
class FileInfo:
    """The name, size in bytes and hexadecimal SHA-256 digest of a shard or index file."""

    name: str
    size: int
    sha256: str


@dataclass
class LabelCoverage:
    """Label counts of one split. Ignored faces contribute only to `ignored_count`.

    Attributes:
        face_count: The number of faces that are not ignored.
        ignored_count: The number of ignored faces.
        tasks: Maps a domain to the face count for "boxes", "landmarks" and each attribute.
        landmarks: Maps a domain to the face count for each landmark of the dataset's scheme.
        classes: Maps a categorical attribute to the face count for each class.
        ranges: Maps a numeric attribute to its minimum and maximum.
        face_subsets: Maps a subset name, such as "easy", to its face count.
    """

    face_count: int = 0
    ignored_count: int = 0
    tasks: dict[str, dict[str, int]] = field(default_factory=dict)
    landmarks: dict[str, list[int]] = field(default_factory=dict)
    classes: dict[str, dict[str, int]] = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)
    face_subsets: dict[str, int] = field(default_factory=dict)

    def add_faces(self, faces: Faces, face_subsets: dict[str, list[int]]) -> None:
        """Add the faces and face subsets of one record to the counts."""
        self.ignored_count += int(faces.ignore.sum())
        faces = faces[~faces.ignore]
        self.face_count += len(faces)
        _add_counts(self.face_subsets, {name: len(rows) for name, rows in face_subsets.items()})
        for domain in set(faces.domain):
            self._add_domain_faces(domain, faces[faces.domain == domain])
        for name, column in faces.attributes.items():
            values = column[get_presence_mask(column)]
            if len(values) and values.dtype == object:
                _add_counts(self.classes.setdefault(name, {}), Counter(values))
            elif len(values):
                bounds = [float(values.min()), float(values.max()), *self.ranges.get(name, [])]
                self.ranges[name] = [min(bounds), max(bounds)]

    def _add_domain_faces(self, domain: str, faces: Faces) -> None:
        landmark_mask = faces.landmark_mask
        face_counts = {
            name: int(get_presence_mask(column).sum()) for name, column in faces.attributes.items()
        }
        face_counts |= {"boxes": len(faces), "landmarks": int(landmark_mask.any(axis=1).sum())}
        _add_counts(self.tasks.setdefault(domain, {}), face_counts)
        if landmark_mask.any():
            totals = landmark_mask.sum(axis=0) + self.landmarks.get(domain, 0)
            self.landmarks[domain] = totals.tolist()


def _add_counts(totals: dict[str, int], face_counts: Mapping[str, int]) -> None:
    for key, count in face_counts.items():
        if count:
            totals[key] = totals.get(key, 0) + count


@dataclass(frozen=True)
class SplitInfo:
    """The files and counts of one split.

    Attributes:
        image_count: The number of records.
        missing_count: The number of images that the source's labels list but that did not exist.
        index: The index file.
        shards: The tar files, in the order of the index's `shard` column.
        coverage: The label counts.
    """

    image_count: int
    missing_count: int
    index: FileInfo
    shards: list[FileInfo]
    coverage: LabelCoverage

    def to_dict(self) -> dict[str, Any]:
        """Return the form that the manifest stores."""
        return {
            "images": self.image_count,
            "missing": self.missing_count,
            "index": serialize_fields(self.index, _FILE_KEYS),
            "shards": [serialize_fields(shard, _FILE_KEYS) for shard in self.shards],
            "coverage": serialize_fields(self.coverage, _COVERAGE_KEYS),
        }

    @classmethod
    def from_dict(cls, payload: dict[str, Any]) -> SplitInfo:
        """Parse the result of `to_dict`."""
        index, *shards = (
            FileInfo(**deserialize_fields(file, _FILE_KEYS))
            for file in (payload["index"], *payload["shards"])
        )
        coverage = LabelCoverage(**deserialize_fields(payload["coverage"], _COVERAGE_KEYS))
        return cls(payload["images"], payload["missing"], index, shards, coverage)


@dataclass(frozen=True)
class Manifest:
    """The contents of manifest.json.

    Attributes:
        info: The semantics of the labels.
        splits: The splits by name.
        notes: Maps the code of each kind of dropped or repaired label to its count. A remark on
            the entire dataset has the count 0. Version 1 has English sentences instead of codes.
        checksum: The identity of the data, which runs and models record. Set by `from_json`.
    """

    info: DatasetInfo
    splits: dict[str, SplitInfo]
    notes: dict[str, int]
    checksum: str = ""

    def to_json(self) -> str:
        """Return the text of manifest.json, in the current format version."""
        info = serialize_fields(self.info, _INFO_KEYS) | {"labels": self.info.labels.to_dict()}
        splits = {name: split.to_dict() for name, split in self.splits.items()}
        payload = {"format": FORMAT_VERSION, "info": info, "splits": splits, "notes": self.notes}
        return json.dumps(payload, indent=1, sort_keys=True)

    @classmethod
    def from_json(cls, manifest_bytes: bytes, source: object) -> Manifest:
        """Parse a manifest of format version 1 or 2.

        Args:
            manifest_bytes: The contents of manifest.json.
            source: The file's location, for error messages.

        Returns:
            The manifest, with its checksum.

        Raises:
            UserError: If the file is corrupt or of an unsupported version.
        """
        try:
            payload = json.loads(manifest_bytes)
            if payload["format"] == 1:
                # Existing runs and models identify a version 1 dataset by this digest.
                checksum = hashlib.sha256(manifest_bytes).hexdigest()
            else:
                check_format_version(payload["format"], FORMAT_VERSION, source)
                checksum = _compute_checksum(payload)
            labels = LabelSchema.from_dict(payload["info"]["labels"])
            info = DatasetInfo(**deserialize_fields(payload["info"], _INFO_KEYS), labels=labels)
            splits = {name: SplitInfo.from_dict(split) for name, split in payload["splits"].items()}
            return cls(info, splits, payload["notes"], checksum)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{source} is corrupt ({error!r}). Prepare the dataset again."
            ) from None


def _compute_checksum(payload: dict[str, Any]) -> str:
    """Hash the label semantics and the shards' digests.

    `credit`, `terms` and `notes` are excluded, as is the derived index, whose perceptual
    hashes can differ by a few bits between versions of the image libraries.
    """
    info = {key: value for key, value in payload["info"].items() if key not in ("credit", "terms")}
    splits = {
        name: {"missing": split["missing"], "shards": split["shards"]}
        for name, split in payload["splits"].items()
    }
    canonical_json = json.dumps({"info": info, "splits": splits}, sort_keys=True)
    return hashlib.sha256(canonical_json.encode()).hexdigest()
