"""Fusion of BatchNorm layers into the preceding convolutions."""

import copy

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from anyface_pl.models.depthwise import DepthwiseConv2d


def fuse_conv_bn(network: nn.Module) -> nn.Module:
    """Return an equivalent copy in evaluation mode, with Conv2d-BatchNorm2d pairs fused."""
    network = copy.deepcopy(network).eval()
    sequentials = [module for module in network.modules() if isinstance(module, nn.Sequential)]
    for sequential in sequentials:
        for index in range(len(sequential) - 1):
            conv, norm = sequential[index], sequential[index + 1]
            # Exact types only: timm's subclasses add an activation or a weight transform.
            if type(norm) is not nn.BatchNorm2d:
                continue
            if type(conv) is nn.Conv2d or type(conv) is DepthwiseConv2d:
                sequential[index], sequential[index + 1] = (
                    fuse_conv_bn_eval(conv, norm),
                    nn.Identity(),
                )
    return network
