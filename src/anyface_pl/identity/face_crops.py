"""Face crops from the records of prepared datasets, for training and evaluation."""

from dataclasses import replace

import numpy as np

from anyface_pl.augment.face_crops import decode_for_crops
from anyface_pl.core.alignment import extract_aligned_crops
from anyface_pl.core.boxes import compute_areas, compute_long_edges
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.identity.gate import MIN_FACE_SIZE
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Sample


def filter_usable_faces(faces: Faces) -> Faces:
    """Return the faces that are not ignored and have at least `MIN_FACE_SIZE` pixels."""
    return faces[~faces.ignore & (compute_long_edges(faces.boxes) >= MIN_FACE_SIZE)]


def extract_aligned_crop(sample: Sample, dataset_info: DatasetInfo, crop_size: int) -> np.ndarray:
    """Crop a sample's largest face, aligned by its landmarks if it has any, else by its box.

    Args:
        sample: an image with its labels.
        dataset_info: supplies the landmark scheme of those labels.
        crop_size: the edge length of the crop, in pixels.

    Returns:
        (crop_size, crop_size, 3) uint8 RGB.
    """
    faces, scheme = sample.record.faces, dataset_info.labels.scheme
    if not len(faces):
        raise UserError(
            f"{sample.record.name} of the dataset {dataset_info.name} has a person label but no "
            "face. Remove it from the source, and prepare the dataset again."
        )
    face = faces[int(compute_areas(faces.boxes).argmax())]
    if scheme and face.landmarks.size:
        face = replace(face, landmarks=scheme.convert_landmarks(face.landmarks, FIVE))
    return extract_aligned_crops(*decode_for_crops(sample, face, crop_size), crop_size)[0]
