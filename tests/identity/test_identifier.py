import json
from pathlib import Path

import av
import huggingface_hub
import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.identity.identifier import Identifier
from tests.identity.fake_models import make_image, make_patch, write_image, write_patch_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:The embedder's calibration")


def get_names(faces):
    return list(faces.attributes["name"][np.argsort(faces.boxes[:, 0])])


def test_face_is_named_unknown_or_not_real(identifier):
    identifier.enrol("Ada", make_image(make_patch(1)))
    identifier.enrol("Bo", make_image(make_patch(2)))
    faces = identifier.identify(
        make_image(
            make_patch(2, 36, photo_index=1), make_patch(3, 36), make_patch(1, 36, domain="cartoon")
        )
    )
    assert get_names(faces) == ["Bo", "unknown", "not a real face"]
    images = [make_image(), make_image(make_patch(1, 12))]
    assert list(map(get_names, identifier.identify(images))) == [[], ["unknown"]]


def test_cartoon_of_enrolled_person_is_named_without_gate(identifier):
    identifier.enrol("Ada", make_image(make_patch(1)))
    ungated_identifier = Identifier(model=identifier.detector, gate="none")
    assert get_names(ungated_identifier.identify(make_image(make_patch(1, domain="cartoon")))) == [
        "Ada"
    ]


def test_detector_without_cartoon_domain_is_rejected_as_gate(embedder):
    model = write_patch_checkpoint(Path("humans.ckpt"), ["human"])
    with pytest.raises(UserError, match="--gate"):
        Identifier(model=model, gate="detector", embedder=embedder, trust=["tests"])


@pytest.mark.parametrize(
    ("patches", "reason"),
    [
        ([], "no face"),
        ([make_patch(1, domain="cartoon"), make_patch(2, 30)], "not a real face .cartoon"),
        ([make_patch(1, domain="animal")], "not a real face .animal"),
        ([make_patch(1), make_patch(2, 30)], "2 faces are of similar size"),
        ([make_patch(1, 16)], "under 24 pixels"),
    ],
)
def test_one_rejected_photo_enrolls_nothing(identifier, patches, reason):
    with pytest.raises(UserError, match=f"bad.png: .*{reason}"):
        identifier.enrol("Ada", make_image(make_patch(1)), write_image(Path("bad.png"), *patches))
    assert identifier.gallery.count_photos() == {}


def test_small_second_face_does_not_prevent_enrollment(identifier):
    identifier.enrol("Ada", make_image(make_patch(2, 28), make_patch(1, 80)))
    assert get_names(identifier.identify(make_image(make_patch(1), make_patch(2)))) == [
        "Ada",
        "unknown",
    ]


def test_commands_enroll_identify_rename_and_erase(anyface, detector_options, model_directory):
    for photo_index in range(2):
        write_image(Path(f"ada/{photo_index}.png"), make_patch(1, photo_index=photo_index))
    write_image(Path("new/both.png"), make_patch(1, photo_index=5), make_patch(2))
    Path("new/broken.jpg").write_text("nothing")
    add_command = ["gallery", "add", "[b]Ada", "ada", *detector_options]
    assert (
        "New photos of [b]Ada: 2"
        in anyface(*add_command, "--embedder", model_directory / "calibrated.onnx")[1]
    )
    assert "Already enrolled: 2" in anyface(*add_command)[1]
    assert anyface("gallery", "list") == (0, "   2  [b]Ada\n")

    status, output = anyface("identify", "new", *detector_options, "--out", "out")
    assert status == 1
    assert "both.png: [b]Ada (similarity 0.9" in output
    two_face_record, error_record = map(
        json.loads, Path("out/predictions.jsonl").read_text().splitlines()
    )
    assert [face["name"] for face in two_face_record["faces"]] == ["[b]Ada", "unknown"]
    assert "error" in error_record
    assert Path("out/drawn/both.jpg").exists()

    assert anyface("gallery", "rename", "[b]Ada", "Ada")[0] == 0
    assert anyface("gallery", "remove", "Ada")[0] == 0
    assert "Nobody" in anyface("gallery", "list")[1]
    assert anyface("identify", "ada", *detector_options)[1].count("unknown") == 2


