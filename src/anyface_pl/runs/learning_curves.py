"""Learning curves from log.csv. Import this module lazily: matplotlib loads slowly."""

import csv
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from anyface_pl.metrics.plots import (
    add_figure_legend,
    create_panels,
    get_series_style,
    save_figure,
    use_plot_style,
)
from anyface_pl.runs.log_keys import SELECTION_KEY
from anyface_pl.runs.run_directory import RunDirectory

type TrainingLog = dict[str, dict[int, float]]
"""For each logged key, its value at each step."""

TOTAL_LOSS_KEY = "loss/total"
_MAX_PANEL_COUNT = 9
_MAX_MARKED_POINTS = 20


def read_training_log(path: Path) -> TrainingLog:
    """Return the finite values of a log.csv, whose first column is the step, if it exists."""
    log: TrainingLog = defaultdict(dict)
    if path.exists():
        with path.open(newline="", encoding="utf-8") as file:
            rows = csv.reader(file)
            keys = next(rows, [])[1:]
            for row in rows:
                for key, cell in zip(keys, row[1:], strict=False):
                    with suppress(ValueError):  # A killed run can leave a truncated row.
                        if cell and math.isfinite(value := float(cell)):
                            log[key][int(row[0])] = value
    return dict(log)


def draw_learning_curves(
    logs_by_label: Mapping[str, Sequence[TrainingLog]], titles: Mapping[str, str]
) -> Figure | None:
    """Plot the mean over seeds of each group of runs, with a band from the minimum to the maximum.

    Args:
        logs_by_label: The logs of each group's seeds, by legend label.
        titles: The keys to plot, each with the title of its panel.

    Returns:
        The figure, or None if no log has any of the keys.
    """
    all_logs = [log for logs in logs_by_label.values() for log in logs]
    keys = [key for key in titles if any(key in log for log in all_logs)][:_MAX_PANEL_COUNT]
    if not keys:
        return None
    figure, panels = create_panels(len(keys), len(logs_by_label))
    handles = {}
    for axes, key in zip(panels, keys, strict=True):
        axes.set(xlabel="Step", title=titles[key])
        axes.locator_params(axis="x", integer=True, nbins=6)
        for index, (label, logs) in enumerate(logs_by_label.items()):
            curves = [log[key] for log in logs if key in log]
            # A mean over a changing set of seeds would be discontinuous where one run ends.
            steps = sorted(set.intersection(*map(set, curves))) if curves else []
            if not steps:
                continue
            values = np.array([[curve[step] for step in steps] for curve in curves])
            color, marker = get_series_style(index)
            marker = marker if len(steps) <= _MAX_MARKED_POINTS else ""
            (handles[label],) = axes.plot(steps, values.mean(0), color=color, marker=marker, ms=4)
            axes.fill_between(steps, values.min(0), values.max(0), color=color, alpha=0.2, lw=0)
    if len(logs_by_label) > 1:
        add_figure_legend(figure, handles)
    return figure


def plot_learning_curves(run_directory: RunDirectory) -> None:
    """Write plots/learning_curves.png: the loss and its terms, dev scores and learning rate."""
    log = read_training_log(run_directory.log_path)
    score_keys = [key for key in log if key.startswith("dev/") and key.endswith("/score")]
    keys = [TOTAL_LOSS_KEY, SELECTION_KEY, "lr"]
    keys += score_keys[:3] if len(score_keys) > 1 else []
    keys += [key for key in log if key.startswith("loss/")]
    with use_plot_style():
        if figure := draw_learning_curves({"": [log]}, {key: key for key in keys}):
            save_figure(figure, run_directory.plot_directory / "learning_curves.png")
