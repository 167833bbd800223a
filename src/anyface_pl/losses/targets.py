"""The ground-truth labels of a batch, as tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anyface_pl.core.faces import Faces, get_presence_mask
from anyface_pl.core.label_schema import Attribute, LabelSchema


class MaskedTensor(NamedTuple):
    """Labels with a presence mask. Where `mask` is false, `values` is arbitrary and may be NaN."""

    values: Tensor
    mask: Tensor


class Targets(NamedTuple):
    """The F faces of a batch, concatenated so that images are not padded to one face count.

    Attributes:
        image_indices: (F,) the image that each face is in.
        boxes: (F, 4) xyxy boxes in pixels.
        exact: (F,) whether the box is exact, and therefore a regression target.
        domain_indices: (F,) indices into `LabelSchema.domains`.
        landmarks: (F, K, 2) pixel coordinates, with an (F, K) mask.
        attributes: By name, (F,) class indices or (F, 2) intervals, with an (F,) mask.
        background: (B, rows, columns) mask of the cells whose unassigned priors are negatives.
        mask_stride: The size of those cells in pixels.
        valid: (F,) false for the rows that `pad_targets` appended; None if there are none.
        host_box_sizes: (N, 2) widths and heights of the N valid boxes. This array is in host
            memory, so that an assigner can size its tensors without a device synchronization.
        valid_images: (B,) false for the crops that `pad_crops` appended; None if there are none.
    """

    image_indices: Tensor
    boxes: Tensor
    exact: Tensor
    domain_indices: Tensor
    landmarks: MaskedTensor
    attributes: dict[str, MaskedTensor]
    background: Tensor
    mask_stride: int
    valid: Tensor | None = None
    host_box_sizes: np.ndarray | None = None
    valid_images: Tensor | None = None

    def get_valid_mask(self) -> Tensor:
        """Return the (F,) mask of the rows that are not padding."""
        return torch.ones_like(self.exact) if self.valid is None else self.valid

    def map_face_tensors(self, function: Callable[[Tensor], Tensor]) -> Targets:
        """Return a copy with `function` applied to every tensor that has one row for each face."""
        return self._replace(
            image_indices=function(self.image_indices),
            boxes=function(self.boxes),
            exact=function(self.exact),
            domain_indices=function(self.domain_indices),
            landmarks=MaskedTensor(*map(function, self.landmarks)),
            attributes={
                name: MaskedTensor(*map(function, labels))
                for name, labels in self.attributes.items()
            },
            valid=function(self.get_valid_mask()),
        )

    def remove_padding(self) -> Targets:
        """Return the valid rows, which precede the padding. May synchronize with the device."""
        if self.valid is None:
            return self
        rows = self.valid.nonzero()[:, 0]
        return self.map_face_tensors(lambda tensor: tensor[rows])._replace(valid=None)

    @classmethod
    def collate(
        cls, faces: Sequence[Faces], background: np.ndarray, mask_stride: int, labels: LabelSchema
    ) -> Targets:
        """Convert the labels of a batch to tensors.

        Args:
            faces: The faces of each image. Ignored faces are dropped.
            background: The (B, rows, columns) background mask, which excludes ignored faces.
            mask_stride: The size of the mask's cells in pixels.
            labels: The model's label schema.

        Returns:
            The targets, on the CPU.
        """
        image_indices = np.repeat(np.arange(len(faces)), list(map(len, faces)))
        gt_faces = Faces.concatenate(faces)
        image_indices, gt_faces = image_indices[~gt_faces.ignore], gt_faces[~gt_faces.ignore]
        landmarks = gt_faces.landmarks
        if landmarks.shape[1] != labels.landmark_count:
            landmarks = np.full((len(gt_faces), labels.landmark_count, 2), np.nan, np.float32)
        return cls(
            image_indices=torch.from_numpy(image_indices),
            boxes=torch.from_numpy(gt_faces.boxes),
            exact=torch.from_numpy(~gt_faces.approximate),
            domain_indices=torch.from_numpy(_encode_classes(gt_faces.domain, labels.domains)),
            landmarks=_make_masked_tensor(landmarks, ~np.isnan(landmarks).any(axis=-1)),
            attributes={
                attribute.name: _encode_attribute(gt_faces, attribute)
                for attribute in labels.attributes
            },
            background=torch.from_numpy(background),
            mask_stride=mask_stride,
            host_box_sizes=gt_faces.boxes[:, 2:] - gt_faces.boxes[:, :2],
        )


def _make_masked_tensor(values: np.ndarray, mask: np.ndarray) -> MaskedTensor:
    return MaskedTensor(torch.from_numpy(values), torch.from_numpy(mask))


def _encode_classes(names: np.ndarray, classes: list[str]) -> np.ndarray:
    """Return the index of each name in `classes`, or 0 for a missing label."""
    class_indices = {name: index for index, name in enumerate(classes)}
    return np.fromiter((class_indices.get(name, 0) for name in names), np.int64, len(names))


def _encode_attribute(faces: Faces, attribute: Attribute) -> MaskedTensor:
    values = faces.attributes.get(attribute.name) if len(faces) else None
    if attribute.is_numeric:
        values = np.full((len(faces), 2), np.nan, np.float32) if values is None else values
        return _make_masked_tensor(values, get_presence_mask(values))
    values = np.full(len(faces), None) if values is None else values
    class_indices = _encode_classes(values, attribute.classes)
    return _make_masked_tensor(class_indices, get_presence_mask(values))
