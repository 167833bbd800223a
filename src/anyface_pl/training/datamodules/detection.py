"""Training batches for detectors."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, override

import torch
from pydantic import Field

from anyface_pl.augment.canvas import MASK_STRIDE
from anyface_pl.augment.pipeline import Augmentation, AugmentedBatch
from anyface_pl.augment.stages import DetectionSamples, DetectionStages
from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.validation import PositiveInt
from anyface_pl.losses.targets import Targets
from anyface_pl.shards.label_space import AUTO, LabelSpace
from anyface_pl.training.datamodules.base import ImageSize, ShardedDataModule
from anyface_pl.training.device_rendering import render_images, to_tensors
from anyface_pl.training.teacher_labels import apply_teacher_labels


class DetectionBatch(NamedTuple):
    """One rank's training batch.

    Attributes:
        images: (B, H, W, 3) uint8 RGB. With `augment_on_device`, they are `PackedImages` until
            the batch is on the device.
        crops: the analyser's batch of face crops, if there is one.
    """

    images: Any
    targets: Targets
    crops: DetectionBatch | None = None


def collate_samples(
    samples: DetectionSamples, labels: LabelSchema, crop_size: int | None
) -> DetectionBatch:
    """Convert augmented samples to tensors. With crops, the full images have box labels only."""
    if samples.crops is None or crop_size is None:
        return _collate_images(samples.full_images, MASK_STRIDE, labels)
    full_images = _collate_images(samples.full_images, MASK_STRIDE, LabelSchema(labels.domains))
    return full_images._replace(crops=_collate_images(samples.crops, crop_size, labels))


def _collate_images(batch: AugmentedBatch, mask_stride: int, labels: LabelSchema) -> DetectionBatch:
    targets = Targets.collate(batch.faces, batch.background_mask, mask_stride, labels)
    return DetectionBatch(to_tensors(batch.images), targets)


class DetectionDataModule(ShardedDataModule):
    """Augmented images with their labels, and face crops for a model with an analyser.

    Args:
        augmentation: the geometric and photometric augmentation.
        image_size: the edge length of a training image, in pixels.
        double_every: the interval, in steps, between batches of twice `image_size`, so that
            training on small images also includes large faces.
        analyser_size: the edge length of the analyser's crops. No crops are made if the labels are
            the boxes of one domain only, since an analyser would have nothing to predict.
        crops_only: make only the analyser's crops, for training with a frozen detector.
        scheme, attributes, domains, unsure: as in `LabelSpace`.
        teacher: a detector whose predictions complete the training labels.
        cache: the memory budget for decoded images, such as "8GB".
        augment_on_device: resample the images and jitter their colors on the training device, not
            in the workers. "auto" enables this on CUDA only.
        **options: the arguments of `ShardedDataModule`.

    Attributes:
        crop_size: `analyser_size` if crops are made, else None.
        labels: the label schema of the batches' targets.
    """

    def __init__(
        self,
        *,
        augmentation: Augmentation,
        image_size: ImageSize,
        double_every: PositiveInt | None = None,
        analyser_size: Annotated[int, Field(ge=16)] | None = None,
        crops_only: bool = False,
        scheme: str | None = AUTO,
        attributes: str | Sequence[str] = AUTO,
        domains: Sequence[str] = (),
        unsure: bool = False,
        teacher: str | None = None,
        cache: str | int | None = None,
        augment_on_device: Literal["auto"] | bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if teacher:
            self.messages += apply_teacher_labels(self.mixture, teacher)
        self.augment_on_device = augment_on_device
        self.label_space = LabelSpace(
            self.mixture, scheme=scheme, attributes=attributes, domains=domains, unsure=unsure
        )
        self.labels = labels = self.label_space.labels
        self._requested_scheme, self._requested_attributes = scheme, attributes
        has_only_boxes = labels == LabelSchema(labels.domains[:1])
        self.crop_size = None if has_only_boxes else analyser_size
        self.crops_only = crops_only
        self.max_image_size = image_size * (2 if double_every else 1)
        self.pipeline = DetectionStages(
            self.mixture,
            self.label_space,
            augmentation,
            image_size,
            double_every=double_every,
            crop_size=self.crop_size,
            crops_only=crops_only,
            cache=cache,
        )
        for name in self.mixture.sampling_fractions:
            self._add_label_messages(name)

    def _add_label_messages(self, dataset_name: str) -> None:
        info, model_scheme = self.datasets[dataset_name].info, self.label_space.labels.scheme
        if self.crop_size and info.crops:
            self.messages.append(
                f"{dataset_name}: its crop box determines the analyser's crops, so it must span "
                "the face from hairline to chin. See plots/train_crops.png."
            )
        scheme = info.labels.scheme
        if model_scheme and scheme and model_scheme.name not in (scheme.name, *scheme.converts_to):
            self.messages.append(
                f"{dataset_name}: its {scheme.name} landmarks do not convert to "
                f"{model_scheme.name} and are unused."
            )

    def excludes_task(self, task: str) -> bool:
        """Return whether `scheme` or `attributes` explicitly excludes `task`."""
        if task == "landmarks":
            return self._requested_scheme is None
        names = [attribute.name for attribute in self.label_space.labels.attributes]
        return self._requested_attributes != AUTO and task not in names

    def use_model_labels(self, labels: LabelSchema) -> None:
        """Encode the targets for a model with the schema `labels`, which must cover the data's."""
        data_labels, trained_tasks = self.label_space.labels, self.label_space.trained_tasks
        missing_outputs = [domain for domain in data_labels.domains if domain not in labels.domains]
        missing_outputs += [
            attribute.name
            for attribute in data_labels.attributes
            if attribute.name in trained_tasks and attribute not in labels.attributes
        ]
        if "landmarks" in trained_tasks and data_labels.scheme != labels.scheme:
            missing_outputs.append("landmarks")
        if missing_outputs:
            output_names = ", ".join(missing_outputs)
            raise UserError(
                f"The module has no outputs for these labels of the data: {output_names}. "
                "Build both with build_experiment, and name the trained model with init=."
            )
        self.labels = labels

    @override
    def get_stages(self) -> Sequence[Callable[[Any], Any]]:
        collate = partial(collate_samples, labels=self.labels, crop_size=self.crop_size)
        return [*self.pipeline.stages, collate]

    @override
    def get_trainer_stages(self, device: torch.device) -> Sequence[Callable[[Any], Any]]:
        is_auto, pipeline = self.augment_on_device == "auto", copy(self.pipeline)
        pipeline.defer_rendering = (
            device.type == "cuda" if is_auto else bool(self.augment_on_device)
        )
        return [*pipeline.stages, self.get_stages()[-1]]

    @override
    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, DetectionBatch):
            return batch._replace(images=render_images(batch.images))
        return batch
