"""Selection of a table's metrics, and their headers, units and precision."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from anyface_pl.core.errors import UserError
from anyface_pl.report.run_loader import RunSummary

_MAIN_METRIC_PATTERNS = ("ap_easy", "ap_medium", "ap_hard", "ap50", "nme", "*_mae", "*accuracy")
_COST_PATTERNS = ("cost/parameters", "cost/macs", "cost/device_hours", "positives/*")
_MAX_DEFAULT_COLUMNS = 6
_COST_HEADERS = {
    "cost/parameters": ("Params (M)", 1e-6),
    "cost/macs": ("GMACs", 1e-9),
    "cost/latency_ms": ("Latency (ms)", 1),
    "cost/device_hours": ("Device-hours", 1),
}
_ACRONYM_PATTERN = re.compile(r"\b(ap\d*|nme|mae|auc)\b")
_NON_FRACTION_PATTERN = re.compile(r".+_mae(_constant)?|false_positives_per_image|faces|threshold")


@dataclass(frozen=True)
class MetricColumn:
    """How one key of metrics.json is displayed.

    Attributes:
        key: The metric's key, such as "wider/ap_hard".
        header: The display name and unit, such as "AP hard (%)".
        scale: The factor from the stored value to the displayed unit.
        decimals: The precision of every value in the column.
    """

    key: str
    header: str
    scale: float
    decimals: int

    def format_value(self, value: float, *, signed: bool = False) -> str:
        """Return `value` in the column's unit. A signed difference has one more decimal."""
        if signed:
            return f"{value * self.scale:+z.{self.decimals + 1}f}"
        return f"{value * self.scale:.{self.decimals}f}"


def is_cost_metric(metric_key: str) -> bool:
    """Return whether a metric measures size, time or assigned priors, rather than accuracy."""
    return metric_key.startswith(("cost/", "positives/"))


def build_columns(metric_keys: Sequence[str], runs: Sequence[RunSummary]) -> list[MetricColumn]:
    """Return a column for each key, with three significant digits for its largest value."""
    dataset_names = {key.partition("/")[0] for key in metric_keys if not is_cost_metric(key)}
    columns = []
    for key in metric_keys:
        header, scale = _describe_metric(key, include_dataset=len(dataset_names) > 1)
        scaled_values = [abs(run.metrics.get(key, 0)) * scale for run in runs]
        max_value = max(filter(math.isfinite, scaled_values), default=0)
        decimals = min(max(2 - math.floor(math.log10(max_value)), 0), 4) if max_value else 1
        is_percentage = header.endswith("(%)")
        columns.append(
            MetricColumn(
                key, header, scale, min(max(decimals, 1), 2) if is_percentage else decimals
            )
        )
    return columns


def _describe_metric(key: str, *, include_dataset: bool) -> tuple[str, float]:
    """Return the header and the scale of a metric."""
    if key.startswith("cost/macs/"):
        return f"GMACs, {key.removeprefix('cost/macs/').replace('_', ' ')}", 1e-9
    if is_cost_metric(key):
        return _COST_HEADERS.get(key, (key.replace("/", ", ").capitalize(), 1))
    dataset_name, *subset, name = key.split("/")
    display_name = _ACRONYM_PATTERN.sub(lambda match: match[0].upper(), name.replace("_", " "))
    qualifiers = [dataset_name, *subset] if include_dataset else subset
    header = " ".join([*qualifiers, display_name[0].upper() + display_name[1:]])
    return (header, 1) if _NON_FRACTION_PATTERN.fullmatch(name) else (f"{header} (%)", 100)


def list_metric_keys(runs: Iterable[RunSummary]) -> list[str]:
    """Return every key that any run has, in order of first occurrence."""
    return list(dict.fromkeys(key for run in runs for key in run.metrics))


def match_metric_keys(runs: Sequence[RunSummary], patterns: Sequence[str]) -> list[str]:
    """Return the keys that match `patterns`, or raise `UserError` if a pattern has no match."""
    keys, selected_keys = list_metric_keys(runs), []
    for pattern in patterns:
        matching_keys = [key for key in keys if key == pattern or fnmatchcase(key, pattern)]
        if keys and not matching_keys:
            raise UserError(
                f"No run has the metric {pattern}. Available metrics include: "
                f"{', '.join(select_main_metrics(runs))}. See metrics.json for all keys."
            )
        selected_keys += matching_keys
    return list(dict.fromkeys(selected_keys))


def select_main_metrics(runs: Sequence[RunSummary]) -> list[str]:
    """Return the keys of each dataset's main metrics, or else of its score."""
    keys, selected_keys = list_metric_keys(runs), []
    for dataset_name in dict.fromkeys(key.partition("/")[0] for key in keys):
        prefix = f"{dataset_name}/"
        names = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        main_names = [
            name
            for pattern in _MAIN_METRIC_PATTERNS
            for name in names
            if "/" not in name and fnmatchcase(name, pattern)
        ]
        selected_keys += [prefix + name for name in main_names or {"score"}.intersection(names)]
    return selected_keys


def select_csv_metrics(runs: Sequence[RunSummary]) -> list[str]:
    """Return the default keys of report.csv: all main metrics and costs."""
    keys = list_metric_keys(runs)
    cost_keys = [key for pattern in _COST_PATTERNS for key in keys if fnmatchcase(key, pattern)]
    return list(
        dict.fromkeys([*select_main_metrics(runs), *cost_keys, *select_table_metrics(runs)])
    )


def select_table_metrics(runs: Sequence[RunSummary]) -> list[str]:
    """Return the default keys of the table: a subset of the main metrics, and inference cost."""
    main_keys = select_main_metrics(runs)
    keys = [
        key
        for key in main_keys
        if not key.endswith(("/domain_accuracy", "_interval_accuracy"))
        and not (key.endswith("/ap50") and key.replace("/ap50", "/ap_hard") in main_keys)
    ] or main_keys
    if len(keys) > _MAX_DEFAULT_COLUMNS:
        first_keys = {key.partition("/")[0]: key for key in reversed(keys)}.values()
        keys = [key for key in keys if key in first_keys or "/ap_" in key]
    cost_keys = ["cost/parameters", "cost/macs"]
    # Variants such as int8 differ in latency alone.
    if any(run.origin == "evaluation" for run in runs):
        cost_keys.append("cost/latency_ms")
    return keys + [key for key in cost_keys if any(key in run.metrics for run in runs)]
