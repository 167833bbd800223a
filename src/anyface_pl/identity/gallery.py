"""The enrolled people, in one SQLite file that only its owner can read."""

import hashlib
import os
import sqlite3
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.identity_names import RESERVED_NAMES
from anyface_pl.core.image_io import decode_image, resize_square
from anyface_pl.identity.gallery_database import (
    commit_and_vacuum,
    open_transaction,
    read_properties,
    record_revision,
)

if TYPE_CHECKING:
    from anyface_pl.identity.embedder import Embedder

MAX_NAME_LENGTH = 200

_EMBEDDING_DTYPE = "<f4"
_MIN_COPY_SIMILARITY, _MIN_COPY_CORRELATION = 0.8, 0.95
"""Two crops are copies of one photo if their embeddings and their pixels reach these thresholds."""


@dataclass(frozen=True, eq=False)
class EnrolledFaces:
    """One revision of a gallery: (N,) names, (N, D) unit embeddings and (N,) row ids."""

    names: np.ndarray
    embeddings: np.ndarray
    row_ids: np.ndarray


class EnrolledPhoto(NamedTuple):
    """A stored face crop as a PNG file, and the hexadecimal digest that identifies it."""

    digest: str
    png: bytes


class DuplicatePhotoError(UserError):
    """The crop at `crop_index` is a copy of a photo that is enrolled under another name."""

    def __init__(self, crop_index: int, other_name: str) -> None:
        super().__init__(
            f"this photo is already enrolled as {other_name!r}. Remove it there first, or use "
            "`anyface gallery rename`."
        )
        self.crop_index = crop_index


def get_default_gallery_path() -> Path:
    """Return the gallery's path under `$XDG_DATA_HOME`, which defaults to `~/.local/share`."""
    data_directory = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(data_directory) / "anyface" / "gallery.sqlite"


