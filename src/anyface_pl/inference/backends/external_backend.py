"""The backend for a third-party detector: any module or object with a `detect` function."""

import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Protocol, override

import numpy as np
from numpy.typing import ArrayLike

from anyface_pl.core.errors import UserError, get_choice
from anyface_pl.core.label_schema import HUMAN_DOMAIN, LabelSchema
from anyface_pl.core.landmark_schemes import SCHEMES
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.inference.backends.base import (
    CPU_BATCH_PIXELS,
    Backend,
    NamedArrays,
    concatenate_outputs,
    select_rows,
)

_OPTIONAL_METADATA_FIELDS = ("size", "stride", "threshold", "nms_iou")


class ExternalDetector(Protocol):
    """The plug-in protocol. Resizing, padding, NMS and clipping are done by the caller.

    Optional attributes: `name`; `scheme`, the name of the landmark scheme if it returns
    landmarks; `domain` ("human"); and the defaults `size`, `stride`, `threshold` and `nms_iou`.
    """

    def detect(self, image: np.ndarray, threshold: float) -> Mapping[str, ArrayLike]:
        """Detect the faces in one image.

        Args:
            image: (H, W, 3) uint8 RGB, with H and W multiples of `stride`.
            threshold: detections with a lower score may be omitted.

        Returns:
            "boxes" (N, 4) xyxy in pixels of `image`, "scores" (N,) from 0 to 1 and, with a
            `scheme`, "landmarks" (N, K, 2).
        """


def import_detector_module(path: Path) -> ModuleType:
    """Execute the Python file that the user named as a model, and return its module."""
    spec = importlib.util.spec_from_file_location(f"anyface_detector_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, "detect", None)):
        raise UserError(f"{path} is not a detector. Define detect(image, threshold) in it.")
    return module


class ExternalBackend(Backend):
    """Runs an `ExternalDetector` on one image at a time, and validates its outputs.

    Args:
        detector: the third-party detector.
        default_name: the model's name if `detector` has no `name` attribute.

    Attributes:
        metadata: the model metadata, built from the detector's optional attributes.
    """

    def __init__(self, detector: ExternalDetector, default_name: str) -> None:
        self.detector = detector
        domain = getattr(detector, "domain", HUMAN_DOMAIN)
        scheme_name = getattr(detector, "scheme", None)
        scheme = get_choice("scheme", scheme_name, SCHEMES) if scheme_name else None
        tasks = ["boxes", "landmarks"] if scheme else ["boxes"]
        self.metadata = ModelMetadata(
            name=str(getattr(detector, "name", default_name)),
            architecture={},
            labels=LabelSchema([domain], scheme),
            trained_tasks={task: [domain] for task in tasks},
            **{
                field: getattr(detector, field)
                for field in _OPTIONAL_METADATA_FIELDS
                if hasattr(detector, field)
            },
        )
        self._row_shapes: dict[str, tuple[int, ...]] = {"boxes": (4,), "scores": ()}
        if scheme:
            self._row_shapes["landmarks"] = (scheme.landmark_count, 2)

    @property
    @override
    def batch_pixels(self) -> int:
        return CPU_BATCH_PIXELS

    @override
    def predict_candidates(
        self, images: np.ndarray, threshold: float, domain_indices: list[int]
    ) -> NamedArrays:
        chunks = []
        for image_index, image in enumerate(images):
            outputs = self._validate_outputs(self.detector.detect(image, threshold))
            outputs = select_rows(outputs, outputs["scores"] >= threshold)
            outputs["scores"] = outputs["scores"][:, None]
            chunks.append(outputs | {"image": np.full(len(outputs["boxes"]), image_index)})
        return concatenate_outputs(chunks)

    @override
    def analyse_crops(self, crops: np.ndarray) -> NamedArrays:
        raise TypeError("An external detector has no analyser.")

    def _validate_outputs(self, outputs: Mapping[str, ArrayLike]) -> NamedArrays:
        prefix = f"detect() of {self.metadata.name}"
        if not isinstance(outputs, Mapping) or not all(key in outputs for key in self._row_shapes):
            raise UserError(f"{prefix} must return a dict with the keys {list(self._row_shapes)}.")
        arrays = {name: np.asarray(outputs[name], np.float32) for name in self._row_shapes}
        face_count = arrays["scores"].size
        for name, row_shape in self._row_shapes.items():
            expected_shape = (face_count, *row_shape)
            if arrays[name].shape != expected_shape and (face_count or arrays[name].size):
                raise UserError(
                    f"{prefix} returned {name} of shape {arrays[name].shape} with {face_count} "
                    f"scores. The expected shape is {expected_shape}."
                )
            arrays[name] = arrays[name].reshape(expected_shape)
        if not ((arrays["scores"] >= 0) & (arrays["scores"] <= 1)).all():
            raise UserError(f"{prefix} returned scores outside 0 to 1. Convert logits first.")
        return arrays
