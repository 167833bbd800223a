from itertools import count

import pytest

from tests.datasets.dataset_factories import prepare_source, write_files


@pytest.fixture
def prepare(tmp_path):
    """Writes images and label files to a new directory, and prepares them."""
    call_indices = count()

    def write_and_prepare(recipe_name, *image_names, files=None, source="", **overrides):
        directory = tmp_path / str(next(call_indices))
        root = write_files(directory / "source", *image_names, files=files)
        recipe_name = root / recipe_name if recipe_name.endswith(".yaml") else recipe_name
        return prepare_source(recipe_name, root / source, directory / "shards", **overrides)

    return write_and_prepare