def normalize_name(name: str) -> str:
    """Return `name` in NFC with single spaces, or raise `UserError` if it cannot be enrolled."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UserError(f"A name needs 1 to {MAX_NAME_LENGTH} characters, but has {len(name)}.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise UserError(f"The name {name!r} contains a control character. Type it again.")
    if name.casefold() in RESERVED_NAMES:
        raise UserError(f"The name {name!r} is reserved for faces without a match. Choose another.")
    return name


class Gallery:
    """A gallery file. Each call is one transaction, so threads and processes may share it."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path).expanduser() if path else get_default_gallery_path()
        self._cache: tuple[str, EnrolledFaces] | None = None

    def count_photos(self) -> dict[str, int]:
        """Return the number of photos of each person, sorted by name."""
        with open_transaction(self.path) as database:
            query = "SELECT name, count(*) FROM faces GROUP BY name ORDER BY name"
            return dict(database.execute(query))

    def read_photos(self, name: str, limit: int = -1) -> list[EnrolledPhoto]:
        """Return a person's stored crops, oldest first, and at most `limit` if it is positive."""
        query = (
            "SELECT digest, png FROM faces JOIN crops USING (id) WHERE name = ? ORDER BY id LIMIT ?"
        )
        with open_transaction(self.path) as database:
            rows = database.execute(query, (normalize_name(name), limit))
            return [EnrolledPhoto(digest.hex(), png) for digest, png in rows]

    def read_embedder_location(self) -> str | None:
        """Return the location of the embedder that last wrote to the gallery, if there is one."""
        with open_transaction(self.path) as database:
            return read_properties(database).get("location")

    def read_faces(self, embedder: Embedder) -> EnrolledFaces:
        """Return all faces: the same object until the gallery changes. `embedder` must match."""
        with open_transaction(self.path) as database:
            return self._read_faces(database, embedder)

    def add(self, name: str, crops: Sequence[np.ndarray], embedder: Embedder) -> int:
        """Enroll a person's faces, all or none.

        Args:
            name: the person, who may be enrolled already.
            crops: aligned uint8 RGB crops of `STORED_CROP_SIZE`.
            embedder: the gallery's embedder, or any if the gallery is empty.

        Returns:
            The number of crops that were not already enrolled under `name`.

        Raises:
            DuplicatePhotoError: a crop is a copy of another person's.
        """
        name = normalize_name(name)
        embeddings = embedder.embed_crops(np.stack(crops)).astype(_EMBEDDING_DTYPE)
        pngs = [cv2.imencode(".png", crop[..., ::-1])[1].tobytes() for crop in crops]
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # Closing a descriptor would release other threads' locks.
            self.path.touch(mode=0o600)
        added_count = 0
        with open_transaction(self.path, write=True) as database:
            enrolled_faces = self._read_faces(database, embedder)
            for index, (crop, embedding) in enumerate(zip(crops, embeddings, strict=True)):
                if other_name := _find_duplicate_owner(
                    database, enrolled_faces, name, crop, embedding
                ):
                    raise DuplicatePhotoError(index, other_name)
                cursor = database.execute(
                    "INSERT OR IGNORE INTO faces (name, digest, embedding) VALUES (?, ?, ?)",
                    (name, hashlib.sha256(crop.tobytes()).digest(), embedding.tobytes()),
                )
                if cursor.rowcount:
                    row = cursor.lastrowid, pngs[index]
                    database.execute("INSERT INTO crops VALUES (?, ?)", row)
                    added_count += 1
            record_revision(database, embedder)
        return added_count

    def remove(self, name: str, digest: str | None = None) -> int:
        """Erase a person, or only their photo with `digest`. Return the number of photos erased."""
        name = normalize_name(name)
        query = (
            "DELETE FROM faces WHERE name = :name AND (:hex ISNULL OR lower(hex(digest)) = :hex)"
        )
        with open_transaction(self.path, write=True) as database:
            removed_count = database.execute(query, {"name": name, "hex": digest}).rowcount
            if not removed_count:
                raise self._make_missing_error(f"That photo of {name!r}" if digest else repr(name))
            # An empty gallery accepts any embedder.
            if not database.execute("SELECT 1 FROM faces").fetchone():
                database.execute("DELETE FROM facts WHERE key = 'fingerprint'")
            commit_and_vacuum(database)
        return removed_count

    def rename(self, name: str, new_name: str) -> None:
        """Change a person's name. `new_name` must not belong to another person."""
        name, new_name = normalize_name(name), normalize_name(new_name)
        with open_transaction(self.path, write=True) as database:
            if database.execute("SELECT 1 FROM faces WHERE name = ?", (new_name,)).fetchone():
                raise UserError(f"{new_name!r} is enrolled already. Choose another name.")
            query = "UPDATE faces SET name = ? WHERE name = ?"
            if not database.execute(query, (new_name, name)).rowcount:
                raise self._make_missing_error(repr(name))
            commit_and_vacuum(database)

    def reembed(self, embedder: Embedder) -> int:
        """Recompute all embeddings from the stored crops. Return the number of faces."""
        face_count = 0
        with open_transaction(self.path, write=True) as database:
            cursor = database.execute("SELECT id, png FROM crops")
            while rows := cursor.fetchmany(64):
                row_ids, pngs = zip(*rows, strict=True)
                crops = np.stack([decode_image(png, self.path) for png in pngs])
                blobs = map(
                    np.ndarray.tobytes, embedder.embed_crops(crops).astype(_EMBEDDING_DTYPE)
                )
                query = "UPDATE faces SET embedding = ? WHERE id = ?"
                database.executemany(query, zip(blobs, row_ids, strict=True))
                face_count += len(rows)
            if face_count:
                record_revision(database, embedder)
        return face_count

    def _make_missing_error(self, subject: str) -> UserError:
        return UserError(f"{subject} is not in {self.path}. See `anyface gallery list`.")

    def _read_faces(self, database: sqlite3.Connection, embedder: Embedder) -> EnrolledFaces:
        properties = read_properties(database)
        fingerprint = properties.get("fingerprint", embedder.fingerprint)
        if fingerprint != embedder.fingerprint and fingerprint != embedder.version_1_fingerprint:
            raise UserError(
                f"{self.path} contains embeddings from another model (recorded location: "
                f"{properties['location']}), which cannot be compared with those of "
                f"{embedder.location}. Use that model, or convert the gallery with "
                f"`anyface gallery reembed --embedder {embedder.location}`."
            )
        revision, cache = properties.get("revision", ""), self._cache
        if cache is None or cache[0] != revision:
            rows = database.execute("SELECT name, embedding, id FROM faces").fetchall()
            names, blobs, row_ids = zip(*rows, strict=True) if rows else ((), (), ())
            flat_embeddings = np.frombuffer(b"".join(blobs), _EMBEDDING_DTYPE)
            embeddings = flat_embeddings.reshape(len(rows), -1 if rows else 0)
            enrolled_faces = EnrolledFaces(np.array(names, object), embeddings, np.array(row_ids))
            cache = self._cache = revision, enrolled_faces
        return cache[1]


def _find_duplicate_owner(
    database: sqlite3.Connection,
    enrolled_faces: EnrolledFaces,
    name: str,
    crop: np.ndarray,
    embedding: np.ndarray,
) -> str | None:
    """Return the person other than `name` who has a near-duplicate of `crop`, if any."""
    if not len(enrolled_faces.names):
        return None
    similarities = enrolled_faces.embeddings @ embedding
    indices = np.flatnonzero(similarities >= _MIN_COPY_SIMILARITY)
    indices = indices[enrolled_faces.names[indices] != name]
    for index in indices[np.argsort(-similarities[indices])][:8]:
        query = "SELECT png FROM crops WHERE id = ?"
        (png,) = database.execute(query, (int(enrolled_faces.row_ids[index]),)).fetchone()
        thumbnails = [resize_square(image, 20) for image in (crop, decode_image(png, "A crop"))]
        correlation = cv2.matchTemplate(thumbnails[0], thumbnails[1], cv2.TM_CCOEFF_NORMED).item()
        if correlation >= _MIN_COPY_CORRELATION:
            return enrolled_faces.names[index]
    return None
