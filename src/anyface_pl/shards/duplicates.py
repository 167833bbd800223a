"""Near-duplicate images: resized, re-encoded, flipped, recolored or tool-augmented copies."""

from collections.abc import Sequence

import numpy as np

from anyface_pl.shards.hash_search import MAX_DISTANCE, HashTable
from anyface_pl.shards.index import SIGNATURE_DTYPE
from anyface_pl.shards.source_names import link_copies_by_name, make_signature


def group_near_duplicates(perceptual_hashes: Sequence[bytes], names: Sequence[str]) -> np.ndarray:
    """Cluster the images of one dataset, so that each cluster can be assigned to one split.

    Args:
        perceptual_hashes: The result of `compute_perceptual_hash` for each of N images.
        names: The path of each image in the source dataset.

    Returns:
        (N,) group ids. Images that a chain of near duplicates connects have the same id.
    """
    pairs = zip(perceptual_hashes, names, strict=True)
    signatures = np.fromiter((make_signature(*pair) for pair in pairs), SIGNATURE_DTYPE, len(names))
    group_ids = group_copies_by_name(signatures)
    hash_table = HashTable(signatures["perceptual_hash"])
    for rows, paired_rows in hash_table.iter_candidates(hash_table):
        is_separate = group_ids[rows] != group_ids[paired_rows]
        rows, paired_rows = rows[is_separate], paired_rows[is_separate]
        is_match = hash_table.compute_distances(rows, hash_table, paired_rows) <= MAX_DISTANCE
        group_ids = _merge_groups(group_ids, rows[is_match], paired_rows[is_match])
    return group_ids


def group_copies_by_name(signatures: np.ndarray) -> np.ndarray:
    """Return (N,) group ids that are equal for the augmented copies of one original."""
    return _merge_groups(np.arange(len(signatures)), *link_copies_by_name(signatures))


def match_perceptual_hashes(hashes: np.ndarray, reference_hashes: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of (N, 32) hashes with a near duplicate among (M, 32) references."""
    hash_table, reference_table = HashTable(hashes), HashTable(reference_hashes)
    has_match = np.zeros(len(hashes), bool)
    for rows, reference_rows in hash_table.iter_candidates(reference_table):
        is_unmatched = ~has_match[rows]
        rows, reference_rows = rows[is_unmatched], reference_rows[is_unmatched]
        has_match[rows] = (
            hash_table.compute_distances(rows, reference_table, reference_rows) <= MAX_DISTANCE
        )
    return has_match


def _merge_groups(group_ids: np.ndarray, rows: np.ndarray, paired_rows: np.ndarray) -> np.ndarray:
    """Return group ids in which each pair of rows is in the same group."""
    if not len(rows):
        return group_ids
    # Imported on demand: SciPy takes 0.2 s to import, and is needed only for duplicates.
    from scipy.sparse import coo_array, csgraph

    edges = (group_ids[rows], group_ids[paired_rows])
    graph = coo_array((np.ones(len(rows), bool), edges), shape=(len(group_ids),) * 2)
    return csgraph.connected_components(graph, directed=False)[1][group_ids]
