"""The report's results table, its table of differences, and report.csv."""

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple

from anyface_pl.core.file_io import escape_csv_cell
from anyface_pl.report.baselines import Difference
from anyface_pl.report.intervals import Interval
from anyface_pl.report.metric_columns import MetricColumn, is_cost_metric
from anyface_pl.report.run_groups import RunGroup, is_minimized
from anyface_pl.report.tables import BoldText, ReportTable

type Differences = Mapping[tuple[RunGroup, str], Difference]
"""The difference from the baseline, by group and metric key."""

MISSING_CELL = "-"
_PUBLISHED_MARKER = "†"
_CSV_SUMMARY_FIELDS = ("mean", "std", "n")
_CSV_DIFFERENCE_FIELDS = (
    *("delta", "delta_std", "delta_n"),
    *("seed_ci_low", "seed_ci_high", "image_ci_low", "image_ci_high"),
)


def build_results_table(
    groups: Sequence[RunGroup], columns: Sequence[MetricColumn], notes: Sequence[str]
) -> ReportTable:
    """Return one row for each group, with the best value of each accuracy metric in bold."""
    headers = _format_label_headers(groups)
    rows = [list(group.label.values()) for group in groups]
    is_published = [group.first_run.origin == "published" for group in groups]
    splits = [_describe_splits(group, columns) for group in groups]
    # Split names differ between datasets, so splits are compared within each dataset.
    if any(len(_get_splits(groups, column.key)) > 1 for column in columns):
        headers.append("Split")
        rows = [[*row, split] for row, split in zip(rows, splits, strict=True)]
    label_column_count = len(headers)

    legend = []
    if any(len(group.runs_by_seed) != 1 or group.excluded_runs for group in groups) or not headers:
        headers.append("Seeds")
        for row, group in zip(rows, groups, strict=True):
            row.append(_format_seed_count(group))
        legend.append("Values are the mean ± the standard deviation over seeds.")
    for column in columns:
        headers.append(column.header)
        for row, cell in zip(rows, _format_column(groups, column), strict=True):
            row.append(cell)
    for row, has_marker in zip(rows, is_published, strict=True):
        row[0] += _PUBLISHED_MARKER if has_marker else ""
    if any(is_published):
        legend.append(f"{_PUBLISHED_MARKER} Published values, not measured here.")
    dataset_names = [
        column.key.partition("/")[0] for column in columns if not is_cost_metric(column.key)
    ]
    title = f"Results on {', '.join(dict.fromkeys(dataset_names))}" if dataset_names else "Results"
    return ReportTable(title, headers, rows, label_column_count, [*legend, *notes])


def build_difference_table(
    groups: Sequence[RunGroup], columns: Sequence[MetricColumn], differences: Differences
) -> ReportTable | None:
    """Return one row for each group and accuracy metric, or None if there is no difference."""
    rows = []
    for group in groups:
        label = list(group.label.values())
        for column in columns:
            if not is_cost_metric(column.key) and (
                difference := differences.get((group, column.key))
            ):
                rows.append(
                    [
                        *label,
                        column.header,
                        column.format_value(difference.seed_summary.mean, signed=True),
                        format_interval(difference.seed_interval, column),
                        format_interval(difference.image_interval, column),
                    ]
                )
                label = [""] * len(label)
    if not rows:
        return None
    label_headers = [*_format_label_headers(groups), "Metric"]
    baseline_names = dict.fromkeys(group.baseline.name for group in groups if group.baseline)
    return ReportTable(
        f"Differences from {' and '.join(baseline_names)}",
        [*label_headers, "Δ", "95% CI over seeds", "95% CI over images"],
        rows,
        len(label_headers),
        [
            "Δ is the difference from the baseline, paired by seed. An interval that contains 0 "
            "does not show a difference.",
            "The interval over seeds is Student's t and needs two seeds. The one over images is a "
            "paired bootstrap, which excludes the randomness of training.",
        ],
    )


def format_interval(interval: Interval | None, column: MetricColumn) -> str:
    """Return an interval of differences in the unit of `column`."""
    if interval is None:
        return MISSING_CELL
    return f"[{', '.join(column.format_value(bound, signed=True) for bound in interval)}]"


