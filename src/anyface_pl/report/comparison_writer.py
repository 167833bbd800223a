"""`anyface compare`: the tables, the JSON file and the image grids of a comparison."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyface_pl.core.errors import UserError
from anyface_pl.core.output_directory import write_outputs
from anyface_pl.core.visualization import save_image
from anyface_pl.metrics.box_grids import BoxTile, make_box_grid
from anyface_pl.metrics.image_statistics import get_image_indices
from anyface_pl.metrics.plots import get_plot_path
from anyface_pl.metrics.results import METRICS_FILENAME
from anyface_pl.report.comparison import (
    Comparison,
    EqualizedOutcome,
    FaceSlice,
    MetricDifference,
    pair_datasets,
)
from anyface_pl.report.metric_columns import MetricColumn, build_columns, select_main_metrics
from anyface_pl.report.result_tables import format_interval
from anyface_pl.report.run_loader import RunSummary, is_result_directory, load_run
from anyface_pl.report.tables import ReportTable
from anyface_pl.shards.shard_set import ShardSet

FORMAT_VERSION = 1
MAX_GRID_FACES = 24
_EXTRA_METRICS = ("ap", "recall", "false_positives_per_image")
_PERCENT_COLUMN = MetricColumn("", "", scale=100, decimals=1)
_DIFFERENCE_HEADERS = ("B - A", "95% CI")


def write_comparison(
    path_a: Path, path_b: Path, output_directory: Path, dataset_locations: Sequence[str] = ()
) -> tuple[str, list[str]]:
    """Write comparison.md, comparison.json and the grids of fixed and broken faces.

    Args:
        path_a: The reference run directory or evaluation directory.
        path_b: The run directory or evaluation directory to compare with `path_a`.
        output_directory: The directory for the files.
        dataset_locations: Prepared datasets to try before the locations in the results.

    Returns:
        The text of comparison.md, and the names of the written files.
    """
    run_a, run_b = _load_result(path_a), _load_result(path_b)
    comparisons = pair_datasets(run_a, run_b)
    datasets = [ShardSet(location) for location in dataset_locations]
    payload: dict[str, Any] = {"format": FORMAT_VERSION, "a": str(path_a), "b": str(path_b)}
    tables = [ReportTable("Models", ["", "Directory"], [["A", str(path_a)], ["B", str(path_b)]], 2)]
    filenames = ["comparison.md", "comparison.json"]
    with write_outputs(output_directory, "compare", filenames) as staging_directory:
        for comparison in comparisons:
            dataset_name = comparison.model_a.dataset_name
            metrics = _compare_main_metrics(comparison)
            slices = comparison.compare_face_slices()
            ap_losses = [
                model.compute_ap_losses() for model in (comparison.model_a, comparison.model_b)
            ]
            equalized_outcome = comparison.compare_at_equal_false_positives()
            tables.append(_build_metric_table(comparison, metrics))
            if all(ap_losses):
                tables.append(_build_ap_loss_table(dataset_name, *ap_losses))
            if slices:
                grid_note = _write_grids(comparison, datasets, staging_directory)
                tables.append(_build_face_table(comparison, slices, equalized_outcome, grid_note))
            payload.setdefault("datasets", {})[dataset_name] = {
                "split": comparison.model_a.results.split,
                "images": len(comparison.model_a.image_indices),
                "metrics": {name: difference._asdict() for name, difference in metrics.items()},
                "ap50_lost": dict(zip("ab", ap_losses, strict=True)),
                "equal_false_positives": equalized_outcome._asdict() if equalized_outcome else None,
                "faces": {
                    name: face_slice._asdict() | {"recall": face_slice.recall._asdict()}
                    for name, face_slice in slices.items()
                },
            }
        markdown = "\n".join(table.to_markdown() for table in tables)
        (staging_directory / "comparison.md").write_text(markdown, encoding="utf-8")
        (staging_directory / "comparison.json").write_text(json.dumps(payload, indent=1) + "\n")
        filenames = sorted(path.name for path in staging_directory.iterdir())
    return markdown, filenames


def _load_result(path: Path) -> RunSummary:
    directory = path.parent if path.name == METRICS_FILENAME else path
    if not is_result_directory(directory):
        raise UserError(
            f"{path} is not one run or evaluation: it has no {METRICS_FILENAME}. Pass a run "
            "directory or the --out of `anyface evaluate`. For a sweep, use `anyface report`."
        )
    return load_run(directory)


def _compare_main_metrics(comparison: Comparison) -> dict[str, MetricDifference]:
    prefix = f"{comparison.model_a.dataset_name}/"
    main_keys = select_main_metrics([comparison.model_a.run])
    names = [key.removeprefix(prefix) for key in main_keys if key.startswith(prefix)]
    differences = {name: comparison.compare_metric(name) for name in (*names, *_EXTRA_METRICS)}
    return {name: difference for name, difference in differences.items() if difference}


def _format_difference(difference: MetricDifference, column: MetricColumn) -> list[str]:
    return [
        column.format_value(difference.a),
        column.format_value(difference.b),
        column.format_value(difference.b - difference.a, signed=True),
        format_interval(difference.interval, column),
    ]


def _build_metric_table(
    comparison: Comparison, metrics: dict[str, MetricDifference]
) -> ReportTable:
    model_a, model_b = comparison.model_a, comparison.model_b
    columns = build_columns(
        [f"{model_a.dataset_name}/{name}" for name in metrics], [model_a.run, model_b.run]
    )
    rows = [
        [column.header, *_format_difference(difference, column)]
        for column, difference in zip(columns, metrics.values(), strict=True)
    ]
    notes = ["Intervals are a paired bootstrap over images, without the randomness of training."]
    if not comparison.covers_all_images:
        notes.append(
            f"A has {len(model_a.results.image_names):,} images and B has "
            f"{len(model_b.results.image_names):,}. All values here are on the shared images."
        )
    title = (
        f"{model_a.dataset_name} ({model_a.results.split}, {len(model_a.image_indices):,} images)"
    )
    return ReportTable(title, ["Metric", "A", "B", *_DIFFERENCE_HEADERS], rows, notes=notes)


def _build_ap_loss_table(
    dataset_name: str, losses_a: dict[str, float], losses_b: dict[str, float]
) -> ReportTable:
    rows = []
    for error_type, loss_a in losses_a.items():
        difference = MetricDifference(loss_a, losses_b[error_type], None)
        rows.append([error_type, *_format_difference(difference, _PERCENT_COLUMN)[:3]])
    return ReportTable(
        f"{dataset_name}: AP50 lost to each type of error (points)",
        ["Error", "A", "B", "B - A"],
        rows,
        notes=["Each row is the gain from correcting that type alone, so rows do not add up."],
    )


def _build_face_table(
    comparison: Comparison,
    slices: dict[str, FaceSlice],
    equalized_outcome: EqualizedOutcome | None,
    grid_note: str,
) -> ReportTable:
    faces_a, faces_b = comparison.model_a.faces, comparison.model_b.faces
    assert faces_a and faces_b
    rows = [
        [
            name.replace("=", ": ").replace("_", " "),
            *(
                f"{count:,}"
                for count in (
                    face_slice.face_count,
                    face_slice.fixed_count,
                    face_slice.broken_count,
                )
            ),
            *_format_difference(face_slice.recall, _PERCENT_COLUMN),
        ]
        for name, face_slice in slices.items()
    ]
    threshold_note = (
        "B detects a fixed face and A does not; a broken face is the reverse. "
        f"At its threshold of {faces_a.display_threshold:g}, A has "
        f"{faces_a.false_positive_counts.sum():,} false positives. At "
        f"{faces_b.display_threshold:g}, B has {faces_b.false_positive_counts.sum():,}."
    )
    notes = [threshold_note]
    if equalized_outcome:
        notes.append(
            f"At {equalized_outcome.threshold:.2f}, where B has no more false positives than A, "
            f"it fixes {equalized_outcome.fixed_count:,} faces and breaks "
            f"{equalized_outcome.broken_count:,}."
        )
    return ReportTable(
        f"{comparison.model_a.dataset_name}: faces that B fixed and broke",
        ["Faces", "Count", "Fixed", "Broken", "Recall A (%)", "Recall B (%)", *_DIFFERENCE_HEADERS],
        rows,
        notes=[*notes, grid_note],
    )


def _write_grids(comparison: Comparison, datasets: Sequence[ShardSet], directory: Path) -> str:
    """Write the grids of fixed and of broken faces, and return a note for the face table."""
    dataset = next(_iter_matching_datasets(comparison, datasets), None)
    if dataset is None:
        return "There are no image grids, because the dataset was not found. Pass it as --shards."
    for outcome, change_sign in (("fixed", 1), ("broken", -1)):
        if tiles := _select_tiles(comparison, change_sign):
            grid = make_box_grid(dataset, comparison.model_a.results.split, tiles)
            save_image(get_plot_path(directory, comparison.model_a.dataset_name, outcome), grid)
    return "The grids show the faces whose score changed most, at most one for each image."


def _iter_matching_datasets(
    comparison: Comparison, datasets: Sequence[ShardSet]
) -> Iterator[ShardSet]:
    both_results = (comparison.model_a.results, comparison.model_b.results)
    checksums = {results.checksum for results in both_results}
    yield from (dataset for dataset in datasets if dataset.checksum in checksums)
    for results in both_results:
        try:
            dataset = ShardSet(results.location) if results.location else None
        except UserError:
            continue
        if dataset and dataset.checksum in checksums:
            yield dataset


def _select_tiles(comparison: Comparison, change_sign: int) -> list[BoxTile]:
    """Return the fixed (`change_sign` 1) or broken (-1) faces with the largest score change."""
    faces_a, faces_b = comparison.model_a.faces, comparison.model_b.faces
    assert faces_a and faces_b
    scores_a, scores_b = np.nan_to_num(faces_a.scores), np.nan_to_num(faces_b.scores)
    indices = np.flatnonzero(faces_b.is_detected.astype(int) - faces_a.is_detected == change_sign)
    indices = indices[np.argsort(change_sign * (scores_a - scores_b)[indices], kind="stable")]
    image_names, image_indices = comparison.image_names, get_image_indices(faces_a.face_counts)
    tiles: dict[str, BoxTile] = {}
    for index in indices:
        name = image_names[image_indices[index]]
        caption = f"A {scores_a[index]:.2f}  B {scores_b[index]:.2f}  {Path(name).stem[-14:]}"
        tiles.setdefault(name, BoxTile(name, int(faces_a.face_indices[index]), caption))
        if len(tiles) == MAX_GRID_FACES:
            break
    return list(tiles.values())
