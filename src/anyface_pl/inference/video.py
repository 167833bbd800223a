"""Decoding video files into frames in display orientation, with their timestamps."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import override

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from anyface_pl.core import image_io
from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import ScaleFunction
from anyface_pl.inference.image_sources import (
    FileSource,
    FramePosition,
    ImageSource,
    UnreadableSource,
)

DEFAULT_TIME_BASE = Fraction(1, 90_000)
_DEFAULT_FRAME_RATE = 25
_DURATION_TOLERANCE_SECONDS = 0.5
_thread_state = threading.local()


@dataclass(frozen=True)
class VideoFrameSource(ImageSource):
    """One frame of a video file or stream.

    Attributes:
        name: the video's name.
        path: the file, or None for a stream, whose frames cannot be decoded again.
        position: the frame's index and timestamp.
        start_time: the container's time at timestamp 0, in seconds.
        pixel_aspect_ratio: the displayed width of a stored pixel divided by its height.
        decoded_frame: None if it has been released; `read` then seeks in the file.
    """

    name: str
    path: Path | None
    position: FramePosition
    start_time: float
    pixel_aspect_ratio: float
    decoded_frame: av.VideoFrame | None

    @property
    @override
    def frame_position(self) -> FramePosition:
        return self.position

    @property
    @override
    def is_live(self) -> bool:
        return self.path is None

    @override
    def release_frame(self) -> VideoFrameSource:
        return self if self.is_live else replace(self, decoded_frame=None)

    @override
    def read(self, get_scale: ScaleFunction) -> tuple[np.ndarray, int, int]:
        frame = self.decoded_frame or self._seek_frame()
        stored_width, stored_height = round(frame.width * self.pixel_aspect_ratio), frame.height
        image_io.check_image_size(stored_width, stored_height, self.name)
        flip, quarter_turns = get_display_transform(frame)
        width, height = stored_width, stored_height
        if quarter_turns % 2:
            width, height = height, width
        reduction_factor = image_io.get_reduction_factor(get_scale(width, height))
        # A reformatter is expensive to initialize, and is not thread-safe.
        if not hasattr(_thread_state, "reformatter"):
            _thread_state.reformatter = VideoReformatter()
        reduced_width, reduced_height = (
            -(-stored_width // reduction_factor),
            -(-stored_height // reduction_factor),
        )
        rgb_frame = _thread_state.reformatter.reformat(
            frame, reduced_width, reduced_height, "rgb24", interpolation="AREA"
        )
        return image_io.flip_and_rotate(rgb_frame.to_ndarray(), flip, quarter_turns), width, height

    def _seek_frame(self) -> av.VideoFrame:
        assert self.path is not None
        timestamp = self.position.timestamp
        # Some containers seek inexactly or not at all, so the second attempt does not seek.
        for seek_time in (self.start_time + timestamp, None):
            with open_video(self.path, self.name) as (container, stream):
                if seek_time:
                    with suppress(av.FFmpegError):
                        offset = int(seek_time / (stream.time_base or DEFAULT_TIME_BASE))
                        container.seek(offset, stream=stream)
                for source in decode_frames(
                    container, stream, self.name, self.path, self.start_time
                ):
                    if source.position.timestamp == timestamp and source.decoded_frame:
                        return source.decoded_frame
                    if source.position.timestamp > timestamp:
                        break
        raise UserError(f"{self.name} has changed: it has no frame at {timestamp:.3f} s.")


def iter_frames(file: FileSource) -> Iterator[ImageSource]:
    """Yield a video's frames in order, then an `UnreadableSource` if it is corrupt or truncated."""
    try:
        with open_video(file.path, file.name) as (container, stream):
            yield from decode_frames(container, stream, file.name, file.path)
    except UserError as error:
        yield UnreadableSource(file.name, str(error))


def read_frame_count(file: FileSource) -> int:
    """Return the frame count in a video's header, or 0 if it has none."""
    with suppress(UserError), open_video(file.path, file.name) as (_, stream):
        return stream.frames
    return 0


