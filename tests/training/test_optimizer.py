import pytest
import torch
from lightning import Callback
from torch import nn

from anyface_pl.core.errors import UserError
from anyface_pl.training.optimizer import OptimizerConfig
from tests.training.component_factories import build_tiny_experiment, make_trainer

RMSPROP_OVERRIDE = "+optim.optimizer={_target_:torch.optim.RMSprop,_partial_:true,alpha:0.9}"


def test_lr_factor_matches_schedule():
    config = OptimizerConfig(schedule="steps", warmup=0.01, milestones=(0.4, 0.8))
    factors = [config.get_lr_factor(step, 1000) for step in (0, 9, 399, 400, 800)]
    assert factors == pytest.approx([0.1, 1, 1, 0.1, 0.01])
    for schedule in ("linear", "cosine"):
        config = OptimizerConfig(schedule=schedule, warmup=0, final=0.2)
        factors = [config.get_lr_factor(step, 10) for step in (0, 5, 10)]
        assert factors == pytest.approx([1, 0.6, 0.2])


def test_backbone_has_separate_learning_rate_and_vectors_do_not_decay(root):
    overrides = ["optim=adamw", "optim.lr=0.01", "optim.backbone_lr=0.1", "loss.weighting=learnt"]
    module, _ = build_tiny_experiment(root, "anyface_swift", *overrides)
    groups = module.optimizer_config.build_optimizer(module).param_groups
    assert [group["lr"] for group in groups] == pytest.approx([0.01, 0.01, 0.001, 0.001])
    assert sum(len(group["params"]) for group in groups) == len(list(module.parameters()))
    for group in groups:
        is_vector = {parameter.ndim == 1 for parameter in group["params"]}
        assert is_vector == {group["weight_decay"] == 0}


def test_plateau_schedule_steps_once_per_validation(train, tmp_path):
    overrides = ["optim.schedule=plateau", "optim.patience=0", "optim.lr=1e-6", "ema=null"]
    overrides += ["trainer.val_check_interval=1", "trainer.max_steps=3"]
    assert train(*overrides, data="boxes")[0] == 0
    optimizer_state = torch.load(tmp_path / "run/last.ckpt")["optimizer_states"][0]
    # last.ckpt precedes the third validation, so one validation had no improvement.
    assert optimizer_state["param_groups"][0]["lr"] == pytest.approx(1e-7)


def test_optimizer_is_chosen_by_target(train, tmp_path):
    status, output = train(RMSPROP_OVERRIDE)
    assert status == 0, output
    optimizer_state = torch.load(tmp_path / "run/last.ckpt")["optimizer_states"][0]
    assert optimizer_state["param_groups"][0]["alpha"] == 0.9
    assert optimizer_state["state"][0]["square_avg"].any()


def test_state_of_unfused_optimizer_loads_into_fused_one():
    layer = nn.Linear(2, 2)
    optimizer = OptimizerConfig().build_optimizer(layer)
    state_dict = optimizer.state_dict()
    for group in state_dict["param_groups"]:
        group |= {"fused": None, "foreach": True}
    optimizer.load_state_dict(state_dict)
    assert all(group["fused"] and not group["foreach"] for group in optimizer.param_groups)


class NanInjector(Callback):
    """Makes the box term or one gradient NaN at step 2, and copies the weights before it."""

    def __init__(self, location):
        self.location = location

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step != 2:
            return
        self.weights = [parameter.detach().clone() for parameter in module.parameters()]
        if self.location == "box":
            self.hook = module.loss.terms[1].register_forward_hook(
                lambda term, inputs, outputs: (outputs[0] * torch.nan, outputs[1])
            )
        else:
            self.hook = next(module.parameters()).register_hook(lambda grad: grad * torch.nan)

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 3:
            self.hook.remove()


@pytest.mark.parametrize(
    ("override", "location"),
    [
        ("optim=muon", "box"),
        ("optim=muon", "gradient"),
        ("optim=adamw", "box"),
        ("optim=sgd", "gradient"),
        (RMSPROP_OVERRIDE, "box"),
    ],
)
def test_non_finite_step_changes_no_weight_and_is_named(root, override, location):
    module, datamodule = build_tiny_experiment(root, "anyface_swift", override)
    injector = NanInjector(location)
    trainer = make_trainer(
        max_steps=9, log_every_n_steps=5, limit_val_batches=0, callbacks=injector
    )
    with pytest.raises(UserError, match=rf"not finite at step 2, in: {location}\. "):
        trainer.fit(module, datamodule)
    torch.testing.assert_close(list(module.parameters()), injector.weights, rtol=0, atol=0)


def test_gradients_are_clipped_under_mixed_precision(root):
    class NormRecorder(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            self.norm = nn.utils.get_total_norm(
                [parameter.grad for parameter in module.parameters()]
            )

    recorder = NormRecorder()
    trainer = make_trainer(
        max_steps=1,
        limit_val_batches=0,
        precision="bf16-mixed",
        gradient_clip_val=1e-3,
        callbacks=recorder,
    )
    trainer.fit(*build_tiny_experiment(root, "gate"))
    assert recorder.norm.item() == pytest.approx(1e-3, rel=1e-3)
