"""The LightningModule that trains an embedder."""

from typing import Any, Literal, Self, override

import numpy as np
from torch import Tensor

from anyface_pl.core.validation import NonNegativeFloat, NonNegativeInt, PositiveFloat
from anyface_pl.identity.embedder import TorchEmbedder, attach_calibration
from anyface_pl.identity.face_crops import extract_aligned_crop
from anyface_pl.identity.scoring import EmbedderEvaluator, compute_calibration
from anyface_pl.losses.arcface import ArcFaceLoss
from anyface_pl.losses.distillation import compute_cosine_loss, compute_similarity_loss
from anyface_pl.losses.triplet import compute_semi_hard_triplet_loss
from anyface_pl.models.crop_networks import EmbedderNetwork
from anyface_pl.shards.record import Sample
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.training.datamodules.embedder import EmbedderDataModule
from anyface_pl.training.datamodules.recognition import CropBatch, CropDataModule
from anyface_pl.training.modules.recognition import CropModule
from anyface_pl.training.teacher_embeddings import DistillationBatch


class EmbedderModule(CropModule):
    """Trains a face embedding. A test first calibrates the threshold on the dev splits.

    If the datamodule has a teacher, the loss is the cosine distance to the teacher's embeddings.

    Args:
        loss: the loss on person labels.
        margin: a squared distance for "triplet", and an angle in radians for "arcface".
        scale: the factor from cosines to logits, for "arcface".
        similarity_gain: with a teacher, the weight of `compute_similarity_loss`. None is 0.
        identity_count: the number of people in the training data.
        **options: the arguments of `BaseModule`.
    """

    model_type = "embedder"
    network_class = EmbedderNetwork

    def __init__(
        self,
        *,
        margin: PositiveFloat,
        loss: Literal["triplet", "arcface"] = "triplet",
        scale: PositiveFloat = 64.0,
        similarity_gain: NonNegativeFloat | None = None,
        identity_count: NonNegativeInt = 0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.margin, self.similarity_gain = margin, similarity_gain or 0.0
        self.arcface = None
        if loss == "arcface" and identity_count:
            dimensions = self.network.project.out_features
            self.arcface = ArcFaceLoss(dimensions, identity_count, margin=margin, scale=scale)

    @classmethod
    @override
    def from_datamodule(cls, datamodule: EmbedderDataModule, **options: Any) -> Self:  # type: ignore[override]
        identity_count = datamodule.identity_count
        return super().from_datamodule(datamodule, identity_count=identity_count, **options)

    @override
    def validate_datamodule(self, datamodule: CropDataModule) -> None:
        super().validate_datamodule(datamodule)
        for name, split in (*datamodule.dev_splits.items(), *datamodule.test_splits.items()):
            self.build_evaluator(datamodule.datasets[name], split)  # raises without identities

    @override
    def build_evaluator(self, dataset: ShardSet, split: str) -> EmbedderEvaluator:
        return EmbedderEvaluator(dataset, split)

    @override
    def build_inference_model(self) -> TorchEmbedder:
        return TorchEmbedder(self.network, self.metadata, "The model in training")

    @override
    def extract_crop(self, sample: Sample, dataset: ShardSet) -> np.ndarray:
        return extract_aligned_crop(sample, dataset.info, self.metadata.size)

    @override
    def training_step(self, batch: CropBatch | DistillationBatch, batch_idx: int = 0) -> Tensor:
        embeddings = self.network(batch.crops)
        if isinstance(batch, DistillationBatch):
            assert batch.targets is not None
            distance = compute_cosine_loss(embeddings, batch.targets)
            similarity_error = compute_similarity_loss(embeddings, batch.targets)
            return self.record_loss(
                distance + self.similarity_gain * similarity_error,
                {"distillation": distance, "similarity": similarity_error},
            )
        if self.arcface is not None:
            loss, accuracy = self.arcface(embeddings, batch.classes)
            return self.record_loss(loss, {"arcface": loss}, {"arcface/accuracy": accuracy})
        loss, active_fraction = compute_semi_hard_triplet_loss(
            embeddings, batch.classes, self.margin
        )
        return self.record_loss(loss, {"triplet": loss}, {"triplets/active": active_fraction})

    @override
    def on_test_epoch_start(self) -> None:
        if datamodule := self.trainer.datamodule:  # type: ignore[attr-defined]
            dev_splits = datamodule.dev_splits.items()
            splits = [(datamodule.datasets[name], split) for name, split in dev_splits]
            if calibration := compute_calibration(self.build_inference_model(), splits):
                self.metadata = attach_calibration(self.metadata, calibration)
        super().on_test_epoch_start()
