import av
import numpy as np
import pytest

from anyface_pl.inference.batch_prediction import OutputOptions, predict_files
from anyface_pl.inference.file_discovery import find_files, iter_image_sources
from anyface_pl.inference.writers.video_writer import VideoWriter
from tests.inference.fake_detector import make_patch_predictor
from tests.inference.media_factories import MEDIA_DIRECTORY, TIMES_MS, get_patch_box, write_video


def predict_paths(*paths):
    return list(make_patch_predictor().stream(iter_image_sources(find_files(paths))))


@pytest.mark.parametrize(
    ("filename", "video_options"),
    [
        *[
            ("a.mp4", {"quarter_turns": turn_count, "flip": flip})
            for turn_count in range(4)
            for flip in (0, 1)
        ],
        ("a.MOV", {"pixel_aspect_ratio": 2}),
        ("a: b.mkv", {}),
        ("a.ts", {}),
        ("a.flv", {}),
    ],
)
def test_frames_have_display_orientation_and_timestamps(tmp_path, filename, video_options):
    write_video(tmp_path / filename, **video_options)
    predictions = predict_paths(tmp_path)
    positions = [prediction.source.frame_position for prediction in predictions]
    assert positions == [(index, time_ms / 1000) for index, time_ms in enumerate(TIMES_MS)]
    assert {(prediction.width, prediction.height) for prediction in predictions} == {(320, 240)}
    boxes = np.concatenate([prediction.faces.boxes for prediction in predictions])
    np.testing.assert_allclose(
        boxes, [get_patch_box(index) for index in range(len(TIMES_MS))], atol=3
    )


def test_result_releases_its_frame_and_can_decode_it_again(tmp_path):
    detections = list(make_patch_predictor().predict(write_video(tmp_path / "a.mp4")))
    assert all(faces.image_source.decoded_frame is None for faces in detections)
    for faces in detections[::3]:
        assert make_patch_predictor().predict(faces.image_source()).to_dicts() == faces.to_dicts()


def test_edit_list_before_first_keyframe_is_not_truncation():
    sources = list(
        iter_image_sources(find_files([MEDIA_DIRECTORY / "trimmed_before_keyframe.mp4"]))
    )
    timestamps = [source.frame_position.timestamp for source in sources]
    assert len(timestamps) == 58 and timestamps[0] == 0 and timestamps == sorted(timestamps)
    for source in sources[::19]:
        np.testing.assert_array_equal(source.release_frame()(), source())


@pytest.mark.parametrize("track", [False, True])
def test_drawn_video_has_display_orientation_and_same_timestamps(tmp_path, track):
    paths = write_video(tmp_path / "a.mov", quarter_turns=1), tmp_path / "b.mp4"
    write_video(paths[1], TIMES_MS[:3])
    options = OutputOptions(draw=True, crop_size=32, track=track)
    predict_files(make_patch_predictor(), find_files(paths), tmp_path / "out", options)
    for filename, times_ms in (("a.mp4", TIMES_MS), ("b.mp4", TIMES_MS[:3])):
        with av.open(str(tmp_path / "out/drawn" / filename)) as container:
            frames = list(container.decode(video=0))
        assert [round(frame.time * 1000) for frame in frames] == times_ms
        assert {(frame.width, frame.height, frame.rotation) for frame in frames} == {(320, 240, 0)}
        assert frames[0].to_ndarray(format="rgb24")[60, 20, 1] > 120
        assert frames[2].to_ndarray(format="rgb24")[40, 95, 0] > 200
    assert len(list((tmp_path / "out/crops/a.frames").iterdir())) == len(TIMES_MS)


@pytest.mark.parametrize("filename", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_video_yields_its_frames_and_then_an_error(tmp_path, filename):
    options = {"movflags": "faststart"} if filename == "a.mp4" else {}
    path = write_video(tmp_path / filename, range(0, 4000, 40), codec="mpeg4", **options)
    assert not any(prediction.error for prediction in predict_paths(path))
    # Half of this AVI file is its index.
    path.write_bytes(path.read_bytes()[: path.stat().st_size // (4 if filename == "a.avi" else 2)])
    *frames, last_prediction = predict_paths(path)
    assert 0 < len(frames) < 100
    assert filename in str(last_prediction.error)


def test_invalid_video_does_not_stop_next_file(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    write_video(tmp_path / "b.mp4")
    failed_prediction, *frames = predict_paths(tmp_path)
    assert "a.mp4 cannot be read as a video" in str(failed_prediction.error)
    assert len(frames) == len(TIMES_MS)


def test_non_utf8_tag_is_tolerated(tmp_path):
    path = write_video(tmp_path / "a.mkv")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert [len(prediction.faces) for prediction in predict_paths(path)] == [1] * len(TIMES_MS)


@pytest.mark.parametrize(("colorspace", "tag"), [("ITU601", 5), ("ITU709", 1)])
def test_colors_are_preserved_by_decoding_and_encoding(tmp_path, colorspace, tag):
    color = (30, 200, 90)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264")
        codec = stream.codec_context
        codec.width, codec.height, codec.colorspace = 64, 48, tag
        frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), color, np.uint8), "rgb24")
        container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace=colorspace)))
        container.mux(stream.encode())
    decoded_image = predict_paths(tmp_path / "a.mp4")[0].source()
    with VideoWriter(tmp_path / "odd.mp4", 63, 47) as writer:
        writer.write(decoded_image[1:, 1:], 0)
    for image in (decoded_image, predict_paths(tmp_path / "odd.mp4")[0].source()):
        np.testing.assert_allclose(image[20, 20], color, atol=6)
