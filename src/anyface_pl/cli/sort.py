"""`anyface sort`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from anyface_pl.cli import identity_options, options


def command(
    source_path: Annotated[
        Path, Argument(metavar="SOURCE", help="A directory of photos, or one photo.")
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="Receives the five directories.")
    ],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print each photo's target, and write nothing.")
    ] = False,
    gate: identity_options.Gate = None,
    model: options.Model = None,
    threshold: options.Threshold = None,
    size: options.Size = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Copy photos into real/, cartoon/, animal/, mixed/ and no-face/. Nothing is overwritten."""
    from anyface_pl.identity.gate import GatedDetector
    from anyface_pl.identity.photo_sorting import CATEGORIES, sort_photos

    detector = GatedDetector(
        model, gate, trust=trust or (), device=device, threshold=threshold, size=size
    )
    category_counts: Counter[str | None] = Counter()
    existing_count = 0
    for photo in sort_photos(detector, source_path, output_directory, dry_run=dry_run):
        category_counts[photo.category] += 1
        existing_count += photo.is_already_sorted
        if dry_run and photo.target_path:
            typer.echo(typer.format_filename(f"{photo.path} -> {photo.target_path}"))
    unreadable_count = category_counts.pop(None, 0)
    print(", ".join(f"{category}: {category_counts[category]}" for category in CATEGORIES))
    print(
        f"{'To copy' if dry_run else 'Copied'}: {category_counts.total() - existing_count}. "
        f"Already in {output_directory}: {existing_count}."
    )
    if unreadable_count:
        print(f"Unreadable files, which were skipped: {unreadable_count}.")
        raise typer.Exit(1)
