"""`anyface report`: builds and writes the report on run and evaluation directories."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anyface_pl.core.output_directory import write_outputs
from anyface_pl.report import metric_columns
from anyface_pl.report.baselines import assign_baselines, compute_difference
from anyface_pl.report.comparability import iter_warnings
from anyface_pl.report.html_page import EmbeddedImage, format_html_page
from anyface_pl.report.metric_columns import MetricColumn
from anyface_pl.report.result_tables import build_difference_table, build_results_table, format_csv
from anyface_pl.report.run_groups import RunGroup, group_runs
from anyface_pl.report.run_loader import RunSummary, load_runs
from anyface_pl.report.tables import ReportTable

DEFAULT_COST_KEY = "cost/macs"
_MAX_PLOTTED_METRICS = 6
_SAMPLE_IMAGE_PATTERNS = ("predictions.png", "*_false_positives.png")
# Version 0.1.0 wrote no output manifest, so its files are identified by their complete structure.
_VERSION_1_PATTERNS = {
    "report.md": r"(\| .* \|\n)+\n- Mean ± standard deviation over n seeds\..*\n(- .*\n)*",
    "report.tex": r"\\begin\{tabular\}\{[lr]+\}\n\\toprule\n.*\n\\midrule\n(.* \\\\\n)*"
    r"\\bottomrule\n\\end\{tabular\}\n\\par\{\\footnotesize Mean \$\\pm\$ .*\n(\\par\{.*\n)*",
    "report.csv": r"(.*,)?n,left_out,(.*,)?cautions\n(.*\n)*",
}


@dataclass(frozen=True)
class Report:
    """The contents of a report, excluding its plots."""

    groups: list[RunGroup]
    columns: list[MetricColumn]
    tables: list[ReportTable]
    csv_text: str

    def to_markdown(self) -> str:
        """Return report.md."""
        return "\n".join(table.to_markdown() for table in self.tables)

    def to_latex(self) -> str:
        """Return report.tex."""
        return "\\par\\bigskip\n".join(table.to_latex() for table in self.tables)


def build_report(
    runs: Sequence[RunSummary], metric_patterns: Sequence[str] = (), baseline: str | None = None
) -> Report:
    """Group `runs` and tabulate them. The other arguments are those of `write_report`."""
    if metric_patterns:
        table_keys = csv_keys = metric_columns.match_metric_keys(runs, metric_patterns)
    else:
        table_keys = metric_columns.select_table_metrics(runs)
        csv_keys = metric_columns.select_csv_metrics(runs)
    groups = [
        group
        for group in group_runs(runs)
        if group.first_run.origin != "published" or group.first_run.metrics.keys() & table_keys
    ]
    if baseline and groups:
        assign_baselines(groups, baseline)
        groups.sort(key=lambda group: group.baseline is not group)
    differences = {
        (group, key): difference
        for group in groups
        for key in csv_keys
        if (difference := compute_difference(group, key))
    }
    warnings = list(iter_warnings(runs, table_keys))
    columns = metric_columns.build_columns(table_keys, runs)
    tables = [
        build_results_table(groups, columns, [*warnings, *_describe_exclusions(runs, groups)])
    ]
    if difference_table := build_difference_table(groups, columns, differences):
        tables.append(difference_table)
    return Report(groups, columns, tables, format_csv(groups, csv_keys, differences, warnings))


def write_report(
    roots: Sequence[Path],
    output_directory: Path,
    *,
    metric_patterns: Sequence[str] = (),
    baseline: str | None = None,
    cost_key: str = DEFAULT_COST_KEY,
    include_images: bool = False,
) -> tuple[str, list[str]]:
    """Write the report on all runs and evaluations under `roots`.

    Args:
        roots: The directories to search.
        output_directory: The directory for the files. Only report outputs are overwritten.
        metric_patterns: Keys of metrics.json or glob patterns. The default is the main metrics.
        baseline: The selector of the row to subtract; see `assign_baselines`.
        cost_key: The metric on the x axis of the accuracy-against-cost plot.
        include_images: Embed each row's sample predictions, which show faces, in report.html.

    Returns:
        The text of report.md, and the names of the written files.
    """
    runs = load_runs(roots)
    report = build_report(runs, metric_patterns, baseline)
    if cost_key != DEFAULT_COST_KEY:
        cost_key = next(iter(metric_columns.match_metric_keys(runs, [cost_key])), cost_key)
    (cost_column,) = metric_columns.build_columns([cost_key], runs)
    with write_outputs(
        output_directory,
        "report",
        [f"report.{suffix}" for suffix in ("md", "tex", "csv", "html")],
        find_legacy_outputs=_find_version_1_outputs,
    ) as staging_directory:
        images = _write_plots(report, cost_column, staging_directory)
        if include_images:
            images |= _read_sample_images(report.groups)
        texts_by_suffix = {
            "md": report.to_markdown(),
            "tex": report.to_latex(),
            "csv": report.csv_text,
            "html": format_html_page(report.tables, images),
        }
        for suffix, text in texts_by_suffix.items():
            (staging_directory / f"report.{suffix}").write_text(text, encoding="utf-8")
        filenames = sorted(path.name for path in staging_directory.iterdir())
    return texts_by_suffix["md"], filenames


def _describe_exclusions(runs: Sequence[RunSummary], groups: Sequence[RunGroup]) -> Iterator[str]:
    common_directory = os.path.commonpath([run.path.parent for run in runs])
    excluded_runs = [run for group in groups for run in group.excluded_runs]
    for run in (*excluded_runs, *(run for run in runs if run.status == "unreadable")):
        reason = "which repeats a seed" if run.metrics else f"{run.status} ({run.status_detail})"
        yield f"Excluded: {run.path.relative_to(common_directory)}, {reason}."


def _write_plots(
    report: Report, cost_column: MetricColumn, output_directory: Path
) -> dict[str, EmbeddedImage]:
    """Write each plot as PNG and PDF, and return the SVG images by heading."""
    # matplotlib is slow to import, and an invalid option should fail first.
    from anyface_pl.metrics.plots import use_plot_style
    from anyface_pl.report import curve_plots
    from anyface_pl.report.pareto_plot import draw_accuracy_against_cost

    groups, images = report.groups, {}
    columns = [column for column in report.columns if not metric_columns.is_cost_metric(column.key)]
    columns = columns[:_MAX_PLOTTED_METRICS]
    with use_plot_style():
        figures = [
            (
                "Learning curves (mean and range over seeds)",
                "report_learning_curves",
                curve_plots.draw_group_learning_curves(groups, columns),
            ),
            (
                "Precision and recall",
                "report_precision_recall",
                curve_plots.draw_precision_recall_curves(groups, columns),
            ),
            (
                "Accuracy against cost",
                "report",
                draw_accuracy_against_cost(groups, columns, cost_column),
            ),
        ]
        for title, stem, figure in figures:
            if figure:
                figure.savefig(output_directory / f"{stem}.png")
                figure.set_layout_engine("none")  # Reuse the layout, which is the slowest step.
                figure.savefig(output_directory / f"{stem}.pdf")
                figure.savefig(buffer := io.BytesIO(), format="svg")
                images[title] = EmbeddedImage(buffer.getvalue(), "image/svg+xml")
    return images


def _read_sample_images(groups: Sequence[RunGroup]) -> dict[str, EmbeddedImage]:
    return {
        f"{group.name}: {path.stem.replace('_', ' ')}": EmbeddedImage(
            path.read_bytes(), "image/png"
        )
        for group in groups
        if group.first_run.origin != "published"
        for pattern in _SAMPLE_IMAGE_PATTERNS
        for path in sorted((group.first_run.path / "plots").glob(pattern))
    }


def _find_version_1_outputs(directory: Path) -> list[Path]:
    paths = [
        path
        for filename, pattern in _VERSION_1_PATTERNS.items()
        if (path := directory / filename).is_file()
        and re.fullmatch(pattern, path.read_text(encoding="utf-8", errors="replace"))
    ]
    plot_path = directory / "report.png"
    if paths and plot_path.is_file() and b"Matplotlib" in plot_path.read_bytes()[:256]:
        paths.append(plot_path)
    return paths
