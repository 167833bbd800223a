import pytest

from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.shards.manifest import DatasetInfo
from tests.batch_factories import write_solid_color_dataset
from tests.identity.fake_models import write_identity_dataset
from tests.model_factories import TINY_OVERRIDES


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Three datasets: `synthetic` labels every task, `boxes` only boxes, `people` identities."""
    root = tmp_path_factory.mktemp("shards")
    prepare_demo(root / "synthetic", image_count=24)
    image_counts = {"train": 8, "dev": 2, "val": 2}
    write_solid_color_dataset(root / "boxes", DatasetInfo("boxes"), image_counts)
    write_identity_dataset(root / "people", 6, 3)
    return root


@pytest.fixture
def train(anyface, root, tmp_path):
    """Runs `anyface train` for two steps of a tiny model. Returns the exit status and output."""

    def run_command(*overrides, data="synthetic", run_name="run", root=root, is_tested=False):
        paths = [f"data={data}", f"data.root={root}", f"run_dir={tmp_path / run_name}"]
        schedule = ["trainer.max_steps=2", "trainer.val_check_interval=2"]
        if not is_tested:  # the test stage and its plots take most of the time
            schedule.append("trainer.limit_test_batches=0")
        return anyface("train", *TINY_OVERRIDES, *paths, *schedule, "logger=csv", *overrides)

    return run_command
