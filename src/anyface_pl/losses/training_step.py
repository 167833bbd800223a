"""The forward pass of a detector's training step, as one function that `torch.compile` captures."""

from contextlib import nullcontext

from torch import Tensor

from anyface_pl.losses.detection import DetectionLoss, LossOutput
from anyface_pl.losses.targets import Targets
from anyface_pl.models.detector import Detector
from anyface_pl.models.masked_batch_norm import MaskedBatchNormMode


def compute_detection_loss(
    network: Detector,
    loss: DetectionLoss,
    images: Tensor,
    targets: Targets,
    crops: Tensor | None = None,
    crop_targets: Targets | None = None,
) -> LossOutput:
    """Run the detector and its analyser, assign the faces, and compute the loss.

    With the built-in components this is one graph with static shapes. Before a compiled call, apply
    `pad_targets` and `pad_crops`, or every new face count or crop count is compiled again.

    Args:
        network: The detector.
        loss: The loss module of `network`.
        images: (B, H, W, 3) uint8 RGB images.
        targets: The labels of `images`.
        crops: (N, S, S, 3) uint8 RGB face crops, if `network` has an analyser.
        crop_targets: The labels of `crops`.

    Returns:
        The total loss and its terms.
    """
    raw, feature_maps = network.forward_raw(images)
    analyser, analyser_outputs = network.analyser, None
    if analyser is not None and crops is not None and crop_targets is not None:
        crop_mask = crop_targets.valid_images
        with nullcontext() if crop_mask is None else MaskedBatchNormMode(crop_mask):
            crop_raw, crop_maps = analyser.forward_raw(crops)
        analyser_outputs = (analyser.head, crop_raw, crop_maps, crop_targets)
    output: LossOutput = loss(network.head, raw, feature_maps, targets, analyser_outputs)
    return output
