"""Finding the images that leak between training and evaluation."""

from collections.abc import Iterable

import numpy as np

from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.shards.duplicates import group_copies_by_name, match_perceptual_hashes
from anyface_pl.shards.hash_set import decode_hash_set, truncate_hashes
from anyface_pl.shards.index import CONTENT_COLUMN, SOURCE_IMAGE_COLUMN
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.signatures import load_signatures

_EXACT_COLUMNS = (CONTENT_COLUMN, SOURCE_IMAGE_COLUMN)


def find_leaked_images(
    dataset: ShardSet,
    split: str,
    references: Iterable[tuple[ShardSet, str]],
    *,
    near_duplicates: bool = True,
) -> np.ndarray:
    """Find the images of a split that have a copy in any reference split.

    Args:
        dataset: The dataset to check.
        split: The split to check.
        references: The (dataset, split) pairs to compare with.
        near_duplicates: Whether to match perceptual hashes and, within `dataset`, the names of
            augmented copies. Equal bytes and equal source image ids always match.

    Returns:
        (N,) mask over the rows of the split's index.
    """
    index, references = dataset.load_index(split), list(references)
    is_leaked = np.zeros(len(index), bool)
    if not references:
        return is_leaked
    reference_indexes = [
        reference_dataset.load_index(name) for reference_dataset, name in references
    ]
    exact_hashes = np.concatenate(
        [rows[column] for rows in reference_indexes for column in _EXACT_COLUMNS]
    )
    for column in _EXACT_COLUMNS:
        is_leaked |= np.isin(index[column], exact_hashes)
    if not near_duplicates:
        return is_leaked

    signatures = load_signatures(dataset, split)
    reference_signatures = [
        load_signatures(reference_dataset, name) for reference_dataset, name in references
    ]
    reference_hashes = np.concatenate([rows["perceptual_hash"] for rows in reference_signatures])
    is_leaked |= match_perceptual_hashes(signatures["perceptual_hash"], reference_hashes)

    # File names are not comparable between datasets: many unrelated datasets contain a 1.jpg.
    sibling_signatures = [
        rows
        for rows, (reference_dataset, _) in zip(reference_signatures, references, strict=True)
        if reference_dataset.checksum == dataset.checksum
    ]
    group_ids = group_copies_by_name(np.concatenate([signatures, *sibling_signatures]))
    query_ids, reference_ids = np.split(group_ids, [len(index)])
    # The augmented copies of a leaked image are leaked too, although their hashes differ.
    return np.isin(query_ids, np.concatenate([query_ids[is_leaked], reference_ids]))


def find_seen_images(metadata: ModelMetadata, dataset: ShardSet, split: str) -> np.ndarray:
    """Find the images of a split that a model was trained on, by content hash.

    Args:
        metadata: The model's metadata. A model without `trained_images` matches no image.
        dataset: The dataset to check.
        split: The split to check.

    Returns:
        (N,) mask over the rows of the split's index.
    """
    content_hashes = truncate_hashes(dataset.load_index(split)[CONTENT_COLUMN])
    return np.isin(content_hashes, decode_hash_set(metadata.trained_images))
