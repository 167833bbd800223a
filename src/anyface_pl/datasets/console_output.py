"""The dataset summaries that `prepare` and `inspect` print."""

from collections.abc import Mapping
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from anyface_pl.datasets.notes import format_note
from anyface_pl.datasets.path_patterns import SPLITS
from anyface_pl.shards.manifest import Manifest, SplitInfo
from anyface_pl.shards.preparation_log import PreparationLog

type SplitStatistics = dict[str, int | str]
"""One column of the summary table, by row label."""


def print_text(text: str) -> None:
    """Print text without interpreting markup, since `text` may contain user input."""
    Console(soft_wrap=True).print(Text(text))


def get_ordered_splits(manifest: Manifest) -> dict[str, SplitInfo]:
    """Return the manifest's splits in the order train, dev, val, test, others."""
    names = (name for name in (*SPLITS, *manifest.splits) if name in manifest.splits)
    return {name: manifest.splits[name] for name in names}


def get_label_counts(split_info: SplitInfo) -> SplitStatistics:
    """Return the counts of images, faces and labels that the manifest stores for a split."""
    coverage = split_info.coverage
    label_counts: SplitStatistics = {
        "images": split_info.image_count,
        "missing images": split_info.missing_count,
        "faces": coverage.face_count,
        "ignored boxes": coverage.ignored_count,
    }
    for domain, task_counts in sorted(coverage.tasks.items()):
        tasks = sorted(task_counts, key=lambda task: task != "boxes")
        label_counts |= {f"{domain} {task}": task_counts[task] for task in tasks}
    return label_counts | {f"{name} faces": count for name, count in coverage.face_subsets.items()}


def print_statistics(manifest: Manifest, statistics_by_split: dict[str, SplitStatistics]) -> None:
    """Print a title, and a table with one column for each split. All-zero rows are omitted."""
    info = manifest.info
    properties = ["synthetic"] if info.synthetic else []
    if info.crops:
        properties.append("face crops")
    else:
        properties.append("every face is boxed" if info.exhaustive else "not every face is boxed")
    if info.labels.scheme:
        properties.append(f"landmarks: {info.labels.scheme.name}")
    print_text(f"{info.name}: {'; '.join(properties)}")
    table = Table("", box=None, pad_edge=False)
    for split in statistics_by_split:
        table.add_column(split, justify="right")
    columns = statistics_by_split.values()
    for row_label in dict.fromkeys(label for column in columns for label in column):
        values = [column.get(row_label, 0) for column in columns]
        if any(values):
            cells = (value if isinstance(value, str) else f"{value:,}" for value in values)
            table.add_row(Text(row_label), *cells)
    Console().print(table)


def print_notes(notes: Mapping[str, int], first_locations: Mapping[str, str]) -> None:
    """Print a manifest's notes, each with the location of its first occurrence if known."""
    for key, count in sorted(notes.items()):
        print_text(f"  {format_note(key, count, first_locations.get(key))}")


def print_preparation_summary(
    manifest: Manifest, log: PreparationLog, output_directory: Path
) -> None:
    """Print the counts and notes of a dataset that has just been prepared."""
    splits = get_ordered_splits(manifest)
    print_statistics(manifest, {name: get_label_counts(split) for name, split in splits.items()})
    print_notes(manifest.notes, log.first_locations)
    if manifest.info.terms:
        print_text(f"Terms: {manifest.info.terms}")
    print_text(f"Wrote {output_directory}. Run `anyface inspect` to see its labels on the images.")