def format_csv(
    groups: Sequence[RunGroup],
    metric_keys: Sequence[str],
    differences: Differences,
    warnings: Sequence[str],
) -> str:
    """Return report.csv, which has the stored units and full precision."""
    has_baseline = any(group.baseline for group in groups)
    fields = _CSV_SUMMARY_FIELDS + (_CSV_DIFFERENCE_FIELDS if has_baseline else ())
    headers = [*(groups[0].label if groups else ()), "n", "left_out"]
    headers += [f"{key} {field}" for key in metric_keys for field in fields]
    rows: list[list[object]] = [[*headers, "cautions", "origin"]]
    for group in groups:
        row: list[object] = [*group.label.values(), len(group.runs_by_seed)]
        row.append(_describe_excluded_runs(group))
        for key in metric_keys:
            summary = group.compute_mean_std(key)
            row += astuple(summary) if summary else (None, None, 0)
            if difference := differences.get((group, key)):
                row += astuple(difference.seed_summary)
                row += difference.seed_interval or (None, None)
                row += difference.image_interval or (None, None)
            elif has_baseline:
                row += (None, None, 0, None, None, None, None)
        rows.append([*row, " ".join(warnings), group.first_run.origin])
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(escape_csv_cell, row) for row in rows)
    return buffer.getvalue()


def _format_label_headers(groups: Sequence[RunGroup]) -> list[str]:
    """Convert keys such as "data.image_size" to "Image size", unless the result is ambiguous."""
    keys = list(groups[0].label) if groups else []
    leaf_keys = [key.rpartition(".")[2] for key in keys]
    names = [
        leaf_key
        if leaf_keys.count(leaf_key) == 1 and key.count(".") == 1 and leaf_key != "name"
        else key
        for key, leaf_key in zip(keys, leaf_keys, strict=True)
    ]
    headers = [name.replace(".", " ").replace("_", " ").capitalize() for name in names]
    return ["Learning rate" if header == "Lr" else header for header in headers]


def _format_column(groups: Sequence[RunGroup], column: MetricColumn) -> list[str]:
    summaries = [group.compute_mean_std(column.key) for group in groups]
    # The first row's split is the reference. Other splits and published values are not ranked.
    reference_split = next(iter(_get_splits(groups, column.key)), None)
    comparable_means = {
        index: float(column.format_value(summary.mean))
        for index, (group, summary) in enumerate(zip(groups, summaries, strict=True))
        if summary
        and group.first_run.origin != "published"
        and group.first_run.get_split(column.key) == reference_split
    }
    best_mean = None
    if len(set(comparable_means.values())) > 1 and not is_cost_metric(column.key):
        is_lower_better = is_minimized(groups, column.key)
        best_mean = (min if is_lower_better else max)(comparable_means.values())

    cells = []
    for index, (group, summary) in enumerate(zip(groups, summaries, strict=True)):
        if summary is None:
            cells.append(MISSING_CELL)
            continue
        text = column.format_value(summary.mean)
        if summary.std:
            text += f" ± {column.format_value(summary.std)}"
        if summary.count != len(group.runs_by_seed):
            text += f" (n={summary.count})"
        is_best = best_mean is not None and comparable_means.get(index) == best_mean
        cells.append(BoldText(text) if is_best else text)
    return cells


def _get_splits(groups: Sequence[RunGroup], metric_key: str) -> list[str]:
    splits = (group.first_run.get_split(metric_key) for group in groups)
    return list(dict.fromkeys(filter(None, splits)))


def _describe_splits(group: RunGroup, columns: Sequence[MetricColumn]) -> str:
    splits = (group.first_run.get_split(column.key) for column in columns)
    return ", ".join(dict.fromkeys(filter(None, splits)))


def _format_seed_count(group: RunGroup) -> str:
    if group.first_run.origin != "run":
        return MISSING_CELL
    exclusion_suffix = f" (+{_describe_excluded_runs(group)})" if group.excluded_runs else ""
    return f"{len(group.runs_by_seed)}{exclusion_suffix}"


def _describe_excluded_runs(group: RunGroup) -> str:
    reason_counts = Counter(
        "repeated" if run.metrics else run.status for run in group.excluded_runs
    )
    return ", ".join(f"{count} {reason}" for reason, count in sorted(reason_counts.items()))
