"""log.csv: one table for the whole run, across resumes."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from anyface_pl.core.file_io import atomic_write, escape_csv_cell
from anyface_pl.training.run_context import RunComponent, RunContext


class ResumableCsvLogger(RunComponent, Logger):
    """Appends each row to a CSV file immediately.

    Lightning's `CSVLogger` buffers rows, and deletes the file or starts a new one on a resume.

    Args:
        path: the CSV file.
        resume_step: rows of later steps are removed, since the resumed run repeats them. None
            retains all rows. `bind_run` sets it to the step of last.ckpt.
    """

    def __init__(self, path: str | Path, resume_step: int | None = None) -> None:
        super().__init__()
        self.path, self.resume_step = Path(path), resume_step
        self._columns: list[str] = []

    @property
    @override
    def name(self) -> str:
        return ""

    @property
    @override
    def version(self) -> str:
        return ""

    @property
    @override
    def save_dir(self) -> str:
        return str(self.path.parent)

    @override
    def bind_run(self, run: RunContext) -> None:
        self.resume_step = run.state.step

    @override
    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing: config.yaml contains the hyperparameters."""

    @override
    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": str(step or 0)}
        row |= {str(escape_csv_cell(key)): f"{value:.6g}" for key, value in metrics.items()}
        if not row.keys() <= set(self._columns):
            self._rewrite_file(list(row))
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow(row)

    def _rewrite_file(self, new_columns: list[str]) -> None:
        last_step = math.inf if self._columns or self.resume_step is None else self.resume_step
        rows: list[dict[str, Any]] = []
        if last_step and self.path.exists():
            # A last line without a newline was truncated by a kill or a full disk.
            complete_lines = self.path.read_text(encoding="utf-8").split("\n")[:-1]
            reader = csv.DictReader(complete_lines)
            rows = [row for row in reader if int(row["step"]) <= last_step]
            self._columns = list(reader.fieldnames or ())
        self._columns = list(dict.fromkeys([*self._columns, *new_columns]))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with (
            atomic_write(self.path) as temporary_path,
            temporary_path.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(rows)
