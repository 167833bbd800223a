"""Reading files from a local directory or an fsspec URL, with retries."""

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from anyface_pl.core.errors import UserError

RETRY_DELAYS = (0.1, 0.5, 2.0, 8.0)
"""Seconds to wait before each retry of a remote request."""


@functools.cache
def _resolve_url(url: str, process_id: int) -> tuple[AbstractFileSystem, str]:
    """Return the file system and path of `url`, once per process.

    The cache must never evict. It retains the parent's file systems in a forked worker, where
    their finalizers would remove the parent's keep-alive sockets from the epoll instance that both
    processes share. The parent's next HTTP request would then hang.
    """
    return url_to_fs(url)


@dataclass(frozen=True)
class ShardStorage:
    """The files under `location`. Instances store no connection, so they are fork-safe.

    They can also be pickled.
    """

    location: str

    def get_path(self, name: str) -> str:
        """Return the path or URL of the file `name`."""
        return f"{self.location.rstrip('/')}/{name}"

    def read_bytes(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return the entire file `name`, or exactly its byte range from `start` to `end`."""

        def request_bytes(filesystem: AbstractFileSystem, path: str) -> bytes:
            content: bytes = filesystem.cat_file(path, start=start, end=end)
            if start is None or end is None or len(content) == end - start:
                return content
            raise OSError(
                f"requested {end - start} bytes at offset {start}, received {len(content)}"
            )

        return self._request_with_retries(name, request_bytes)

    def get_size(self, name: str) -> int | None:
        """Return the size of the file `name` in bytes, or None if the server does not report it."""

        def request_size(filesystem: AbstractFileSystem, path: str) -> int | None:
            try:
                return filesystem.size(path)
            except FileNotFoundError as error:
                # Over HTTP, fsspec reports every failure as FileNotFoundError.
                if "http" in filesystem.protocol and getattr(error.__cause__, "status", 0) != 404:
                    raise OSError(str(error.__cause__)) from None
                raise

        return self._request_with_retries(name, request_size)

    def _request_with_retries[T](
        self, name: str, request: Callable[[AbstractFileSystem, str], T]
    ) -> T:
        is_remote = "://" in self.location
        # A relative path is resolved before the cache, because the working directory can change.
        url = self.get_path(name)
        url = url if is_remote else str(Path(url).expanduser().absolute())
        try:
            filesystem, path = _resolve_url(url, os.getpid())
        except (ImportError, ValueError) as error:
            raise UserError(f"Cannot open {self.location}: {error}.") from None
        for delay in (*(RETRY_DELAYS if is_remote else ()), None):
            try:
                return request(filesystem, path)
            except FileNotFoundError, NotADirectoryError:
                raise
            except Exception as error:  # each fsspec backend raises different exception types
                last_error = str(error) or repr(error)
            if delay is not None:
                time.sleep(delay)
        message = f"Cannot read {self.get_path(name)}: {last_error.rstrip('.')}."
        if is_remote:
            message += (
                " If the server is unreliable or does not support range requests, copy the "
                "dataset to each node with data.stage=DIRECTORY."
            )
        raise UserError(message)
