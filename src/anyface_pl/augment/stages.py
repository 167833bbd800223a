"""The stages of a detector's input pipeline: sample, read, plan, decode and augment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anyface_pl.augment.atlas import pack_plan
from anyface_pl.augment.pipeline import Augmentation, AugmentedBatch
from anyface_pl.augment.rendering import BatchPlan, DecodedImages, decode_sources, render_plan
from anyface_pl.augment.transforms import apply_transforms
from anyface_pl.core.faces import Faces
from anyface_pl.shards.image_cache import ImageCache, parse_cache_budget
from anyface_pl.shards.label_space import LabelSpace
from anyface_pl.shards.mixture import Mixture, SampleGroup
from anyface_pl.shards.sampler import StepContext

# Distinguish the seeds of user-defined transforms from those of the step (0) and the epoch (1).
_IMAGE_TRANSFORM_STREAM, _CROP_TRANSFORM_STREAM = 2, 3


class PendingBatch(NamedTuple):
    """A batch between two stages. Each stage sets one more field.

    Attributes:
        step: The step and rank.
        record_indices: For each dataset, the sampled records.
        groups: The records and encoded images of each sample.
        plan: The geometry, colors and labels. None if only the analyser is trained.
        decoded_images: The source images of `plan`.
    """

    step: StepContext
    record_indices: list[list[int]]
    groups: tuple[SampleGroup, ...] = ()
    plan: BatchPlan | None = None
    decoded_images: DecodedImages | None = None


class DetectionSamples(NamedTuple):
    """The detector's batch, and the analyser's batch if the model has an analyser."""

    full_images: AugmentedBatch
    crops: AugmentedBatch | None


class DetectionStages:
    """Builds a detector's samples as a pure function of the seed, the step and the rank.

    Args:
        mixture: The training datasets.
        label_space: The model's labels.
        augmentation: The `augment` config node.
        image_size: The edge length of a sample, in pixels.
        double_every: The interval, in steps, between batches of twice `image_size`.
        crop_size: The edge length of the analyser's crops, or None without an analyser.
        crops_only: Whether the detector is frozen. Its batch is then one blank, unsupervised image.
        cache: The value of `data.cache`: a memory budget such as "8GB", or None.
        defer_rendering: Whether to return `PackedImages` for the training device to render. It has
            no effect with `augment.transforms`, which require rendered images in the worker.
    """

    def __init__(
        self,
        mixture: Mixture,
        label_space: LabelSpace,
        augmentation: Augmentation,
        image_size: int,
        double_every: int | None = None,
        crop_size: int | None = None,
        crops_only: bool = False,
        cache: str | int | None = None,
        defer_rendering: bool = False,
    ) -> None:
        self.mixture, self.label_space, self.augmentation = mixture, label_space, augmentation
        self.image_size, self.double_every = image_size, double_every
        self.crop_size, self.crops_only = crop_size, crops_only
        self.defer_rendering = defer_rendering
        self.cache = None
        if cache is not None:
            checksums = [mixture.datasets[name].checksum for name in mixture.train_indices]
            self.cache = ImageCache(parse_cache_budget(cache), "+".join(checksums))
        scheme = label_space.labels.scheme
        self._flip_order = scheme.get_flip_order() if scheme and augmentation.flip else None
        # Without an exhaustively labeled dataset, there is no other source of negatives.
        infos = [mixture.datasets[name].info for name in mixture.train_indices]
        self._trust_background = not any(info.exhaustive and not info.crops for info in infos)

    @property
    def stages(self) -> list[Callable[[Any], Any]]:
        """The stages in order, from a `StepContext` to `DetectionSamples`."""
        return [
            self.sample_indices,
            self.read_records,
            self.plan_geometry,
            self.decode_images,
            self.augment_images,
        ]

    def sample_indices(self, step: StepContext) -> PendingBatch:
        """Select this rank's records."""
        return PendingBatch(step, self.mixture.sampler.get_indices(step))

    def read_records(self, batch: PendingBatch) -> PendingBatch:
        """Read and verify the labels and the encoded images."""
        return batch._replace(groups=tuple(self.mixture.read_records(batch.record_indices)))

    def plan_geometry(self, batch: PendingBatch) -> PendingBatch:
        """Plan the detector's samples. This precedes decoding, whose resolution it determines."""
        return batch if self.crops_only else batch._replace(plan=self._plan_batch(batch))

    def decode_images(self, batch: PendingBatch) -> PendingBatch:
        """Decode the plan's source images, or look them up in the cache."""
        if batch.plan is None:
            return batch
        return batch._replace(decoded_images=decode_sources(batch.plan, self.cache))

    def augment_images(self, batch: PendingBatch) -> DetectionSamples:
        """Render or pack the plan, extract the analyser's crops, and run user transforms."""
        return DetectionSamples(self._build_full_images(batch), self._build_crops(batch))

    def build_samples(self, step: StepContext) -> DetectionSamples:
        """Run all stages in this process. The images are always rendered."""
        batch = self.decode_images(self.plan_geometry(self.read_records(self.sample_indices(step))))
        return DetectionSamples(self._render_full_images(batch), self._build_crops(batch))

    def sample_face_sizes(self, step_count: int = 16) -> np.ndarray:
        """Return the (N, 2) widths and heights of the faces in the first `step_count` plans."""
        steps = (StepContext(step_index, step_count) for step_index in range(step_count))
        plans = (self._plan_batch(self.read_records(self.sample_indices(step))) for step in steps)
        boxes = np.concatenate(
            [faces.boxes[~faces.ignore] for plan in plans for faces in plan.faces]
        )
        return boxes[:, 2:] - boxes[:, :2]

    def _plan_batch(self, batch: PendingBatch) -> BatchPlan:
        step = batch.step
        is_doubled = self.double_every and (step.step_index + 1) % self.double_every == 0
        return self.augmentation.plan_batch(
            batch.groups,
            image_size=2 * self.image_size if is_doubled else self.image_size,
            rng=step.make_rng(self.mixture.sampler.seed),
            progress=step.step_index / step.total_steps,
            map_labels=self.label_space.map_labels,
            flip_order=self._flip_order,
            trust_background=self._trust_background,
        )

    def _build_full_images(self, batch: PendingBatch) -> AugmentedBatch:
        plan, decoded_images = batch.plan, batch.decoded_images
        has_transforms = any(
            transform is not None for transform in self.augmentation.transforms.values()
        )
        if plan is None or decoded_images is None or has_transforms or not self.defer_rendering:
            return self._render_full_images(batch)
        return AugmentedBatch(pack_plan(plan, decoded_images), plan.faces, plan.background_mask)

    def _render_full_images(self, batch: PendingBatch) -> AugmentedBatch:
        plan, decoded_images = batch.plan, batch.decoded_images
        if plan is None or decoded_images is None:
            blank_image = np.zeros((1, 32, 32, 3), np.uint8)
            return AugmentedBatch(blank_image, [Faces.from_arrays()], np.zeros((1, 1, 1), bool))
        images = render_plan(plan, decoded_images)
        seed = self._make_transform_seed(batch.step, _IMAGE_TRANSFORM_STREAM)
        apply_transforms(
            self.augmentation.transforms, images, plan.faces, plan.background_mask, seed
        )
        return AugmentedBatch(images, plan.faces, plan.background_mask)

    def _build_crops(self, batch: PendingBatch) -> AugmentedBatch | None:
        if not self.crop_size:
            return None
        crops = self.augmentation.extract_crops(
            batch.groups,
            crop_size=self.crop_size,
            rng=batch.step.make_rng(self.mixture.sampler.seed).spawn(1)[0],
            map_labels=self.label_space.map_labels,
            flip_order=self._flip_order,
            has_cartoon_domain="cartoon" in self.label_space.trained_tasks["boxes"],
            cache=self.cache,
        )
        assert isinstance(crops.images, np.ndarray)
        seed = self._make_transform_seed(batch.step, _CROP_TRANSFORM_STREAM)
        transforms = self.augmentation.crop_transforms
        apply_transforms(transforms, crops.images, crops.faces, crops.background_mask, seed)
        crops.background_mask[:] = False  # a crop has no background, even after a transform
        return crops

    def _make_transform_seed(self, step: StepContext, stream: int) -> list[int]:
        return [self.mixture.sampler.seed, stream, step.step_index, step.rank]
