"""`anyface report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ResultDirectories = Annotated[
    list[Path],
    Argument(
        metavar="RUNS...",
        exists=True,
        file_okay=False,
        help="Run directories, evaluation directories, or directories that contain them.",
    ),
]


def command(
    input_directories: ResultDirectories,
    baseline: Annotated[
        str | None,
        Option("--baseline", help="The row to subtract from the others, such as model=anyface_n."),
    ] = None,
    metric_patterns: Annotated[
        list[str] | None,
        Option(
            "--metric", help="A key of metrics.json, or a pattern such as 'wider/ap_*'. Repeatable."
        ),
    ] = None,
    cost_key: Annotated[
        str, Option("--cost", help="The plot's x axis; also cost/parameters or cost/latency_ms.")
    ] = "cost/macs",
    include_images: Annotated[
        bool, Option("--images", help="Embed sample predictions, which show faces, in report.html.")
    ] = False,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="By default the first of RUNS.")
    ] = None,
) -> None:
    """Compare runs and evaluations as Markdown, LaTeX, CSV, HTML and plots. Needs no network."""
    from anyface_pl.report.writer import write_report

    output_directory = output_directory or input_directories[0]
    markdown, filenames = write_report(
        input_directories,
        output_directory,
        metric_patterns=metric_patterns or (),
        baseline=baseline,
        cost_key=cost_key,
        include_images=include_images,
    )
    print(markdown)
    print(f"Wrote {', '.join(filenames)} in {output_directory}")
