import pytest

from anyface_pl.identity.embedder import load_embedder
from anyface_pl.identity.identifier import Identifier
from anyface_pl.identity.scoring import compute_calibration
from anyface_pl.shards.shard_set import ShardSet
from tests.identity.fake_models import (
    write_identity_dataset,
    write_onnx_embedder,
    write_patch_checkpoint,
)


@pytest.fixture(autouse=True)
def isolated_data_home(tmp_path, monkeypatch):
    """Isolate tests from the user's gallery."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    """A directory of detector.ckpt, uncalibrated.onnx, calibrated.onnx and the dataset `people`."""
    directory = tmp_path_factory.mktemp("models")
    write_patch_checkpoint(directory / "detector.ckpt")
    embedder = load_embedder(write_onnx_embedder(directory / "uncalibrated.onnx"))
    dataset = ShardSet(write_identity_dataset(directory / "people", identity_count=20))
    embedder.save(directory / "calibrated.onnx", compute_calibration(embedder, [(dataset, "dev")]))
    return directory


@pytest.fixture
def embedder(model_directory):
    return load_embedder(model_directory / "calibrated.onnx")


@pytest.fixture
def identifier(model_directory, embedder):
    model = model_directory / "detector.ckpt"
    return Identifier(model=model, gate="detector", embedder=embedder, trust=["tests"])


@pytest.fixture
def detector_options(model_directory):
    return ["--model", model_directory / "detector.ckpt", "--gate", "detector", "--trust", "tests"]
