"""Streams that these tests serve on loopback."""

import json
import signal
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from anyface_pl.inference import live_streams
from anyface_pl.inference.batch_prediction import OutputOptions, predict_files
from anyface_pl.inference.file_discovery import find_files
from tests.inference.fake_detector import make_patch_predictor
from tests.inference.media_factories import write_video

FRAME_COUNT = 60


@pytest.fixture(autouse=True)
def _disable_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)


@pytest.fixture(scope="module")
def stream_bytes(tmp_path_factory):
    """A Matroska stream with no duration in its header, as a live encoder writes it."""
    path = tmp_path_factory.mktemp("stream") / "a.mkv"
    return write_video(path, range(0, 40 * FRAME_COUNT, 40), codec="mpeg4", live="1").read_bytes()


@contextmanager
def serve_bytes(payload, *, keep_open=False):
    """Serve one TCP connection, and yield its address."""
    is_finished = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send_payload():
            with suppress(OSError), server.accept()[0] as connection:
                connection.sendall(payload)
                if keep_open:
                    is_finished.wait()

        threading.Thread(target=send_payload, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.getsockname()[1]}"
        finally:
            is_finished.set()


def consume_stream_with_delay(url):
    """Read one prediction, and the remaining ones after the reader thread has exited."""
    predictions = make_patch_predictor().stream(url)
    first_prediction = next(predictions)
    for thread in threading.enumerate():
        if thread.name == "stream-reader":
            thread.join()
    return [first_prediction, *predictions]


def test_slow_consumer_skips_to_latest_frame(stream_bytes):
    with serve_bytes(stream_bytes) as address:
        predictions = consume_stream_with_delay(f"tcp://{address}")
    assert len(predictions) <= 2
    assert predictions[-1].source.frame_position == (FRAME_COUNT - 1, pytest.approx(2.36))
    assert len(predictions[-1].faces) == 1
    assert predictions[-1].faces.draw().size == (320, 240)


@pytest.mark.parametrize("protocol", ["tcp", "http"])
def test_recording_with_known_duration_or_size_loses_no_frame(tmp_path, stream_bytes, protocol):
    if protocol == "http":
        payload = (
            b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(stream_bytes) + stream_bytes
        )
    else:
        path = write_video(tmp_path / "a.mkv", range(0, 40 * FRAME_COUNT, 40), codec="mpeg4")
        payload = path.read_bytes()
    with serve_bytes(payload, keep_open=protocol == "http") as address:
        predictions = list(make_patch_predictor().stream(f"{protocol}://{address}"))
    assert [prediction.source.frame_position.frame_index for prediction in predictions] == list(
        range(FRAME_COUNT)
    )


def test_signal_ends_stream_and_saves_outputs_without_credentials(stream_bytes, tmp_path):
    def interrupt_once(prediction):
        nonlocal is_interrupted
        if not is_interrupted:
            is_interrupted = True
            signal.raise_signal(signal.SIGINT)
        return prediction

    is_interrupted = False
    with serve_bytes(stream_bytes * 40, keep_open=True) as address:
        files = find_files([f"tcp://user:secret@{address}?token=secret"], include_streams=True)
        options = OutputOptions(draw=True, track=True)
        with live_streams.stop_streams_on_signal(files):
            prediction_counts = predict_files(
                make_patch_predictor(), files, tmp_path, options, interrupt_once
            )
    assert prediction_counts.image_count >= 1 and not prediction_counts.unreadable_count
    record = json.loads((tmp_path / "predictions.jsonl").read_text().splitlines()[0])
    assert (record["source"], record["faces"][0]["track_id"]) == (f"tcp://{address}", 1)
    assert (tmp_path / "drawn/stream.mp4").stat().st_size


def test_idle_stream_times_out(monkeypatch):
    monkeypatch.setattr(live_streams, "TIMEOUT_SECONDS", 0.2)
    with serve_bytes(b"", keep_open=True) as address:
        (prediction,) = make_patch_predictor().stream(f"tcp://{address}")
    assert address in str(prediction.error)


def test_missing_camera_is_reported():
    (prediction,) = make_patch_predictor().stream("camera:987")
    assert "camera:987" in str(prediction.error)
