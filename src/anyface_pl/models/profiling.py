"""Parameter counts, multiply-accumulate (MAC) counts and latency of a detector."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from anyface_pl.models.detector import Detector
from anyface_pl.models.fusion import fuse_conv_bn

_WARMUP_RUN_COUNT = 1
_TIMED_RUN_COUNT = 5


def count_macs_and_parameters(network: Detector, height: int, width: int) -> dict[str, float]:
    """Count a detector's parameters, and its MACs for one image.

    Args:
        network: The detector.
        height: The image height in pixels.
        width: The image width in pixels.

    Returns:
        `parameters`, the total `macs`, and `macs/<component>` for the backbone, each of its stages,
        the neck and the head. An analyser's MACs for one face are under `macs/each_face`, and are
        not included in the total.
    """
    cumulative_macs = _count_cumulative_macs(network, _make_blank_image(network, height, width))
    macs = {
        "backbone": cumulative_macs["backbone"],
        "neck": cumulative_macs["neck"] - cumulative_macs["backbone"],
        "head": cumulative_macs["head"] - cumulative_macs["neck"],
    }
    previous_macs = 0
    for name, stage_end_macs in cumulative_macs.items():
        if name.startswith("stage"):
            macs[name], previous_macs = stage_end_macs - previous_macs, stage_end_macs
    if network.analyser:
        crop = _make_blank_image(network, network.analyser.size, network.analyser.size)
        with torch.no_grad(), FlopCounterMode(display=False) as flop_counter:
            fuse_conv_bn(network.analyser)(crop)
        macs["each_face"] = flop_counter.get_total_flops() // 2
    return {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "macs": cumulative_macs["head"],
        **{f"macs/{name}": mac_count for name, mac_count in macs.items()},
    }


def profile_model(network: Detector, height: int, width: int) -> dict[str, float]:
    """Return `count_macs_and_parameters`, and the fused network's median `latency_ms`."""
    fused_network, image = fuse_conv_bn(network), _make_blank_image(network, height, width)
    durations = []
    with torch.no_grad():
        for _ in range(_WARMUP_RUN_COUNT + _TIMED_RUN_COUNT):
            start_time = time.perf_counter()
            fused_network(image)["boxes"].cpu()
            durations.append(time.perf_counter() - start_time)
    latency_ms = 1000 * statistics.median(durations[_WARMUP_RUN_COUNT:])
    return count_macs_and_parameters(network, height, width) | {"latency_ms": latency_ms}


def _count_cumulative_macs(network: Detector, image: Tensor) -> dict[str, int]:
    """Return the MACs up to the end of each backbone stage, the backbone, the neck and the head."""
    flop_counter = FlopCounterMode(display=False)
    cumulative_macs: dict[str, int] = {}

    def make_hook(name: str) -> Callable[..., None]:
        return lambda *_: cumulative_macs.update({name: flop_counter.get_total_flops() // 2})

    hooks = [
        stage.register_forward_hook(make_hook(f"stage{number}"))
        for number, stage in enumerate(_get_stage_modules(network.backbone), start=1)
    ]
    hooks.append(network.backbone.register_forward_hook(make_hook("backbone")))
    hooks.append(network.head.register_forward_pre_hook(make_hook("neck")))
    training_modes = {module: module.training for module in network.modules()}
    try:
        with torch.no_grad(), flop_counter:
            network.eval().forward_raw(image)
    finally:
        for hook in hooks:
            hook.remove()
        for module, is_training in training_modes.items():
            module.training = is_training
    return cumulative_macs | {"head": flop_counter.get_total_flops() // 2}


def _make_blank_image(network: Detector, height: int, width: int) -> Tensor:
    return torch.zeros(1, height, width, 3, dtype=torch.uint8, device=network.pixel_mean.device)


def _get_stage_modules(backbone: nn.Module) -> list[nn.Module]:
    """Return the module that ends each stage of a backbone."""
    if stages := getattr(backbone, "stages", None):
        return list(stages)
    # timm's models have no common attribute for their stages, but `feature_info` names them.
    body = getattr(backbone, "body", None)
    if body is None or not hasattr(body, "feature_info"):
        return []
    modules = {name.replace(".", "_"): module for name, module in body.named_modules()}
    stage_names = [name.replace(".", "_") for name in body.feature_info.module_name()]
    return [modules[name] for name in stage_names if name in modules]
