"""Near-linear search for perceptual hashes within a Hamming distance, under flips and rotations.

A flip negates the DCT coefficients of odd frequency, and a transposition transposes them, so the
hash of each of an image's 8 orientations follows from one hash.

The 240 off-diagonal bits form 15 blocks of 16 bits. Two hashes become a candidate pair if they are
equal in any two blocks, in some orientation (Manku et al., "Detecting Near-Duplicates for Web
Crawling", 2007). Recall is 1 up to a Hamming distance of 13, and decreases above 13.
Each of the 105 pairs of blocks costs one sort.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from anyface_pl.shards.perceptual_hash import HASH_SIZE

MAX_DISTANCE = 32
"""The largest Hamming distance, out of 256 bits, at which two images are near duplicates."""

# Limits the comparisons per hash and sort, so that the cost is linear for similar frames.
_MAX_CANDIDATES = 16
_CHUNK_SIZE = 1 << 16
_BLOCK_COUNT = 15

_ROWS, _COLUMNS = np.indices((HASH_SIZE, HASH_SIZE))
# Striding spreads each block over all frequencies, because face crops agree in the lowest ones.
_UPPER_BITS = np.flatnonzero(_ROWS < _COLUMNS).reshape(8, _BLOCK_COUNT).T.ravel()
_LOWER_BITS = _UPPER_BITS % HASH_SIZE * HASH_SIZE + _UPPER_BITS // HASH_SIZE
_DIAGONAL_BITS = np.flatnonzero(_ROWS == _COLUMNS)
_BIT_ORDER = np.concatenate([_UPPER_BITS, _DIAGONAL_BITS[:8], _LOWER_BITS, _DIAGONAL_BITS[8:]])


def _reorder_bits(hashes: np.ndarray) -> np.ndarray:
    """Reorder (N, 32) hashes so that byte `i` and byte `16 + i` are transposes of each other.

    Bytes 15 and 31 contain the diagonal.
    """
    reordered_hashes = np.empty(hashes.shape, np.uint8)
    for start in range(0, len(hashes), _CHUNK_SIZE):
        bits = np.unpackbits(hashes[start : start + _CHUNK_SIZE], axis=1)
        reordered_hashes[start : start + _CHUNK_SIZE] = np.packbits(
            bits.take(_BIT_ORDER, axis=1), axis=1
        )
    return reordered_hashes


_FLIP_BITS = np.stack([0 * _ROWS, _COLUMNS % 2, _ROWS % 2, (_ROWS + _COLUMNS) % 2])
_FLIP_MASKS = _reorder_bits(np.packbits(_FLIP_BITS.reshape(4, -1), axis=1))
_TRANSPOSED_BYTES = [*range(16, 31), 15, *range(15), 31]


class HashTable:
    """Perceptual hashes, laid out for the search.

    Args:
        hashes: (N, 32) uint8 hashes. Rows equal to `NO_HASH` are excluded from the search.
    """

    def __init__(self, hashes: np.ndarray) -> None:
        self._hashes = _reorder_bits(hashes)
        self._rows = np.flatnonzero(hashes.any(axis=1))
        self._byte_columns = np.ascontiguousarray(self._hashes[self._rows].T)

    def iter_candidates(self, references: HashTable) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield arrays of candidate pairs: rows of this table, and rows of `references`.

        A pair can be yielded more than once. With `references is self`, no row is paired with
        itself, and a large bucket yields a chain of pairs instead of all of them.
        """
        for blocks in combinations(range(_BLOCK_COUNT), 2):
            keys, rows = self._sort_by_key(blocks)
            if references is self:
                reference_keys, reference_rows = keys, rows
                cursors = np.arange(1, len(keys) + 1)
            else:
                reference_keys, reference_rows = references._sort_by_key(blocks)
                cursors = np.searchsorted(reference_keys, keys)
            # The sentinel -1 terminates the last bucket, because it differs from any 32-bit key.
            reference_keys = np.append(reference_keys, -1)
            for _ in range(_MAX_CANDIDATES):
                active_indices = np.flatnonzero(reference_keys[cursors] == keys)
                if not len(active_indices):
                    break
                keys, rows, cursors = (
                    keys[active_indices],
                    rows[active_indices],
                    cursors[active_indices],
                )
                yield rows, reference_rows[cursors]
                cursors = cursors + 1

    def compute_distances(
        self, rows: np.ndarray, references: HashTable, reference_rows: np.ndarray
    ) -> np.ndarray:
        """Return the (M,) Hamming distances of M pairs of rows, minimized over 8 orientations."""
        hashes, reference_hashes = self._hashes[rows], references._hashes[reference_rows]
        distances = np.full(len(rows), HASH_SIZE**2)
        for oriented_hashes in (hashes, hashes.take(_TRANSPOSED_BYTES, axis=1)):
            differences = (oriented_hashes ^ reference_hashes).view(np.uint64)
            for flip_mask in _FLIP_MASKS.view(np.uint64):
                bit_counts = np.bitwise_count(differences ^ flip_mask)
                distances = np.minimum(distances, bit_counts.sum(axis=1, dtype=int))
        return distances

    def _sort_by_key(self, blocks: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted orientation-invariant keys of two blocks, and the row of each key."""
        byte_indices = [*blocks, *(16 + block for block in blocks)]
        keys = _join_bytes(self._byte_columns[byte_indices])
        transposed_keys = (keys << 16) | (keys >> 16)
        invariant_keys = np.minimum(keys, transposed_keys)
        for flip_mask in _join_bytes(_FLIP_MASKS[1:, byte_indices].T):
            np.minimum(invariant_keys, keys ^ flip_mask, out=invariant_keys)
            np.minimum(invariant_keys, transposed_keys ^ flip_mask, out=invariant_keys)
        # Sorting keys and rows as one integer is several times faster than argsort.
        packed_keys = invariant_keys.astype(np.int64) << 31 | self._rows
        packed_keys.sort()
        return packed_keys >> 31, packed_keys & (2**31 - 1)


def _join_bytes(byte_rows: np.ndarray) -> np.ndarray:
    """Combine (4, N) bytes into (N,) uint32 values."""
    byte_0, byte_1, byte_2, byte_3 = byte_rows.astype(np.uint32)
    return byte_0 << 24 | byte_1 << 16 | byte_2 << 8 | byte_3
