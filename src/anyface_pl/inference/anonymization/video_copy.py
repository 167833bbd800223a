"""Re-encoding a video with edited frames, preserving its audio, timestamps and rotation."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import flip_and_rotate
from anyface_pl.inference.image_sources import FileSource
from anyface_pl.inference.video import decode_frames, get_display_transform, open_video
from anyface_pl.inference.writers.video_writer import VideoWriter

_CRF = 20
_H264_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv")
_MP4_AUDIO_CODECS = {"aac", "mp3", "ac3", "eac3", "opus"}


def choose_output_suffix(file: FileSource) -> str:
    """Return the suffix of `file` if it supports H.264, or else one that supports its audio."""
    if file.path.suffix.lower() in _H264_SUFFIXES:
        return file.path.suffix
    with suppress(UserError), open_video(file.path, file.name) as (container, _):
        codecs = {
            stream.codec_context.codec.canonical_name for stream in _list_audio_streams(container)
        }
        if not codecs <= _MP4_AUDIO_CODECS:
            return ".mkv"
    return ".mp4"


def copy_video(
    file: FileSource, output_path: Path, edit_frame: Callable[[np.ndarray], None]
) -> None:
    """Write `file` as H.264 with its audio packets unchanged, and no other stream or metadata.

    Args:
        file: the input video.
        output_path: the file to write. It is incomplete after an exception.
        edit_frame: modifies each (H, W, 3) RGB frame in place, in display orientation.
    """
    with ExitStack() as stack:
        container, stream = stack.enter_context(open_video(file.path, file.name))
        audio_container, _ = stack.enter_context(open_video(file.path, file.name))
        # The earliest stream starts at time 0, and the others retain their offsets from it.
        origin_seconds = max(container.start_time or 0, 0) / av.time_base
        writer = None
        try:
            for source in decode_frames(container, stream, file.name, file.path):
                frame = source.decoded_frame
                assert frame is not None
                image = source()
                edit_frame(image)
                if writer is None:
                    flip, quarter_turns = get_display_transform(frame)
                # A flip followed by a rotation is its own inverse.
                image = flip_and_rotate(image, flip, quarter_turns if flip else -quarter_turns % 4)
                if writer is None:
                    origin_seconds = min(origin_seconds, source.start_time)
                    writer = VideoWriter(output_path, image.shape[1], image.shape[0], crf=_CRF)
                    stack.enter_context(writer)
                    if flip or quarter_turns:
                        degrees = 90 * (-quarter_turns % 4 if flip else quarter_turns)
                        writer.stream.set_display_rotation(degrees, hflip=flip)
                    audio_copier = _AudioCopier(audio_container, writer.container, origin_seconds)
                timestamp = source.start_time + source.position.timestamp - origin_seconds
                writer.write(image, timestamp, float(frame.duration * (stream.time_base or 0)))
                audio_copier.copy_until(timestamp)
            audio_copier.copy_until(np.inf)
        except OSError as error:  # Otherwise `open_video` would report a full disk as bad input.
            raise OSError(error.errno, error.strerror, error.filename) from None
        except ValueError as error:  # A muxer rejects a codec or a packet.
            raise UserError(
                f"{file.name} cannot be re-encoded as {output_path.suffix} ({error}). Convert it "
                "to MP4 with AAC audio first."
            ) from None


def _list_audio_streams(container: InputContainer) -> list[av.AudioStream]:
    return [stream for stream in container.streams.audio if stream.codec_context is not None]


class _AudioCopier:
    """Interleaves audio packets with the video, so that the muxer need not buffer them."""

    def __init__(self, source: InputContainer, output: OutputContainer, origin: float) -> None:
        streams = _list_audio_streams(source)
        self._output = output
        self._output_streams = {
            stream.index: output.add_stream_from_template(stream) for stream in streams
        }
        self._packets = source.demux(tuple(streams)) if streams else iter(())
        self._origin = Fraction(origin)
        self._timestamp = -np.inf

    def copy_until(self, timestamp: float) -> None:
        """Copy the packets up to the first one after `timestamp`, in seconds of the output."""
        while self._timestamp <= timestamp and (packet := next(self._packets, None)) is not None:
            if packet.stream is None or packet.dts is None or not packet.size:
                continue
            offset = round(self._origin / packet.time_base)
            packet.pts = (packet.dts if packet.pts is None else packet.pts) - offset
            packet.dts -= offset
            self._timestamp = float(packet.dts * packet.time_base)
            packet.stream = self._output_streams[packet.stream.index]
            self._output.mux(packet)
