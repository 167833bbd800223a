"""MTCNN's three networks (Zhang, Zhang, Li and Qiao 2016), and their pretrained weights."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.models.pretrained import read_pretrained_weights


class StageConfig(NamedTuple):
    """The architecture of one stage.

    Attributes:
        name: The stem of the stage's pretrained weights file.
        input_size: The edge length of an input window, in pixels.
        layers: Each convolution's channel count, kernel size, and pooling size or 0 for none.
        landmark_count: The number of landmarks that the stage predicts.
    """

    name: str
    input_size: int
    layers: list[tuple[int, int, int]]
    landmark_count: int


# The paper's fully connected layers are convolutions here, whose kernels cover their whole input.
STAGE_CONFIGS = (
    StageConfig("pnet", 12, [(10, 3, 2), (16, 3, 0), (32, 3, 0)], 0),
    StageConfig("rnet", 24, [(28, 3, 3), (48, 3, 3), (64, 2, 0), (128, 3, 0)], 0),
    StageConfig("onet", 48, [(32, 3, 3), (64, 3, 3), (64, 3, 2), (128, 2, 0), (256, 3, 0)], 5),
)


class MtcnnStage(nn.Module):
    """A fully convolutional classifier and regressor for square windows."""

    def __init__(self, config: StageConfig) -> None:
        super().__init__()
        self.input_size, self.landmark_count = config.input_size, config.landmark_count
        self.body = nn.Sequential()
        in_channels = 3
        for out_channels, kernel_size, pool_size in config.layers:
            conv = nn.Conv2d(in_channels, out_channels, kernel_size)
            nn.init.kaiming_normal_(conv.weight, a=0.25)
            self.body.extend([conv, nn.PReLU(out_channels)])
            if pool_size:
                self.body.append(nn.MaxPool2d(pool_size, 2, ceil_mode=True))
            in_channels = out_channels
        self.head = nn.Conv2d(in_channels, 5 + 2 * config.landmark_count, 1)
        nn.init.normal_(self.head.weight, std=0.01)
        with torch.no_grad():
            self.head.bias[:5], self.head.bias[5:] = 0, 0.5  # type: ignore[index]
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """Evaluate every window of the images.

        Args:
            images: (N, H, W, 3) RGB values from 0 to 255.

        Returns:
            (N, rows, columns, C) outputs for each window: the face logit, four box edge offsets,
            then each landmark's x and y. Coordinates are fractions of the window size.
        """
        normalized = (images.permute(0, 3, 1, 2) - 127.5) / 128
        return self.head(self.body(normalized)).permute(0, 2, 3, 1).float()

    def load_weights(self, path: Path) -> None:
        """Load this stage's file from facenet-pytorch: pnet.pt, rnet.pt or onet.pt."""
        try:
            self.load_state_dict(self._convert_state_dict(read_pretrained_weights(path)))
        except FileNotFoundError:
            raise UserError(
                f"{path} is missing. MTCNN needs pnet.pt, rnet.pt and onet.pt."
            ) from None
        except RuntimeError, ValueError, TypeError:
            raise UserError(
                f"{path} does not contain the pretrained weights of that stage."
            ) from None

    def _convert_state_dict(self, source_state: dict[str, Tensor]) -> dict[str, Tensor]:
        # Sorted by key, the layers of each type are in forward order, with biases before weights.
        keys = sorted(source_state)
        slopes = [source_state[key] for key in keys if key.startswith("prelu")]
        layer_tensors = [source_state[key] for key in keys if not key.startswith("prelu")]
        biases, weights = layer_tensors[0::2], layer_tensors[1::2]
        tensors = []
        convs = [layer for layer in self.body if isinstance(layer, nn.Conv2d)]
        for conv, weight, bias, slope in zip(convs, weights, biases, slopes, strict=False):
            if weight.ndim == 2:  # A linear layer, with inputs ordered by column, row and channel.
                weight = weight.reshape(len(weight), *conv.kernel_size, -1).permute(0, 3, 2, 1)
            tensors += [weight, bias, slope]
        for parameters in (weights, biases):
            class_rows, box_rows, *landmark_rows = (
                tensor.reshape(len(tensor), -1) for tensor in parameters[len(slopes) :]
            )
            # The source has five x and then five y rows, and has a two-class softmax.
            xy_rows = [
                rows.reshape(2, 5, -1).transpose(0, 1).flatten(0, 1) for rows in landmark_rows
            ]
            tensors.append(torch.cat([class_rows[1:] - class_rows[:1], box_rows, *xy_rows]))
        return {
            key: tensor.reshape(target.shape)
            for (key, target), tensor in zip(self.state_dict().items(), tensors, strict=True)
        }
