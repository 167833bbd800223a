"""Upgrades of stored files that an earlier release wrote."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

# Class paths that version 1 files store, mapped to their current paths, below `anyface_pl`.
_VERSION_1_CLASS_PATHS = {
    "augment.colour.Colour": "augment.color_jitter.ColorJitter",
    "augment.cutting.Cutter": "augment.face_crops.RandomFaceCrop",
    "augment.framing.SquareCrop": "augment.scale_samplers.SquareCrop",
    "augment.framing.StretchedCrop": "augment.scale_samplers.StretchedCrop",
    "augment.framing.Zoom": "augment.scale_samplers.RandomScale",
    "identity.cascade.Cascade": "models.mtcnn.detector.Mtcnn",
    "identity.crops.CropAugmentation": "augment.face_crops.CropAugmentation",
    "identity.inception.InceptionResNetV1": "models.backbones.inception_resnet.InceptionResNetV1",
    "identity.networks.EmbedderNetwork": "models.crop_networks.EmbedderNetwork",
    "identity.networks.GateNetwork": "models.crop_networks.DomainClassifierNetwork",
    "models.backbones.from_timm.TimmBackbone": "models.backbones.timm_backbone.TimmBackbone",
    "training.optimiser.Optimisation": "training.optimizer.OptimizerConfig",
}
_PACKAGE_PREFIX = "anyface_pl."

# Config keys whose default has changed since version 1, as (current default, version 1 behavior).
VERSION_1_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "data.exclude_near_duplicates": (True, False),
    "loss.learnt_terms": ([["box", "dfl"], ["landmarks"], ["age"]], None),  # anyface_paper's value
    "model.keep_outputs": (True, False),
    "model.nms_iou": (None, 0.4),
    "model.threshold": (None, 0.4),
}

_VERSION_1_MINIMIZED_METRIC = re.compile(
    r"(^|_)(nme|mae|missed|failure_rate|false|accepted|rejected|loss|latency|parameters|g?macs"
    r"|hours)(_|$)"
)


def migrate_class_paths(config: Any) -> Any:
    """Return a copy of a nested config in which each moved class has its current path."""
    if isinstance(config, dict):
        return {key: migrate_class_paths(value) for key, value in config.items()}
    if isinstance(config, list):
        return [migrate_class_paths(item) for item in config]
    if isinstance(config, str) and config.startswith(_PACKAGE_PREFIX):
        class_path = config.removeprefix(_PACKAGE_PREFIX)
        return _PACKAGE_PREFIX + _VERSION_1_CLASS_PATHS.get(class_path, class_path)
    return config


def migrate_run_state(payload: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the contents of a version 1 run.json to version 2. Version 2 is returned as is.

    Version 1 stored every argument of `module` and `datamodule` as a setting, although they are
    interpolations of other keys. Only user-defined classes and overridden arguments are retained.
    """
    if payload["format"] != 1:
        return payload
    settings = {
        key: value
        for key, value in migrate_class_paths(payload["settings"]).items()
        if not key.startswith(("module.", "datamodule."))
        or key in payload["overrides"]
        or (key in ("module._target_", "datamodule._target_") and _PACKAGE_PREFIX not in value)
    }
    return payload | {"format": 2, "settings": settings, "settings_version": 1}


def fill_missing_settings(
    version_1_settings: Mapping[str, Any],
    current_settings: Mapping[str, Any],
    overridden_keys: Collection[str],
) -> dict[str, Any]:
    """Complete the settings of a version 1 run with the keys that were added since.

    Args:
        version_1_settings: The run's migrated settings.
        current_settings: The settings of the job that would resume the run.
        overridden_keys: That job's overrides. A new key that they set is not filled in, so that
            the comparison reports the key as changed.

    Returns:
        Settings that can be compared with `current_settings` key by key.
    """
    overridden_prefixes = tuple(f"{key}." for key in overridden_keys if _is_value_key(key))
    defaults = {
        key: value
        for key, value in current_settings.items()
        if not f"{key}.".startswith(overridden_prefixes)
    }
    return defaults | dict(version_1_settings)


def _is_value_key(key: str) -> bool:
    """Return False for an override that selects from a config group of version 1."""
    config_groups = (
        "analyser",
        "augment",
        "backbone",
        "data",
        "head",
        "loss",
        "model",
        "neck",
        "optim",
    )
    return key not in (*config_groups, "trainer")


def compute_version_1_fingerprint(weights: bytes, input_size: int) -> str:
    """Return the fingerprint under which a version 1 gallery recorded an embedder."""
    return hashlib.sha256(weights + f"five points, 160 to {input_size}".encode()).hexdigest()


def infer_lower_is_better(keys: Iterable[str]) -> set[str]:
    """Return the minimized metrics of a version 1 metrics.json, which does not list them."""
    return {
        key
        for key in keys
        if "_accuracy_of_" not in key
        and not key.endswith(("_accuracy", "_class_mean"))
        and (
            key.startswith(("cost/", "loss/"))
            or _VERSION_1_MINIMIZED_METRIC.search(key.rpartition("/")[2])
        )
    }
