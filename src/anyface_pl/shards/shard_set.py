"""Random access to the records of a prepared dataset."""

import hashlib
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.shards.index import CONTENT_COLUMN
from anyface_pl.shards.manifest import MANIFEST_FILENAME, Manifest, SplitInfo
from anyface_pl.shards.record import Record, Sample
from anyface_pl.shards.storage import ShardStorage

_MAX_READ_BYTES = 16 << 20
_READ_COLUMNS = ["image_at", "image_size", "label_at", "label_size", "crc", CONTENT_COLUMN]
_RECOVERY_HINT = "Copy or prepare the dataset again."


class ShardSet:
    """A prepared dataset. Every sample that is read is verified against the CRC in the index.

    Args:
        location: A directory or an fsspec URL.
        name: Overrides the name in the manifest. A mixture names datasets by their directories.

    Attributes:
        manifest: The parsed manifest.
        manifest_bytes: The contents of manifest.json.
        info: The semantics of the labels.
        checksum: The identity of the data, which runs and models record.
    """

    def __init__(self, location: str | Path, name: str | None = None) -> None:
        self.storage = ShardStorage(str(location))
        try:
            self.manifest_bytes = self.storage.read_bytes(MANIFEST_FILENAME)
        except FileNotFoundError, NotADirectoryError:
            raise UserError(
                f"{location} is not a prepared dataset: it has no {MANIFEST_FILENAME}. "
                f"Create one with `anyface prepare DATASET SOURCE --out {location}`."
            ) from None
        manifest_path = self.storage.get_path(MANIFEST_FILENAME)
        self.manifest = Manifest.from_json(self.manifest_bytes, manifest_path)
        self.info = replace(self.manifest.info, name=name or self.manifest.info.name)
        self.checksum = self.manifest.checksum
        self._indexes: dict[str, np.ndarray] = {}

    @property
    def reported_split(self) -> str | None:
        """The default split for reported metrics: "val", else "test", else None."""
        return next((name for name in ("val", "test") if name in self.manifest.splits), None)

    def get_split(self, name: str) -> SplitInfo:
        """Return the manifest entry of a split, or raise `UserError` if there is none."""
        if name not in self.manifest.splits:
            raise UserError(
                f"{self.storage.location} has no {name!r} split. "
                f"Choose from {', '.join(self.manifest.splits)}."
            )
        return self.manifest.splits[name]

    def load_index(self, split: str) -> np.ndarray:
        """Return the split's index. The first call verifies its digest and the shards' sizes."""
        if split not in self._indexes:
            self._indexes[split] = self._read_index(self.get_split(split))
        return self._indexes[split]

    def _read_index(self, split_info: SplitInfo) -> np.ndarray:
        try:
            index_bytes = self.storage.read_bytes(split_info.index.name)
            shard_sizes = [self.storage.get_size(shard.name) for shard in split_info.shards]
        except FileNotFoundError as error:
            raise UserError(f"{error.filename or error} is missing. {_RECOVERY_HINT}") from None
        if hashlib.sha256(index_bytes).hexdigest() != split_info.index.sha256:
            raise UserError(
                f"{self.storage.get_path(split_info.index.name)} is corrupt. {_RECOVERY_HINT}"
            )
        for shard, size in zip(split_info.shards, shard_sizes, strict=True):
            if size not in (None, shard.size):
                raise UserError(
                    f"{self.storage.get_path(shard.name)} is truncated or modified: it has {size} "
                    f"bytes, but the manifest lists {shard.size}. {_RECOVERY_HINT}"
                )
        return np.load(io.BytesIO(index_bytes))

    def read(self, split: str, indices: Iterable[int] | None = None) -> Iterator[Sample]:
        """Read samples. Consecutive indices share one read request.

        Args:
            split: The name of the split.
            indices: Row indices into the split's index. Defaults to all rows.

        Yields:
            A (record, image_bytes) pair for each index, in order.
        """
        index, shards = self.load_index(split), self.get_split(split).shards
        for block in _group_consecutive(index, range(len(index)) if indices is None else indices):
            rows = index[block[0] : block[-1] + 1]
            shard_name = shards[rows["shard"][0]].name
            start = int(rows["image_at"][0])
            end = int(rows["label_at"][-1] + rows["label_size"][-1])
            block_bytes = self.storage.read_bytes(shard_name, start, end)
            for row in rows[_READ_COLUMNS].tolist():
                image_offset, image_size, label_offset, label_size, crc, content_hash = row
                image_start, label_start = image_offset - start, label_offset - start
                label_end = label_start + label_size
                if zlib.crc32(memoryview(block_bytes)[image_start:label_end]) != crc:
                    raise self._make_corruption_error(shard_name, image_offset)
                record = Record.from_json(block_bytes[label_start:label_end], content_hash)
                yield Sample(record, block_bytes[image_start : image_start + image_size])

    def iter_records(self, split: str) -> Iterator[Record]:
        """Yield the split's records without reading the images, and so without CRC checks."""
        shards = self.get_split(split).shards
        rows = self.load_index(split)[["shard", "label_at", "label_size"]]
        for shard_index, start, size in rows.tolist():
            shard_name = shards[shard_index].name
            try:
                yield Record.from_json(self.storage.read_bytes(shard_name, start, start + size))
            except ValueError, TypeError, KeyError:
                raise self._make_corruption_error(shard_name, start) from None

    def _make_corruption_error(self, shard_name: str, offset: int) -> UserError:
        path = self.storage.get_path(shard_name)
        return UserError(f"{path} is corrupt at byte {offset}. {_RECOVERY_HINT}")


def _group_consecutive(index: np.ndarray, row_indices: Iterable[int]) -> Iterator[list[int]]:
    """Split `row_indices` into blocks of consecutive rows that one read request can cover."""
    shard_indices, offsets = index["shard"], index["image_at"]
    block: list[int] = []
    for row_index in row_indices:
        if block and (
            row_index != block[-1] + 1
            or shard_indices[row_index] != shard_indices[block[0]]
            or offsets[row_index] - offsets[block[0]] > _MAX_READ_BYTES
        ):
            yield block
            block = []
        block.append(row_index)
    if block:
        yield block
