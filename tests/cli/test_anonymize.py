from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from anyface_pl import Faces, load
from anyface_pl.inference import model_loader
from anyface_pl.inference.anonymization.regions import HOLD_FRAMES, fill_track_gaps, select_boxes
from anyface_pl.inference.anonymization.runner import Anonymizer
from anyface_pl.inference.file_discovery import find_files, iter_image_sources
from anyface_pl.inference.image_sources import BytesSource
from anyface_pl.inference.prediction import Prediction
from tests.inference.fake_detector import draw_patch_image, make_patch_predictor
from tests.inference.media_factories import PORTRAIT_PATH, TIMES_MS, write_video


@pytest.fixture(autouse=True)
def _change_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def patch_model(monkeypatch):
    def load_patch_predictor(model, trust, device, **settings):
        return make_patch_predictor(**settings)

    monkeypatch.setattr(model_loader, "load", load_patch_predictor)


def list_outputs():
    paths = (path.relative_to("out") for path in Path("out").rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in paths if path.parts[0] != ".anyface")


def read_frames(path):
    return [source() for source in iter_image_sources(find_files([path]))]


def read_audio(path):
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(audio=0) if packet.size]
        return [bytes(packet) for packet in packets], float(packets[5].pts * packets[5].time_base)


@pytest.mark.parametrize("method", ["blur", "pixelate", "solid"])
def test_real_face_is_smoothed_and_background_is_unchanged(anyface, method):
    image = np.full((300, 500, 3), 150, np.uint8)
    image[:256, :256] = Image.open(PORTRAIT_PATH)
    Image.fromarray(image).save("a.png")
    assert anyface("anonymize", "a.png", "--out", "out", "--method", method)[0] == 0
    output = np.array(Image.open("out/a.png"))
    np.testing.assert_array_equal(output[:, 400:], image[:, 400:])
    eyes_and_mouth = np.s_[90:150, 95:160]
    input_gradients, output_gradients = (
        np.abs(np.diff(pixels[eyes_and_mouth].astype(int), 2, 0)) for pixels in (image, output)
    )
    assert np.median(output_gradients) <= 1 < np.median(input_gradients)
    assert method != "solid" or not len(load().predict(output))


def test_image_output_has_display_orientation_and_no_metadata(anyface, patch_model):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSAreaInformation: "private"}
    stored_image = Image.fromarray(np.rot90(draw_patch_image(), -1))
    stored_image.save("a.jpg", exif=exif, comment="private", xmp=b"private")
    assert anyface("anonymize", "a.jpg", "--out", "out", "--method", "solid")[0] == 0
    output = Image.open("out/a.jpg")
    assert output.size == (320, 240) and not output.getexif()
    assert b"private" not in Path("out/a.jpg").read_bytes()
    assert np.array(output)[50:170, 30:130].max() < 30


@pytest.mark.parametrize(
    ("filename", "output_name", "video_options"),
    [
        *[
            ("a.mp4", "a.mp4", {"quarter_turns": turn_count, "flip": flip})
            for turn_count in range(4)
            for flip in (0, 1)
        ],
        ("a.MOV", "a.MOV", {"quarter_turns": 1}),
        ("a.ts", "a.mp4", {}),
        ("a.avi", "a.mkv", {"codec": "mpeg4", "audio_codec": "pcm_s16le"}),
    ],
)
def test_video_preserves_audio_timestamps_and_rotation(
    anyface, patch_model, filename, output_name, video_options
):
    write_video(filename, **{"audio_codec": "aac"} | video_options)
    assert (
        anyface("anonymize", filename, "--out", "out", "--method", "solid", "--size", 320)[0] == 0
    )
    assert list_outputs() == [output_name]
    output_path = Path("out", output_name)
    with av.open(filename) as original, av.open(output_path) as output:
        original_frame, frames = next(original.decode(video=0)), list(output.decode(video=0))
        assert "location" not in {key.lower() for key in output.metadata}
    assert [round((frame.time - frames[0].time) * 1000) for frame in frames] == TIMES_MS
    assert (frames[0].width, frames[0].rotation) == (original_frame.width, original_frame.rotation)
    for image in read_frames(output_path):
        assert image.shape == (240, 320, 3) and image[..., 0].max() < 90
    assert read_frames(output_path)[0][60, 50].max() < 15
    (original_packets, original_time), (packets, output_time) = map(
        read_audio, (filename, output_path)
    )
    assert output_time - frames[0].time == pytest.approx(
        original_time - original_frame.time, abs=0.002
    )
    # MPEG-TS prefixes each AAC packet with a header that MP4 does not have.
    assert all(
        original_packet.endswith(packet)
        for original_packet, packet in zip(original_packets, packets, strict=True)
    )


def test_face_is_hidden_in_frames_where_it_is_missed(anyface, patch_model):
    undetectable_color = (250, 0, 250)
    colors = [
        undetectable_color if index < 2 or 6 <= index < 14 or index > 17 else (250, 0, 0)
        for index in range(21)
    ]
    frames = [
        draw_patch_image(boxes=[[10 + 12 * index, 30, 50 + 12 * index, 80]], colors=[color])
        for index, color in enumerate(colors)
    ]
    write_video("a.mp4", range(0, 21 * 40, 40), frames=frames)
    assert anyface("anonymize", "a.mp4", "--out", "out", "--method", "solid", "--size", 320)[0] == 0
    assert [image[..., 0].max() < 90 for image in read_frames("out/a.mp4")] == [True] * 21


