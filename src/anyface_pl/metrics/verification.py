"""Face verification: thresholds for false accept rates, the ROC curve and LFW's protocol."""

from collections.abc import Sequence

import numpy as np

from anyface_pl.metrics.summary import Curve

DEFAULT_FALSE_ACCEPT_RATE = 1e-3
"""The fraction of impostor comparisons that a model's default threshold accepts."""


def compute_pair_similarities(
    embeddings: np.ndarray, identities: Sequence[object]
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the cosine similarity of every pair of embeddings.

    Args:
        embeddings: (N, D) unit vectors.
        identities: The person of each embedding.

    Returns:
        The similarities of the genuine pairs, and those of the impostor pairs.
    """
    identity_indices = np.unique(np.asarray(identities), return_inverse=True)[1]
    similarities = embeddings @ embeddings.T
    is_genuine = identity_indices[:, None] == identity_indices
    is_upper_triangle = ~np.tri(len(identity_indices), dtype=bool)
    return (
        similarities[is_genuine & is_upper_triangle],
        similarities[~is_genuine & is_upper_triangle],
    )


def calibrate_thresholds(impostor_similarities: np.ndarray) -> list[list[float]]:
    """Return `[false accept rate, threshold]` pairs for (N,) `impostor_similarities`.

    The rates decrease from 0.1 in steps of half a decade, and end at 1 / N.
    """
    sorted_similarities = np.sort(impostor_similarities)[::-1]
    rates = [10 ** (-half_decades / 2) for half_decades in range(2, 20)]
    calibration = [
        [rate, float(sorted_similarities[int(rate * len(sorted_similarities))])]
        for rate in rates
        if rate * len(sorted_similarities) > 1
    ]
    return [*calibration, [1 / len(sorted_similarities), float(sorted_similarities[0])]]


def interpolate_threshold(
    calibration: Sequence[Sequence[float]], false_accept_rate: float
) -> float:
    """Return the similarity to exceed for `false_accept_rate`, clamped to the calibrated range."""
    rates, thresholds = np.array(calibration).T
    return float(np.interp(-np.log(false_accept_rate), -np.log(rates), thresholds))


def compute_accept_rates(similarities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the fraction of `similarities` above each of `thresholds`."""
    rejected_counts = np.searchsorted(np.sort(similarities), thresholds, side="right")
    return 1 - rejected_counts / max(len(similarities), 1)


def compute_roc(genuine_similarities: np.ndarray, impostor_similarities: np.ndarray) -> Curve:
    """Compute the ROC curve from the similarities of genuine and impostor pairs.

    Returns:
        Ascending false accept rates as `x`, true accept rates as `y`. A tie counts half in `area`.
    """
    # Identification with an ONNX embedder imports this module and must not load torch.
    import torch
    from torchmetrics.functional.classification import binary_roc

    # The ROC curve changes direction only at a genuine pair, so the millions of impostors are
    # replaced by their rank among the genuine similarities. Ranks are scaled to [0, 1], because
    # torchmetrics treats other values as logits.
    unique_similarities = np.unique(genuine_similarities)
    similarities = np.concatenate([genuine_similarities, impostor_similarities])
    ranks = unique_similarities.searchsorted(similarities, "left")
    ranks += unique_similarities.searchsorted(similarities, "right")
    is_genuine = np.arange(len(similarities)) < len(genuine_similarities)
    false_accept_rates, true_accept_rates, _ = binary_roc(
        torch.from_numpy((ranks / (2 * len(unique_similarities))).astype(np.float32)),
        torch.from_numpy(is_genuine),
        validate_args=False,
    )
    x, y = false_accept_rates.double().numpy(), true_accept_rates.double().numpy()
    return Curve(x, y, float(np.trapezoid(y, x)))


def compute_fold_accuracies(
    similarities: np.ndarray, is_genuine: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Cross-validate the verification accuracy as LFW's protocol does.

    Args:
        similarities: (N,) similarity of each pair.
        is_genuine: (N,) whether the pair shows one person.
        folds: (N,) fold of each pair.

    Returns:
        Each fold's accuracy at the threshold that is best on the other folds.
    """
    accuracies = []
    for fold in np.unique(folds):
        is_test = folds == fold
        genuine_similarities = similarities[~is_test & is_genuine]
        impostor_similarities = similarities[~is_test & ~is_genuine]
        unique_similarities = np.unique(similarities[~is_test])
        thresholds = np.concatenate(
            [[-np.inf], (unique_similarities[1:] + unique_similarities[:-1]) / 2, [np.inf]]
        )
        true_accept_counts, false_accept_counts = (
            compute_accept_rates(pair_similarities, thresholds) * len(pair_similarities)
            for pair_similarities in (genuine_similarities, impostor_similarities)
        )
        best_threshold = thresholds[(true_accept_counts - false_accept_counts).argmax()]
        accuracies.append(np.mean((similarities[is_test] > best_threshold) == is_genuine[is_test]))
    return np.array(accuracies)
