"""Writing the tar shards and the index of one split."""

import hashlib
import os
import tarfile
import zlib
from array import array
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import orjson

from anyface_pl.shards.index import INDEX_DTYPE, hash64
from anyface_pl.shards.manifest import FileInfo, LabelCoverage, SplitInfo
from anyface_pl.shards.perceptual_hash import hash_encoded_image
from anyface_pl.shards.record import Record
from anyface_pl.shards.source_names import make_signature

# The spool file stores each entry's label, its image bytes or path, and its perceptual hash, if
# any. Only these integer columns are stored in memory.
_SPOOL_ROW_DTYPE = np.dtype(
    [
        (name, np.uint64)
        for name in (
            "sort_key",
            "offset",
            "label_size",
            "reference_size",
            "hash_size",
            "image_size",
            "is_path",
        )
    ]
)


class SplitWriter:
    """Spools the entries of one split to disk, and then writes them in shuffled order.

    Args:
        split: The name of the split.
        spool: A temporary file, open for reading and writing. Several splits may share it.
    """

    def __init__(self, split: str, spool: BinaryIO) -> None:
        self._split, self._spool = split, spool
        self._rows = array("Q")
        self._coverage = LabelCoverage()

    def add_entry(self, record: Record, image: Path | bytes, perceptual_hash: bytes | None) -> None:
        """Append one entry to the spool file. An image path is read only by `write_files`."""
        label, perceptual_hash = record.to_json(), perceptual_hash or b""
        if isinstance(image, Path):
            reference, image_size = os.fsencode(image), image.stat().st_size
        else:
            reference, image_size = image, len(image)
        sizes = (len(label), len(reference), len(perceptual_hash), image_size)
        is_path = isinstance(image, Path)
        self._rows.extend((hash64(record.name), self._spool.tell(), *sizes, is_path))
        self._spool.writelines((label, reference, perceptual_hash))
        self._coverage.add_faces(record.faces, record.face_subsets)

    def write_files(
        self,
        directory: Path,
        *,
        missing_count: int,
        shard_bytes: int,
        pool: Executor,
        on_progress: Callable[[int], None],
    ) -> SplitInfo:
        """Write the shards and the index.

        Args:
            directory: The output directory.
            missing_count: The number of missing images, for the manifest.
            shard_bytes: The approximate size of a shard.
            pool: The threads that write the shards, one shard per task.
            on_progress: Called with 1 after each image.

        Returns:
            The split's manifest entry.
        """
        self._spool.flush()
        rows = np.frombuffer(self._rows, _SPOOL_ROW_DTYPE)
        rows = rows[np.argsort(rows["sort_key"], kind="stable")]
        sizes = rows["label_size"] + rows["image_size"] + 3 * tarfile.BLOCKSIZE
        shard_of_row = (np.cumsum(sizes) - sizes) // shard_bytes
        starts = np.unique(shard_of_row, return_index=True)[1].tolist()
        index = np.zeros(len(rows), INDEX_DTYPE)

        def write_shard(shard_index: int, start: int, stop: int) -> FileInfo:
            path = directory / f"{self._split}-{shard_index:05d}.tar"
            with path.open("wb") as tar:
                for row_index in range(start, stop):
                    key = f"{self._split}-{row_index:08d}"
                    columns = _append_sample(tar, key, *self._read_entry(rows[row_index]))
                    index[row_index] = (shard_index, *columns)
                    on_progress(1)
                tar.write(bytes(2 * tarfile.BLOCKSIZE))  # the end-of-archive marker
            return _compute_file_info(path)

        shards = list(pool.map(write_shard, range(len(starts)), starts, [*starts[1:], len(rows)]))
        index_path = directory / f"{self._split}.index.npy"
        np.save(index_path, index)
        index_file = _compute_file_info(index_path)
        return SplitInfo(len(rows), missing_count, index_file, shards, self._coverage)

    def _read_entry(self, row: np.void) -> tuple[bytes, bytes, bytes]:
        """Return the image bytes, the label and the perceptual hash of a spooled entry."""
        _, offset, label_size, reference_size, hash_size, _, is_path = row.tolist()
        hash_start = label_size + reference_size
        content = os.pread(self._spool.fileno(), hash_start + hash_size, offset)
        label, reference = content[:label_size], content[label_size:hash_start]
        image_bytes = Path(os.fsdecode(reference)).read_bytes() if is_path else reference
        return image_bytes, label, content[hash_start:] or hash_encoded_image(image_bytes)


def _append_sample(
    tar: BinaryIO, key: str, image_bytes: bytes, label: bytes, perceptual_hash: bytes
) -> tuple[Any, ...]:
    """Write the two members of a sample, and return its index row without the `shard` column."""
    payload = orjson.loads(label)
    suffix = PurePosixPath(payload["name"]).suffix.lower()
    if not (suffix[1:].isascii() and suffix[1:].isalnum()) or suffix == ".json":
        suffix = ".img"
    image_header = _make_header(key + suffix, image_bytes)
    image_offset = tar.tell() + len(image_header)
    sample_bytes = (
        image_bytes + _make_padding(image_bytes) + _make_header(f"{key}.json", label) + label
    )
    tar.writelines((image_header, sample_bytes, _make_padding(label)))
    label_offset = image_offset + len(sample_bytes) - len(label)

    content_hash = hash64(image_bytes)
    source_image_hash = hash64(payload["photo"]) if payload["photo"] else content_hash
    person_hash = hash64(payload["person"]) if payload["person"] else source_image_hash
    return (
        *(image_offset, len(image_bytes), label_offset, len(label), zlib.crc32(sample_bytes)),
        *(content_hash, source_image_hash, person_hash),
        *make_signature(perceptual_hash, payload["name"]),
    )


def _make_header(name: str, content: bytes) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    return member.tobuf(tarfile.USTAR_FORMAT)


def _make_padding(content: bytes) -> bytes:
    return bytes(-len(content) % tarfile.BLOCKSIZE)


def _compute_file_info(path: Path) -> FileInfo:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return FileInfo(path.name, path.stat().st_size, digest)
