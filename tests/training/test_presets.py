"""Every config in conf/ and experiments/ can be built and trained."""

import itertools
import json

import pytest
import torch
import yaml

from anyface_pl.core.file_io import get_resource_directory
from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.models.checkpoint import save_network
from anyface_pl.shards.sampler import StepContext
from tests.identity.fake_models import write_identity_dataset
from tests.model_factories import TINY_OVERRIDES
from tests.training.component_factories import build_components, list_config_options

CONFIG_DIRECTORY, EXPERIMENT_DIRECTORY = (
    get_resource_directory("conf"),
    get_resource_directory("experiments"),
)


def iter_experiment_overrides():
    """Yield the overrides of every job of every experiment's sweep."""
    for path in sorted(EXPERIMENT_DIRECTORY.rglob("*.yaml")):
        name = f"experiment={path.relative_to(EXPERIMENT_DIRECTORY).with_suffix('').as_posix()}"
        swept_parameters = (
            yaml.safe_load(path.read_text()).get("hydra", {}).get("sweeper", {}).get("params")
        )
        override_choices = [
            [f"{key}={value}" for value in str(choices).split(",")]
            for key, choices in (swept_parameters or {}).items()
        ]
        for combination in itertools.product(*override_choices):
            yield pytest.param([name, *combination], id=" ".join([name, *combination]))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("shards")
    prepare_demo(root / "synthetic", image_count=24)
    write_identity_dataset(root / "lfw_view1")
    # MTCNN's later stages start from the earlier ones.
    for stage in (1, 2):
        module = build_components(
            root, ["model=mtcnn", f"model.stage={stage}", "data=synthetic"]
        ).module
        save_network(root / f"stage{stage}.ckpt", module.network, module.metadata)
    return root


@pytest.mark.parametrize("overrides", list(iter_experiment_overrides()))
def test_every_experiment_composes_and_builds(root, overrides):
    components = build_components(root, overrides)
    assert components.schedule.max_steps > 0
    assert any(parameter.requires_grad for parameter in components.module.parameters())


def assert_step_trains(root, *overrides):
    small_overrides = [
        "data=synthetic",
        "data.image_size=160",
        "model.size=160",
        "data.batch_size=2",
    ]
    components = build_components(root, [*small_overrides, *overrides])
    network, loss = (
        components.module.network,
        components.module.compute_loss(components.datamodule.build_batch(StepContext(0, 1))),
    )
    loss.total.backward()
    assert loss.total.isfinite() and loss.positive_counts.sum() > 0
    # DDP would wait indefinitely for a parameter without a gradient.
    trainable_parameters = {
        name: parameter
        for name, parameter in components.module.named_parameters()
        if parameter.requires_grad
    }
    assert [
        name for name, parameter in trainable_parameters.items() if parameter.grad is None
    ] == []
    assert next(network.backbone.parameters()).grad.any()


@pytest.mark.slow
@pytest.mark.parametrize("head", list_config_options(CONFIG_DIRECTORY / "head"))
@pytest.mark.parametrize("backbone", list_config_options(CONFIG_DIRECTORY / "backbone"))
def test_every_backbone_trains_with_every_head(root, backbone, head):
    necks = ["fpn", "pan_n", "yolov3", "swift"]
    neck = necks[list_config_options(CONFIG_DIRECTORY / "head").index(head) % len(necks)]
    assert_step_trains(root, f"backbone={backbone}", f"neck={neck}", f"head={head}")


@pytest.mark.parametrize(
    "override",
    [
        f"{group}={name}"
        for group in ("loss", "augment", "analyser")
        for name in list_config_options(CONFIG_DIRECTORY / group)
        if name != "base"
    ],
)
def test_every_loss_augmentation_and_analyser_trains(root, override):
    assert_step_trains(root, override)


def test_analyser_accepts_backbone_that_rounds_odd_sizes_down(root):
    assert_step_trains(
        root, "analyser=timm", "analyser.backbone.name=test_convnext", "analyser.size=112"
    )


@pytest.mark.slow
def test_compiled_run_has_no_graph_break(root, anyface, tmp_path):
    counters = torch._dynamo.utils.counters
    counters.clear()
    overrides = [
        "data=synthetic",
        f"data.root={root}",
        f"run_dir={tmp_path}",
        "trainer.max_steps=4",
    ]
    assert (
        anyface(
            "train", *TINY_OVERRIDES, *overrides, "compile=true", "trainer.val_check_interval=2"
        )[0]
        == 0
    )
    assert 0 < counters["stats"]["unique_graphs"] <= 2 and not counters["graph_break"]


@pytest.mark.slow
@pytest.mark.timeout(2400)  # a quarter of an hour on one slow core
def test_demo_learns_every_task(anyface, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    status, output = anyface("train")
    assert status == 0 and "synthetic" in output
    (path,) = tmp_path.glob("runs/*/metrics.json")
    metrics = json.loads(path.read_text())
    assert metrics["demo/ap50"] >= 0.9 and metrics["demo/domain_accuracy"] > 0.95
    assert metrics["demo/nme"] < 0.12 and metrics["demo/age_mae"] < 10
    assert metrics["demo/gender_accuracy"] > 0.85 and metrics["demo/emotion_accuracy"] > 0.6
