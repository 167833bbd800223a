"""Initialization of a network from a checkpoint, or from third-party weights."""

from pathlib import Path

from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.models.backbones.resnet import BasicBlock
from anyface_pl.models.checkpoint import read_checkpoint
from anyface_pl.models.crop_networks import EmbedderNetwork
from anyface_pl.models.heads.readout import PARAMETER_PREFIX
from anyface_pl.models.pretrained import read_pretrained_contents
from anyface_pl.models.pretrained_embedders import load_pretrained_embedder
from anyface_pl.models.pretrained_yolov8 import convert_yolov8_weights

_THIRD_PARTY_SUFFIXES = (".pt", ".pth", ".safetensors")


def read_initial_metadata(path: str | Path) -> ModelMetadata | None:
    """Return the metadata of the checkpoint that `init=` names, or None for third-party weights."""
    if Path(path).suffix.lower() in _THIRD_PARTY_SUFFIXES:
        contents = read_pretrained_contents(Path(path))
        if not (isinstance(contents, dict) and METADATA_KEY in contents):
            return None
    return read_checkpoint(path)[1]


def load_matching_weights(path: str | Path, network: nn.Module, labels: LabelSchema) -> list[str]:
    """Load every weight whose name, shape and meaning are unchanged.

    Args:
        path: A checkpoint, or third-party weights: YOLOv8 or AnyFace++ for a detector, and FaceNet
            or MobileFaceNet for an embedder.
        network: The network to initialize, in place.
        labels: The label schema of `network`. An output that the checkpoint declares differently,
            such as an attribute with reordered classes, is not loaded.

    Returns:
        The sorted names of the components that are not loaded, or only in part.
    """
    source_state, source_name = _read_source_state(Path(path), network, labels)
    target_state = network.state_dict()
    matching_state = {
        key: tensor
        for key, tensor in source_state.items()
        if key in target_state and target_state[key].shape == tensor.shape
    }
    # A different backbone retains its input normalization.
    missing_keys = target_state.keys() - matching_state.keys()
    for prefix in ("", "analyser."):
        if any(key.startswith(f"{prefix}backbone.") for key in missing_keys):
            matching_state |= {
                key: tensor
                for key, tensor in target_state.items()
                if key.startswith(f"{prefix}pixel_")
            }
    if not any(key in matching_state for key, _ in network.named_parameters()):
        raise UserError(
            f"No weight of init={path} ({source_name}) fits this model. Choose the model= or "
            "backbone= that it was trained with."
        )
    network.load_state_dict(matching_state, strict=False)
    _reset_added_blocks(network, matching_state)
    return sorted({_get_component_name(key) for key in target_state if key not in matching_state})


def _reset_added_blocks(network: nn.Module, loaded_state: dict[str, Tensor]) -> None:
    """Make the blocks added to a loaded stage identities, so that its output is unchanged."""

    def is_loaded(module_name: str) -> bool:
        return any(key.startswith(f"{module_name}.") for key in loaded_state)

    for name, module in network.named_modules():
        stage_name = name.rpartition(".")[0]
        if isinstance(module, BasicBlock) and is_loaded(stage_name) and not is_loaded(name):
            module.reset_to_identity()


def _read_source_state(
    path: Path, network: nn.Module, labels: LabelSchema
) -> tuple[dict[str, Tensor], str]:
    """Return the transferable tensors, by the keys of `network`, and the source model's name."""
    if metadata := read_initial_metadata(path):
        changed_outputs = _find_changed_outputs(metadata.labels, labels)
        changed_parameters = {PARAMETER_PREFIX + name for name in changed_outputs}
        state_dict = {
            key: tensor
            for key, tensor in read_checkpoint(path)[0].items()
            if key.rpartition(".")[2] not in changed_parameters
        }
        return state_dict, metadata.name
    if isinstance(network, EmbedderNetwork):
        embedder, metadata = load_pretrained_embedder(path)
        return embedder.state_dict(), metadata.name
    return convert_yolov8_weights(path, network), "YOLOv8"


def _find_changed_outputs(source: LabelSchema, target: LabelSchema) -> set[str]:
    """Return the outputs of `target` that `source` lacks or declares differently."""
    names = {
        attribute.name for attribute in target.attributes if attribute not in source.attributes
    }
    if target.scheme and (not source.scheme or source.scheme.name != target.scheme.name):
        names.add("landmarks")
    return names


def _get_component_name(key: str) -> str:
    """Name the component of a state dict key: "head.levels.0.weights.of_age" is "age output"."""
    if key.startswith("analyser."):
        return f"analyser's {_get_component_name(key.removeprefix('analyser.'))}"
    parameter_name = key.rpartition(".")[2]
    if parameter_name.startswith(PARAMETER_PREFIX):
        return f"{parameter_name.removeprefix(PARAMETER_PREFIX)} output"
    return ".".join(key.split(".")[:3])
