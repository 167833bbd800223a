"""Color jitter as a single affine map of RGB values."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from anyface_pl.core.validation import Fraction

_IDENTITY = np.eye(3)
_LUMA_MATRIX = np.array([[0.299, 0.587, 0.114]] * 3)
# The cross product with the gray axis, as in Rodrigues' rotation formula.
_GRAY_AXIS_CROSS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


@dataclass(frozen=True)
class ColorJitter:
    """Random changes of hue, saturation, brightness, contrast and tint.

    Attributes:
        hue: The maximum hue shift, as a fraction of the color circle.
        saturation: The maximum relative change of saturation.
        brightness: The maximum relative change of brightness.
        contrast: The maximum relative change of contrast.
        grey: The probability of converting to grayscale.
        tint: The maximum relative change of the red and blue channels, which also affects gray.
    """

    hue: Fraction = 0.0
    saturation: Fraction = 0.0
    brightness: Fraction = 0.0
    contrast: Fraction = 0.0
    grey: Fraction = 0.0
    tint: Fraction = 0.0

    def sample_matrix(self, rng: np.random.Generator) -> np.ndarray | None:
        """Return a (3, 4) float32 affine map of RGB values, or None if the jitter is disabled."""
        limits = (self.hue, self.saturation, self.brightness, self.contrast)
        if not any(limits) and not self.grey and not self.tint:
            return None
        jitter_factors = rng.uniform(-1, 1, 4) * limits + (0, 1, 1, 1)
        hue_shift, saturation, brightness, contrast = jitter_factors.tolist()
        if rng.random() < self.grey:
            saturation = 0
        cos, sin = math.cos(math.tau * hue_shift), math.sin(math.tau * hue_shift)
        hue_matrix = cos * _IDENTITY + (1 - cos) / 3 + sin * _GRAY_AXIS_CROSS
        saturation_matrix = _LUMA_MATRIX + saturation * (_IDENTITY - _LUMA_MATRIX)
        linear = saturation_matrix @ hue_matrix * brightness * contrast
        if self.tint:
            linear[::2] *= 1 + self.tint * rng.uniform(-1, 1, (2, 1))
        matrix = np.empty((3, 4), np.float32)
        matrix[:, :3], matrix[:, 3] = linear, 128 * brightness * (1 - contrast)
        return matrix

    def apply_in_place(self, image: np.ndarray, rng: np.random.Generator) -> None:
        """Jitter an (H, W, 3) uint8 RGB image."""
        apply_color_matrix(image, self.sample_matrix(rng))


def apply_color_matrix(image: np.ndarray, matrix: np.ndarray | None) -> None:
    """Apply a result of `ColorJitter.sample_matrix` to an (H, W, 3) uint8 image, in place."""
    if matrix is not None:
        cv2.transform(image, matrix, dst=image)
