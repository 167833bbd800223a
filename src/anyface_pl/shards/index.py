"""The index of a split: a NumPy structured array with one row per record.

Column names are part of the file format. See docs/shards.md.
"""

import hashlib

import numpy as np

CONTENT_COLUMN = "content"
"""`hash64` of the image bytes."""
SOURCE_IMAGE_COLUMN = "photo"
"""`hash64` of `Record.source_image_id`, or the content hash if the id is None."""
PERSON_COLUMN = "person"
"""`hash64` of `Record.person`, or the source image hash if the person is None."""

PERCEPTUAL_HASH_BYTES = 32

SIGNATURE_DTYPE = np.dtype(
    [
        ("perceptual_hash", "u1", (PERCEPTUAL_HASH_BYTES,)),
        ("source_path", "<u8"),
        ("source_name", "<u8"),
        ("augmented", "?"),
    ]
)
"""The columns that identify near duplicates. Version 1 indexes lack them."""

INDEX_DTYPE = np.dtype(
    [
        ("shard", "<u4"),
        ("image_at", "<u8"),
        ("image_size", "<u4"),
        ("label_at", "<u8"),
        ("label_size", "<u4"),
        ("crc", "<u4"),  # from the first byte of the image to the last byte of the label
        (CONTENT_COLUMN, "<u8"),
        (SOURCE_IMAGE_COLUMN, "<u8"),
        (PERSON_COLUMN, "<u8"),
        *SIGNATURE_DTYPE.descr,
    ]
)


def hash64(content: bytes | str) -> int:
    """Return the first 8 bytes of the SHA-256 digest as a little-endian integer."""
    digest = hashlib.sha256(content.encode() if isinstance(content, str) else content).digest()
    return int.from_bytes(digest[:8], "little")


def get_person_mask(index: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the index rows that have a person label."""
    # An unlabeled row repeats its source image's hash in the person column.
    return index[PERSON_COLUMN] != index[SOURCE_IMAGE_COLUMN]
