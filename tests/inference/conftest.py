from functools import cache

import pytest

from anyface_pl.cli.export import command as export


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A family's name to its tiny checkpoint and the ONNX file of that, made once."""
    from tests.model_factories import tiny_checkpoint

    folder = tmp_path_factory.mktemp("exported")

    @cache
    def files(family):
        checkpoint = tiny_checkpoint(folder / f"{family}.ckpt", family)
        export(str(checkpoint), checkpoint.with_suffix(".onnx"))
        return checkpoint, checkpoint.with_suffix(".onnx")

    return lambda family="swift": files(family)
