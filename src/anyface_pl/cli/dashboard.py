"""`anyface dashboard`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from anyface_pl.cli.report import ResultDirectories
from anyface_pl.core.errors import UserError


def command(
    input_directories: ResultDirectories,
    entity: Annotated[
        str | None,
        Option("--entity", help="Your W&B user or team. By default the runs' logger.entity."),
    ] = None,
    project: Annotated[
        str | None, Option("--project", help="By default the runs' logger.project.")
    ] = None,
    output_path: Annotated[
        Path | None, Option("--out", help="Write the layout to this JSON file instead of W&B.")
    ] = None,
) -> None:
    """Build a sweep's ablation dashboard, and save it in your W&B project."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    from anyface_pl.report.dashboard import build_workspace, write_layout
    from anyface_pl.report.run_loader import load_runs

    workspace = build_workspace(load_runs(input_directories), entity, project)
    if output_path:
        write_layout(workspace, output_path)
        print(f"Wrote {output_path}")
        return
    if not workspace.entity:
        raise UserError("Pass your W&B user or team as --entity, or write a file with --out.")
    try:
        print(workspace.save().url)
    except Exception as error:  # The errors of W&B's client have no common base class.
        raise UserError(f"W&B did not save the dashboard: {error}\nTry `wandb login`.") from None
