"""Warnings about differences in data, code or protocol between a report's rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from anyface_pl.report.run_loader import RunSummary

# Checksums have a separate warning, and thresholds are specific to a detector. The image counts
# of subsets are redundant with that of the split.
_IGNORED_PROTOCOL_KEYS = {"checksum", "nms_iou", "display_threshold", "parts", "partial"}
_MAX_LISTED_VALUES = 4


def iter_warnings(runs: Sequence[RunSummary], metric_keys: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each difference between `runs` that can affect `metric_keys`."""
    runs = [run for run in runs if run.metrics]
    for name, checksums in _find_mixed_values(run.checksums for run in runs).items():
        yield f"Mixed shards: the dataset {name} has {len(checksums)} different checksums."

    # Runs that name different files are expected to have different digests.
    runs_by_config = defaultdict(list)
    for run in runs:
        runs_by_config[repr(sorted(run.hyperparameters.items()))].append(run.input_digests)
    changed_inputs = {
        name for digests in runs_by_config.values() for name in _find_mixed_values(digests)
    }
    for name in sorted(changed_inputs):
        yield f"Mixed inputs: the contents of {name} changed between runs with the same config."

    mixed_protocols = [
        f"{key} is {' or '.join(values[:_MAX_LISTED_VALUES])}"
        for key, values in _find_mixed_values(run.protocol for run in runs).items()
        if not _IGNORED_PROTOCOL_KEYS & set(key.split(".")[1:])
        and (not key.startswith("cost.") or "cost/latency_ms" in metric_keys)
    ]
    if mixed_protocols:
        yield f"Mixed protocols: {'; '.join(mixed_protocols)}."
    if len(digests := sorted({digest for run in runs for digest in run.code_digests})) > 1:
        yield f"Mixed code: the runs were trained by the versions {', '.join(digests)}."
    if len(hardware := sorted({device for run in runs for device in run.hardware})) > 1:
        yield f"Mixed devices: {', '.join(hardware)}."
    split_summaries = {
        f"{name}: {entries['extent']}."
        for run in runs
        for name, entries in run.results.protocol.items()
        if entries.get("synthetic") or entries.get("partial")
    }
    yield from sorted(split_summaries)


def _find_mixed_values(mappings: Iterable[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Return the keys that have more than one value among `mappings`, with those values."""
    values_by_key = defaultdict(set)
    for mapping in mappings:
        for key, value in mapping.items():
            values_by_key[key].add(str(value))
    return {key: sorted(values) for key, values in sorted(values_by_key.items()) if len(values) > 1}
