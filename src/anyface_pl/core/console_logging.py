"""Console output of the `anyface_pl` logger, for the command line and its subprocesses."""

import logging
import sys
from typing import override


class _ConsoleHandler(logging.Handler):
    """Writes INFO to stdout and higher levels to stderr."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        # The stream is looked up for each record, because progress bars and tests replace it.
        stream = sys.stdout if record.levelno <= logging.INFO else sys.stderr
        try:
            print(self.format(record), file=stream, flush=True)
        except OSError:
            self.handleError(record)


_CONSOLE_HANDLER = _ConsoleHandler()


def configure_console_logging() -> None:
    """Print the package's messages of level INFO and higher. Repeated calls have no effect."""
    package_logger = logging.getLogger("anyface_pl")
    package_logger.setLevel(logging.INFO)
    package_logger.addHandler(_CONSOLE_HANDLER)
