"""Input normalization, so that networks accept decoded uint8 images."""

import torch
from torch import Tensor, nn

from anyface_pl.models.backbones.base import Backbone
from anyface_pl.models.depthwise import replace_depthwise_convs


class NormalizedInputModel(nn.Module):
    """Wraps a backbone, and normalizes uint8 images with its mean and standard deviation.

    Args:
        backbone: The backbone. It is converted to the channels-last layout of the images.
        persistent: Whether the two normalization buffers are in the state dict.

    Attributes:
        pixel_mean: (3, 1, 1) channel means, from 0 to 255.
        pixel_gain: (3, 1, 1) reciprocals of the channel standard deviations.
    """

    pixel_mean: Tensor
    pixel_gain: Tensor

    def __init__(self, backbone: Backbone, *, persistent: bool = True) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)
        replace_depthwise_convs(backbone)
        mean, std = torch.tensor(backbone.mean), torch.tensor(backbone.std)
        self.register_buffer("pixel_mean", 255 * mean.view(3, 1, 1), persistent)
        self.register_buffer("pixel_gain", 1 / (255 * std.view(3, 1, 1)), persistent)

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the backbone's feature maps for (B, H, W, 3) uint8 RGB images."""
        float_images = images.permute(0, 3, 1, 2).to(torch.float32, copy=True)
        normalized = float_images.sub_(self.pixel_mean).mul_(self.pixel_gain)
        feature_maps: list[Tensor] = self.backbone(normalized)
        return feature_maps

    @torch.no_grad()
    def compute_feature_shape(self, image_size: int) -> torch.Size:
        """Return the (C, H, W) shape of the last feature map for a square image.

        The backbone is run, because backbones differ in how they round odd sizes.
        """
        was_training = self.training
        blank_image = torch.zeros(1, image_size, image_size, 3)
        feature_shape = self.eval().extract_features(blank_image)[-1].shape[1:]
        self.train(was_training)
        return feature_shape