@contextmanager
def open_video(
    location: Path | str,
    name: str,
    *,
    protocols: str = "file",
    container_format: str | None = None,
    timeout: float | None = None,
) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open a container, and convert FFmpeg's errors within the block to `UserError`.

    Args:
        location: a path, URL or device.
        name: its name for messages.
        protocols: the FFmpeg protocols that may be used. The default stops a playlist that is
            named like a video from fetching the URLs that it lists.
        container_format: the demuxer, if it cannot be detected.
        timeout: the read timeout, in seconds.

    Yields:
        The container and its main video stream.
    """
    options = {"protocol_whitelist": protocols}
    try:
        with av.open(
            str(location), "r", container_format, container_options=options, timeout=timeout
        ) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise UserError(f"{name} has no video stream that can be decoded.")
            width, height = stream.codec_context.width, stream.codec_context.height
            if width * height:
                image_io.check_image_size(width, height, name)
            yield container, stream
    except av.ExitError:
        raise UserError(f"{name} sent no data for {timeout} s. Check the source.") from None
    except av.FFmpegError as error:
        raise UserError(f"{name} cannot be read as a video ({error.strerror}).") from None


def decode_frames(
    container: InputContainer,
    stream: av.VideoStream,
    name: str,
    path: Path | None,
    start_time: float | None = None,
) -> Iterator[VideoFrameSource]:
    """Decode from the container's current position.

    Args:
        container: from `open_video`.
        stream: from `open_video`.
        name: the video's name.
        path: its file, or None for a stream.
        start_time: the container's time at timestamp 0, if the container has been seeked.

    Raises:
        UserError: the frames end before the duration in the header.
    """
    # Frame threading delays each frame by one for every thread.
    stream.codec_context.thread_type = "AUTO" if path else "SLICE"
    time_base = stream.time_base or DEFAULT_TIME_BASE
    frame_period = 1 / float(stream.guessed_rate or _DEFAULT_FRAME_RATE)
    pixel_aspect_ratio = float(stream.sample_aspect_ratio or 1)
    start_pts = None if start_time is None else round(start_time / time_base)
    frame_count = packet_count = 0
    end_time = 0.0
    # AVI stores no presentation times, and FFmpeg's substitutes are in decoding order. A frame's
    # dts is that of the packet that made the decoder emit it, so it increases in display order.
    uses_dts = container.format.name == "avi"
    next_pts: int | None = None
    for packet in container.demux(stream):
        packet_count += packet.size > 0 and not packet.is_corrupt
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if path:
                raise
            continue  # A network stream recovers from a lost packet at its next keyframe.
        for frame in frames:
            if uses_dts:
                # The frames that are flushed at the end have no dts.
                known_times = (frame.dts, next_pts, frame.pts, 0)
                frame.pts = display_pts = next(pts for pts in known_times if pts is not None)
                next_pts = display_pts + max(round(frame_period / time_base), 1)
                start_pts = display_pts if start_pts is None else start_pts
            if start_pts is None:
                # An edit list can put the first frame before the stream's declared start.
                known_starts = [pts for pts in (stream.start_time, frame.pts) if pts is not None]
                start_pts = min(known_starts, default=0)
            timestamp = frame_count * frame_period
            if frame.pts is not None:
                timestamp = float((frame.pts - start_pts) * time_base)
            end_time = timestamp + (float(frame.duration * time_base) or frame_period)
            position = FramePosition(frame_count, timestamp)
            yield VideoFrameSource(
                name, path, position, float(start_pts * time_base), pixel_aspect_ratio, frame
            )
            frame_count += 1
    duration = _read_declared_duration(container, stream)
    ends_early = end_time < duration - max(_DURATION_TOLERANCE_SECONDS, 2 * frame_period)
    has_all_packets = 0 < stream.frames <= packet_count
    if not frame_count or (ends_early and not has_all_packets):
        raise UserError(
            f"{name} is truncated: its frames end at {end_time:.1f} s of {duration:.1f} s."
        )


def _read_declared_duration(container: InputContainer, stream: av.VideoStream) -> float:
    """Return the duration in seconds from the header, which a truncated file still has."""
    time_base = stream.time_base or DEFAULT_TIME_BASE
    if container.format.name == "avi":
        return float(stream.frames * time_base)
    # Matroska and WebM store the end time in a tag.
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, match.groups())
        return 3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * time_base)
    return float((stream.duration or 0) * time_base)


def get_display_transform(frame: av.VideoFrame) -> tuple[bool, int]:
    """Return the horizontal flip, then the counterclockwise quarter turns, of `frame`."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False, 0
    (a, b), (c, d) = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].astype(float)
    return bool(a * d < b * c), round(np.arctan2(c, d) / (np.pi / 2)) % 4
