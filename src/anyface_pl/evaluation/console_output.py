"""Results as terminal tables. User-defined names are wrapped in `Text` to disable markup."""

import re
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from anyface_pl.metrics.results import Results

_DETAIL_PATTERN = re.compile(
    r"ap75|found|recall_\w+px|false_positives_per_image|failure_rate|domain_class_mean"
    r"|.+_accuracy_of_.*"
)
_SUBSET_COLUMN_PATTERN = re.compile(
    r"(?!domain_)(ap50|ap_(easy|medium|hard)|recall|nme|.+_(mae|accuracy|images|missed))"
)
_CONSTANT_SUFFIX = "_constant"
_MAX_SUBSET_COLUMNS = 4
_COST_UNITS = {
    "parameters": (1e6, "M parameters"),
    "macs": (1e9, "G MACs"),
    "latency_ms": (1, "ms"),
    "device_hours": (1, "device-hours"),
}


def render_results(results: Results, *, details: bool = False) -> RenderableType:
    """Return a title, tables and notes for each dataset. `details` includes every metric."""
    return Group(*_iter_renderables(results, details=details))


def _iter_renderables(results: Results, *, details: bool) -> Iterator[RenderableType]:
    has_hidden_metrics = False
    for name in dict.fromkeys(key.partition("/")[0] for key in results.metrics):
        protocol, metrics = results.protocol.get(name, {}), _select_by_prefix(results.metrics, name)
        is_dataset = "extent" in protocol
        if name == "cost" and not is_dataset:
            yield Text(_format_cost(metrics, protocol))
            continue
        if name == "positives" and not is_dataset:
            count_text = ", ".join(f"{count:.1f} at {level}" for level, count in metrics.items())
            yield Text(f"Positives: {count_text} ({protocol['input']}).")
            continue
        image_counts = protocol.get("parts", {})
        subsets = {subset: _select_by_prefix(metrics, subset) for subset in image_counts}
        subset_keys = {
            f"{subset}/{key}"
            for subset, subset_metrics in subsets.items()
            for key in subset_metrics
        }
        visible_metrics = {
            key: value
            for key, value in metrics.items()
            if key not in subset_keys and (details or not _is_detail_metric(key, value))
        }
        has_hidden_metrics |= len(visible_metrics) < len(metrics) and not details
        yield Text(f"{name} ({protocol['extent']})" if is_dataset else name, "bold")
        yield _build_metric_table(visible_metrics)
        yield from _iter_subset_tables(subsets, image_counts)
        yield from map(Text, (*protocol.get("notes", []), *_describe_protocol(protocol), ""))
    if has_hidden_metrics:
        yield Text("Further metrics are in metrics.json.")


def _is_detail_metric(key: str, value: float) -> bool:
    key = key.removesuffix(_CONSTANT_SUFFIX)
    return bool(_DETAIL_PATTERN.fullmatch(key)) or (key.endswith("_missed") and not value)


def _format_cost(costs: dict[str, float], protocol: dict[str, Any]) -> str:
    formatted_costs = [
        f"{costs[key] / scale:.2f} {unit}"
        for key, (scale, unit) in _COST_UNITS.items()
        if key in costs
    ]
    conditions = f" ({protocol['input']})" if "input" in protocol else ""
    return f"Cost: {', '.join(formatted_costs)}{conditions}."


def _select_by_prefix(metrics: dict[str, float], name: str) -> dict[str, float]:
    prefix = f"{name}/"
    return {key.removeprefix(prefix): metrics[key] for key in metrics if key.startswith(prefix)}


def _format_value(key: str, value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int) or abs(value) >= 1000:
        return f"{value:,.0f}"
    # Implementations of the WIDER FACE protocol are compared to six decimals.
    return f"{value:.6f}" if key.startswith("ap_") else f"{value:.4f}"


def _create_table(name_header: str, *value_headers: str) -> Table:
    columns = (Column(Text(header), justify="right", overflow="fold") for header in value_headers)
    return Table(Column(name_header, overflow="fold"), *columns, box=box.SIMPLE_HEAD)


def _build_metric_table(metrics: dict[str, float]) -> Table:
    constant_keys = {key + _CONSTANT_SUFFIX for key in metrics} & metrics.keys()
    table = _create_table("metric", "value", *(["best constant"] if constant_keys else []))
    for key, value in metrics.items():
        if key not in constant_keys:
            cell_values = [value, metrics.get(key + _CONSTANT_SUFFIX)] if constant_keys else [value]
            table.add_row(
                Text(key), *(_format_value(key, cell_value) for cell_value in cell_values)
            )
    return table


def _iter_subset_tables(
    subsets: dict[str, dict[str, float]], image_counts: dict[str, int]
) -> Iterator[Table]:
    visible_keys = dict.fromkeys(
        key
        for metrics in subsets.values()
        for key, value in metrics.items()
        if not _is_detail_metric(key, value)
    )
    column_keys = [key for key in visible_keys if _SUBSET_COLUMN_PATTERN.fullmatch(key)]
    for start in range(0, len(column_keys), _MAX_SUBSET_COLUMNS):
        keys = column_keys[start : start + _MAX_SUBSET_COLUMNS]
        table = _create_table("subset", "images", *(key.replace("_", " ") for key in keys))
        table.columns[0].width = min(max(map(len, [*subsets, "subset"])), 24)
        for subset, metrics in subsets.items():
            cells = (_format_value(key, metrics.get(key)) for key in keys)
            table.add_row(Text(subset), f"{image_counts[subset]:,}", *cells)
        yield table


def _describe_protocol(protocol: dict[str, Any]) -> Iterator[str]:
    if "resize" in protocol:
        keys = ["resize", "size", "threshold", "nms_iou", "flip", "scales", "tile", "largest_face"]
        if protocol["resize"] not in ("long", "crop"):
            keys.remove("size")
        options = [
            f"{key}={protocol[key]}"
            for key in keys
            if protocol[key] not in (None, [1.0]) and protocol[key] is not False
        ]
        yield f"Run with {', '.join(options)}."
    if protocol.get("methods") and "display_threshold" in protocol:
        yield f"Recall and false positives are at a threshold of {protocol['display_threshold']:g}."
