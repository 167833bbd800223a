"""Training that starts from another model."""

from dataclasses import replace

import pytest
import torch

from anyface_pl.models.checkpoint import load_network, read_checkpoint, save_network
from anyface_pl.shards.leaks import find_seen_images
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.shard_set import ShardSet
from tests.training.component_factories import build_tiny_experiment, make_trainer

ALL_TASKS = {"boxes", "landmarks", "age", "gender", "emotion"}


@pytest.fixture
def write_init_checkpoint(root, tmp_path):
    """Writes an untrained model for the given overrides, with a threshold of 0.25."""

    def write_checkpoint(*overrides, model="anyface_swift"):
        module, _ = build_tiny_experiment(root, model, *overrides)
        metadata = replace(module.metadata, threshold=0.25)
        save_network(tmp_path / "init.ckpt", module.network, metadata)
        return tmp_path / "init.ckpt"

    return write_checkpoint


def test_fine_tuning_on_boxes_preserves_analyser_threshold_and_images(
    train, write_init_checkpoint, root
):
    init = write_init_checkpoint()
    status, output = train(f"init={init}", data="boxes")
    assert status == 0, output
    assert "animal, cartoon, age, gender, emotion, landmarks." in output
    (init_weights, init_metadata), (weights, metadata) = (
        read_checkpoint(path) for path in (init, init.parent / "run/best.ckpt")
    )
    assert (metadata.labels, metadata.threshold) == (init_metadata.labels, 0.25)
    assert metadata.trained_tasks == init_metadata.trained_tasks
    assert metadata.trained_landmarks == init_metadata.trained_landmarks
    changed_names = {name for name in weights if not torch.equal(weights[name], init_weights[name])}
    assert {name.partition(".")[0] for name in changed_names} == {"backbone", "neck", "head"}
    for name in ("synthetic", "boxes"):
        dataset = ShardSet(root / name)
        assert find_seen_images(metadata, dataset, "train").all()
    assert not find_seen_images(metadata, ShardSet(root / "synthetic"), "val").any()


def test_shared_layers_are_regressed_to_starting_model(write_init_checkpoint, root):
    init, drifts = write_init_checkpoint(model="anyface_n"), []
    starting_network = load_network(init)[0]
    for has_retention in (True, False):
        overrides = [f"init={init}", "data.mix=boxes", "augment=none", "optim.lr=0.01"]
        module, datamodule = build_tiny_experiment(root, "anyface_n", *overrides)
        assert module.metadata.trained_tasks.keys() == ALL_TASKS
        if not has_retention:
            module.inherited_outputs, module._starting_network = (), None
        trainer = make_trainer(max_steps=15, limit_val_batches=0)
        trainer.fit(module, datamodule)
        assert ("loss/retention" in trainer.callback_metrics) == has_retention
        images = datamodule.build_batch(StepContext(0, 1)).images
        with torch.no_grad():
            age_difference = module(images)["age"] - starting_network(images)["age"]
        drifts.append(age_difference.abs().mean())
    assert drifts[0] < 0.5 * drifts[1]


def test_explicit_overrides_drop_outputs(write_init_checkpoint, root):
    overrides = [f"init={write_init_checkpoint()}", "data.mix=boxes"]
    explicit_overrides = ["model.scheme=null", "model.attributes=[age]", "model.threshold=0.6"]
    module, _ = build_tiny_experiment(root, "anyface_swift", *overrides, *explicit_overrides)
    assert module.metadata.trained_tasks.keys() == {"boxes", "age"}
    assert module.metadata.threshold == 0.6
    module, _ = build_tiny_experiment(root, "anyface_swift", *overrides, "model.keep_outputs=false")
    assert module.metadata.trained_tasks == {"boxes": ["human"]}
    dropped_outputs = "age, gender, emotion, landmarks, animal faces, cartoon faces."
    assert module.messages[-1].endswith(f"outputs of init: {dropped_outputs}")


