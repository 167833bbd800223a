"""The plot of accuracy against cost."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from anyface_pl.metrics.plots import add_figure_legend, create_panels, get_series_style
from anyface_pl.report.metric_columns import MetricColumn
from anyface_pl.report.run_groups import RunGroup, is_minimized


def draw_accuracy_against_cost(
    groups: Sequence[RunGroup], columns: Sequence[MetricColumn], cost_column: MetricColumn
) -> Figure | None:
    """Return a panel for each of `columns`, or None if no group has the cost."""
    costs = {
        group: summary.mean * cost_column.scale
        for group in groups
        if (summary := group.compute_mean_std(cost_column.key))
    }
    if not costs or not columns:
        return None
    figure, panels = create_panels(len(columns), len(costs))
    handles = {}
    for axes, column in zip(panels, columns, strict=True):
        points = []
        for group, cost in costs.items():
            if summary := group.compute_mean_std(column.key):
                mean = summary.mean * column.scale
                std = summary.std * column.scale if summary.std else None
                color, marker = get_series_style(groups.index(group))
                handles[group.name] = axes.errorbar(cost, mean, std, fmt=marker + color, capsize=3)
                points.append((cost, mean))
        is_lower_better = is_minimized(groups, column.key)
        frontier = _find_pareto_frontier(points, -1 if is_lower_better else 1)
        axes.plot(*zip(*frontier, strict=True), color="0.6", linewidth=1, zorder=0)
        if 0 < 10 * min(costs.values()) < max(costs.values()):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(cost_column.header)
        axes.set_ylabel(column.header + (", lower is better" if is_lower_better else ""))
    add_figure_legend(figure, handles)
    return figure


def _find_pareto_frontier(
    points: Sequence[tuple[float, float]], sign: int
) -> list[tuple[float, float]]:
    """Return the non-dominated (cost, value) `points`: minimal cost, maximal `sign * value`."""
    frontier: list[tuple[float, float]] = []
    for cost, value in sorted(points, key=lambda point: (point[0], -sign * point[1])):
        if not frontier or sign * value > sign * frontier[-1][1]:
            frontier.append((cost, value))
    return frontier
