"""Completing labels with a model's predictions, without changing existing labels."""

from dataclasses import replace

import numpy as np

from anyface_pl.core.boxes import compute_pairwise_iou
from anyface_pl.core.faces import Faces, get_presence_mask, make_missing_column
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.shards.manifest import DatasetInfo

# Datasets differ in how they draw boxes, so the IoU threshold for a match is low.
_MATCH_IOU = 0.3


def convert_to_labels(predictions: Faces, source: LabelSchema, target: LabelSchema) -> Faces:
    """Convert predictions to the format of labels, preserving their scores.

    Args:
        predictions: A model's output.
        source: The model's label schema.
        target: The dataset's label schema. Landmarks and attributes outside it are dropped.

    Returns:
        The faces, with landmarks in the target scheme and numeric attributes as (N, 2) intervals.
    """
    landmarks = predictions.landmarks[:, :0]
    if source.scheme and target.scheme and predictions.landmarks.shape[1]:
        landmarks = source.scheme.convert_landmarks(predictions.landmarks, target.scheme)
    source_attributes = {attribute.name: attribute for attribute in source.attributes}
    columns = {}
    for attribute in target.attributes:
        column = predictions.attributes.get(attribute.name)
        if column is None or source_attributes[attribute.name].kind != attribute.kind:
            continue
        if attribute.is_numeric:
            columns[attribute.name] = np.stack([column, column], axis=1).astype(np.float32)
        else:
            is_declared_class = np.array([value in attribute.classes for value in column], bool)
            columns[attribute.name] = np.where(is_declared_class, column, np.array(None))
    return replace(
        predictions, landmarks=landmarks, attributes=columns, image_source=None, scheme=None
    )


def fill_missing_labels(faces: Faces, predictions: Faces) -> Faces:
    """Fill each face's missing landmarks and attributes from the matching prediction.

    Args:
        faces: The labels.
        predictions: A result of `convert_to_labels`. A match has the same domain and the highest
            IoU, which must be at least 0.3.

    Returns:
        A copy of `faces`. The landmarks of a face with at least one labeled landmark are unchanged.
    """
    if not len(faces) or not len(predictions):
        return faces
    ious = compute_pairwise_iou(faces.boxes, predictions.boxes)
    ious *= faces.domain[:, None] == predictions.domain
    matches = predictions[ious.argmax(axis=1)]
    is_matched = (ious.max(axis=1) >= _MATCH_IOU) & ~faces.ignore
    # In a crowd, one prediction can overlap several faces. It matches the one of highest IoU.
    is_matched &= ious.argmax(axis=0)[ious.argmax(axis=1)] == np.arange(len(faces))

    def fill_column(labeled: np.ndarray, predicted: np.ndarray, present: np.ndarray) -> np.ndarray:
        column = labeled.copy()
        column[is_matched & ~present] = predicted[is_matched & ~present]
        return column

    landmarks = faces.landmarks
    if matches.landmarks.shape[1]:
        if not landmarks.shape[1]:
            landmarks = make_missing_column(matches.landmarks, len(faces))
        landmarks = fill_column(landmarks, matches.landmarks, faces.landmark_mask.any(axis=1))
    columns = dict(faces.attributes)
    for name, predicted in matches.attributes.items():
        labeled = columns.get(name, make_missing_column(predicted, len(faces)))
        columns[name] = fill_column(labeled, predicted, get_presence_mask(labeled))
    return replace(faces, landmarks=landmarks, attributes=columns)


def add_missing_faces(
    faces: Faces, predictions: Faces, info: DatasetInfo, threshold: float
) -> Faces:
    """Append the predicted faces that do not contradict the dataset's labels.

    Args:
        faces: The labels of one image.
        predictions: A result of `convert_to_labels`.
        info: The dataset's metadata. If `info.crops` is set, no face is appended. If
            `info.exhaustive` is set, only faces outside `info.labels.domains` are appended.
        threshold: A prediction with a lower score is appended as an ignored region.

    Returns:
        `faces`, followed by the appended predictions.
    """
    if info.crops:
        return faces
    ious = compute_pairwise_iou(faces.boxes, predictions.boxes)
    is_new = ious.max(axis=0, initial=0) < _MATCH_IOU
    if info.exhaustive:
        # An image without any labeled face is background for every domain.
        is_new &= ~np.isin(predictions.domain, info.labels.domains) & (len(faces) > 0)
    new_faces = predictions[is_new]
    return Faces.concatenate([faces, replace(new_faces, ignore=new_faces.scores < threshold)])
