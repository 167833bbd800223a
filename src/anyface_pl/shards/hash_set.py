"""A compact text encoding of a set of content hashes, for model metadata.

Hashes are truncated to 48 bits and sorted. Their differences are stored by byte plane, compressed
with zlib, and encoded in Base64. 150,000 hashes take about 0.85 MB, and an unrelated image matches
one of them with a probability of 5e-10.
"""

import base64
import zlib

import numpy as np

from anyface_pl.core.errors import UserError

_HASH_BYTES = 6


def truncate_hashes(hashes: np.ndarray) -> np.ndarray:
    """Return the bits of (N,) uint64 hashes that the encoding retains."""
    return hashes & np.uint64((1 << 8 * _HASH_BYTES) - 1)


def encode_hash_set(hashes: np.ndarray) -> str:
    """Encode (N,) uint64 hashes. The result does not depend on their order or multiplicity."""
    differences = np.diff(np.unique(truncate_hashes(hashes)), prepend=np.uint64(0))
    byte_planes = differences.astype("<u8").view(np.uint8).reshape(-1, 8).T[:_HASH_BYTES]
    return base64.b64encode(zlib.compress(byte_planes.tobytes())).decode()


def decode_hash_set(text: str) -> np.ndarray:
    """Return the sorted, truncated uint64 hashes in `text`. An empty string is an empty set."""
    if not text:
        return np.zeros(0, np.uint64)
    try:
        decompressed_bytes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
        byte_planes = decompressed_bytes.reshape(_HASH_BYTES, -1)
    except (ValueError, zlib.error) as error:
        raise UserError(
            f"The model's trained_images metadata is corrupt ({error}). Copy the model again."
        ) from None
    differences = np.zeros((byte_planes.shape[1], 8), np.uint8)
    differences[:, :_HASH_BYTES] = byte_planes.T
    return differences.view("<u8").ravel().cumsum()
