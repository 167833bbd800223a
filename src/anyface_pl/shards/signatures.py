"""Loading the near-duplicate signatures of a split, including a version 1 split without any."""

import logging
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from anyface_pl.core.array_cache import load_cached_array
from anyface_pl.shards.index import SIGNATURE_DTYPE
from anyface_pl.shards.perceptual_hash import hash_encoded_image
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.source_names import make_signature

logger = logging.getLogger(__name__)

_IMAGES_PER_TASK = 64


def load_signatures(dataset: ShardSet, split: str) -> np.ndarray:
    """Return the split's (N,) rows of `SIGNATURE_DTYPE`.

    A version 1 index lacks these columns, so they are computed from the images and saved in the
    user's cache directory. The dataset itself is never modified.
    """
    index = dataset.load_index(split)
    columns = list(SIGNATURE_DTYPE.names or ())
    if set(columns) <= set(index.dtype.names or ()):
        return index[columns].astype(SIGNATURE_DTYPE)
    cache_key = f"signatures/{dataset.checksum[:32]}-{split}"
    return load_cached_array(cache_key, lambda: _compute_signatures(dataset, split))


def _compute_signatures(dataset: ShardSet, split: str) -> np.ndarray:
    image_count = dataset.get_split(split).image_count
    logger.info(
        f"{dataset.info.name} has shard format version 1. Hashing its {image_count:,} {split} "
        "images once, to find near duplicates."
    )
    signatures = np.zeros(image_count, SIGNATURE_DTYPE)

    def hash_images(start: int) -> None:
        rows = range(start, min(start + _IMAGES_PER_TASK, image_count))
        for row, (record, image_bytes) in zip(rows, dataset.read(split, rows), strict=True):
            signatures[row] = make_signature(hash_encoded_image(image_bytes), record.name)

    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        list(pool.map(hash_images, range(0, image_count, _IMAGES_PER_TASK)))
    return signatures
