"""`anyface inspect`: verify and summarize prepared datasets."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    locations: Annotated[
        list[str], Argument(metavar="SHARDS...", help="Prepared datasets, or a directory of them.")
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="The directory for the contact sheets.")
    ] = Path("inspection"),
    split: Annotated[
        str | None, Option("--split", help="Sample images from this split only.")
    ] = None,
    image_count: Annotated[
        int, Option("--pictures", min=0, max=400, help="The number of images on each sheet.")
    ] = 16,
) -> None:
    """Count a dataset's labels, verify its checksums, find leaks, and draw a contact sheet."""
    from anyface_pl.datasets import inspection
    from anyface_pl.datasets.console_output import print_text

    datasets = inspection.open_datasets(locations)
    for dataset in datasets.values():
        inspection.print_dataset_report(dataset)
        if image_count:
            path = inspection.write_contact_sheet(dataset, output_directory, image_count, split)
            print_text(f"Contact sheet: {path}")
        print_text("")
    if leaks := inspection.describe_leaks(datasets):
        print_text("\n".join(leaks))
        print_text("Training excludes train images with a copy in a held-out split of its mixture.")
    else:
        print_text("No image, near-duplicate or source image is in two splits.")