def test_uncalibrated_embedder_assigns_no_names(anyface, detector_options, model_directory):
    photo_path = write_image(Path("ada.png"), make_patch(1))
    anyface(
        "gallery",
        "add",
        "Ada",
        photo_path,
        *detector_options,
        "--embedder",
        model_directory / "uncalibrated.onnx",
    )
    status, output = anyface("identify", photo_path, *detector_options)
    assert status == 1
    assert "anyface calibrate" in output
    assert "Ada" in anyface("identify", photo_path, *detector_options, "--similarity", 0.9)[1]

    model_options = [
        "--model",
        model_directory / "detector.ckpt",
        "--trust",
        "tests",
        "--size",
        128,
    ]
    assert anyface("align", model_directory / "people", "--out", "aligned", *model_options)[0] == 0
    calibrate_command = [
        "calibrate",
        "aligned",
        "--embedder",
        model_directory / "uncalibrated.onnx",
        "--out",
        "new.onnx",
    ]
    status, output = anyface(*calibrate_command)
    assert (status, "no landmarks" in output) == (0, False)
    assert "exists" in anyface(*calibrate_command)[1]
    anyface("gallery", "reembed", "--embedder", "new.onnx")
    assert "Ada" in anyface("identify", photo_path, *detector_options)[1]
    Path("new.onnx").unlink()
    assert "If it has moved" in anyface("identify", photo_path, *detector_options)[1]


def test_sface_is_downloaded_from_hub_and_requires_explicit_threshold(
    anyface, detector_options, model_directory, monkeypatch
):
    def raise_connection_error(*_, **__):
        raise ConnectionError("no route")

    photo_path = write_image(Path("ada.png"), make_patch(1))
    add_command = ["gallery", "add", "Ada", photo_path, *detector_options, "--embedder", "sface"]
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)
    status, output = anyface(*add_command)
    assert (status, "could not be fetched" in output) == (1, True)

    files = {"face_recognition_sface_2021dec.onnx": model_directory / "uncalibrated.onnx"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, name, **_: files[name])
    assert anyface(*add_command)[0] == 0
    status, output = anyface("identify", photo_path, *detector_options)
    assert (status, "has no calibration" in output, "Ada" in output) == (1, True, False)
    output = anyface("identify", photo_path, *detector_options, "--similarity", 0.363)[1]
    assert "Ada (similarity 1.00)" in output


def test_extrapolated_threshold_warns(identifier):
    identifier.enrol("Ada", make_image(make_patch(1)))
    strict_identifier = Identifier(model=identifier.detector, gate="none", false_accept_rate=1e-4)
    with pytest.warns(UserWarning, match="one false accept in 100,000"):
        strict_identifier.identify(make_image(make_patch(1)))


@pytest.mark.parametrize("size", [48, 96])
def test_copy_of_enrolled_photo_is_rejected_under_another_name(identifier, size):
    identifier.enrol("Ada", make_image(make_patch(1)))
    copy_path = write_image(Path("copy.png"), make_patch(1, size))
    with pytest.raises(UserError, match=r"copy\.png: this photo is already enrolled as 'Ada'"):
        identifier.enrol("Bo", make_image(make_patch(2)), copy_path)
    assert identifier.gallery.count_photos() == {"Ada": 1}


def test_identify_replaces_only_its_previous_outputs(anyface, identifier, detector_options):
    identifier.enrol("Ada", write_image(Path("ada.png"), make_patch(1)))
    write_image(Path("bo.png"), make_patch(2))
    for name in ("ada.png", "bo.png"):
        assert anyface("identify", name, *detector_options, "--out", "out")[0] == 0
    assert [path.name for path in Path("out/drawn").glob("*.jpg")] == ["bo.jpg"]
    Path("settings.json").write_text("the user's")
    assert anyface("identify", "ada.png", *detector_options, "--out", ".")[0] == 1
    assert Path("settings.json").read_text() == "the user's"


def test_each_video_track_is_assigned_one_name(anyface, identifier, detector_options):
    identifier.enrol("Ada", make_image(make_patch(1)))
    with av.open("clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=128, height=128, pix_fmt="bgr0")
        for index in range(30):
            # Ada is unrecognizable in frame 0, and the impostor is identical to Ada in frame 25.
            person_ids = {0: (3, 2), 25: (1, 1)}.get(index, (1, 2))
            image = make_image(
                *(make_patch(person_id, photo_index=index) for person_id in person_ids)
            )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    command = ["identify", "clip.mkv", *detector_options, "--similarity", 0.6]
    status, output = anyface(*command, "--out", "out")
    assert status == 0
    assert "track 1, frames 0-29: Ada" in output
    assert "track 2, frames 0-29: unknown" in output
    frames = map(json.loads, Path("out/predictions.jsonl").read_text().splitlines())
    names = [[(face["track_id"], face["name"]) for face in frame["faces"]] for frame in frames]
    assert names == [[(1, "Ada"), (2, "unknown")]] * 30
    assert "Ada" in Path("out/tracks.csv").read_text()
    assert anyface(*command)[1].count("track ") == 2