def test_gap_filling_is_lazy_and_extends_only_confident_boxes():
    def iter_detections():
        for index in range(10**9):
            consumed_indices.append(index)
            boxes = np.array([[0, 0, 9, 9.0]] if index in (20, 80) else []).reshape(-1, 4)
            yield boxes, np.full(len(boxes), index == 20)

    consumed_indices = []
    frames = fill_track_gaps(iter_detections())
    box_counts = [len(next(frames)) for _ in range(100)]
    assert np.flatnonzero(box_counts).tolist() == [*range(20 - HOLD_FRAMES, 21 + HOLD_FRAMES), 80]
    assert len(consumed_indices) < 150


def test_failed_files_leave_no_output_and_others_are_written(anyface, patch_model):
    Path("in").mkdir()
    path = write_video(Path("in/a.mkv"), range(0, 4800, 40), codec="mpeg4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    Path("in/b.jpg").write_text("not an image")
    Image.fromarray(draw_patch_image()).save("in/c.gif")
    status, output = anyface("anonymize", "in", "missing.mp4", "--out", "out", "--size", 64)
    assert status == 1 and "have no output: 3" in output
    assert list_outputs() == ["c.jpg"]


def test_inputs_and_foreign_files_are_never_replaced(anyface, patch_model):
    Image.fromarray(draw_patch_image()).save("a.png")
    original_bytes = Path("a.png").read_bytes()
    assert "is an input" in anyface("anonymize", ".", "--out", ".")[1]
    for source in (".", ".", "**/*.png"):
        assert anyface("anonymize", source, "--out", "out")[0] == 0
        assert list_outputs() == ["a.png"]
    Path("out/a.png").write_text("edited")
    assert anyface("anonymize", "a.png", "--out", "out")[0] == 1
    assert (Path("a.png").read_bytes(), Path("out/a.png").read_text()) == (original_bytes, "edited")


def test_low_scores_are_hidden_only_on_small_boxes():
    boxes = [[0, 0, 20, 20], [0, 0, 600, 600], [0, 0, 900, 900]]
    faces = Faces.from_arrays(boxes, scores=[0.1, 0.1, 0.3])
    prediction = Prediction(BytesSource(b"", "a"), 1000, 1000, faces)
    selected_boxes, is_confident = select_boxes(prediction, 0.07, 0.5)
    assert (selected_boxes.tolist(), is_confident.tolist()) == ([boxes[0], boxes[2]], [False, True])
    assert select_boxes(prediction, 0.07, 0.1)[0].tolist() == boxes


@pytest.mark.parametrize("small_box", [[300, 300, 340, 340], [100, 100, 390, 390]])
def test_rejected_box_suppresses_no_other_box(monkeypatch, small_box):
    large_box = [100, 100, 700, 700] if small_box[0] == 300 else [100, 100, 520, 520]
    candidates = Faces.from_arrays([large_box, small_box], scores=[0.25, 0.22])
    anonymizer = Anonymizer(make_patch_predictor(size=64, largest_face=8))
    monkeypatch.setattr(
        anonymizer.predictor, "_run_network", lambda inputs: [candidates] * len(inputs)
    )
    (prediction,) = anonymizer.detect_faces([np.zeros((768, 1024, 3), np.uint8)])
    assert prediction.faces.boxes.tolist() == [small_box]


def test_outputs_of_other_inputs_are_preserved(anyface, patch_model):
    for name, width in [("a.png", 30), ("b.png", 40), ("a.png", 50), ("a.png", 50)]:
        Image.new("RGB", (width, 30)).save(name)
        assert anyface("anonymize", name, "--out", "out", "--size", 64)[0] == 0
    Path("a.png").write_text("corrupt")
    assert anyface("anonymize", "a.png", "--out", "out", "--size", 64)[0] == 1
    widths = {name: Image.open(f"out/{name}").width for name in list_outputs()}
    assert widths == {"a.png": 30, "b.png": 40, "a-2.png": 50}


@pytest.mark.parametrize("source", ["pics/trip", "pics/trip/*.jpg"])
def test_inputs_below_output_directory_are_found_in_natural_order(source):
    Path("pics/trip").mkdir(parents=True)
    for number in (1, 2, 10):
        Path(f"pics/trip/{number}.jpg").touch()
    files = find_files([source], excluded_directory=Path("pics"))
    assert [file.path.stem for file in files] == ["1", "2", "10"]


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_avi_with_b_frames_has_monotonic_timestamps(anyface, patch_model, codec):
    with av.open("a.avi", "w") as container:
        stream = container.add_stream(codec, rate=25, options={"bf": "2"})
        stream.codec_context.width = stream.codec_context.height = 64
        for index in range(14):
            image = np.full((64, 64, 3), 90, np.uint8)
            image[20:40, 2 * index : 2 * index + 20] = 220
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    assert anyface("anonymize", "a.avi", "--out", "out", "--size", 64)[0] == 0
    for path in ("a.avi", "out/a.mp4"):
        frames = list(iter_image_sources(find_files([path])))
        assert [frame.position.timestamp for frame in frames] == pytest.approx(np.arange(14) / 25)
        for frame in frames:
            np.testing.assert_array_equal(frame.release_frame()(), frame())
