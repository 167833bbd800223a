"""The configs in a Hydra application that is not `anyface train`."""

import hydra
import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.utils import instantiate
from lightning import LightningModule

from anyface_pl.core.file_io import get_resource_directory
from tests.model_factories import TINY_OVERRIDES

CONF_DIRECTORY = str(get_resource_directory("conf"))


def test_compose_and_instantiate_accept_dataset_name(data_root):
    with hydra.initialize_config_module("anyface_pl.conf", version_base="1.3"):
        config = hydra.compose("config", [*TINY_OVERRIDES, "data=flat", f"data.root={data_root}"])
    datamodule = instantiate(config.datamodule)
    assert list(datamodule.datasets) == ["flat"]
    assert isinstance(instantiate(config.module, datamodule=datamodule), LightningModule)


@pytest.mark.parametrize(
    ("experiment", "expected_mix"), [("van_fcos_paper", "wider"), ("yolov3_cofw", "cofw")]
)
def test_compose_accepts_experiment(experiment, expected_mix):
    with hydra.initialize_config_dir(CONF_DIRECTORY, version_base="1.3"):
        config = hydra.compose("config", [f"experiment={experiment}"])
    assert (config.data.mix, config.data.demo_images) == (expected_mix, None)


def test_unrelated_application_is_unaffected(tmp_path):
    (tmp_path / "conf").mkdir()
    with hydra.initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
        assert GlobalHydra.instance().config_loader().get_group_options("experiment") == []
