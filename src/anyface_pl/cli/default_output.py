"""The output directory of a command whose `--out` is optional."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def use_output_directory(output_directory: Path | None, default_name: str) -> Iterator[Path]:
    """Yield `output_directory`, or else a new `default_name[-N]` that is removed on an error."""
    if output_directory:
        yield output_directory
        return
    from anyface_pl.inference.batch_prediction import create_numbered_directory

    directory = create_numbered_directory(default_name)
    try:
        yield directory
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
