"""Every use of a private API of Lightning or torch in training, each with its reason.

tests/training/test_private_apis.py fails if a release of either library changes one of them.
"""

from typing import Any, override

import torch
from lightning import Trainer
from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import Tensor, nn

# One kernel launch for a list of tensors. torch documents these but has no public names for them.
foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_lerp_ = torch._foreach_lerp_
foreach_mul_ = torch._foreach_mul_


def get_default_precision(accelerator: str) -> str:
    """Return bf16-mixed on a device with native bfloat16, else 16-mixed on CUDA, else 32-true.

    torch has no public query for the bfloat16 instructions of a CPU, and emulation is slower than
    float32.
    """
    if accelerator == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16-mixed" if is_native else "16-mixed"
    is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16-mixed" if accelerator == "cpu" and is_native else "32-true"


def supports_device_skip(optimizer: torch.optim.Optimizer) -> bool:
    """Return whether `optimizer` skips its step if its `found_inf` tensor is nonzero.

    This is the protocol between GradScaler and the fused optimizers, and the only way to skip a
    step without reading a value on the host.
    """
    return getattr(optimizer, "_step_supports_amp_scaling", False)


def skip_step_on_device(optimizer: Any, should_skip: Tensor) -> None:
    """Skip the next step if the scalar `should_skip` is true; see `supports_device_skip`."""
    optimizer.found_inf = should_skip.float()


def get_skip_flag(optimizer: torch.optim.Optimizer) -> Tensor | None:
    """Return the flag that `skip_step_on_device` or a GradScaler set, as a boolean scalar."""
    found_inf = getattr(optimizer, "found_inf", None)
    return None if found_inf is None else found_inf.bool().reshape(())


def disable_sigterm_handling(trainer: Trainer) -> None:
    """Disable Lightning's SIGTERM handling, for which it has no option.

    Its handler saves nothing and starts a collective in the middle of a step. With several ranks
    it also broadcasts a flag and reads it on the host before every step.
    """
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


class TimmSyncBatchNorm(TorchSyncBatchNorm):
    """Converts to SyncBatchNorm and back, and preserves the activation of timm's BatchNormAct2d."""

    @override
    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        # SyncBatchNorm accepts any input rank, so `revert` cannot infer the original class.
        original_classes = {
            name: layer_class
            for name, layer in model.named_modules()
            for layer_class in (nn.BatchNorm1d, nn.BatchNorm3d)
            if isinstance(layer, layer_class)
        }
        model = convert_sync_batchnorm(model)
        for name, original_class in original_classes.items():
            vars(model.get_submodule(name))["original_class"] = original_class
        return model

    @override
    def revert(self, model: nn.Module) -> nn.Module:
        from timm.layers import BatchNormAct2d, SyncBatchNormAct

        if not isinstance(model, nn.SyncBatchNorm):
            for name, child in model.named_children():
                model.add_module(name, self.revert(child))
            return model
        default_class = BatchNormAct2d if isinstance(model, SyncBatchNormAct) else nn.BatchNorm2d
        layer_class: Any = getattr(model, "original_class", default_class)
        layer = layer_class(
            model.num_features, model.eps, model.momentum, model.affine, model.track_running_stats
        )
        layer.load_state_dict(model.state_dict(keep_vars=True), assign=True)
        for name, child in model.named_children():
            layer.add_module(name, child)
        return layer.train(model.training)


def replace_sync_batchnorm_plugin(trainer: Trainer) -> None:
    """Make `Trainer(sync_batchnorm=True)` use `TimmSyncBatchNorm`.

    Lightning's plugin drops the activations that timm fuses into its BatchNorm layers. A plugin
    can only be passed to the Trainer's constructor, which a LightningModule does not control.
    """
    if type(getattr(trainer.strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
        trainer.strategy._layer_sync = TimmSyncBatchNorm()  # type: ignore[attr-defined]


def set_loop_progress(
    checkpoint: dict[str, Any], *, steps_per_epoch: int, accumulation: int, is_validation_step: bool
) -> None:
    """Rewrite the loop counters of `checkpoint` to "just after its last step", in place.

    Resumed after the last batch of an epoch, Lightning skips two epoch hooks and miscounts the
    later epochs. Version 1 checkpoints also count the whole run as one epoch. Lightning has no
    interface to these counters.
    """
    step = checkpoint["global_step"]
    epoch_index, step_index = divmod(step - 1, steps_per_epoch)
    loop_state = checkpoint["loops"]["fit_loop"]
    stages = ("ready", "started", "processed", "completed")
    epoch_counts = dict(zip(stages, [epoch_index + 1] * 2 + [epoch_index] * 2, strict=True))
    loop_state["epoch_progress"] = {"total": epoch_counts, "current": dict(epoch_counts)}
    loop_state["epoch_loop.batch_progress"] = {
        "total": dict.fromkeys(stages, step * accumulation),
        "current": dict.fromkeys(stages, (step_index + 1) * accumulation),
        "is_last_batch": step_index + 1 == steps_per_epoch,
    }
    # Lightning increments this counter again when it skips the step's validation.
    loop_state["epoch_loop.state_dict"]["_batches_that_stepped"] = step - is_validation_step
