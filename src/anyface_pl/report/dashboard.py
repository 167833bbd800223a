"""The W&B workspace of a sweep, built from the keys that its runs logged."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import atomic_write
from anyface_pl.report.metric_columns import select_main_metrics
from anyface_pl.report.run_loader import RunSummary
from anyface_pl.runs.learning_curves import read_training_log
from anyface_pl.runs.log_keys import STEP_KEY, format_swept_key
from anyface_pl.runs.run_directory import RunDirectory

try:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as workspaces
except ImportError:
    raise UserError(
        "`anyface dashboard` requires wandb-workspaces: pip install 'anyface_pl[dashboard]'"
    ) from None

_KEY_PREFIXES_BY_SECTION = {
    "Losses": ("loss/",),
    "Task weights and learning rate": ("weight/", "lr"),
    "Speed": ("speed/",),
}
_SEED_AGGREGATION: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stddev"}


def build_workspace(
    runs: Sequence[RunSummary], entity: str | None, project: str | None
) -> workspaces.Workspace:
    """Build a workspace in which each line or bar is a mean over seeds.

    Args:
        runs: The sweep's runs. Evaluations are skipped, because they log nothing to W&B.
        entity: The W&B user or team, or None for the runs' `logger.entity`.
        project: The W&B project, or None for the runs' `logger.project`.

    Returns:
        The workspace, not yet saved.
    """
    runs = [run for run in runs if run.origin == "run"]
    keys_by_run = {run: list(read_training_log(RunDirectory(run.path).log_path)) for run in runs}
    logged_keys = list(dict.fromkeys(key for keys in keys_by_run.values() for key in keys))
    if not logged_keys:
        raise UserError("No run has a training log. Retry after a run has started.")
    started_run = next(run for run in runs if keys_by_run[run])
    config = yaml.safe_load(RunDirectory(started_run.path).config_path.read_bytes())
    logger_config = config.get("logger") or {}
    metric_keys = select_main_metrics(runs)
    dev_keys = [f"dev/{key}" for key in ("selection", *metric_keys)]
    sections = {
        "Results": _build_result_panels(runs, metric_keys),
        "Dev": _build_line_plots([key for key in dev_keys if key in logged_keys]),
    }
    for name, prefixes in _KEY_PREFIXES_BY_SECTION.items():
        sections[name] = _build_line_plots([key for key in logged_keys if key.startswith(prefixes)])

    sweep_names = sorted({run.sweep for run in runs if run.sweep})
    runset_settings = workspaces.RunsetSettings(filters="", groupby=[])
    if all(run.sweep for run in runs):
        runset_settings = workspaces.RunsetSettings(
            filters=workspaces.And(workspaces.Metric("Group").isin(sweep_names)),
            groupby=[workspaces.Config("arm")],
        )
    return workspaces.Workspace(
        entity=entity or logger_config.get("entity") or "",
        project=project or logger_config.get("project") or "anyface",
        name=", ".join(sweep_names).encode("ascii", "replace").decode() or "runs",
        sections=[
            workspaces.Section(name=name, panels=section_panels, is_open=True)
            for name, section_panels in sections.items()
            if section_panels
        ],
        settings=workspaces.WorkspaceSettings(x_axis=STEP_KEY, max_runs=max(10, len(runs))),
        runset_settings=runset_settings,
    )


def write_layout(workspace: workspaces.Workspace, path: Path) -> None:
    """Write `workspace` in the JSON format of W&B. Only a layout file is overwritten."""
    if path.exists() and b'"panelBankConfig"' not in path.read_bytes():
        raise UserError(
            f"{path} is not a dashboard layout. Move the file, or choose another --out."
        )
    # wandb-workspaces 0.5 has no public serializer: `save` and `save_as_new_view` both upload.
    # tests/report/test_dashboard.py detects a change to the private `_to_model`.
    layout = workspace._to_model().spec.model_dump_json(by_alias=True, exclude_none=True, indent=1)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(layout, encoding="utf-8")


def _build_line_plots(keys: Sequence[str]) -> list[Any]:
    return [panels.LinePlot(title=key, x=STEP_KEY, y=[key], **_SEED_AGGREGATION) for key in keys]


def _build_result_panels(runs: Sequence[RunSummary], metric_keys: Sequence[str]) -> list[Any]:
    swept_keys = dict.fromkeys(key for run in runs for key in run.swept_keys)
    metric_axes = [panels.SummaryMetric(key) for key in metric_keys or ["selection"]]
    config_axes: list[Any] = [panels.Config(f"swept.{format_swept_key(key)}") for key in swept_keys]
    return [
        *(panels.BarPlot(title=key, metrics=[key], **_SEED_AGGREGATION) for key in metric_keys),
        panels.ParallelCoordinatesPlot(
            title="Swept keys and results",
            columns=[
                panels.ParallelCoordinatesPlotColumn(axis) for axis in (*config_axes, *metric_axes)
            ],
        ),
        panels.ScatterPlot(
            title="Accuracy against cost", x=panels.SummaryMetric("cost/macs"), y=metric_axes[0]
        ),
    ]
