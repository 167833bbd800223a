"""Selection of the baseline, and each group's difference from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from anyface_pl.core.errors import UserError
from anyface_pl.report.intervals import (
    BootstrapSample,
    Interval,
    compute_t_interval,
    have_same_images,
    resample_metric,
)
from anyface_pl.report.run_groups import STOPPED_COLUMN, MeanStd, RunGroup
from anyface_pl.report.run_loader import RunSummary


@dataclass(frozen=True)
class Difference:
    """A group's metric minus its baseline's, with 95% confidence intervals.

    Attributes:
        seed_summary: The mean and standard deviation of the differences that are paired by seed.
        seed_interval: The interval for training variance. It requires two seeds.
        image_interval: The interval for image sampling variance. It requires per-image results.
    """

    seed_summary: MeanStd
    seed_interval: Interval | None
    image_interval: Interval | None


def assign_baselines(groups: Sequence[RunGroup], selector: str) -> None:
    """Set each `baseline` to the group that matches `selector` and is equal in other columns.

    Args:
        groups: The report's rows. Published results neither have nor serve as a baseline.
        selector: `KEY=VALUE[,KEY=VALUE...]`, a value alone, or a run's or evaluation's directory
            name.
    """
    groups = [group for group in groups if group.first_run.origin != "published"]
    required_label = _parse_selector(groups, selector)
    unconstrained_columns = [
        key for key in groups[0].label if key not in (*required_label, STOPPED_COLUMN)
    ]

    def get_unconstrained_values(group: RunGroup) -> tuple[str, ...]:
        return tuple(group.label[column] for column in unconstrained_columns)

    baselines: dict[tuple[str, ...], RunGroup] = {}
    for group in groups:
        if group.runs_by_seed and required_label.items() <= group.label.items():
            previous_baseline = baselines.get(get_unconstrained_values(group))
            if previous_baseline is None or previous_baseline.first_run.status == "stopped":
                baselines[get_unconstrained_values(group)] = group
    if not baselines:
        group_names = "; ".join(group.name for group in groups[:20])
        raise UserError(
            f"--baseline {selector} matches no finished run. The rows are: {group_names}."
        )
    only_baseline = next(iter(baselines.values())) if len(baselines) == 1 else None
    for group in groups:
        group.baseline = only_baseline or baselines.get(get_unconstrained_values(group))


def compute_difference(group: RunGroup, metric_key: str) -> Difference | None:
    """Return the difference from the baseline, or None if no pair of runs is comparable."""
    if group.baseline is None or group.baseline is group:
        return None
    # An evaluation has no seed, so it is paired with every seed of the other group.
    pairs = [
        (run, baseline_run)
        for seed, run in group.runs_by_seed.items()
        for baseline_seed, baseline_run in group.baseline.runs_by_seed.items()
        if (seed == baseline_seed or None in (seed, baseline_seed))
        and metric_key in run.metrics
        and metric_key in baseline_run.metrics
        and run.get_split(metric_key) == baseline_run.get_split(metric_key)
    ]
    seed_summary = MeanStd.from_values(
        run.metrics[metric_key] - baseline_run.metrics[metric_key] for run, baseline_run in pairs
    )
    if seed_summary is None:
        return None
    return Difference(
        seed_summary,
        compute_t_interval(seed_summary),
        _compute_image_interval(pairs, metric_key, seed_summary.mean),
    )


def _compute_image_interval(
    pairs: Sequence[tuple[RunSummary, RunSummary]], metric_key: str, mean_difference: float
) -> Interval | None:
    dataset_name = metric_key.partition("/")[0]
    differences = []
    for run, baseline_run in pairs:
        results, baseline_results = (
            paired_run.per_image.get(dataset_name) for paired_run in (run, baseline_run)
        )
        if not (results and baseline_results and have_same_images(results, baseline_results)):
            return None
        sample, baseline_sample = (
            _resample_run(paired_run, metric_key) for paired_run in (run, baseline_run)
        )
        if sample is None or baseline_sample is None:
            return None
        differences.append(sample - baseline_sample)
    return BootstrapSample.average(differences).compute_interval(mean_difference)


@lru_cache(maxsize=256)  # Every group needs the values of its baseline's runs.
def _resample_run(run: RunSummary, metric_key: str) -> BootstrapSample | None:
    dataset_name, _, metric_name = metric_key.partition("/")
    return resample_metric(run.per_image[dataset_name], metric_name)


def _parse_selector(groups: Sequence[RunGroup], selector: str) -> dict[str, str]:
    """Return the label values that a baseline must have."""
    for group in groups:
        runs = (*group.runs_by_seed.values(), *group.excluded_runs)
        if any(run.path.name == selector for run in runs):
            return group.label
    columns = [key for group in groups for key, value in group.label.items() if value == selector]
    if columns:
        return dict.fromkeys(columns, selector)
    label: dict[str, str] = {}
    key = ""
    for token in selector.split(","):
        if "=" in token:
            key, _, value = token.strip().partition("=")
            label[key] = value
        else:  # The comma is part of a value, such as [8,16].
            label[key] = f"{label.get(key, '')},{token}"
    return label
