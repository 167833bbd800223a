from pathlib import Path

import numpy as np
import pytest
import torch

from anyface_pl.core.errors import UserError
from anyface_pl.identity.embedder import load_embedder
from tests.identity.fake_models import make_patch, write_onnx_embedder

CROPS = np.stack([make_patch(person_id, 160) for person_id in range(3)])


@pytest.mark.parametrize("normalizes_input", [True, False])
@pytest.mark.parametrize(("channels_last", "batch_size"), [(False, "N"), (True, 1)])
def test_onnx_models_receive_their_expected_input_range_and_layout(
    embedder, normalizes_input, channels_last, batch_size
):
    Path("directory").mkdir()
    write_onnx_embedder(
        Path("directory/a.onnx"),
        normalizes_input=normalizes_input,
        channels_last=channels_last,
        batch_size=batch_size,
    )
    embeddings = load_embedder("directory").embed_crops(CROPS)
    np.testing.assert_allclose(embeddings, embedder.embed_crops(CROPS), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)


def test_facenet_weights_match_facenet_pytorch():
    facenet_pytorch = pytest.importorskip("facenet_pytorch")
    torch.manual_seed(0)
    reference = facenet_pytorch.InceptionResnetV1(classify=True, num_classes=7)
    inputs = (torch.from_numpy(CROPS).permute(0, 3, 1, 2) - 127.5) / 128
    with torch.no_grad():
        for layer in reference.modules():
            layer.momentum = 1.0  # Each BatchNorm then has distinct running statistics.
        reference(inputs)
        reference.eval().classify = False
        expected = reference(inputs).numpy()
    torch.save(reference.state_dict(), "facenet.pt")
    embedder = load_embedder("facenet.pt")
    np.testing.assert_allclose(embedder.embed_crops(CROPS), expected, atol=1e-3)
    embedder.save(Path("copy.ckpt"), [[0.001, 0.6]])
    saved_embedder = load_embedder("copy.ckpt")
    assert (saved_embedder.fingerprint, saved_embedder.get_threshold()) == (
        embedder.fingerprint,
        0.6,
    )


def test_other_model_files_are_rejected(model_directory):
    torch.save({"weight": torch.ones(1)}, "other.pt")
    Path("text.pt").write_text("nothing")
    detector_path = model_directory / "detector.ckpt"
    messages = {"other.pt": "FaceNet", "text.pt": "not a weights file", detector_path: "embedder"}
    for path, message in messages.items():
        with pytest.raises(UserError, match=message):
            load_embedder(path, trust=["tests"])


def test_legacy_pickle_is_not_executed():
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("executed"),)

    torch.save({"weight": Payload()}, "old.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match=r"old\.pt is in the format of PyTorch before 1\.6"):
        load_embedder("old.pt")
    assert not Path("executed").exists()


def test_version_1_checkpoint_matches_fingerprint_stored_in_galleries():
    path = Path(__file__).parents[1] / "fixtures" / "version_1" / "checkpoints" / "embedder.ckpt"
    expected = "894bfa24656e76bcfae335fd4e9698a5b7fa50524b7933042ad79a8e6b491131"
    assert load_embedder(path).version_1_fingerprint == expected
