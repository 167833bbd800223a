"""Discovery and loading of run directories and evaluation directories."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import yaml

from anyface_pl.core.errors import UserError
from anyface_pl.metrics.per_image import (
    PER_IMAGE_FILENAME,
    PerImageResults,
    read_per_image_results,
)
from anyface_pl.metrics.results import METRICS_FILENAME, Results
from anyface_pl.runs.job_spec import flatten_config, is_runtime_key
from anyface_pl.runs.run_directory import STATE_FILENAME, RunDirectory

# These protocol entries describe the model, or are text derived from other entries.
_DESCRIPTIVE_PROTOCOL_KEYS = {"model", "methods", "notes", "extent", "score"}
_RUN_SUBDIRECTORIES = ("wandb", "plots")


@dataclass(frozen=True, eq=False)
class RunSummary:
    """One training run, one output directory of `anyface evaluate`, or one published result.

    Attributes:
        name: The model's name for a run. Otherwise the label of its row in the report.
        hyperparameters: The config values that determine the result, except the seed.
        overrides: The overrides that determine the result or were swept, except the seed.
        input_digests: The digests of the user's modules and of the files that the config names.
        code_digests: The digest of each version of this package that trained the run.
        status_detail: The reason for missing results or for an early stop.
        published: The results that the run's recipe cites, as separate summaries.
    """

    path: Path
    status: str
    origin: Literal["run", "evaluation", "published"] = "run"
    name: str = ""
    seed: int | None = None
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, str] = field(default_factory=dict)
    swept_keys: list[str] = field(default_factory=list)
    sweep: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    input_digests: dict[str, str] = field(default_factory=dict)
    code_digests: list[str] = field(default_factory=list)
    hardware: list[str] = field(default_factory=list)
    results: Results = field(default_factory=Results)
    status_detail: str = ""
    published: list[RunSummary] = field(default_factory=list)

    @property
    def metrics(self) -> dict[str, float]:
        """The values of metrics.json."""
        return self.results.metrics

    @cached_property
    def protocol(self) -> dict[str, Any]:
        """The conditions of measurement, under dotted keys such as "wider.size"."""
        return flatten_config(
            {
                name: {key: entries[key] for key in entries.keys() - _DESCRIPTIVE_PROTOCOL_KEYS}
                for name, entries in self.results.protocol.items()
                if name != "positives"
            }
        )

    @cached_property
    def per_image(self) -> dict[str, PerImageResults]:
        """The per-image results by dataset. Version 0.1.0 did not store them."""
        return read_per_image_results(self.path / PER_IMAGE_FILENAME)

    def get_split(self, metric_key: str) -> str | None:
        """Return the split on which `metric_key` was measured, if its protocol names one."""
        return self.results.protocol.get(metric_key.partition("/")[0], {}).get("split")


def load_runs(roots: Sequence[Path]) -> list[RunSummary]:
    """Load every run and evaluation at or under `roots`. Invalid ones are "unreadable"."""
    directories = sorted({path for root in roots for path in _iter_directories(root.resolve())})
    if not directories:
        raise UserError(
            f"No run or evaluation is under {', '.join(map(str, roots))}. Pass the run_dir of "
            "`anyface train` or the --out of `anyface evaluate`."
        )
    runs = []
    for directory in directories:
        try:
            runs.append(load_run(directory))
        except (UserError, OSError) as error:
            runs.append(RunSummary(directory, "unreadable", status_detail=str(error)))
    return runs


def load_run(directory: Path) -> RunSummary:
    """Load one run directory or evaluation directory."""
    if (directory / STATE_FILENAME).is_file():
        return _load_training_run(RunDirectory(directory))
    return _load_evaluation(directory)


def is_result_directory(path: Path) -> bool:
    """Return whether `path` is a run directory or an evaluation directory."""
    return any((path / name).is_file() for name in (STATE_FILENAME, METRICS_FILENAME))


def _iter_directories(root: Path) -> Iterator[Path]:
    for directory, subdirectories, filenames in root.walk():
        skipped_names = _RUN_SUBDIRECTORIES if STATE_FILENAME in filenames else ()
        subdirectories[:] = [
            name for name in subdirectories if not (name.startswith(".") or name in skipped_names)
        ]
        # `walk` lists a symbolic link to a directory among the files.
        links = [path.resolve() for name in filenames if (path := directory / name).is_symlink()]
        yield from filter(is_result_directory, (directory, *links))


def _load_training_run(run_directory: RunDirectory) -> RunSummary:
    state = run_directory.read_state()
    assert state is not None
    results = Results.read(run_directory.metrics_path) if state.is_complete else Results()
    status_details = {
        "finished": "",
        "stopped": f"by trainer.max_time, at step {state.step}",
        "failed": (run_directory.read_error() or "").partition("\n")[0],
        "running": f"or killed; saved at step {state.step}",
    }
    model_names = (entries["model"] for entries in results.protocol.values() if "model" in entries)
    return RunSummary(
        path=run_directory.path,
        status=state.status,
        name=state.overrides.get("model") or next(model_names, "default"),
        seed=state.settings.get("seed"),
        hyperparameters={
            key: value for key, value in state.settings.items() if key.rpartition(".")[2] != "seed"
        },
        overrides={
            key: value
            for key, value in state.overrides.items()
            if key != "seed" and (key in state.swept or not is_runtime_key(key))
        },
        swept_keys=state.swept,
        sweep=state.sweep,
        checksums=state.checksums,
        input_digests=state.input_digests,
        code_digests=list(dict.fromkeys(start["code"] for start in state.starts)),
        hardware=[
            f"{start['ranks']} {start['accelerator']} at {start['precision']}"
            for start in state.starts
        ],
        results=results,
        status_detail=status_details.get(state.status, f"at step {state.step}"),
        published=_load_published_results(run_directory),
    )


def _load_published_results(run_directory: RunDirectory) -> list[RunSummary]:
    config_path = run_directory.config_path
    if not config_path.exists():
        return []
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The C parser is ten times faster.
        entries = yaml.load(config_path.read_bytes(), loader).get("published") or []
        return [
            RunSummary(
                run_directory.path,
                "finished",
                "published",
                name=str(entry["source"]),
                results=Results({key: float(value) for key, value in entry["metrics"].items()}),
            )
            for entry in (entries if isinstance(entries, list) else [entries])
        ]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{config_path}: each entry of `published` needs a source and metrics ({error!r})."
        ) from None


def _load_evaluation(directory: Path) -> RunSummary:
    metrics_path = directory / METRICS_FILENAME
    results = Results.read(metrics_path)
    name = directory.name
    if re.fullmatch(r"evaluation(-\d+)?", name):  # The default --out does not identify the model.
        model_path = Path(json.loads(metrics_path.read_bytes()).get("model", name))
        is_run_checkpoint = model_path.name in ("best.ckpt", "last.ckpt")
        name = (model_path.parent.name if is_run_checkpoint else model_path.name) or name
    checksums = {
        dataset_name: entries["checksum"]
        for dataset_name, entries in results.protocol.items()
        if "checksum" in entries
    }
    return RunSummary(
        directory, "finished", "evaluation", name=name, checksums=checksums, results=results
    )
