"""The MTCNN detector: an image pyramid, then a cascade of three stages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import HUMAN_DOMAIN, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.core.nms import compute_intersection_over_minimum, nms
from anyface_pl.models.builder import make_module_config
from anyface_pl.models.mtcnn.proposals import (
    IntegralImageCropper,
    compute_window_sizes,
    make_square_boxes,
)
from anyface_pl.models.mtcnn.stages import STAGE_CONFIGS, MtcnnStage

_NMS_IOU = 0.7
_PYRAMID_LEVEL_NMS_IOU = 0.5
_PNET_STRIDE = 2
_CPU_BATCH_PIXELS = 40_000  # A stage's activations then fit in the CPU cache.
_GPU_BATCH_PIXELS = 4_000_000


class Proposals(NamedTuple):
    """(N, 4) windows, and the (N, C) outputs of an `MtcnnStage` for them."""

    windows: np.ndarray
    outputs: np.ndarray

    def take(self, indices: np.ndarray) -> Proposals:
        """Return the proposals that an index array or a boolean mask selects."""
        return Proposals(self.windows[indices], self.outputs[indices])

    def apply_nms(self, iou_threshold: float) -> Proposals:
        """Return the proposals whose windows pass non-maximum suppression."""
        return self.take(nms(self.windows, self.outputs[:, 0], iou_threshold))

    def decode_boxes(self, stage_index: int) -> np.ndarray:
        """Return the (N, 4) boxes that the stage at `stage_index` regressed."""
        window_sizes = compute_window_sizes(self.windows, stage_index)
        return self.windows + self.outputs[:, 1:5] * np.tile(window_sizes, 2)

    def decode_landmarks(self, stage_index: int) -> np.ndarray:
        """Return the (N, K, 2) landmarks that the stage at `stage_index` regressed."""
        landmark_count = STAGE_CONFIGS[stage_index].landmark_count
        fractions = self.outputs[:, 5:].reshape(len(self.windows), landmark_count, 2)
        window_sizes = compute_window_sizes(self.windows, stage_index)
        return self.windows[:, None, :2] - 1 + fractions * window_sizes[:, None]

    @classmethod
    def concatenate(cls, chunks: list[Proposals]) -> Proposals:
        """Concatenate any number of proposal lists, including none."""
        chunks = chunks or [cls(np.empty((0, 4), np.float32), np.empty((0, 5), np.float32))]
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))


class Mtcnn(nn.Module):
    """The cascade of P-Net, R-Net and O-Net (Zhang, Zhang, Li and Qiao 2016).

    Args:
        stages: The number of stages to build, from 1 to 3.
        smallest_face: The minimum face size in input pixels. It sets the largest pyramid level.
        factor: The scale of each pyramid level relative to the previous one.
        thresholds: The minimum scores at which P-Net and R-Net accept a window.
        labels: Unused. `load_network` passes it to every network.
    """

    def __init__(
        self,
        *,
        stages: int = 3,
        smallest_face: int = 20,
        factor: float = 0.709,
        thresholds: Sequence[float] = (0.6, 0.7),
        labels: LabelSchema | None = None,
    ) -> None:
        super().__init__()
        # Checkpoints also supply these arguments, which bound the pyramid's size and level count.
        if stages not in (1, 2, 3):
            raise UserError(f"model.stage={stages} is not an MTCNN stage. Choose 1, 2 or 3.")
        if not smallest_face >= 6:
            raise UserError(f"model.smallest_face={smallest_face} must be at least 6.")
        if not 0 < factor <= 0.95:
            raise UserError(f"model.factor={factor} must be above 0 and at most 0.95.")
        self.stages: Any = nn.ModuleList(MtcnnStage(config) for config in STAGE_CONFIGS[:stages])
        self.smallest_face, self.factor, self.thresholds = smallest_face, factor, list(thresholds)

    @torch.no_grad()
    def predict_candidates(
        self, images: Tensor, threshold: float, domain_indices: list[int]
    ) -> dict[str, Tensor]:
        """Detect faces, with the interface of `Detector.predict_candidates`.

        Args:
            images: (B, H, W, 3) uint8 RGB images.
            threshold: The minimum score of the last stage.
            domain_indices: Unused, because MTCNN detects human faces only.

        Returns:
            (N,) "image" indices, (N, 4) "boxes", (N, 1) "scores" and (N, K, 2) "landmarks".
        """
        last_index = len(self.stages) - 1
        # A partial cascade applies at least its stage threshold, which limits the window count.
        threshold = max([threshold, *self.thresholds[last_index : last_index + 1]])
        image_detections = []
        for image in images.cpu().numpy():
            proposals = self.run_stage(IntegralImageCropper(image), last_index, threshold)
            extents = proposals.decode_boxes(last_index) + np.array([0, 0, 1, 1], np.float32)
            keep_indices = nms(
                extents, proposals.outputs[:, 0], _NMS_IOU, compute_intersection_over_minimum
            )
            image_detections.append(proposals.take(keep_indices))
        face_counts = [len(proposals.windows) for proposals in image_detections]
        detections = Proposals.concatenate(image_detections)
        return {
            "image": torch.from_numpy(np.repeat(range(len(face_counts)), face_counts)),
            "boxes": torch.from_numpy(detections.decode_boxes(last_index)),
            "scores": torch.from_numpy(detections.outputs[:, :1]).sigmoid(),
            "landmarks": torch.from_numpy(detections.decode_landmarks(last_index)),
        }

    def run_stage(
        self, cropper: IntegralImageCropper, stage_index: int, threshold: float
    ) -> Proposals:
        """Run the cascade up to one stage.

        Args:
            cropper: The cropper of the input image.
            stage_index: The last stage to run, counted from 0.
            threshold: The minimum score of that stage.

        Returns:
            The windows that the stage accepts, with its outputs for them.
        """
        min_logit = float(torch.logit(torch.tensor(threshold)))
        if stage_index == 0:
            scales = self._compute_pyramid_scales(cropper)
            levels = [self._scan_pyramid_level(cropper, scale, min_logit) for scale in scales]
            return Proposals.concatenate(levels).apply_nms(_NMS_IOU)
        windows = self.propose_windows(cropper, stage_index)
        stage = self.stages[stage_index]
        batch_pixels = _CPU_BATCH_PIXELS if stage.head.weight.is_cpu else _GPU_BATCH_PIXELS
        batch_size = batch_pixels // stage.input_size**2
        outputs = np.empty((len(windows), stage.head.out_channels), np.float32)
        for start in range(0, len(windows), batch_size):
            crops = cropper.crop_windows(windows[start : start + batch_size], stage.input_size)
            outputs[start : start + batch_size] = _run_network(stage, crops)[:, 0, 0]
        proposals = Proposals(windows, outputs).take(outputs[:, 0] >= min_logit)
        return proposals if stage.landmark_count else proposals.apply_nms(_NMS_IOU)

    def propose_windows(self, cropper: IntegralImageCropper, stage_index: int) -> np.ndarray:
        """Return the (N, 4) square windows that are the input of the stage at `stage_index`."""
        previous_index = stage_index - 1
        proposals = self.run_stage(cropper, previous_index, self.thresholds[previous_index])
        return make_square_boxes(proposals.decode_boxes(previous_index))

    def _compute_pyramid_scales(self, cropper: IntegralImageCropper) -> list[float]:
        input_size = STAGE_CONFIGS[0].input_size
        scales, scale = [], input_size / self.smallest_face
        while min(cropper.height, cropper.width) * scale >= input_size:
            scales.append(scale)
            scale *= self.factor
        return scales

    def _scan_pyramid_level(
        self, cropper: IntegralImageCropper, scale: float, min_logit: float
    ) -> Proposals:
        pnet = self.stages[0]
        image = cropper.resize_image(
            int(cropper.height * scale + 1), int(cropper.width * scale + 1)
        )
        outputs = _run_network(pnet, image)[0]
        rows, columns = np.nonzero(outputs[..., 0] >= min_logit)
        corners = _PNET_STRIDE * np.stack([columns, rows], axis=1).astype(np.float32)
        windows = np.floor(np.concatenate([corners + 1, corners + pnet.input_size], axis=1) / scale)
        return Proposals(windows, outputs[rows, columns]).apply_nms(_PYRAMID_LEVEL_NMS_IOU)


@torch.no_grad()
def _run_network(stage: MtcnnStage, images: np.ndarray) -> np.ndarray:
    return stage(torch.from_numpy(images).to(stage.head.weight.device)).cpu().numpy()


def make_mtcnn_metadata(
    name: str, architecture: dict[str, Any], **metadata_fields: Any
) -> ModelMetadata:
    """Return `ModelMetadata` with the values that all cascades share, such as no padding."""
    return ModelMetadata(
        name,
        architecture,
        "mtcnn",
        LabelSchema([HUMAN_DOMAIN], FIVE),
        stride=1,
        threshold=0.7,
        nms_iou=_NMS_IOU,
        **metadata_fields,
    )


def load_pretrained_mtcnn(directory: Path) -> tuple[Mtcnn, ModelMetadata]:
    """Load the cascade and its metadata from facenet-pytorch's pnet.pt, rnet.pt and onet.pt."""
    mtcnn = Mtcnn().eval()
    for config, stage in zip(STAGE_CONFIGS, mtcnn.stages, strict=True):
        stage.load_weights(directory / f"{config.name}.pt")
    trained_tasks = {"boxes": [HUMAN_DOMAIN], "landmarks": [HUMAN_DOMAIN]}
    metadata = make_mtcnn_metadata("mtcnn", make_module_config(Mtcnn), trained_tasks=trained_tasks)
    return mtcnn, metadata
