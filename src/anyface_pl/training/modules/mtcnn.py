"""The LightningModule that trains one stage of MTCNN."""

import math
from typing import Annotated, Any, Self, override

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import HUMAN_DOMAIN
from anyface_pl.core.validation import Fraction, NonNegativeFloat
from anyface_pl.inference.model_loader import load_torch_detector
from anyface_pl.inference.model_paths import resolve_model_path
from anyface_pl.models.builder import make_module_config
from anyface_pl.models.mtcnn.detector import Mtcnn, make_mtcnn_metadata
from anyface_pl.training.datamodules.base import ImageSize
from anyface_pl.training.datamodules.detection import DetectionBatch, DetectionDataModule
from anyface_pl.training.modules.detector_base import BaseDetectorModule
from anyface_pl.training.mtcnn_windows import sample_windows

_ONET_INDEX = 2


class MtcnnModule(BaseDetectorModule):
    """Trains the last stage on windows of detection batches. The earlier stages are frozen.

    Args:
        windows_per_image: the number of windows sampled from each image.
        hard_example_fraction: the fraction of face and background windows, those with the highest
            loss, that the `face` term averages.
        loss_weights: the weights of the `face`, `box` and `landmarks` terms.
        human_domain_index: the index of the human domain in the batches' labels.
        **options: the arguments of `BaseDetectorModule`.
    """

    def __init__(
        self,
        *,
        windows_per_image: Annotated[int, Field(ge=4)],
        hard_example_fraction: Annotated[Fraction, Field(gt=0)],
        loss_weights: dict[str, NonNegativeFloat],
        human_domain_index: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.network.stages[:-1].requires_grad_(False)
        self.windows_per_image, self.loss_weights = windows_per_image, loss_weights
        self.hard_example_fraction = hard_example_fraction
        self.human_domain_index = human_domain_index

    @classmethod
    def from_datamodule(
        cls,
        datamodule: DetectionDataModule,
        *,
        architecture: dict[str, Any],
        name: str,
        size: ImageSize,
        init: str | None = None,
        **options: Any,
    ) -> Self:
        """Create a module for the last of `architecture["stages"]` stages.

        Args:
            datamodule: the training data.
            architecture: the arguments of `Mtcnn`.
            name: the name of the model.
            size: as in `ModelMetadata`.
            init: the MTCNN model that supplies the earlier stages.
            **options: the constructor's other arguments.
        """
        label_space = datamodule.label_space
        if HUMAN_DOMAIN not in label_space.trained_tasks["boxes"]:
            raise UserError("MTCNN detects human faces. Add a dataset that has some to data.mix.")
        init_network, init_metadata = (
            load_torch_detector(resolve_model_path(init), ()) if init else (None, None)
        )
        init_stages = init_network.stages if isinstance(init_network, Mtcnn) else []
        stage_index = architecture["stages"] - 1
        if len(init_stages) < max(min(stage_index, _ONET_INDEX), bool(init)):
            raise UserError(
                f"Stage {stage_index + 1} of MTCNN trains on the proposals of the earlier stages. "
                "Train those in order, from model.stage=1, and name the last one's run with init=."
            )
        trained_tasks, trained_landmarks = {"boxes": [HUMAN_DOMAIN]}, {}
        if stage_index == _ONET_INDEX and HUMAN_DOMAIN in label_space.trained_landmarks:
            trained_tasks["landmarks"] = [HUMAN_DOMAIN]
            trained_landmarks[HUMAN_DOMAIN] = label_space.trained_landmarks[HUMAN_DOMAIN]
        init_checksums = init_metadata.dataset_checksums if init_metadata else {}
        metadata = make_mtcnn_metadata(
            name,
            make_module_config(Mtcnn, **architecture),
            size=size,
            trained_tasks=trained_tasks,
            trained_landmarks=trained_landmarks,
            dataset_checksums=init_checksums | datamodule.train_checksums,
        )
        human_domain_index = label_space.labels.domains.index(HUMAN_DOMAIN)
        module = cls.create_for_training(
            datamodule, metadata, init_metadata, human_domain_index=human_domain_index, **options
        )
        for stage, init_stage in zip(module.network.stages, init_stages, strict=False):
            stage.load_state_dict(init_stage.state_dict())
        return module

    @override
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return the candidates of (B, H, W, 3) uint8 RGB images, as `predict_candidates` does."""
        return self.network.predict_candidates(images, self.metadata.threshold, [0])

    @override
    def training_step(self, batch: DetectionBatch, batch_idx: int = 0) -> Tensor:
        # The base class has seeded torch from the step and the rank.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        windows = [
            sample_windows(
                self.network,
                image,
                batch.targets,
                image_index,
                window_count=self.windows_per_image,
                domain_index=self.human_domain_index,
                rng=rng,
            )
            for image_index, image in enumerate(batch.images.cpu().numpy())
        ]
        crops, face_labels, box_offsets, landmarks = (
            torch.from_numpy(np.concatenate(column, dtype=np.float32)).to(self.device)
            for column in zip(*windows, strict=True)
        )
        outputs = self.network.stages[-1](crops)[:, 0, 0]
        terms = {
            "face": compute_ohem_loss(outputs[:, 0], face_labels, self.hard_example_fraction),
            "box": _compute_squared_error(outputs[:, 1:5], box_offsets),
        }
        if outputs.shape[1] > 5:
            terms["landmarks"] = _compute_squared_error(outputs[:, 5:], landmarks)
        weighted_terms = [self.loss_weights[name] * term for name, term in terms.items()]
        return self.record_loss(torch.stack(weighted_terms).sum(), terms)


def compute_ohem_loss(logits: Tensor, labels: Tensor, hard_fraction: float) -> Tensor:
    """Online hard example mining: the mean cross-entropy of the hardest labeled windows.

    Args:
        logits: (N,) face logits.
        labels: (N,) 1, 0, or NaN for an unlabeled window.
        hard_fraction: the fraction of the labeled windows to average.
    """
    is_labeled = ~labels.isnan()
    losses = functional.binary_cross_entropy_with_logits(
        logits[is_labeled], labels[is_labeled], reduction="none"
    )
    hard_count = math.ceil(hard_fraction * len(losses))
    return losses.topk(hard_count).values.sum() / max(hard_count, 1)


def _compute_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    is_labeled = ~targets.isnan()
    errors = (outputs - targets.nan_to_num()) * is_labeled
    return errors.square().sum() / is_labeled.any(dim=1).sum().clamp(min=1)
