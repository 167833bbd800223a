"""The report's learning curves and overlaid precision-recall curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from anyface_pl.metrics.image_statistics import AveragePrecisionStatistic
from anyface_pl.metrics.plots import add_figure_legend, create_panels, get_series_style
from anyface_pl.metrics.precision_recall import sample_precision
from anyface_pl.report.metric_columns import MetricColumn
from anyface_pl.report.run_groups import RunGroup
from anyface_pl.report.run_loader import RunSummary
from anyface_pl.runs.learning_curves import TOTAL_LOSS_KEY, draw_learning_curves, read_training_log
from anyface_pl.runs.log_keys import SELECTION_KEY
from anyface_pl.runs.run_directory import RunDirectory

_RECALLS = np.linspace(0, 1, 501)


def draw_group_learning_curves(
    groups: Sequence[RunGroup], columns: Sequence[MetricColumn]
) -> Figure | None:
    """Return the loss and dev curves of each group over its seeds, or None without any log."""
    # Groups without logs are included, so that color indices are equal in all plots.
    logs_by_label = {
        group.name: [
            read_training_log(RunDirectory(run.path).log_path)
            for run in group.runs_by_seed.values()
            if run.origin == "run"
        ]
        for group in groups
    }
    titles = {TOTAL_LOSS_KEY: "Training loss", SELECTION_KEY: "Selection metric on dev"}
    titles |= {f"dev/{column.key}": f"{column.key} on dev" for column in columns}
    return draw_learning_curves(logs_by_label, titles)


def draw_precision_recall_curves(
    groups: Sequence[RunGroup], columns: Sequence[MetricColumn]
) -> Figure | None:
    """Return a panel for each AP column, with each group's mean curve over its seeds."""
    precisions_by_column = {}
    for column in columns:
        precisions = {}
        for group in groups:
            curves = [_sample_curve(run, column.key) for run in group.runs_by_seed.values()]
            if seed_curves := [curve for curve in curves if curve is not None]:
                precisions[group] = np.mean(seed_curves, axis=0)
        if precisions:
            precisions_by_column[column] = precisions
    if not precisions_by_column:
        return None
    figure, panels = create_panels(len(precisions_by_column), len(groups))
    handles = {}
    for axes, (column, precisions) in zip(panels, precisions_by_column.items(), strict=True):
        title = column.header.removesuffix(" (%)")
        axes.set(xlabel="Recall", ylabel="Precision", title=title, xlim=(0, 1), ylim=(0, 1.02))
        for group, precision in precisions.items():
            color, _ = get_series_style(groups.index(group))
            (handles[group.name],) = axes.plot(_RECALLS, precision, color=color)
    add_figure_legend(figure, handles)
    return figure


def _sample_curve(run: RunSummary, metric_key: str) -> np.ndarray | None:
    """Return the precision at `_RECALLS`, or None if the metric has no single curve."""
    dataset_name, _, metric_name = metric_key.partition("/")
    results = run.per_image.get(dataset_name) if run.origin != "published" else None
    statistic = results.find_statistic(metric_name) if results else None
    if not isinstance(statistic, AveragePrecisionStatistic):
        return None
    criterion, *other_criteria = statistic.criteria[metric_name]
    if other_criteria:
        return None
    weights = np.ones((1, len(statistic.detection_counts)))
    recall, precision = statistic.compute_curves(criterion, weights)
    return sample_precision(recall[0], precision[0], _RECALLS)
