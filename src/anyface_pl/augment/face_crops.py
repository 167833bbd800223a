"""Augmentation of single-face crops, for the analyser and the identification networks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from anyface_pl.augment.cartoonization import cartoonize_face
from anyface_pl.augment.color_jitter import ColorJitter
from anyface_pl.augment.degradation import degrade_image
from anyface_pl.core.alignment import compute_box_transforms, warp_crop
from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import HUMAN_DOMAIN
from anyface_pl.core.validation import Fraction, NonNegativeFloat, NonNegativeInt, PositiveInt
from anyface_pl.shards.image_cache import ImageCache, decode_sample
from anyface_pl.shards.record import Sample

RotationDegrees = Annotated[NonNegativeFloat, Field(le=180)]


def decode_for_crops(
    sample: Sample, faces: Faces, crop_size: int, cache: ImageCache | None = None
) -> tuple[np.ndarray, Faces]:
    """Decode an image at the lowest resolution that its face crops require.

    Args:
        sample: The record and its encoded image.
        faces: At least one face, in full-resolution pixels.
        crop_size: The edge length of the crops, in pixels.
        cache: An optional cache of decoded images.

    Returns:
        The (H, W, 3) uint8 RGB image, and `faces` in its pixels.
    """
    record = sample.record
    scale = crop_size / max(compute_long_edges(faces.boxes).min(), 1)
    image = decode_sample(sample, record.name, scale, cache)
    scale_x, scale_y = image.shape[1] / record.width, image.shape[0] / record.height
    return image, faces.apply_affine(np.array([[scale_x, 0, 0], [0, scale_y, 0]]))


@dataclass(frozen=True)
class RandomFaceCrop:
    """Crops faces with a jitter that simulates the error of a detector's boxes.

    Attributes:
        per_scene: The minimum and maximum number of crops from a full image. Faces are repeated
            to reach the minimum.
        shift: The maximum translation, as a fraction of the crop size.
        zoom: The maximum relative change of scale.
        rotate: The maximum rotation, in degrees.
        reflect: The probability of reflection padding instead of constant padding.
        degrade: The probability of each operation of `degrade_image`.
        redraw: The probability that a human face is cartoonized and labeled as a cartoon.
    """

    per_scene: tuple[NonNegativeInt, PositiveInt] = (1, 4)
    shift: Fraction = 0.0
    zoom: NonNegativeFloat = 0.0
    rotate: RotationDegrees = 0.0
    reflect: Fraction = 0.0
    degrade: Fraction = 0.0
    redraw: Fraction = 0.0

    def __call__(
        self,
        sample: Sample,
        faces: Faces,
        crop_size: int,
        rng: np.random.Generator,
        *,
        is_full_image: bool,
        flip_probability: float,
        flip_order: np.ndarray | None,
        has_cartoon_domain: bool,
        cache: ImageCache | None = None,
    ) -> Iterator[tuple[np.ndarray, Faces]]:
        """Extract random crops from one image.

        Args:
            sample: The record and its encoded image.
            faces: Its faces, in the model's label space.
            crop_size: The edge length of a crop, in pixels.
            rng: The step's generator.
            is_full_image: False for a dataset of face crops, which yields one crop per image.
            flip_probability: The probability of a horizontal flip.
            flip_order: The landmark permutation for flipped crops.
            has_cartoon_domain: Whether the model predicts that domain, which `redraw` requires.
            cache: An optional cache of decoded images.

        Yields:
            A (crop_size, crop_size, 3) uint8 RGB crop, and its one face in the crop's pixels.
        """
        faces = _sample_faces(faces, crop_size, self.per_scene if is_full_image else (1, 1), rng)
        if not len(faces):
            return
        image, faces = decode_for_crops(sample, faces, crop_size, cache)
        box_matrices = compute_box_transforms(faces.boxes, crop_size)
        probabilities = (flip_probability, self.reflect, self.redraw)
        for face, box_matrix in zip(faces, box_matrices, strict=True):
            is_flipped, is_reflected, is_cartoon = rng.random(3) < probabilities
            jitter_matrix = self._sample_jitter_matrix(crop_size, is_flipped, rng)
            matrix = jitter_matrix @ np.vstack([box_matrix, (0, 0, 1)])
            crop = warp_crop(image, matrix, crop_size, reflect=is_reflected)
            crop_face = face.apply_affine(matrix, flip_order if is_flipped else None)
            if is_cartoon and has_cartoon_domain and face.domain[0] == HUMAN_DOMAIN:
                crop = cartoonize_face(crop, rng)
                crop_face = Faces.from_arrays(crop_face.boxes, domain="cartoon")
            yield degrade_image(crop, self.degrade, rng), crop_face

    def _sample_jitter_matrix(
        self, crop_size: int, is_flipped: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a (2, 3) similarity transform about the center of the crop."""
        rotation, zoom, shift_x, shift_y = rng.uniform(-1, 1, 4).tolist()
        scale, angle = (1 + self.zoom) ** zoom, math.radians(rotation * self.rotate)
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        sign = -1 if is_flipped else 1
        offset_x = crop_size * ((1 - sign * cos + sin) / 2 + shift_x * self.shift)
        offset_y = crop_size * ((1 - sign * sin - cos) / 2 + shift_y * self.shift)
        return np.array([[sign * cos, -sin, offset_x], [sign * sin, cos, offset_y]])


def _sample_faces(
    faces: Faces, crop_size: int, count_range: tuple[int, int], rng: np.random.Generator
) -> Faces:
    """Sample faces weighted by area, capped at `crop_size` squared, since most faces are small."""
    face_sizes = np.minimum(compute_long_edges(faces.boxes), crop_size) * ~faces.ignore
    candidate_indices = np.flatnonzero(face_sizes > 0)
    if not len(candidate_indices):
        return faces[candidate_indices]
    order = candidate_indices[
        np.argsort(
            rng.exponential(size=len(candidate_indices)) / face_sizes[candidate_indices] ** 2
        )
    ]
    min_count, max_count = count_range
    return faces[np.resize(order, min(max(len(order), min_count), max_count))]


@dataclass(frozen=True)
class CropAugmentation:
    """Augments the already extracted crops of the gate and the embedder.

    All datasets use the same augmentation, so that sharpness and compression do not predict the
    class.

    Attributes:
        colour: The color jitter.
        shift: The maximum translation, as a fraction of the crop size.
        zoom: The maximum relative change of scale.
        rotate: The maximum rotation, in degrees.
        flip: The probability of a horizontal flip.
        degrade: The probability of each operation of `degrade_image`.
    """

    colour: ColorJitter
    shift: Fraction = 0.0
    zoom: Fraction = 0.0
    rotate: RotationDegrees = 0.0
    flip: Fraction = 0.0
    degrade: Fraction = 0.0

    def __call__(self, crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return an augmented copy of an (S, S, 3) uint8 RGB crop."""
        crop_size = len(crop)
        limits = (self.rotate, self.zoom, self.shift, self.shift)
        rotation, zoom, *shift = rng.uniform(-1, 1, 4) * limits
        matrix = cv2.getRotationMatrix2D(((crop_size - 1) / 2,) * 2, rotation, 1 + zoom)
        matrix[:, 2] += np.multiply(shift, crop_size)
        crop = cv2.flip(crop, 1) if rng.random() < self.flip else crop
        crop = cv2.warpAffine(crop, matrix, (crop_size, crop_size), borderMode=cv2.BORDER_REFLECT)
        self.colour.apply_in_place(crop, rng)
        return degrade_image(crop, self.degrade, rng)
