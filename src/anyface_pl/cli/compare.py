"""`anyface compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anyface_pl.cli.default_output import use_output_directory


def command(
    path_a: Annotated[
        Path, Argument(metavar="RESULT_A", exists=True, help="The reference run or evaluation.")
    ],
    path_b: Annotated[
        Path,
        Argument(metavar="RESULT_B", exists=True, help="A run or evaluation of the same split."),
    ],
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="By default a new directory, comparison[-N]."),
    ] = None,
    dataset_locations: Annotated[
        list[str] | None,
        Option(
            "--shards",
            metavar="SHARDS",
            help="The prepared dataset for the image grids, if it has moved. Repeatable.",
        ),
    ] = None,
) -> None:
    """Compare B with A: confidence intervals, fixed and broken faces, and error types."""
    from anyface_pl.report.comparison_writer import write_comparison

    with use_output_directory(output_directory, "comparison") as directory:
        markdown, filenames = write_comparison(path_a, path_b, directory, dataset_locations or ())
    print(markdown)
    print(f"Wrote {', '.join(filenames)} in {directory}")
