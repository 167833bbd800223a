"""Preserves the outputs of the starting model that the fine-tuning data has no labels for.

An analyser that the data cannot train is frozen. Any other such output is regressed to a frozen
copy of the starting network, as in Learning without Forgetting (Li and Hoiem 2016).
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import DOMAINS, LabelSchema
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.losses.detection import DetectionLoss, LossOutput
from anyface_pl.losses.targets import Targets
from anyface_pl.models.detector import Detector
from anyface_pl.models.heads.base import Head

DETECTOR_KEYS = ("backbone", "neck", "head", "strides")


def is_same_config(config_a: Any, config_b: Any) -> bool:
    """Return whether two configs build the same layers, ignoring `pretrained`."""
    if not (isinstance(config_a, Mapping) and isinstance(config_b, Mapping)):
        return bool(config_a == config_b)
    keys = (config_a.keys() | config_b.keys()) - {"pretrained"}
    return all(is_same_config(config_a.get(key), config_b.get(key)) for key in keys)


def inherit_depths(config: Any, init_config: Any) -> Any:
    """Return an architecture config whose backbones have every block of the starting model's.

    A backbone that differs from the starting model's in more than `depths` is unchanged.
    """
    if not (isinstance(config, Mapping) and isinstance(init_config, Mapping)):
        return config
    depths, init_depths = config.get("depths", []), init_config.get("depths", [])
    has_same_stages = depths and len(depths) == len(init_depths)
    if has_same_stages and is_same_config({**config, "depths": init_depths}, init_config):
        return {**config, "depths": list(map(max, depths, init_depths, strict=True))}
    return {key: inherit_depths(value, init_config.get(key)) for key, value in config.items()}


def inherit_outputs(
    metadata: ModelMetadata,
    init_metadata: ModelMetadata,
    analyser_config: dict[str, Any] | None,
    excluded_tasks: Sequence[str],
) -> tuple[ModelMetadata, list[str]]:
    """Add the domains, landmarks and attributes of the starting model to those of the data.

    Args:
        metadata: the metadata derived from the data only.
        init_metadata: the metadata of the starting model.
        analyser_config: the configured analyser, which `metadata` lacks if the data has no labels
            for it.
        excluded_tasks: the tasks that `model.scheme` and `model.attributes` exclude.

    Returns:
        The new metadata, and the names of the inherited domains and tasks. Nothing is inherited
        from a network with other layers.
    """
    architecture, init_architecture = metadata.architecture, init_metadata.architecture
    if not all(
        is_same_config(architecture[key], init_architecture.get(key)) for key in DETECTOR_KEYS
    ):
        return metadata, []
    labels, init_labels = metadata.labels, init_metadata.labels
    tasks, init_tasks = metadata.trained_tasks, init_metadata.trained_tasks
    inherited_domains = [name for name in init_tasks.get("boxes", []) if name not in tasks["boxes"]]
    init_analyser = init_architecture.get("analyser")
    has_same_analyser = is_same_config(
        init_analyser, analyser_config if init_analyser else architecture.get("analyser")
    )
    inherited_tasks = [
        task
        for task in (init_tasks if has_same_analyser else ())
        if task not in tasks and task not in excluded_tasks
    ]
    if not inherited_domains and not inherited_tasks:
        return metadata, []

    attributes = {attribute.name: attribute for attribute in labels.attributes}
    attributes |= {
        attribute.name: attribute
        for attribute in init_labels.attributes
        if attribute.name in inherited_tasks
    }
    scheme = init_labels.scheme if "landmarks" in inherited_tasks else labels.scheme
    domains = sorted({*labels.domains, *inherited_domains}, key=DOMAINS.index)
    trained_tasks = tasks | {task: init_tasks[task] for task in inherited_tasks}
    trained_tasks["boxes"] = sorted({*tasks["boxes"], *inherited_domains}, key=DOMAINS.index)
    metadata = replace(
        metadata,
        labels=LabelSchema(domains, scheme, list(attributes.values())),
        trained_tasks=trained_tasks,
    )
    if "landmarks" in inherited_tasks:
        metadata = replace(metadata, trained_landmarks=init_metadata.trained_landmarks)
    if init_analyser and has_same_analyser:
        metadata = replace(
            metadata,
            architecture=architecture | {"analyser": analyser_config},
            analyser_size=init_metadata.analyser_size,
        )
    return metadata, inherited_domains + inherited_tasks


class StartingNetwork:
    """A frozen copy of a detector. Not an `nn.Module`, so that checkpoints exclude the copy.

    Args:
        network: the detector, with the weights that training starts from.
        output_names: the inherited domains, attributes, and "landmarks".
    """

    def __init__(self, network: Detector, output_names: Sequence[str]) -> None:
        is_trainable = any(parameter.requires_grad for parameter in network.head.parameters())
        head_outputs = [*network.head.labels.domains, *network.head.outputs]
        self._constrains_detector = is_trainable and any(
            name in head_outputs for name in output_names
        )
        self.network = deepcopy(network).requires_grad_(False).eval()
        self.output_names = output_names

    def add_retention_loss(
        self,
        loss: DetectionLoss,
        images: Tensor,
        crops: Tensor | None,
        head: Head,
        raw: Tensor,
        feature_maps: list[Tensor],
        targets: Targets,
        analyser_outputs: Any = None,
    ) -> LossOutput:
        """Call `loss` with the arguments from `head` on, and add the term "retention".

        `images` and `crops` are the inputs that produced `raw` and `analyser_outputs`.
        """
        output: LossOutput = loss(head, raw, feature_maps, targets, analyser_outputs)
        retention = torch.zeros_like(output.total)
        if self._constrains_detector:
            reference_raw, _ = self.network.forward_raw(images)
            retention = _compute_retention_loss(head, raw, reference_raw, self.output_names)
        if analyser_outputs and self.network.analyser and crops is not None:
            analyser_head, analyser_raw, *_ = analyser_outputs
            reference_raw, _ = self.network.analyser.forward_raw(crops)
            retention = retention + _compute_retention_loss(
                analyser_head, analyser_raw, reference_raw, self.output_names
            )
        terms = output.terms | {"retention": retention.detach()}
        return output._replace(total=output.total + retention, terms=terms)


def _compute_retention_loss(
    head: Head, raw: Tensor, reference_raw: Tensor, output_names: Sequence[str]
) -> Tensor:
    """Return the mean squared change of the inherited outputs, summed over those outputs.

    Args:
        head: the head that produced both tensors. Outputs that it lacks are skipped.
        raw: (B, priors, channels) raw outputs of the network in training.
        reference_raw: raw outputs of the frozen starting network, for the same images.
        output_names: inherited domains, attributes, and "landmarks".
    """
    with torch.autocast(raw.device.type, enabled=False):
        raw, reference_raw = raw.float(), reference_raw.float()
        squared_errors = (raw - reference_raw).square()
        # Landmarks and attributes are meaningful only where the starting network detects a face.
        face_weights = head.scores(reference_raw).amax(dim=-1)
        face_weights = face_weights / face_weights.sum().clamp(min=1)
        loss = raw.new_zeros(())
        for name in output_names:
            if name in head.labels.domains:
                domain_index = head.labels.domains.index(name)
                loss = loss + head.part(squared_errors, "scores")[..., domain_index].mean()
            elif name in head.outputs:
                loss = loss + (head.part(squared_errors, name).mean(dim=-1) * face_weights).sum()
        return loss


def inherit_frozen_detector(
    metadata: ModelMetadata, init_metadata: ModelMetadata | None
) -> ModelMetadata:
    """Check that `init` has the same detector, and copy the fields that describe its training."""
    if init_metadata is None or metadata.analyser_size is None:
        raise UserError(
            "model.freeze_detector trains an analyser for a trained detector. It needs init=, "
            "an analyser, and datasets with landmarks, attributes or several domains."
        )
    for key in DETECTOR_KEYS:
        if (init_value := init_metadata.architecture.get(key)) != metadata.architecture[key]:
            raise UserError(
                f"model.freeze_detector keeps the detector of init, whose {key} is {init_value}. "
                f"This run's is {metadata.architecture[key]}. Use the model preset of init."
            )
    return replace(
        metadata,
        largest_face=init_metadata.largest_face,
        dataset_checksums=init_metadata.dataset_checksums | metadata.dataset_checksums,
    )


def describe_changes(
    init_metadata: ModelMetadata, metadata: ModelMetadata, is_detector_frozen: bool
) -> Iterator[str]:
    """Yield a message for each output and setting of `init` that the new model drops or changes."""
    init_tasks, tasks = init_metadata.trained_tasks, metadata.trained_tasks
    dropped_outputs = [task for task in init_tasks if task not in tasks]
    dropped_outputs += [
        f"{domain} faces" for domain in init_tasks.get("boxes", []) if domain not in tasks["boxes"]
    ]
    if dropped_outputs:
        yield f"The new model does not predict these outputs of init: {', '.join(dropped_outputs)}."
    for name in ("size", "threshold", "nms_iou", "crop_size") if is_detector_frozen else ():
        if (new_value := getattr(metadata, name)) != (init_value := getattr(init_metadata, name)):
            yield f"model.{name} is {new_value}, and the frozen detector's was {init_value}."
