"""Conversion of YOLOv8 detection and pose weights, and of the AnyFace++ authors' variant."""

import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import HUMAN_DOMAIN, LabelSchema
from anyface_pl.models.heads.anyface import AnyFaceHead
from anyface_pl.models.heads.base import get_attribute_scale
from anyface_pl.models.heads.readout import PARAMETER_PREFIX
from anyface_pl.models.pretrained import read_pretrained_weights

type _StateDict = dict[str, Tensor]

# The detector's module paths, by the index of the YOLOv8 layer. The other layers have no weights.
_LAYER_PATHS = {
    "0": "backbone.stages.0.0",
    "1": "backbone.stages.0.1",
    "2": "backbone.stages.0.2",
    "3": "backbone.stages.1.0",
    "4": "backbone.stages.1.1",
    "5": "backbone.stages.2.0",
    "6": "backbone.stages.2.1",
    "7": "backbone.stages.3.0",
    "8": "backbone.stages.3.1",
    "9": "backbone.stages.3.2",
    "12": "neck.down.1",
    "15": "neck.down.0",
    "16": "neck.shrink.0",
    "18": "neck.up.0",
    "19": "neck.shrink.1",
    "21": "neck.up.1",
}
_HEAD_LAYER = "22"
# Applied in order to the part of a key after the layer index.
_KEY_SUBSTITUTIONS = (
    (r"^m\.(\d+)\.cv1\.", r"blocks.\1.0."),
    (r"^m\.(\d+)\.cv2\.", r"blocks.\1.1."),
    (r"^cv1\.", "enter."),
    (r"^cv2\.", "merge."),
    (r"\bconv\.", "0."),
    (r"\bbn\.", "1."),
)
_SIZES_BY_STEM_WIDTH = {16: "n", 32: "s", 48: "m", 64: "l", 80: "x"}
_HEAD_BRANCHES = ("cv3", "cv2", "cv4")  # In `AnyFaceHead` order: scores, box, landmarks.
_BOX_CHANNEL_COUNT = 64

# AnyFace++ appends its attributes to the channels of the box branch.
_ANYFACE_DOMAINS = ("human", "animal", "cartoon")
_ANYFACE_BOX_BRANCH_CHANNEL_COUNT = 76
_ANYFACE_AGE_CHANNEL = 67
_ANYFACE_EMOTIONS = ("angry", "happy", "fear", "sad", "surprise", "disgust", "neutral", "unsure")
_ANYFACE_CLASS_CHANNELS = {
    "gender": {"female": 64, "male": 65, "unsure": 66},
    "emotion": {name: channel for channel, name in enumerate(_ANYFACE_EMOTIONS, start=68)},
}


def convert_yolov8_weights(path: Path, network: nn.Module) -> _StateDict:
    """Read YOLOv8 or AnyFace++ weights as a partial state dict of `network`.

    The backbone must match. The neck is converted if it matches too, and then so are the branches
    and outputs of an `AnyFaceHead` that the file has.

    Args:
        path: A file that Ultralytics saved, or a state dict.
        network: The detector to initialize. It is not modified.

    Returns:
        Tensors by the keys of `network`, including the input normalization that they expect.
    """
    source_state = {
        re.sub(r"^(module\.|model\.)+", "", key): tensor
        for key, tensor in read_pretrained_weights(path).items()
    }
    if not {"0.bn.weight", "2.m.0.cv1.conv.weight", f"{_HEAD_LAYER}.cv2.0.2.weight"}.issubset(
        source_state
    ):
        raise UserError(
            f"init={path} is neither an anyface_pl checkpoint nor YOLOv8 weights with their "
            "BatchNorm layers. Other YOLO versions and fused models are not supported."
        )
    target_state = network.state_dict()
    converted_state = {}
    for key, tensor in source_state.items():
        layer, _, subkey = key.partition(".")
        if layer in _LAYER_PATHS:
            converted_state[f"{_LAYER_PATHS[layer]}.{_convert_subkey(subkey)}"] = tensor

    if not _has_equal_shapes(converted_state, target_state, "backbone."):
        size = _SIZES_BY_STEM_WIDTH.get(len(source_state["0.bn.weight"]))
        remedy = f"model=anyface_{size}" if size else "a csp backbone with its widths and depths"
        raise UserError(
            f"The YOLOv8 backbone in init={path} does not fit this model. Use {remedy}."
        )
    if not _has_equal_shapes(converted_state, target_state, "neck."):
        converted_state = _select_keys(converted_state, "backbone.")
    elif isinstance(network.head, AnyFaceHead):
        converted_state |= _convert_head(source_state, target_state, network.head.labels)
    # YOLOv8 takes RGB values from 0 to 1.
    normalization = {"pixel_mean": torch.zeros(3, 1, 1), "pixel_gain": torch.ones(3, 1, 1) / 255}
    return converted_state | normalization


