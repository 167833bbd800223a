"""The fixture `get_model_files`, which the conftest.py of inference/ and export/ import."""

from functools import cache

import pytest

from anyface_pl.cli.export import command as run_export


@cache
def export_tiny_model(directory, family):
    from tests.model_factories import write_tiny_checkpoint

    directory.mkdir(exist_ok=True)
    checkpoint_path = write_tiny_checkpoint(directory / f"{family}.ckpt", family)
    run_export(str(checkpoint_path), checkpoint_path.with_suffix(".onnx"))
    return checkpoint_path, checkpoint_path.with_suffix(".onnx")


@pytest.fixture(scope="session")
def get_model_files(tmp_path_factory):
    """Return a function from a family to its tiny checkpoint and ONNX file, exported once."""
    directory = tmp_path_factory.getbasetemp() / "exported_models"
    return lambda family="swift": export_tiny_model(directory, family)
