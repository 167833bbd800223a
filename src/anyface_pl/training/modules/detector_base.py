"""Evaluation, prediction and plots for every network that detects faces in full images."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
import torch
from torch import Tensor

from anyface_pl.core.errors import get_choice
from anyface_pl.core.faces import Faces
from anyface_pl.core.image_io import decode_image
from anyface_pl.core.visualization import save_faces_grid
from anyface_pl.evaluation.scoring import SetScorer
from anyface_pl.inference.backends.torch_backend import TorchBackend
from anyface_pl.inference.config import InferenceConfig
from anyface_pl.inference.image_sources import BytesSource
from anyface_pl.inference.predictor import Predictor
from anyface_pl.metrics.results import Results
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.training.dataloader import EvalBatch
from anyface_pl.training.modules.base import BaseModule

_PLOTTED_IMAGE_COUNT = 16


class FacesList(list[Faces]):
    """The faces of each image of a batch."""

    def to(self, *_: Any, **__: Any) -> Self:
        """Return this list. Without this method, Lightning tries to move the frozen `Faces`."""
        return self


class BaseDetectorModule(BaseModule):
    """Validates, tests and predicts with the predictor and evaluator of `anyface evaluate`.

    Args:
        resize: how images are resized for evaluation, as in `InferenceConfig`.
        **options: the arguments of `BaseModule`.
    """

    def __init__(self, *, resize: str = "long", **options: Any) -> None:
        super().__init__(**options)
        self.inference_config = InferenceConfig(resize=resize)
        self._plotted_predictions: list[tuple[np.ndarray, Faces]] = []

    @override
    def build_evaluator(self, dataset: ShardSet, split: str) -> SetScorer:
        return SetScorer(dataset, split, self.metadata, self.inference_config)

    @override
    def build_inference_model(self) -> Predictor:
        return Predictor(TorchBackend(self.network), self.metadata)

    @override
    def configure_selection(self, datamodule: Any, select: str) -> None:
        super().configure_selection(datamodule, select)
        # Reject a metric that the dev split would lack even with perfect predictions.
        name = select.partition("/")[0]
        dataset, split = datamodule.datasets[name], datamodule.dev_splits[name]
        evaluator = self.build_evaluator(dataset, split)
        for record in dataset.iter_records(split):
            faces = datamodule.label_space.map_labels(record.faces, dataset.info)
            attributes = {
                name: values[:, 0] if values.ndim > 1 else values
                for name, values in faces.attributes.items()
            }
            scores = np.ones(len(faces), np.float32)
            evaluator.update(record, replace(faces, scores=scores, attributes=attributes))
        get_choice("select", select, evaluator.compute(local_only=True).metrics)

    @override
    def get_missing_selection_value(self, metrics: Mapping[str, float]) -> float:
        """Return the worst value, since a metric such as NME is missing until a face is found."""
        return float(np.finfo(np.float32).max) * (1 if self.selection_mode == "min" else -1)

    @override
    def predict_step(
        self, batch: EvalBatch | Tensor, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> FacesList:
        """Return the faces of each sample, or of each of (B, H, W, 3) uint8 RGB images."""
        images: list[Any]
        if isinstance(batch, EvalBatch):
            images = [
                BytesSource(image_bytes, record.name) for record, image_bytes in batch.samples
            ]
        else:
            images = list(batch.cpu().numpy())
        with torch.autocast(self.device.type, enabled=False):
            predictions = self.build_inference_model().stream(images)
            return FacesList(prediction.get_faces_or_raise() for prediction in predictions)

    @override
    def evaluate_batch(self, batch: EvalBatch, batch_index: int, batch_count: float) -> None:
        super().evaluate_batch(batch, batch_index, batch_count)
        if batch_index or not self.plot_directory or not self.trainer.is_global_zero:
            return
        evaluator: Any = self._evaluators[batch.dataset_name]
        predictor = evaluator.configure_predictor(self.build_inference_model())
        predictor = predictor.with_config(threshold=self.metadata.threshold)
        image_count = max(1, _PLOTTED_IMAGE_COUNT // len(self._evaluators))
        for record, image_bytes in batch.samples[:image_count]:
            with torch.autocast(self.device.type, enabled=False):
                faces = predictor.predict(BytesSource(image_bytes, record.name))
            image = decode_image(image_bytes, record.name)
            self._plotted_predictions.append((image, replace(faces, image_source=None)))

    @override
    def finish_evaluation(self, *, is_test: bool) -> Results:
        results = super().finish_evaluation(is_test=is_test)
        samples, self._plotted_predictions = self._plotted_predictions, []
        if not samples or not self.plot_directory or self.trainer.sanity_checking:
            return results
        filename = "predictions.png" if is_test else "dev_predictions.png"
        save_faces_grid(self.plot_directory / filename, samples)
        for logger in () if is_test else self.loggers:
            if hasattr(logger, "log_predictions"):
                logger.log_predictions(samples, self.get_validation_step())
        return results

    @override
    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        # Plotted after the first batch, so that plotting does not delay the first step.
        is_first_batch = self.trainer.fit_loop.total_batch_idx == 0
        if not (is_first_batch and self.plot_directory and self.trainer.is_global_zero):
            return
        datamodule = self.trainer.datamodule  # type: ignore[attr-defined]
        step = StepContext(0, self.trainer.max_steps, 0, self.trainer.world_size)
        samples = datamodule.pipeline.build_samples(step)
        full_images = None if datamodule.crops_only else samples.full_images
        batches = {"train_batch.png": full_images, "train_crops.png": samples.crops}
        for filename, augmented_batch in batches.items():
            if augmented_batch is not None:
                labeled_images = list(
                    zip(augmented_batch.images, augmented_batch.faces, strict=True)
                )
                stride = math.ceil(len(labeled_images) / _PLOTTED_IMAGE_COUNT)
                save_faces_grid(self.plot_directory / filename, labeled_images[::stride])
