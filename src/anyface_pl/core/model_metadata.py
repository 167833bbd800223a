"""The JSON metadata that checkpoints and ONNX files store beside the weights."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from anyface_pl.core.errors import UserError, check_format_version
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.migration import migrate_class_paths
from anyface_pl.core.stored_keys import deserialize_fields, serialize_fields

FORMAT_VERSION = 1
METADATA_KEY = "anyface_pl"
"""The key of the JSON, at the top level of a checkpoint and in ONNX metadata."""

_STORED_KEYS = {
    "name": "name",
    "architecture": "parts",
    "model_type": "kind",
    "labels": "labels",
    "trained_tasks": "learnt",
    "trained_landmarks": "learnt_points",
    "size": "size",
    "stride": "stride",
    "largest_face": "largest_face",
    "crop_size": "crop_size",
    "analyser_size": "analyser_size",
    "threshold": "threshold",
    "nms_iou": "nms_iou",
    "dataset_checksums": "sets",
    "calibration": "calibration",
    "trained_images": "trained_images",
}


@dataclass(frozen=True)
class ModelMetadata:
    """The information required to rebuild a network, preprocess inputs and interpret outputs.

    Every network takes uint8 RGB images in NHWC layout, and normalizes them itself.

    Attributes:
        name: The name of the preset, such as "anyface_n".
        architecture: The network's class under `_target_`, with its constructor arguments.
        model_type: "detector", "mtcnn", "gate" or "embedder".
        labels: The domains, landmark scheme and attributes that the network has outputs for.
        trained_tasks: Maps "boxes", "landmarks" or an attribute name to the domains that had
            labels for it. Other outputs are untrained, and results omit them.
        trained_landmarks: Maps a domain to the indices of the landmarks that had labels.
        size: The default long edge of an input image, in pixels.
        stride: Inputs are padded at the right and bottom to a multiple of this, with `PAD_VALUE`.
        largest_face: The largest face, by long edge in input pixels, that was frequent in
            training. None if the model was trained on full images.
        crop_size: The long edge at which datasets of face crops are evaluated, in pixels.
        analyser_size: The edge length of the analyser's input crops, or None without an analyser.
        threshold: The default minimum detection score.
        nms_iou: The default IoU threshold of non-maximum suppression.
        dataset_checksums: Maps the name of each training dataset to its checksum.
        calibration: An embedder's [false accept rate, similarity threshold] pairs for a single
            comparison, by descending rate.
        trained_images: The content hashes of the training images, encoded by
            `shards.hash_set`. Empty if they were not recorded.
    """

    name: str
    architecture: dict[str, Any]
    model_type: str = "detector"
    labels: LabelSchema = field(default_factory=LabelSchema)
    trained_tasks: dict[str, list[str]] = field(default_factory=dict)
    trained_landmarks: dict[str, list[int]] = field(default_factory=dict)
    size: int = 640
    stride: int = 32
    largest_face: int | None = None
    crop_size: int = 96
    analyser_size: int | None = None
    threshold: float = 0.4
    nms_iou: float = 0.4
    dataset_checksums: dict[str, str] = field(default_factory=dict)
    calibration: list[list[float]] = field(default_factory=list)
    trained_images: str = field(default="", repr=False)

    @property
    def first_stage(self) -> ModelMetadata:
        """The metadata of the detector alone, without the analyser's outputs."""
        if self.analyser_size is None:
            return self
        return replace(
            self,
            labels=LabelSchema(self.labels.domains),
            trained_tasks={"boxes": self.trained_tasks.get("boxes", [])},
            trained_landmarks={},
        )

    def to_json(self) -> str:
        """Return the JSON text that model files store under `METADATA_KEY`."""
        payload = serialize_fields(self, _STORED_KEYS) | {"labels": self.labels.to_dict()}
        return json.dumps({"format": FORMAT_VERSION, **payload})

    @classmethod
    def from_json(cls, text: str | None, source: object) -> ModelMetadata:
        """Parse the result of `to_json`, and migrate the class paths of earlier releases.

        Args:
            text: The JSON text, or None if the model file has no metadata.
            source: The model file, for error messages.

        Returns:
            The parsed metadata.

        Raises:
            UserError: If the metadata is missing, corrupt or of an unsupported version.
        """
        if text is None:
            raise UserError(f"{source} was not written by anyface_pl: it has no model metadata.")
        try:
            payload = json.loads(text)
            check_format_version(payload["format"], FORMAT_VERSION, source)
            arguments = deserialize_fields(payload, _STORED_KEYS)
            arguments["architecture"] = migrate_class_paths(payload["parts"])
            arguments["labels"] = LabelSchema.from_dict(payload["labels"])
            return cls(**arguments)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{source} has corrupt model metadata ({error!r}). Copy or export the model again."
            ) from None
