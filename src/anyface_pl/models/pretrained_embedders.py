"""Conversion of third-party FaceNet and MobileFaceNet weights to an `EmbedderNetwork`."""

from pathlib import Path

from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.models.backbones.inception_resnet import InceptionResNetV1
from anyface_pl.models.backbones.mobilefacenet import MobileFaceNet
from anyface_pl.models.builder import build_module, make_module_config
from anyface_pl.models.crop_networks import EmbedderNetwork
from anyface_pl.models.pretrained import read_pretrained_weights

_FACENET_INPUT_SIZE = 160
_MOBILEFACENET_INPUT_SIZE = 112
_MOBILEFACENET_NORM_EPS = 1e-5
_NORM_TENSOR_NAMES = ("weight", "bias", "running_mean", "running_var")


def load_pretrained_embedder(path: Path) -> tuple[nn.Module, ModelMetadata]:
    """Load third-party embedder weights, recognized by their keys.

    Args:
        path: A `.pt`, `.pth` or `.safetensors` state dict: facenet-pytorch's Inception-ResNet-v1,
            such as 20180402-114759-vggface2.pt, or arcface-pytorch's MobileFaceNet.

    Returns:
        The embedder network in evaluation mode, and its metadata, which has no calibration.
    """
    try:
        source_state = {
            key.removeprefix("arcface."): tensor
            for key, tensor in read_pretrained_weights(path).items()
        }
        if "GDC_dw.weight" in source_state:
            return _load_mobilefacenet(source_state)
        return _load_facenet(source_state)
    except RuntimeError, ValueError, TypeError, KeyError:
        raise UserError(
            f"{path} does not contain FaceNet's Inception-ResNet-v1 or MobileFaceNet weights."
        ) from None


def _load_facenet(source_state: dict[str, Tensor]) -> tuple[nn.Module, ModelMetadata]:
    architecture = make_module_config(
        EmbedderNetwork,
        backbone=make_module_config(InceptionResNetV1),
        dimensions=len(source_state["last_linear.weight"]),
    )
    tensors = [
        tensor
        for key, tensor in source_state.items()
        if not key.endswith("num_batches_tracked") and not key.startswith("logits.")
    ]
    network = build_module(architecture)
    _load_by_position(network, tensors)
    return network, ModelMetadata("facenet", architecture, "embedder", size=_FACENET_INPUT_SIZE)


def _load_mobilefacenet(source_state: dict[str, Tensor]) -> tuple[nn.Module, ModelMetadata]:
    architecture = make_module_config(
        EmbedderNetwork,
        backbone=make_module_config(MobileFaceNet),
        dimensions=len(source_state["features.weight"]),
        pooling="depthwise",
        input_size=_MOBILEFACENET_INPUT_SIZE,
    )
    bottlenecks = []
    for stage, depth in ((3, 4), (4, 6), (5, 2)):
        bottlenecks.append(f"conv_{stage - 1}{stage}")
        bottlenecks += [f"conv_{stage}.model.{index}" for index in range(depth)]
    blocks = ["conv1", "conv2_dw"]
    blocks += [
        f"{name}.{block}" for name in bottlenecks for block in ("conv", "conv_dw", "project")
    ]
    layers = [(f"{block}.conv", f"{block}.bn", f"{block}.prelu") for block in blocks]
    layers += [("sep", "sep_bn", "prelu"), ("GDC_dw", "GDC_bn", ""), ("features", "last_bn", "")]
    keys = []
    for conv, norm, activation in layers:
        keys += [f"{conv}.weight", *(f"{norm}.{name}" for name in _NORM_TENSOR_NAMES)]
        if f"{activation}.weight" in source_state:
            keys.append(f"{activation}.weight")
    source_state["features.weight"] = source_state["features.weight"].flatten(1)
    network = build_module(architecture)
    _load_by_position(network, [source_state[key] for key in keys])
    # The embedder's last BatchNorm has a different epsilon, which the variance compensates for.
    network.norm.running_var += _MOBILEFACENET_NORM_EPS - network.norm.eps
    metadata = ModelMetadata(
        "mobilefacenet", architecture, "embedder", size=_MOBILEFACENET_INPUT_SIZE
    )
    return network, metadata


def _load_by_position(network: nn.Module, tensors: list[Tensor]) -> None:
    """Load tensors in state dict order, without BatchNorm's counters, and set evaluation mode."""
    state_dict = network.state_dict()
    keys = [key for key in state_dict if not key.endswith("num_batches_tracked")]
    network.load_state_dict(state_dict | dict(zip(keys, tensors, strict=True)))
    network.eval()
