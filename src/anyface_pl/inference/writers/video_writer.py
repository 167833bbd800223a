"""Encoding RGB frames as H.264, each at its own timestamp."""

from pathlib import Path
from types import TracebackType

import av
import numpy as np
from av.video.reformatter import Colorspace

from anyface_pl.core.errors import UserError
from anyface_pl.inference.video import DEFAULT_TIME_BASE

MAX_FRAME_EDGE = 16_384
"""The largest width or height that x264 encodes."""


class VideoWriter:
    """Writes a video file with no metadata. As a context manager, it closes the file on exit.

    Args:
        path: the file, whose suffix selects the container.
        width: the frame width. An odd width or height is padded by one pixel.
        height: the frame height.
        crf: x264's constant rate factor; lower is better quality.

    Attributes:
        container: the output container. Add any audio streams before the first frame.
        stream: its video stream.
    """

    def __init__(self, path: Path, width: int, height: int, *, crf: int = 23) -> None:
        if max(width, height) > MAX_FRAME_EDGE:
            raise UserError(
                f"{path.name} would have frames of {width}x{height}, and the H.264 encoder's "
                f"limit is {MAX_FRAME_EDGE:,} pixels an edge. Downscale the video."
            )
        self.container = av.open(str(path.absolute()), "w")
        options = {"preset": "veryfast", "crf": str(crf)}
        self.stream = self.container.add_stream("libx264", options=options)
        codec = self.stream.codec_context
        codec.width, codec.height = width + width % 2, height + height % 2
        codec.time_base = self.stream.time_base = DEFAULT_TIME_BASE
        # Without this tag, players would assume another matrix than the one that encodes RGB here.
        codec.colorspace = Colorspace.ITU601
        self._last_pts = -1
        self._durations: dict[int, int] = {}

    def write(self, image: np.ndarray, timestamp: float, duration: float = 0) -> None:
        """Encode an (H, W, 3) uint8 RGB frame. Times are in seconds; duration 0 is unknown."""
        height, width = image.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 chroma subsampling needs even dimensions.
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        self._last_pts = max(round(timestamp / DEFAULT_TIME_BASE), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, DEFAULT_TIME_BASE
        self._durations[self._last_pts] = round(duration / DEFAULT_TIME_BASE)
        self._mux_packets(self.stream.encode(frame))

    def close(self) -> None:
        """Flush the encoder and finish the file."""
        with self.container:
            self._mux_packets(self.stream.encode())

    def _mux_packets(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            # The container needs the last frame's duration, which the encoder does not propagate.
            packet.duration = self._durations.pop(packet.pts or 0, 0) or packet.duration
            self.container.mux(packet)

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(
        self,
        exception_type: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()
