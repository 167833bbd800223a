"""Plots of curves and confusion matrices. Import this module lazily: matplotlib loads slowly."""

import math
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from anyface_pl.core.file_io import atomic_write
from anyface_pl.metrics.summary import ConfusionMatrix, Curve

MAX_LEGEND_ENTRIES = 30
_MAX_LABELED_CLASSES = 40


def use_plot_style() -> AbstractContextManager[None]:
    """Return the context in which every figure is created and saved."""
    return rc_context(
        {
            # A "$" in a user-defined dataset, class or run name must not start mathtext.
            "text.parse_math": False,
            "text.usetex": False,
            "savefig.dpi": 120,
            "pdf.fonttype": 42,  # Conference templates reject Type 3 fonts.
            "svg.fonttype": "none",
        }
    )


def get_plot_path(output_directory: Path, dataset_name: str, subject: str) -> Path:
    """Return `<dataset_name>_<subject>.png`, with characters that are safe in a file name."""
    return output_directory / (re.sub(r"[^\w-]", "_", f"{dataset_name}_{subject}") + ".png")


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format of the suffix of `path`."""
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path)


def create_panels(panel_count: int, legend_entry_count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with `panel_count` axes in up to three columns, and space for a legend."""
    column_count = min(3, panel_count)
    row_count = math.ceil(panel_count / column_count)
    legend_height = 0.22 * legend_entry_count if legend_entry_count <= MAX_LEGEND_ENTRIES else 0
    figure_size = (max(6.5, 4.2 * column_count), 3.4 * row_count + legend_height)
    figure = Figure(figure_size, layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]
    for axes in panels:
        axes.grid(alpha=0.3)
    return figure, panels


def get_series_style(index: int) -> tuple[str, str]:
    """Return the color and the marker of a series. The first 45 combinations are distinct."""
    return f"C{index % 9}", "osD^v"[index % 5]


def add_figure_legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    """Add a legend below the panels if `handles` has 1 to `MAX_LEGEND_ENTRIES` entries."""
    if 0 < len(handles) <= MAX_LEGEND_ENTRIES:
        figure.legend(handles.values(), handles, loc="outside lower left", frameon=False)


def plot_roc(curve: Curve, dataset_name: str, output_directory: Path) -> Path:
    """Write `<dataset_name>_roc.png` into `output_directory`, and return its path."""
    path = get_plot_path(output_directory, dataset_name, "roc")
    with use_plot_style():
        figure, axes = _create_axes(dataset_name, "false accept rate", "true accept rate")
        axes.plot(curve.x[curve.x > 0], curve.y[curve.x > 0], label=f"AUC: {curve.area:.3f}")
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        _configure_curve_axes(axes)
        save_figure(figure, path)
    return path


def draw_precision_recall(curves: Mapping[str, Curve], title: str) -> Figure:
    """Return a figure of precision-recall `curves`, which are keyed by legend label."""
    figure, axes = _create_axes(title, "recall", "precision")
    for label, curve in curves.items():
        axes.plot(curve.x, curve.y, label=f"{label}: {curve.area:.3f}")
    axes.set_xlim(0, 1)
    _configure_curve_axes(axes)
    return figure


def draw_cumulative_error(
    curve: Curve, error_description: str, failure_threshold: float, title: str
) -> Figure:
    """Return a figure of the cumulative distribution of the landmark error."""
    figure, axes = _create_axes(
        title, f"error {error_description}", "fraction of all faces, missed ones included"
    )
    axes.plot(curve.x, curve.y, label=f"AUC to {failure_threshold}: {curve.area:.3f}")
    axes.axvline(failure_threshold, color="gray", linestyle=":", label="failure threshold")
    axes.set_xlim(0, curve.x[-1])
    _configure_curve_axes(axes)
    return figure


def draw_confusion_matrix(confusion: ConfusionMatrix, title: str) -> Figure:
    """Return a figure of `confusion`, shaded by the fraction of each row."""
    cell_counts = np.array(confusion.counts)
    row_fractions = cell_counts / cell_counts.sum(axis=1, keepdims=True)
    row_count, column_count = np.minimum(cell_counts.shape, _MAX_LABELED_CLASSES)
    figure_size = (max(3 + 0.6 * column_count, 6), 2.5 + 0.5 * row_count)
    figure, axes = _create_axes(title, "prediction", "label", figure_size)
    heatmap = axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(heatmap, label="fraction of the row")
    if max(cell_counts.shape) <= _MAX_LABELED_CLASSES:
        axes.set_xticks(range(column_count), confusion.predictions, rotation=45, ha="right")
        axes.set_yticks(range(row_count), confusion.labels)
        for (row, column), count in np.ndenumerate(cell_counts):
            color = "white" if row_fractions[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=color)
    return figure


def _create_axes(
    title: str, x_label: str, y_label: str, figure_size: tuple[float, float] = (6, 5)
) -> tuple[Figure, Axes]:
    figure = Figure(figure_size, layout="constrained")
    figure.suptitle(title, wrap=True)
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _configure_curve_axes(axes: Axes) -> None:
    axes.set_ylim(0, 1.02)
    axes.grid(alpha=0.3)
    axes.legend(loc="best")
