"""Test media: generated videos, and a crop of NASA's public-domain portrait of Eileen Collins."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.inference.fake_detector import draw_patch_image

MEDIA_DIRECTORY = Path(__file__).parents[1] / "fixtures/media"
PORTRAIT_PATH = MEDIA_DIRECTORY / "astronaut.jpg"
PORTRAIT_BOX = np.array([[82, 60, 176, 178]])
TIMES_MS = [0, 40, 80, 200, 210, 500, 540, 1000]


def get_patch_box(frame_index):
    return [20 + frame_index % 20 * 10, 30, 80 + frame_index % 20 * 10, 100]


def write_video(
    path,
    times_ms=TIMES_MS,
    *,
    frames=None,
    quarter_turns=0,
    flip=False,
    pixel_aspect_ratio=1,
    codec="libx264",
    audio_codec=None,
    **container_options,
):
    """Write `frames`, by default a moving patch, with a display transform that restores them."""
    frames = frames or [draw_patch_image(boxes=[get_patch_box(i)]) for i in range(len(times_ms))]
    with av.open(str(path), "w", options=container_options) as container:
        container.metadata["location"] = "+51.0900+071.4000/"
        stream = container.add_stream(codec)
        stream.codec_context.time_base = Fraction(1, 1000)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect_ratio)
        stream.set_display_rotation(90 * quarter_turns, hflip=flip)
        audio_stream = audio_codec and container.add_stream(audio_codec, 48_000, layout="mono")
        for index, (image, time_ms) in enumerate(zip(frames, times_ms, strict=True)):
            image = image[:, :: -pixel_aspect_ratio if flip else pixel_aspect_ratio]
            frame = av.VideoFrame.from_ndarray(np.rot90(image, -quarter_turns).copy(), "rgb24")
            if index == 0:
                stream.codec_context.width, stream.codec_context.height = frame.width, frame.height
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_stream:
            tone = (8000 * np.sin(np.arange(48 * times_ms[-1]) / 20)).astype(np.int16)
            audio_frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
            audio_frame.sample_rate, audio_frame.pts = 48_000, 0
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode()])
    return path
