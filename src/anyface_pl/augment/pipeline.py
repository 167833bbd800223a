"""`Augmentation`, the `augment` config node, which plans each batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from anyface_pl.augment.atlas import PackedImages
from anyface_pl.augment.canvas import compute_background_mask, compute_faces
from anyface_pl.augment.color_jitter import ColorJitter
from anyface_pl.augment.face_crops import RandomFaceCrop, RotationDegrees
from anyface_pl.augment.placement import TilePlacer, sample_mosaic_rects, sample_paste_slots
from anyface_pl.augment.rendering import BatchPlan
from anyface_pl.augment.scale_samplers import RandomScale, SampledScale, ScaleSampler
from anyface_pl.augment.tiles import Rect, SourceImage, Tile
from anyface_pl.augment.transforms import Transform
from anyface_pl.core.faces import Faces
from anyface_pl.core.image_io import PAD_VALUE
from anyface_pl.core.validation import Fraction, NonNegativeFloat, PositiveFloat
from anyface_pl.shards.image_cache import ImageCache
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.mixture import SampleGroup
from anyface_pl.shards.record import Sample

type LabelMapper = Callable[[Faces, DatasetInfo], Faces]

# Crop datasets are evaluated on a blank background, so some training samples use a blank one too.
_BLANK_BACKGROUND_PROBABILITY = 0.15


class AugmentedBatch(NamedTuple):
    """B training samples.

    Attributes:
        images: (B, S, S, 3) uint8 RGB images, or their packed form if rendering is deferred.
        faces: The faces of each image.
        background_mask: See `BatchPlan`. For face crops it is (B, 1, 1) and False.
    """

    images: np.ndarray | PackedImages[np.ndarray]
    faces: list[Faces]
    background_mask: np.ndarray


class _ScaledImage(NamedTuple):
    source: SourceImage
    scale: SampledScale


@dataclass(frozen=True)
class Augmentation:
    """Mosaic, affine and color augmentation. Each image has one scale per batch.

    Attributes:
        framing: Samples the scale of each full image.
        colour: The color jitter of each sample.
        cutter: Extracts the analyser's crops.
        mosaic: The probability that a sample has four tiles: the sample's image and three
            other images of the batch.
        mosaic_until: The fraction of the run after which mosaic is disabled.
        focus: The probability that a tile is positioned to contain a face.
        translate: The maximum translation beyond an image's edge, as a fraction of the tile size.
        shear: The maximum shear angle, in degrees.
        rotate: The maximum rotation, in degrees.
        flip: The probability of a horizontal flip of a tile or an analyser's crop.
        min_face: Faces whose long edge is below this many output pixels are ignored.
        crop_sizes: The range of long edges, in pixels, at which face crops are pasted.
        transforms: User-defined transforms of the detector's samples, by name.
        crop_transforms: User-defined transforms of the analyser's crops, by name.
    """

    framing: ScaleSampler = field(default_factory=RandomScale)
    colour: ColorJitter = field(default_factory=ColorJitter)
    cutter: RandomFaceCrop = field(default_factory=RandomFaceCrop)
    mosaic: Fraction = 0.0
    mosaic_until: Fraction = 1.0
    focus: Fraction = 0.0
    translate: Fraction = 0.0
    shear: Annotated[NonNegativeFloat, Field(lt=45)] = 0.0
    rotate: RotationDegrees = 0.0
    flip: Fraction = 0.0
    min_face: NonNegativeFloat = 4.0
    crop_sizes: tuple[PositiveFloat, PositiveFloat] = (56, 384)
    transforms: Mapping[str, Transform | None] = field(default_factory=dict)
    crop_transforms: Mapping[str, Transform | None] = field(default_factory=dict)

    @cached_property
    def _placer(self) -> TilePlacer:
        return TilePlacer(
            self.focus, self.translate, self.shear, self.rotate, self.flip, self.crop_sizes
        )

    def plan_batch(
        self,
        groups: Sequence[SampleGroup],
        *,
        image_size: int,
        rng: np.random.Generator,
        progress: float,
        map_labels: LabelMapper,
        flip_order: np.ndarray | None,
        trust_background: bool,
    ) -> BatchPlan:
        """Sample the geometry and colors of a batch, and compute its labels.

        Args:
            groups: The records of each sample.
            image_size: The edge length of a sample, in pixels.
            rng: The step's generator.
            progress: The completed fraction of the run.
            map_labels: Converts a dataset's faces to the model's label space.
            flip_order: The landmark permutation for flipped tiles.
            trust_background: Whether to supervise the background of non-exhaustive datasets too.

        Returns:
            The plan, with one sample per group. No image is decoded.
        """

        def make_source(info: DatasetInfo, sample: Sample, scale: float) -> SourceImage:
            name = f"{sample.record.name} of the dataset {info.name}"
            faces = map_labels(sample.record.faces, info)
            has_valid_background = trust_background or info.exhaustive or info.crops
            return SourceImage(sample, name, faces, has_valid_background, scale)

        def sample_scale(info: DatasetInfo, samples: list[Sample]) -> _ScaledImage:
            scale = self.framing(samples[0].record, image_size, rng)
            source = make_source(info, samples[0], max(scale.scale_x, scale.scale_y))
            return _ScaledImage(source, scale)

        tiles: list[list[Tile]] = [[] for _ in groups]
        color_matrices: list[np.ndarray | None] = [None] * len(groups)
        for partition in _partition_batch(groups, rng):
            full_images = {
                i: sample_scale(*groups[i]) for i in partition if not groups[i].info.crops
            }
            # A close-up would fill another sample's tile with a part of one face.
            fill_images = [
                image for image in full_images.values() if image.scale.face_index is None
            ]
            fill_images = fill_images or list(full_images.values())
            for index in partition:
                (info, samples), image = groups[index], full_images.get(index)
                if info.crops and fill_images and rng.random() >= _BLANK_BACKGROUND_PROBABILITY:
                    image = fill_images[rng.integers(len(fill_images))]
                if image is not None:
                    tiles[index] = self._place_images(image, fill_images, image_size, progress, rng)
                if info.crops:
                    slots = sample_paste_slots(image_size, len(samples), rng)
                    for sample, slot in zip(samples, slots, strict=True):
                        is_large = slot is slots[0] and len(slots) > 1
                        scale, matrix, rect = self._placer.place_crop(
                            sample.record, slot, is_large, rng
                        )
                        source = make_source(info, sample, scale)
                        tiles[index].append(Tile(source, matrix, rect, is_pasted=True))
                color_matrices[index] = self.colour.sample_matrix(rng)
        faces = compute_faces(tiles, self.min_face, flip_order)
        background_mask = compute_background_mask(tiles, faces, image_size)
        return BatchPlan(image_size, tiles, color_matrices, faces, background_mask)

    def extract_crops(
        self,
        groups: Sequence[SampleGroup],
        *,
        crop_size: int,
        rng: np.random.Generator,
        map_labels: LabelMapper,
        flip_order: np.ndarray | None,
        has_cartoon_domain: bool,
        cache: ImageCache | None = None,
    ) -> AugmentedBatch:
        """Build the analyser's batch: at least two crops, each with at most one face.

        The arguments are those of `plan_batch` and `RandomFaceCrop.__call__`.
        """
        crops = [
            crop
            for info, samples in groups
            for sample in samples
            for crop in self.cutter(
                sample,
                map_labels(sample.record.faces, info),
                crop_size,
                rng,
                is_full_image=not info.crops,
                flip_probability=self.flip,
                flip_order=flip_order,
                has_cartoon_domain=has_cartoon_domain,
                cache=cache,
            )
        ]
        # BatchNorm requires two samples, and DDP requires every rank to run the analyser.
        blank_crop = np.full((crop_size, crop_size, 3), PAD_VALUE, np.uint8), Faces.from_arrays()
        crops += [blank_crop] * (2 - len(crops))
        images = np.stack([image for image, _ in crops])
        for image in images:
            self.colour.apply_in_place(image, rng)
        background_mask = np.zeros((len(crops), 1, 1), bool)
        return AugmentedBatch(images, [face for _, face in crops], background_mask)

    def _place_images(
        self,
        image: _ScaledImage,
        fill_images: list[_ScaledImage],
        image_size: int,
        progress: float,
        rng: np.random.Generator,
    ) -> list[Tile]:
        """Return one tile of `image`, or a mosaic in which `image` has the largest tile."""
        rects: list[Rect] = [(0, 0, image_size, image_size)]
        # A mosaic tile could be too small for the face of a close-up.
        is_close_up = image.scale.face_index is not None
        if rng.random() < self.mosaic and progress < self.mosaic_until and not is_close_up:
            rects = sample_mosaic_rects(image_size, rng)
        fill_images = [
            fill_image for fill_image in fill_images if fill_image is not image
        ] or fill_images
        order = rng.permutation(len(fill_images))
        images = [image, *(fill_images[order[i % len(fill_images)]] for i in range(len(rects) - 1))]
        return [
            self._placer.place_image(source, scale, rect, rng)
            for (source, scale), rect in zip(images, rects, strict=True)
        ]


def _partition_batch(groups: Sequence[SampleGroup], rng: np.random.Generator) -> list[list[int]]:
    """Randomly partition the sample indices into sets of about four full images that share tiles.

    Each image then appears in about four tiles, and is decoded only once.
    """
    order = sorted(rng.permutation(len(groups)).tolist(), key=lambda i: groups[i].info.crops)
    partition_count = max(1, sum(not group.info.crops for group in groups) // 4)
    return [order[start::partition_count] for start in range(partition_count)]
