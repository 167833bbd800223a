"""Rendering of a packed batch on the training device: resampling, mosaic and color jitter.

The geometry uses the same plan as `augment.rendering`. The kernel count does not depend
on the batch size or the number of tiles, and nothing synchronizes with the host.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from anyface_pl.augment.atlas import PackedImages

type Images = Tensor | PackedImages[Tensor]


def to_tensors(images: np.ndarray | PackedImages[np.ndarray]) -> Images:
    """Convert `AugmentedBatch.images` to tensors without copying, in the collate stage."""
    if isinstance(images, np.ndarray):
        return torch.from_numpy(images)
    return PackedImages(
        torch.from_numpy(images.atlas),
        torch.from_numpy(images.tile_map),
        torch.from_numpy(images.tile_parameters),
        torch.from_numpy(images.color_matrices),
        images.image_size,
    )


@torch.no_grad()
def render_images(images: Images) -> Tensor:
    """Render packed images on their device.

    Args:
        images: A result of `to_tensors`. Images that are already rendered are returned unchanged.

    Returns:
        (B, S, S, 3) uint8 RGB images.
    """
    if isinstance(images, Tensor):
        return images
    batch_size, size = len(images.tile_map), images.image_size
    channels = F.grid_sample(
        images.atlas.permute(2, 0, 1)[None].float(),
        _build_sampling_grid(images).view(1, batch_size, size * size, 2),
        align_corners=False,
    )[0]  # (3, B, S * S)

    # Elementwise operations, because a matrix product would be subject to autocast and TF32.
    weights = images.color_matrices.permute(2, 1, 0)[..., None]  # (4, 3, B, 1)
    rounding_bias = weights[3] + 0.5  # the conversion to uint8 truncates
    jittered = torch.empty_like(channels)
    torch.addcmul(rounding_bias, weights[0], channels[0], out=jittered)
    jittered.addcmul_(weights[1], channels[1]).addcmul_(weights[2], channels[2]).clamp_(0, 255)
    pixels = jittered.permute(1, 2, 0).to(torch.uint8, memory_format=torch.contiguous_format)
    return pixels.view(batch_size, size, size, 3)


def _build_sampling_grid(images: PackedImages[Tensor]) -> Tensor:
    """Return the atlas position of each output pixel, as (B, S / C, C, S / C, C, 2) values.

    Parameters are gathered per block of C x C pixels and broadcast, so that for mosaics only the
    last two operations access a full-resolution tensor.
    """
    batch_size, block_count, _ = images.tile_map.shape
    block_size = images.image_size // block_count
    parameters = images.tile_parameters.transpose(0, 1)[:, images.tile_map.int()]
    column_step, row_step, origin, lower_bound, upper_bound = parameters.view(
        5, batch_size, block_count, 1, block_count, 1, 2
    )
    pixel_indices = torch.arange(images.image_size, dtype=torch.float32, device=parameters.device)
    rows = pixel_indices.view(block_count, block_size, 1, 1, 1)
    columns = pixel_indices.view(block_count, block_size, 1)
    grid = torch.addcmul(torch.addcmul(origin, row_step, rows), column_step, columns)
    return grid.clamp_(lower_bound, upper_bound).contiguous()
