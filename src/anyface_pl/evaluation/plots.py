"""The plots of a detection evaluation: curves, confusion matrices and the top false positives."""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from anyface_pl.core.visualization import save_image
from anyface_pl.metrics import plots
from anyface_pl.metrics.box_grids import BoxTile, make_box_grid
from anyface_pl.metrics.evaluator import summarize_split
from anyface_pl.metrics.landmarks import FAILURE_THRESHOLD
from anyface_pl.metrics.summary import Summary
from anyface_pl.shards.shard_set import ShardSet

MAX_FALSE_POSITIVE_COUNT = 24


class FalsePositive(NamedTuple):
    """An image's highest-scoring false positive. `score` is NaN if the image has none."""

    image_name: str
    score: float
    box: np.ndarray


def write_plots(
    output_directory: Path,
    dataset: ShardSet,
    split: str,
    image_count: int,
    summaries: dict[str, Summary],
    false_positives: list[FalsePositive],
) -> list[Path]:
    """Write every plot for which there is data.

    Args:
        output_directory: The directory for the files.
        dataset: The evaluated dataset, from which the false positives' images are read.
        split: The evaluated split.
        image_count: The number of evaluated images, for the titles.
        summaries: Each task's summary.
        false_positives: One entry for each image.

    Returns:
        The written files.
    """
    dataset_name = dataset.info.name
    title = f"{dataset_name} ({summarize_split(dataset, split, image_count)})"
    paths = []
    with plots.use_plot_style():
        for subject, figure in _iter_figures(summaries, title):
            paths.append(plots.get_plot_path(output_directory, dataset_name, subject))
            plots.save_figure(figure, paths[-1])

    grid_path = plots.get_plot_path(output_directory, dataset_name, "false_positives")
    grid_path.unlink(missing_ok=True)  # A resumed run may have a stale grid.
    candidates = (entry for entry in false_positives if not np.isnan(entry.score))
    tiles = [
        BoxTile(image_name, box, f"{score:.2f} {Path(image_name).stem[-22:]}")
        for image_name, score, box in heapq.nlargest(
            MAX_FALSE_POSITIVE_COUNT, candidates, key=lambda entry: entry.score
        )
    ]
    if tiles:
        save_image(grid_path, make_box_grid(dataset, split, tiles))
        paths.append(grid_path)
    return paths


def _iter_figures(summaries: dict[str, Summary], title: str) -> Iterator[tuple[str, Figure]]:
    # WIDER FACE precedes COCO in `summaries`, so its curves take precedence.
    if task := next((task for task in summaries if summaries[task].precision_recall), None):
        curves = summaries[task].precision_recall
        yield "precision_recall", plots.draw_precision_recall(curves, f"{title}\n{task}")
    for task, summary in summaries.items():
        for description, curve in summary.cumulative_error.items():
            figure = plots.draw_cumulative_error(curve, description, FAILURE_THRESHOLD, title)
            yield "landmark_error", figure
        if summary.confusion:
            figure = plots.draw_confusion_matrix(summary.confusion, f"{title}\n{task}")
            yield f"{task}_confusion", figure
