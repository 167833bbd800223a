"""The progress bar of every command: on stderr, and only when stderr is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager

type ProgressCallback = Callable[[str, int | None], None]
"""Called once for each item, with the stage's description and its item count, if known."""


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Display a bar and yield its progress callback. A new description resets the bar."""
    if not sys.stderr.isatty():
        yield lambda description, total: None
        return

    # Rich is slow to import, and is not needed in batch jobs.
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),  # Otherwise piped results would go to stderr.
    ) as progress_bar:
        task_id = progress_bar.add_task("Starting", total=None)
        current_description = None

        def advance_progress(description: str, total: int | None) -> None:
            nonlocal task_id, current_description
            if description != current_description:
                progress_bar.remove_task(task_id)
                task_id = progress_bar.add_task(description, total=total)
                current_description = description
            progress_bar.advance(task_id)

        yield advance_progress


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Yield `items` while displaying a bar. `total` defaults to their length, if they have one."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    if total == 1:
        yield from items
        return
    with show_progress() as advance_progress:
        for item in items:
            advance_progress(description, total)
            yield item
