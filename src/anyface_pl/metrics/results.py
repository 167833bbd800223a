"""Metric values with their protocol, and their file, metrics.json."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from anyface_pl.core import migration
from anyface_pl.core.errors import UserError, check_format_version
from anyface_pl.core.file_io import atomic_write
from anyface_pl.metrics.per_image import (
    PER_IMAGE_FILENAME,
    PerImageResults,
    write_per_image_results,
)

METRICS_FILENAME = "metrics.json"
FORMAT_VERSION = 1


@dataclass
class Results:
    """The metrics of one model on any number of datasets.

    Attributes:
        metrics: Values by `<dataset>/<metric>`, `<dataset>/<subset>/<metric>` or
            `<dataset>/<group>=<value>/<metric>`. Fractions range from 0 to 1.
        protocol: By dataset, how the values were measured.
        confusion: By `<dataset>/<attribute>`, the output of `ConfusionMatrix.to_dict`.
        lower_is_better: The keys of `metrics` that are errors or costs.
        per_image: By dataset, the per-image results. `read` does not load them.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    protocol: dict[str, Any] = field(default_factory=dict)
    confusion: dict[str, Any] = field(default_factory=dict)
    lower_is_better: set[str] = field(default_factory=set)
    per_image: dict[str, PerImageResults] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def merge(cls, results: Iterable[Results]) -> Results:
        """Return the union of `results`. For a repeated key the last value takes precedence."""
        merged = cls()
        for partial_results in results:
            merged.metrics |= partial_results.metrics
            merged.protocol |= partial_results.protocol
            merged.confusion |= partial_results.confusion
            merged.lower_is_better |= partial_results.lower_is_better
            merged.per_image |= partial_results.per_image
        return merged

    def write(self, path: Path, **extra_fields: Any) -> None:
        """Write metrics.json, and per_image.npz in the same directory if `per_image` is set.

        Args:
            path: The path of metrics.json.
            **extra_fields: Additional JSON values for the file's top level.
        """
        path = Path(path)
        if self.per_image:
            write_per_image_results(path.with_name(PER_IMAGE_FILENAME), self.per_image)
        payload = {
            "format": FORMAT_VERSION,
            **self.metrics,
            **extra_fields,
            "lower_is_better": sorted(self.lower_is_better),
            "protocol": self.protocol,
            "confusion": self.confusion,
        }
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(json.dumps(payload, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Results:
        """Read the metrics.json at `path`, or raise `UserError` if the file is invalid."""
        try:
            payload = json.loads(Path(path).read_bytes())
            check_format_version(payload["format"], FORMAT_VERSION, path)
            metrics = {
                key: value
                for key, value in payload.items()
                if "/" in key and isinstance(value, int | float)
            }
            lower_is_better = payload.get("lower_is_better")
            if lower_is_better is None:
                lower_is_better = migration.infer_lower_is_better(metrics)
            protocol, confusion = dict(payload["protocol"]), payload.get("confusion", {})
            return cls(metrics, protocol, confusion, set(lower_is_better))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is not a valid metrics.json ({error!r}).") from None
