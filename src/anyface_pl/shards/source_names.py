"""Linking the copies that augmentation tools export, by file name.

A perceptual hash is not invariant to a crop, a shear or a small rotation, but the tools derive
the name of each copy from the name of its original.
"""

import re

import numpy as np

from anyface_pl.shards.index import hash64

MAX_COPIES_PER_NAME = 64
"""The largest image count of a linking name. More frequent names, such as "image", are generic."""

_EXTENSION = "(?:jpe?g|png|bmp|webp|tiff?)"
_COPY_PATTERNS = [
    # Roboflow: NAME_jpg.rf.HASH
    re.compile(rf"(.+?)(?:[_-]{_EXTENSION})?\.rf\.[0-9a-z]+"),
    # Augmentor: DIRECTORY_original_NAME.jpg_UUID
    re.compile(rf".*_original_(.+)\.{_EXTENSION}_[0-9a-f-]{{36}}"),
    # A file manager: "NAME - Copy", "NAME copy 2". Excludes "NAME (2)", used in bulk renames.
    re.compile(r"(.+?) (?:- )?copy(?: \(?\d+\)?)?"),
    # Augmentation scripts: NAME_aug_3, NAME-flipped, NAME_rot90 and aug_3_NAME, but not a date in
    # August, such as 2019_aug_3 or 3_aug_2019.
    re.compile(
        r"(?!(?:19|20)\d\d[_-]aug)(.+?)"
        r"[_-](?:aug|augmented|[hv]?flip|flipped|mirror|mirrored|rot|rotate|rotated)"
        r"(?:[_-]?\d{1,3})?"
    ),
    re.compile(r"(?:aug|augmented)[_-]?\d+[_-](.+)"),
]
_SPLIT_DIRECTORY = re.compile(
    r"(?:train|training|val|valid|validation|dev|test|testing)\d*|images|aug|augmented|output"
)


def make_signature(perceptual_hash: bytes, name: str) -> tuple[np.ndarray, int, int, bool]:
    """Return the row of `SIGNATURE_DTYPE` for an image.

    Args:
        perceptual_hash: The result of `compute_perceptual_hash`.
        name: The image's path in the source dataset.

    Returns:
        The perceptual hash as an array; the hash of the original's path without its extension;
        the same without directories such as "train/images"; and whether `name` marks a copy.
    """
    *directories, filename = name.lower().split("/")
    stem = filename.rpartition(".")[0] or filename
    original_stem = _strip_copy_markers(stem)
    non_split_directories = [
        directory for directory in directories if not _SPLIT_DIRECTORY.fullmatch(directory)
    ]
    return (
        np.frombuffer(perceptual_hash, np.uint8),
        hash64("/".join([*directories, original_stem])),
        hash64("/".join([*non_split_directories, original_stem])),
        original_stem != stem,
    )


def _strip_copy_markers(stem: str) -> str:
    for pattern in _COPY_PATTERNS:
        if match := pattern.fullmatch(stem):
            return _strip_copy_markers(match[1])
    return stem


def link_copies_by_name(signatures: np.ndarray) -> np.ndarray:
    """Find the images of one dataset whose names refer to the same original.

    A name links images only if at most one of them is an original. Unrelated images with equal
    names, such as train/1.jpg and val/1.jpg, are therefore not linked.

    Args:
        signatures: (N,) rows with the columns of `SIGNATURE_DTYPE`.

    Returns:
        (2, E) pairs of row indices, which connect each copy to the first image with its name.
    """
    is_original = ~signatures["augmented"]
    edges = [np.zeros((2, 0), np.intp)]
    if is_original.all():
        return edges[0]
    for column in ("source_path", "source_name"):
        _, first_rows, name_ids, image_counts = np.unique(
            signatures[column], return_index=True, return_inverse=True, return_counts=True
        )
        original_counts = np.bincount(name_ids, is_original)
        is_linking_name = (original_counts <= 1) & (image_counts <= MAX_COPIES_PER_NAME)
        rows = np.flatnonzero(is_linking_name[name_ids])
        edges.append(np.stack([rows, first_rows[name_ids[rows]]]))
    return np.hstack(edges)
