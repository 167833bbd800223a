"""Grouping of runs that differ only by seed, and the labels that distinguish the groups."""

import json
import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyface_pl.report.run_loader import RunSummary
from anyface_pl.runs.job_spec import find_differing_keys, is_runtime_key

MODEL_COLUMN, STOPPED_COLUMN = "model", "stopped"

# Getters of the properties that distinguish runs with equal hyperparameters, by label column.
_GROUPING_KEYS: dict[str, Callable[[RunSummary], Any]] = {
    "shards": lambda run: run.checksums,
    "inputs": lambda run: run.input_digests,
    "protocol": lambda run: run.protocol,
    "code": lambda run: run.code_digests,
}


@dataclass(frozen=True)
class MeanStd:
    """The mean and sample standard deviation of `count` values. `std` is None for one value."""

    mean: float
    std: float | None
    count: int

    @classmethod
    def from_values(cls, values: Iterable[float]) -> MeanStd | None:
        """Summarize the finite `values`, or return None if there are none."""
        finite_values = [value for value in values if math.isfinite(value)]
        if not finite_values:
            return None
        std = statistics.stdev(finite_values) if len(finite_values) > 1 else None
        return cls(statistics.fmean(finite_values), std, len(finite_values))


@dataclass(eq=False)
class RunGroup:
    """One row of the report.

    Attributes:
        runs_by_seed: The runs that are averaged. An evaluation has the seed None.
        excluded_runs: Failed and unfinished runs, and those that repeat a seed.
        label: By column name, the values that distinguish this group from the others.
        baseline: The group that is subtracted from this one.
    """

    runs_by_seed: dict[int | None, RunSummary] = field(default_factory=dict)
    excluded_runs: list[RunSummary] = field(default_factory=list)
    label: dict[str, str] = field(default_factory=dict)
    baseline: RunGroup | None = None

    @property
    def first_run(self) -> RunSummary:
        """A run that represents the group's configuration."""
        return next(iter(self.runs_by_seed.values() or self.excluded_runs))

    @property
    def name(self) -> str:
        """The label as one line of text."""
        if self.first_run.origin != "run":
            return self.label[MODEL_COLUMN]
        pairs = [f"{key}={value}" for key, value in self.label.items() if value]
        return ", ".join(pairs) or "all runs"

    def compute_mean_std(self, metric_key: str) -> MeanStd | None:
        """Summarize a metric over the seeds that report `metric_key`."""
        runs = self.runs_by_seed.values()
        return MeanStd.from_values(run.metrics.get(metric_key, math.nan) for run in runs)


def group_runs(runs: Sequence[RunSummary]) -> list[RunGroup]:
    """Return labeled groups: training runs, then evaluations, then published results.

    A run that `trainer.max_time` stopped forms a separate group, as does each evaluation.
    """
    run_groups = _group_training_runs([run for run in runs if run.origin == "run"])
    _label_groups(run_groups)
    run_groups.sort(key=lambda group: [_get_sort_key(value) for value in group.label.values()])
    published_results = {
        _serialize_values(entry.name, entry.metrics): entry
        for run in runs
        for entry in run.published
    }
    external_runs = [
        *(run for run in runs if run.origin == "evaluation"),
        *published_results.values(),
    ]
    if not external_runs:
        return run_groups

    for group in run_groups:
        group.label = {MODEL_COLUMN: group.first_run.name} | group.label
    empty_label = dict.fromkeys(run_groups[0].label if run_groups else (), "")
    name_counts = Counter(run.name for run in external_runs)
    common_directory = os.path.commonpath([run.path.parent for run in external_runs])
    external_groups = []
    for run in external_runs:
        name = run.name
        if name_counts[name] > 1 and run.origin == "evaluation":
            name += f" ({run.path.relative_to(common_directory)})"
        external_groups.append(RunGroup({None: run}, label=empty_label | {MODEL_COLUMN: name}))
    return run_groups + external_groups


def is_minimized(groups: Iterable[RunGroup], metric_key: str) -> bool:
    """Return whether the results of any group list `metric_key` in `lower_is_better`."""
    return any(metric_key in group.first_run.results.lower_is_better for group in groups)


def _group_training_runs(runs: Sequence[RunSummary]) -> list[RunGroup]:
    groups_by_config: dict[str, dict[str, RunGroup]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: (run.status != "finished", run.status != "stopped")):
        if run.status == "unreadable":
            continue
        runtime_overrides = {
            key: value for key, value in run.overrides.items() if is_runtime_key(key)
        }
        groups = groups_by_config[_serialize_values(run.hyperparameters, runtime_overrides)]
        if run.status in ("finished", "stopped"):
            conditions = [get_value(run) for get_value in _GROUPING_KEYS.values()]
            group = groups.setdefault(
                _serialize_values(_describe_stop(run), conditions), RunGroup()
            )
            if group.runs_by_seed.setdefault(run.seed, run) is not run:
                group.excluded_runs.append(run)
        else:
            groups.setdefault(next(iter(groups), ""), RunGroup()).excluded_runs.append(run)
    return [group for groups in groups_by_config.values() for group in groups.values()]


def _label_groups(groups: Sequence[RunGroup]) -> None:
    """Label by the overrides, then add columns until groups with equal labels are distinct."""

    def add_column(column: str, values: Iterable[object]) -> None:
        for group, value in zip(groups, values, strict=True):
            group.label[column] = str(value)

    def find_label_collisions() -> list[list[RunSummary]]:
        runs_by_name = defaultdict(list)
        for group in groups:
            runs_by_name[group.name].append(group.first_run)
        return [
            colliding_runs for colliding_runs in runs_by_name.values() if len(colliding_runs) > 1
        ]

    runs = [group.first_run for group in groups]
    for key in find_differing_keys(*(run.overrides for run in runs)):
        add_column(
            key, (run.overrides.get(key, run.hyperparameters.get(key, "default")) for run in runs)
        )
    differing_keys = {
        key
        for colliding_runs in find_label_collisions()
        for key in find_differing_keys(*(run.hyperparameters for run in colliding_runs))
    }
    for key in sorted(differing_keys):
        add_column(key, (run.hyperparameters.get(key) for run in runs))
    if any(map(_describe_stop, runs)):
        add_column(STOPPED_COLUMN, map(_describe_stop, runs))
    for column, get_value in _GROUPING_KEYS.items():
        variants = {run: _serialize_values(get_value(run)) for run in runs}
        if any(
            len({variants[run] for run in colliding_runs}) > 1
            for colliding_runs in find_label_collisions()
        ):
            distinct_variants = list(dict.fromkeys(variants.values()))
            add_column(column, (distinct_variants.index(variants[run]) + 1 for run in runs))


def _serialize_values(*values: Any) -> str:
    return json.dumps(values, sort_keys=True)


def _describe_stop(run: RunSummary) -> str:
    return f"{run.status_detail}, seed {run.seed}" if run.status == "stopped" else ""


def _get_sort_key(value: str) -> tuple[float, str]:
    try:
        return float(value), ""
    except ValueError:
        return math.inf, value
