"""Cropping and geometry of MTCNN's proposal windows.

Window coordinates are one-based and inclusive, as in the authors' MATLAB code, because the
pretrained weights assume that convention.
"""

import cv2
import numpy as np


class IntegralImageCropper:
    """Crops and resizes regions of an image by area averaging, in time independent of their area.

    Args:
        image: (H, W, 3) uint8 RGB image.
    """

    def __init__(self, image: np.ndarray) -> None:
        self.height, self.width = image.shape[:2]
        # With four channels, NumPy copies a pixel in one operation. The sums of a large image
        # overflow int32, but their differences are still correct.
        rgba_image = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
        self._integral_image = cv2.integral(rgba_image, sdepth=cv2.CV_32S).reshape(-1, 4)

    def resize_image(self, height: int, width: int) -> np.ndarray:
        """Return the entire image as a (1, height, width, 3) float32 array."""
        return self._resize_regions(np.array([[0, 0, self.width, self.height]]), height, width)

    def crop_windows(self, windows: np.ndarray, crop_size: int) -> np.ndarray:
        """Crop (N, 4) windows, clipped to the image, to (N, crop_size, crop_size, 3) float32."""
        regions = windows.astype(np.int64) - (1, 1, 0, 0)
        image_size = np.array([self.width, self.height])
        starts = regions[:, :2].clip(0, image_size - 1)
        ends = regions[:, 2:].clip(starts + 1, image_size)
        return self._resize_regions(np.concatenate([starts, ends], axis=1), crop_size, crop_size)

    def _resize_regions(self, regions: np.ndarray, height: int, width: int) -> np.ndarray:
        column_bounds = _compute_bin_bounds(regions[:, 0], regions[:, 2], width)
        row_bounds = _compute_bin_bounds(regions[:, 1], regions[:, 3], height)
        left, right = (bounds[:, None, :] for bounds in column_bounds)
        top, bottom = (bounds[:, :, None] for bounds in row_bounds)
        top_offsets, bottom_offsets = top * (self.width + 1), bottom * (self.width + 1)
        sums: np.ndarray = self._integral_image.take(bottom_offsets + right, axis=0)
        sums -= self._integral_image.take(bottom_offsets + left, axis=0)
        sums -= self._integral_image.take(top_offsets + right, axis=0)
        sums += self._integral_image.take(top_offsets + left, axis=0)
        areas = (bottom - top).astype(np.float32) * (right - left).astype(np.float32)
        return sums[..., :3].astype(np.float32) / areas[..., None]


def _compute_bin_bounds(
    starts: np.ndarray, ends: np.ndarray, bin_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split N intervals into equal bins, and return their (N, bin_count) floors and ceilings."""
    numerators = (ends - starts)[:, None] * np.arange(bin_count + 1)
    floors, ceilings = numerators[:, :-1] // bin_count, -(numerators[:, 1:] // -bin_count)
    return starts[:, None] + floors, starts[:, None] + ceilings


def make_square_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return the smallest concentric square that contains each of (N, 4) xyxy boxes."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    half_sizes = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True) / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=1)


def compute_window_sizes(windows: np.ndarray, stage_index: int) -> np.ndarray:
    """Return the (N, 2) sizes that scale a stage's outputs. P-Net's exclude the last pixel."""
    return windows[:, 2:] - windows[:, :2] + (stage_index > 0)
