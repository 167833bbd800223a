"""The final convolution of a head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Users name attributes, and a parameter named "type" or "training" would shadow nn.Module's member.
PARAMETER_PREFIX = "of_"


class OutputSpec(NamedTuple):
    """The initialization of one named output.

    Attributes:
        biases: The initial bias of each channel.
        init_std: The initial standard deviation of the output, for inputs of unit variance.
    """

    biases: list[float]
    init_std: float = 0.2


class Readout(nn.Module):
    """A convolution whose output channels belong to named outputs.

    Each output has separate parameters, so fine-tuning can load some outputs and reinitialize
    others. They run as one convolution.

    Args:
        in_channels: The input's channel count.
        outputs: The outputs by name, in channel order.
        kernel_size: The convolution's kernel size.
        anchor_count: The number of predictions in each cell.
        expansion: A cell predicts for `expansion` x `expansion` sub-cells, which form a finer
            grid, as in PixelShuffle. 2 is quadruple pixel prediction (VAN-FCOS, section 3.4).
    """

    def __init__(
        self,
        in_channels: int,
        outputs: dict[str, OutputSpec],
        *,
        kernel_size: int = 1,
        anchor_count: int = 1,
        expansion: int = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.expansion = kernel_size, expansion
        self.priors_per_cell = anchor_count * expansion**2
        self.channels = sum(len(spec.biases) for spec in outputs.values())
        self.weights, self.biases = nn.ParameterDict(), nn.ParameterDict()
        fan_in = in_channels * kernel_size**2
        for name, (biases, init_std) in outputs.items():
            weight = torch.randn(self.priors_per_cell, len(biases), fan_in) * init_std / fan_in**0.5
            bias = torch.tensor(biases * self.priors_per_cell)
            self.weights[PARAMETER_PREFIX + name] = nn.Parameter(weight)
            self.biases[PARAMETER_PREFIX + name] = nn.Parameter(bias)

    def forward(self, feature_map: Tensor) -> Tensor:
        """Map a (B, C, H, W) feature map to (B, priors, channels) rows, in `Grid` order."""
        batch_size, in_channels, height, width = feature_map.shape
        weight = torch.cat(list(self.weights.values()), dim=1)
        weight = weight.view(-1, in_channels, self.kernel_size, self.kernel_size)
        biases = [bias.view(self.priors_per_cell, -1) for bias in self.biases.values()]
        bias = torch.cat(biases, dim=1).flatten()
        outputs = F.conv2d(feature_map, weight, bias, padding=self.kernel_size // 2)
        outputs = outputs.permute(0, 2, 3, 1)
        if self.expansion > 1:
            outputs = outputs.reshape(batch_size, height, width, self.expansion, -1).transpose(2, 3)
        return outputs.reshape(batch_size, -1, self.channels)
