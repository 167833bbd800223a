"""Square face crops, aligned by five landmarks or centered on a box."""

import math

import cv2
import numpy as np

from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.faces import Faces
from anyface_pl.core.image_io import PAD_VALUE, resize_square
from anyface_pl.core.landmark_schemes import FIVE, SCHEMES

ARCFACE_TEMPLATE = (
    np.array([[38.29, 51.70], [73.53, 51.50], [56.03, 71.74], [41.55, 92.37], [70.73, 92.20]]) + 0.5
) / 112
"""(5, 2) target positions of the five landmarks, as fractions of the crop size."""

_BOX_FRACTION = 0.95
"""The long edge of a box, as a fraction of the size of the crop centered on the box."""
_MAX_SUPERSAMPLING = 8


def extract_aligned_crops(image: np.ndarray, faces: Faces, crop_size: int = 112) -> np.ndarray:
    """Crop each face by the similarity transform that fits its landmarks to `ARCFACE_TEMPLATE`.

    A face with fewer than three of the five landmarks is cropped around its box, unrotated.

    Args:
        image: (H, W, 3) uint8 RGB. Pixels outside it are `PAD_VALUE`.
        faces: N faces. Ground truth has no scheme name, so convert it to five landmarks first.
        crop_size: the edge length of a crop, in pixels.

    Returns:
        (N, crop_size, crop_size, 3) uint8 RGB.
    """
    crops = np.empty((len(faces), crop_size, crop_size, 3), np.uint8)
    landmarks = _convert_to_five_landmarks(faces)
    for index, box in enumerate(faces.boxes):
        affine_matrix = _estimate_similarity_transform(box, landmarks[index], crop_size)
        crops[index] = warp_crop(image, affine_matrix, crop_size)
    return crops


def _convert_to_five_landmarks(faces: Faces) -> np.ndarray:
    """Return (N, 5, 2) landmarks, which are NaN where the faces' scheme cannot supply them."""
    scheme = SCHEMES.get(faces.scheme or "")
    if faces.scheme is None and faces.landmarks.shape[1] == FIVE.landmark_count:
        scheme = FIVE
    if scheme is None or not faces.landmarks.size:
        return np.full((len(faces), FIVE.landmark_count, 2), np.nan)
    return scheme.convert_landmarks(faces.landmarks, FIVE)


def _estimate_similarity_transform(
    box: np.ndarray, landmarks: np.ndarray, crop_size: int
) -> np.ndarray:
    """Return the (2, 3) least-squares map from image to crop, solved in complex numbers."""
    valid_mask = ~np.isnan(landmarks).any(axis=1)
    source_points = landmarks[valid_mask] @ [1, 1j]
    target_points = ARCFACE_TEMPLATE[valid_mask] @ [crop_size, crop_size * 1j]
    long_edge = max(float((box[2:] - box[:2]).max()), 1.0)
    # Nearly coincident landmarks would produce an arbitrarily large scale.
    if len(source_points) >= 3 and source_points.std() > long_edge / 20:
        centered_source = source_points - source_points.mean()
        rotation = np.vdot(centered_source, target_points) / np.vdot(
            centered_source, centered_source
        )
        translation = target_points.mean() - rotation * source_points.mean()
        return np.array(
            [
                [rotation.real, -rotation.imag, translation.real],
                [rotation.imag, rotation.real, translation.imag],
            ]
        )
    return compute_box_transforms(box[None], crop_size)[0]


def compute_box_transforms(boxes: np.ndarray, crop_size: int) -> np.ndarray:
    """Return (N, 2, 3) affine matrices from an image to the crop centered on each (N, 4) box."""
    scales = _BOX_FRACTION * crop_size / np.maximum(compute_long_edges(boxes), 1.0)
    affine_matrices = np.zeros((len(boxes), 2, 3))
    affine_matrices[:, 0, 0] = affine_matrices[:, 1, 1] = scales
    affine_matrices[:, :, 2] = (crop_size - scales[:, None] * (boxes[:, :2] + boxes[:, 2:])) / 2
    return affine_matrices


def warp_crop(
    image: np.ndarray, affine_matrix: np.ndarray, crop_size: int, *, reflect: bool = False
) -> np.ndarray:
    """Sample a square crop through an affine transform, with antialiasing.

    Args:
        image: (H, W, 3) uint8.
        affine_matrix: (2, 3) map from image coordinates to crop coordinates.
        crop_size: the edge length of the crop, in pixels.
        reflect: fill pixels outside the image by reflection, instead of with `PAD_VALUE`.

    Returns:
        (crop_size, crop_size, 3) uint8.
    """
    (xx, xy, shift_x), (yx, yy, shift_y) = affine_matrix.tolist()
    # A large face is supersampled and then averaged, because warping alone would alias.
    scale = max(math.hypot(xx, yx), 1e-6)
    supersampling = min(max(round(1 / scale), 1), _MAX_SUPERSAMPLING)
    # OpenCV places integer coordinates at pixel centers, and `Faces` at pixel corners.
    shift_x += (xx + xy - 1 / supersampling) / 2
    shift_y += (yx + yy - 1 / supersampling) / 2
    crop = cv2.warpAffine(
        image,
        np.array([[xx, xy, shift_x], [yx, yy, shift_y]]) * supersampling,
        (crop_size * supersampling, crop_size * supersampling),
        borderMode=cv2.BORDER_REFLECT if reflect else cv2.BORDER_CONSTANT,
        borderValue=(PAD_VALUE,) * 3,
    )
    return resize_square(crop, crop_size) if supersampling > 1 else crop
