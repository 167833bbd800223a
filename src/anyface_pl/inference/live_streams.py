"""Cameras and network streams. Frames are dropped when the consumer is slower than the source."""

import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import override
from urllib.parse import urlsplit

from anyface_pl.core.errors import UserError
from anyface_pl.inference.image_sources import FileSource, ImageSource, UnreadableSource
from anyface_pl.inference.video import decode_frames, open_video

TIMEOUT_SECONDS = 10.0
# Without "file", a remote playlist cannot reference local files.
_NETWORK_PROTOCOLS = "http,https,tcp,tls,udp,rtp,srtp,rtsp,rtsps,rtmp,rtmps,srt,crypto,httpproxy"


class StreamSource(FileSource):
    """A camera (`camera:N` or `/dev/videoN`) or a stream URL.

    Attributes:
        name: the address without credentials or a query string, since it is written to outputs.
    """

    def __init__(self, address: str) -> None:
        self._location = address
        self._container_format = None
        if "://" in address:
            try:
                url = urlsplit(address)
            except ValueError as error:
                raise UserError(f"The stream URL is invalid ({error}).") from None
            address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        elif sys.platform == "darwin":
            self._location, self._container_format = address.removeprefix("camera:"), "avfoundation"
        else:
            self._location, self._container_format = (
                address.replace("camera:", "/dev/video"),
                "v4l2",
            )
        super().__init__(address)
        self._buffer = _FrameBuffer()

    @property
    @override
    def is_video(self) -> bool:
        return True

    @property
    @override
    def is_live(self) -> bool:
        return True

    def iter_frames(self) -> Iterator[ImageSource]:
        """Yield the most recent frame each time, until the stream ends or the iterator closes.

        No frame is dropped from a URL with a known size or duration, which is a recording.
        """
        threading.Thread(target=self._read_frames, name="stream-reader", daemon=True).start()
        try:
            while (source := self._buffer.get()) is not None:
                yield source
        finally:
            self.stop()

    def stop(self) -> None:
        """End the stream after the pending frame. Safe to call from a signal handler."""
        self._buffer.close()

    def _read_frames(self) -> None:
        buffer = self._buffer
        try:
            with open_video(
                self._location,
                self.name,
                protocols=_NETWORK_PROTOCOLS,
                container_format=self._container_format,
                timeout=TIMEOUT_SECONDS,
            ) as (container, stream):
                is_recording = max(container.duration or 0, container.size or 0) > 0
                for source in decode_frames(container, stream, self.name, path=None):
                    if not buffer.put(source, drop_pending=not is_recording):
                        break
        except Exception as error:  # Otherwise the consumer would treat the error as end of stream.
            message = str(error) if isinstance(error, UserError) else f"{self.name}: {error}."
            buffer.put(UnreadableSource(self.name, message), drop_pending=False)
        finally:
            buffer.close()


@contextmanager
def stop_streams_on_signal(files: Sequence[FileSource]) -> Iterator[None]:
    """Make Ctrl-C and SIGTERM end the streams among `files`, so that their results are saved."""

    def stop_streams(*_: object) -> None:
        restore_handlers()  # A second signal aborts the run.
        for file in files:
            if isinstance(file, StreamSource):
                file.stop()

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    previous_handlers = {
        signal_number: signal.signal(signal_number, stop_streams)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        restore_handlers()


class _FrameBuffer:
    """A queue of one frame between the reader thread and the consumer."""

    def __init__(self) -> None:
        self._pending: deque[ImageSource] = deque(maxlen=1)
        self._is_closed = False
        self._condition = threading.Condition()

    def put(self, source: ImageSource, *, drop_pending: bool) -> bool:
        """Replace the pending frame, or block until it is consumed. Return False once closed."""
        with self._condition:
            self._condition.wait_for(lambda: drop_pending or self._is_closed or not self._pending)
            if not self._is_closed:
                self._pending.append(source)
            self._condition.notify_all()
            return not self._is_closed

    def get(self) -> ImageSource | None:
        """Wait for a frame. Return None when the buffer is closed and empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._pending or self._is_closed)
            self._condition.notify_all()
            return self._pending.popleft() if self._pending else None

    def close(self) -> None:
        """Close the buffer, and unblock the reader and the consumer."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
