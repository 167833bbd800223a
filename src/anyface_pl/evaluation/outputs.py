"""The output directory of `anyface evaluate`."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from anyface_pl.core.errors import UserError
from anyface_pl.core.output_directory import write_outputs
from anyface_pl.metrics.per_image import PER_IMAGE_FILENAME
from anyface_pl.metrics.results import METRICS_FILENAME

PLOT_DIRECTORY_NAME = "plots"
_VERSION_1_PLOTS = ("precision_recall", "landmark_error", "false_positives", "roc")


def write_evaluation_outputs(directory: Path, model_path: Path) -> AbstractContextManager[Path]:
    """Return the context of `write_outputs` for an evaluation of `model_path` into `directory`."""
    is_run_directory = (directory / "run.json").exists() or all(
        (directory / name).exists() for name in ("config.yaml", METRICS_FILENAME)
    )
    if is_run_directory:
        raise UserError(
            f"{directory} is a run directory, whose {METRICS_FILENAME} would be overwritten. "
            f"Choose another --out, such as {directory / 'evaluation'}."
        )
    return write_outputs(
        directory,
        "evaluate",
        [METRICS_FILENAME, PER_IMAGE_FILENAME],
        input_paths=[model_path],
        find_legacy_outputs=_find_version_1_outputs,
    )


def _find_version_1_outputs(directory: Path) -> Iterator[Path]:
    """Yield the files of an evaluation by version 0.1.0, which wrote no output manifest."""
    metrics_path = directory / METRICS_FILENAME
    try:
        payload = json.loads(metrics_path.read_bytes())
        if payload["format"] != 1 or "model" not in payload or "lower_is_better" in payload:
            return
        stems = [f"{name}_{plot}" for name in payload["protocol"] for plot in _VERSION_1_PLOTS]
        stems += [f"{key}_confusion" for key in payload["confusion"]]
    except OSError, ValueError, KeyError, TypeError:
        return
    yield metrics_path
    for stem in stems:
        yield directory / PLOT_DIRECTORY_NAME / (re.sub(r"[^\w-]", "_", stem) + ".png")
