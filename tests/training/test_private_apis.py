"""The behavior of Lightning and torch that training/private_apis.py relies on."""

import signal

import pytest
import torch
from lightning import Callback
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.strategies import DDPStrategy
from timm.layers import BatchNormAct2d
from torch import nn

from anyface_pl.training import private_apis
from tests.training.component_factories import build_tiny_experiment, make_trainer


def test_default_precision_is_accepted_by_trainer():
    precision = private_apis.get_default_precision("cpu")
    assert make_trainer(precision=precision).precision in ("bf16-mixed", "32-true")
    assert private_apis.get_default_precision("mps") == "32-true"


def test_only_fused_optimizers_skip_on_device():
    parameter = nn.Parameter(torch.ones(3))
    assert not private_apis.supports_device_skip(torch.optim.AdamW([parameter], foreach=True))
    optimizer = torch.optim.AdamW([parameter], fused=True)
    assert private_apis.supports_device_skip(optimizer)
    parameter.grad = torch.ones(3)
    for should_skip in (True, False):
        private_apis.skip_step_on_device(optimizer, torch.tensor(should_skip))
        optimizer.step()
        assert (parameter == 1).all() == should_skip == private_apis.get_skip_flag(optimizer)


@pytest.mark.parametrize("is_disabled", [False, True])
def test_sigterm_handler_is_unchanged_only_if_handling_is_disabled(root, is_disabled):
    class HandlerRecorder(Callback):
        def on_train_start(self, trainer, module):
            self.handler = signal.getsignal(signal.SIGTERM)

    recorder, original_handler = HandlerRecorder(), signal.getsignal(signal.SIGTERM)
    trainer = make_trainer(max_steps=1, limit_val_batches=0, callbacks=recorder)
    assert callable(trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor)
    if is_disabled:
        private_apis.disable_sigterm_handling(trainer)
    trainer.fit(*build_tiny_experiment(root, "gate"))
    assert (recorder.handler == original_handler) == is_disabled


def test_sync_batchnorm_reverts_to_batchnorm_1d():
    plugin = private_apis.TimmSyncBatchNorm()
    network, features = nn.Sequential(nn.BatchNorm1d(3)).eval(), torch.randn(2, 3)
    expected = network(features)
    torch.testing.assert_close(plugin.revert(plugin.apply(network)).eval()(features), expected)


def test_sync_batchnorm_preserves_timm_activations():
    trainer = make_trainer(strategy=DDPStrategy(), sync_batchnorm=True)
    private_apis.replace_sync_batchnorm_plugin(trainer)
    plugin = trainer.strategy._layer_sync
    network = nn.Sequential(BatchNormAct2d(3, act_layer=nn.SiLU), nn.BatchNorm2d(3))
    images = torch.randn(2, 3, 4, 4)
    network(images)
    expected, parameters = network.eval()(images), list(network.parameters())

    network = plugin.apply(network)
    assert all(isinstance(layer, nn.SyncBatchNorm) for layer in network)
    torch.testing.assert_close(network.eval()(images), expected)
    network = plugin.revert(network)
    assert [type(layer) for layer in network] == [BatchNormAct2d, nn.BatchNorm2d]
    torch.testing.assert_close(network(images), expected)
    assert all(
        actual is original
        for actual, original in zip(network.parameters(), parameters, strict=True)
    )
    # If this fails, TorchSyncBatchNorm can replace TimmSyncBatchNorm.
    assert not torch.allclose(TorchSyncBatchNorm().apply(network).eval()(images), expected)
