"""Simulation of low image quality."""

import numpy as np
import simplejpeg

from anyface_pl.augment.scale_samplers import sample_log_uniform
from anyface_pl.core.image_io import resize_square

_MIN_RESOLUTION = 24


def degrade_image(crop: np.ndarray, probability: float, rng: np.random.Generator) -> np.ndarray:
    """Randomly downsample a crop, add Gaussian noise, and apply JPEG compression.

    Args:
        crop: (S, S, 3) uint8 RGB image.
        probability: The independent probability of each of the three operations.
        rng: The step's generator.

    Returns:
        A new (S, S, 3) uint8 RGB image.
    """
    crop_size = len(crop)
    should_downsample, should_add_noise, should_compress = rng.random(3) < probability
    if should_downsample:
        resolution = sample_log_uniform(min(_MIN_RESOLUTION, crop_size), crop_size, rng)
        crop = resize_square(crop, round(resolution))
    if should_add_noise:
        noise = rng.standard_normal((*crop.shape[:2], 1), np.float32) * rng.uniform(0, 10)
        crop = (crop + noise).clip(0, 255).astype(np.uint8)
    if should_compress:
        quality = int(rng.integers(40, 96))
        crop = simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(crop, quality))
    return resize_square(crop, crop_size)