def test_trainable_analyser_is_regressed_to_starting_model(write_init_checkpoint, root):
    overrides = [f"init={write_init_checkpoint()}", "data.mix=boxes", "model.scheme=five"]
    module, datamodule = build_tiny_experiment(root, "anyface_swift", *overrides)
    assert module.metadata.trained_tasks.keys() == ALL_TASKS
    assert all(parameter.requires_grad for parameter in module.network.analyser.parameters())
    batch = datamodule.build_batch(StepContext(0, 1))
    assert module.eval().compute_loss(batch).terms["retention"] == 0
    with torch.no_grad():
        module.network.analyser.head.level[1].biases["of_age"] += 1
    assert module.compute_loss(batch).terms["retention"] > 0


def test_new_outputs_are_listed_and_backbone_can_be_frozen(train, write_init_checkpoint):
    init = write_init_checkpoint("data.mix=boxes")
    status, output = train(f"init={init}", "model.freeze_backbone=true", "ema=null")
    assert status == 0 and "age output" in output and "box output" not in output
    init_weights, final_weights = (
        read_checkpoint(init)[0],
        read_checkpoint(init.parent / "run/best.ckpt")[0],
    )
    is_unchanged = {
        name: torch.equal(init_weights[name], final_weights[name]) for name in init_weights
    }
    assert all(is_unchanged[name] for name in is_unchanged if name.startswith("backbone."))
    assert not any(is_unchanged[name] for name in is_unchanged if name.startswith("neck."))


def test_analyser_trains_with_frozen_detector(train, write_init_checkpoint):
    init = write_init_checkpoint("model.scheme=null", "model.attributes=[]", "model.size=128")
    status, output = train(f"init={init}", "model.freeze_detector=true", "data.image_size=96")
    assert status == 0, output
    run_directory = init.parent / "run"
    (init_weights, init_metadata), (final_weights, metadata) = (
        read_checkpoint(path) for path in (init, run_directory / "best.ckpt")
    )
    for name in final_weights:
        assert name.startswith("analyser.") or torch.allclose(
            init_weights[name], final_weights[name]
        )
    assert final_weights["analyser.head.level.1.biases.of_age"].any()
    assert metadata.largest_face == init_metadata.largest_face == 32
    assert "model.size is 64, and the frozen detector's was 128" in output
    assert (run_directory / "plots/train_crops.png").exists()


def test_frozen_detector_must_match_and_cover_every_domain(train, write_init_checkpoint):
    assert "It needs init=" in train("model.freeze_detector=true")[1]
    status, output = train(
        f"init={write_init_checkpoint('data.mix=boxes')}", "model.freeze_detector=true"
    )
    assert status == 1 and "untrained: domain_animal output, domain_cartoon output" in output
    status, output = train("init=anyface_swift", "model.freeze_detector=true")
    assert status == 1 and "whose backbone is" in output


def test_test_stage_moves_starting_network_to_device(root, write_init_checkpoint, monkeypatch):
    module, _ = build_tiny_experiment(
        root, "anyface_swift", f"init={write_init_checkpoint()}", "data.mix=boxes"
    )
    module.trainer = make_trainer()
    monkeypatch.setattr(type(module.trainer.strategy), "root_device", torch.device("meta"))
    module.setup("test")
    assert next(module._starting_network.network.parameters()).is_meta


@pytest.mark.parametrize(
    ("overrides", "expected_depths", "expected_analyser_depths"),
    [
        (["model.freeze_detector=true"], [0, 0, 0, 2], [0, 1, 0, 0]),
        (["backbone.depths=[1,0,0,0]"], [1, 0, 0, 2], [0, 1, 0, 0]),
        (["backbone.stem=4"], [0, 0, 0, 0], [0, 1, 0, 0]),
        (["model.keep_depths=false"], [0, 0, 0, 0], [0, 0, 0, 0]),
    ],
)
def test_depths_of_deeper_init_are_inherited(
    write_init_checkpoint, root, overrides, expected_depths, expected_analyser_depths
):
    init = write_init_checkpoint("backbone.depths=[0,0,0,2]", "analyser.backbone.depths=[0,1,0,0]")
    module, _ = build_tiny_experiment(root, "anyface_swift", f"init={init}", *overrides)
    architecture = module.metadata.architecture
    assert architecture["backbone"]["depths"] == expected_depths
    assert architecture["analyser"]["backbone"]["depths"] == expected_analyser_depths
