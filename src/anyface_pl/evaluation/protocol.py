"""The inference configuration of an evaluation, and its protocol entries in metrics.json."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from typing import Any

from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.evaluation.metric_selection import COCO_TASK
from anyface_pl.inference.config import SCORING_THRESHOLD, InferenceConfig
from anyface_pl.metrics.matching import BACKGROUND_IOU
from anyface_pl.metrics.summary import Summary
from anyface_pl.shards.manifest import DatasetInfo

WIDER_SIZE = 640
"""The standard long edge for WIDER FACE, regardless of the size at which a model was trained."""


def get_overrides(config: InferenceConfig) -> dict[str, Any]:
    """Return the fields of `config` that differ from their defaults."""
    return {
        field.name: value
        for field in fields(config)
        if (value := getattr(config, field.name)) != field.default
    }


def resolve_config(
    dataset_info: DatasetInfo, metadata: ModelMetadata, overrides: Mapping[str, Any]
) -> InferenceConfig:
    """Return the configuration with which a model is evaluated on a dataset.

    Args:
        dataset_info: The dataset's declarations. Face crops use the resize rule "crop", and WIDER
            FACE uses the single scale `WIDER_SIZE`.
        metadata: The model's metadata, which supplies the remaining defaults.
        overrides: The `InferenceConfig` fields that the user set. They take precedence.
    """
    is_wider = dataset_info.protocol == "wider"
    defaults: dict[str, Any] = {
        "threshold": min(SCORING_THRESHOLD, metadata.threshold),
        "size": metadata.size,
        "largest_face": None if is_wider else metadata.largest_face,
        "min_attribute_size": 0,  # Every labeled face is evaluated, at any size.
    }
    # largest_face=None disables the coarse pass. For other fields None selects the default.
    explicit_overrides = {
        name: value
        for name, value in overrides.items()
        if name == "largest_face" or (value is not None and (name, value) != ("resize", "long"))
    }
    if not explicit_overrides.keys() & {"resize", "size", "tile"}:
        if dataset_info.crops:
            defaults["resize"] = "crop"
        elif is_wider:
            defaults["size"] = WIDER_SIZE
    return InferenceConfig(**defaults | explicit_overrides)


def describe_config(config: InferenceConfig, metadata: ModelMetadata) -> dict[str, Any]:
    """Return the protocol entries that record `config`."""
    entries = asdict(config) | {"scales": list(config.scales)}
    if config.resize == "crop":
        entries["size"] = metadata.crop_size
    return entries


def iter_protocol_notes(
    dataset_info: DatasetInfo,
    metadata: ModelMetadata,
    config: InferenceConfig | None,
    summaries: Mapping[str, Summary],
) -> Iterator[str]:
    """Yield the caveats of a detection result. `config` is None for prediction files."""
    if dataset_info.crops:
        yield "Images are face crops with approximate boxes, so there is no box AP."
    elif not dataset_info.exhaustive and COCO_TASK in summaries and summaries[COCO_TASK].metrics:
        yield (
            f"Not every face is labeled, so detections with an IoU under {BACKGROUND_IOU} with "
            "every labeled face are ignored. AP here does not measure false positives."
        )
    if config and (config.threshold or 0) > metadata.threshold:
        yield f"Detections were filtered at {config.threshold:g}, above the display threshold."
    for summary in summaries.values():
        yield from summary.notes