def _convert_subkey(subkey: str) -> str:
    for pattern, replacement in _KEY_SUBSTITUTIONS:
        subkey = re.sub(pattern, replacement, subkey)
    return subkey


def _select_keys(state_dict: _StateDict, prefix: str) -> _StateDict:
    return {key: tensor for key, tensor in state_dict.items() if key.startswith(prefix)}


def _has_equal_shapes(source_state: _StateDict, target_state: _StateDict, prefix: str) -> bool:
    source_shapes, target_shapes = (
        {key: tensor.shape for key, tensor in _select_keys(state_dict, prefix).items()}
        for state_dict in (source_state, target_state)
    )
    return source_shapes == target_shapes


def _convert_head(
    source_state: _StateDict, target_state: _StateDict, labels: LabelSchema
) -> _StateDict:
    is_anyface = (
        len(source_state[f"{_HEAD_LAYER}.cv2.0.2.bias"]) == _ANYFACE_BOX_BRANCH_CHANNEL_COUNT
    )
    converted_state: _StateDict = {}
    for level in range(3):
        for branch_index, branch in enumerate(_HEAD_BRANCHES):
            prefix = f"{_HEAD_LAYER}.{branch}.{level}."
            branch_state = {
                _convert_subkey(key.removeprefix(prefix)): tensor.float()
                for key, tensor in _select_keys(source_state, prefix).items()
            }
            if not branch_state:
                continue
            weight, bias = branch_state.pop("2.weight").flatten(1), branch_state.pop("2.bias")
            for name, channels, scale, offset in _map_outputs(
                branch, len(bias), labels, is_anyface
            ):
                branch_state[f"2.weights.{PARAMETER_PREFIX}{name}"] = weight[None, channels] * scale
                branch_state[f"2.biases.{PARAMETER_PREFIX}{name}"] = bias[channels] * scale + offset
            converted_state |= _widen_branch(
                branch_state, target_state, f"head.levels.{level}.{branch_index}."
            )
    return converted_state


def _map_outputs(
    branch: str, channel_count: int, labels: LabelSchema, is_anyface: bool
) -> Iterator[tuple[str, list[int], float, float]]:
    """Yield each head output of a source branch: name, source channels, scale and offset."""
    if branch == "cv3":
        # The class of a single-class model is assumed to be the human face.
        domains = _ANYFACE_DOMAINS if is_anyface else (HUMAN_DOMAIN,)
        if channel_count == len(domains):
            yield from ((f"domain_{name}", [index], 1, 0) for index, name in enumerate(domains))
    elif branch == "cv4":
        # A landmark is (x, y) or (x, y, visibility), in half strides from the cell's corner.
        if labels.scheme and channel_count / labels.landmark_count in (2, 3):
            channels = torch.arange(channel_count).view(labels.landmark_count, -1)[:, :2]
            yield "landmarks", channels.flatten().tolist(), 2, -0.5
    else:
        yield "box", list(range(_BOX_CHANNEL_COUNT if is_anyface else channel_count)), 1, 0
        for attribute in labels.attributes if is_anyface else ():
            class_channels = _ANYFACE_CLASS_CHANNELS.get(attribute.name, {})
            if attribute.name == "age" and attribute.is_numeric:
                scale = 1 / get_attribute_scale(attribute)
                yield "age", [_ANYFACE_AGE_CHANNEL], scale, -sum(attribute.range) / 2 * scale
            elif attribute.classes and set(attribute.classes) <= class_channels.keys():
                yield attribute.name, [class_channels[name] for name in attribute.classes], 1, 0


def _widen_branch(branch_state: _StateDict, target_state: _StateDict, prefix: str) -> _StateDict:
    """Copy a branch into the leading channels of a target branch of equal or greater width."""
    first_conv_weight = target_state.get(f"{prefix}0.0.weight")
    if first_conv_weight is None or len(first_conv_weight) < len(branch_state["0.0.weight"]):
        return {}
    widened_state = {}
    for subkey, source in branch_state.items():
        target = target_state.get(prefix + subkey)
        if target is None:
            continue
        if subkey.startswith("2.biases."):
            widened_state[prefix + subkey] = source
        elif subkey.startswith("2.weights."):
            extra_channel_count = target.shape[-1] - source.shape[-1]
            widened_state[prefix + subkey] = nn.functional.pad(source, (0, extra_channel_count))
        else:
            # Extra channels retain their initialization, and do not affect the source channels.
            region = tuple(map(slice, source.shape))
            widened_state[prefix + subkey] = widened = target.clone()
            widened[region[:1]] = 0
            widened[region] = source
    return widened_state
