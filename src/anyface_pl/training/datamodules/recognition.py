"""The base DataModule of the face crop networks, and the batches of the gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, NamedTuple, override

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from anyface_pl.augment.cartoonization import cartoonize_face
from anyface_pl.augment.face_crops import CropAugmentation, decode_for_crops
from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import DOMAINS, HUMAN_DOMAIN
from anyface_pl.core.validation import Fraction
from anyface_pl.identity.face_crops import filter_usable_faces
from anyface_pl.identity.gate import MIN_FACE_SIZE, extract_square_crop
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.record import Sample
from anyface_pl.shards.sampler import StepContext
from anyface_pl.training.datamodules.base import ImageSize, ShardedDataModule

_MAX_READS_PER_BATCH = 100


class CropBatch(NamedTuple):
    """(N, S, S, 3) uint8 RGB `crops`, and (N,) `classes`: domain or identity indices."""

    crops: Tensor
    classes: Tensor


@dataclass(frozen=True)
class DomainBatchBuilder:
    """Crops one face from each image that the mixture samples, labeled with its domain.

    Attributes:
        cartoonize_probability: the probability that a human face is converted to a cartoon.
    """

    mixture: Mixture
    domains: list[str]
    crop_size: int
    augmentation: CropAugmentation
    cartoonize_probability: float = 0.0

    def __call__(self, step: StepContext) -> CropBatch:
        """Return this rank's batch."""
        sampler = self.mixture.sampler
        rng, crop_count = step.make_rng(sampler.seed), len(step.get_local_range(sampler.batch_size))
        # Images without a usable face are replaced from steps after the end of the run.
        steps = (
            step._replace(step_index=step.step_index + read_index * step.total_steps)
            for read_index in range(_MAX_READS_PER_BATCH)
        )
        candidates = (group.samples[0] for step in steps for group in self.mixture.read_step(step))
        usable_samples = (
            sample for sample in candidates if len(filter_usable_faces(sample.record.faces))
        )
        samples = list(islice(usable_samples, crop_count))
        if len(samples) < crop_count:
            raise UserError(
                f"Only {len(samples)} of the {crop_count} images required for a batch contain a "
                f"face of at least {MIN_FACE_SIZE} pixels. Add a dataset with larger faces to "
                "data.mix."
            )
        crops, classes = zip(*(self._crop_face(sample, rng) for sample in samples), strict=True)
        return CropBatch(torch.from_numpy(np.stack(crops)), torch.tensor(classes))

    def _crop_face(self, sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        faces = filter_usable_faces(sample.record.faces)
        image, face = decode_for_crops(sample, faces[int(rng.integers(len(faces)))], self.crop_size)
        # Datasets differ in how tight their boxes are, which must not reveal the domain.
        margin = np.array([-1, -1, 1, 1]) * compute_long_edges(face.boxes) * rng.uniform(-0.1, 0.15)
        crop = extract_square_crop(image, face.boxes[0] + margin, self.crop_size)
        domain = face.domain[0]
        can_cartoonize = domain == HUMAN_DOMAIN and "cartoon" in self.domains
        if can_cartoonize and rng.random() < self.cartoonize_probability:
            crop, domain = cartoonize_face(crop, rng), "cartoon"
        return self.augmentation(crop, rng), self.domains.index(domain)


class CropDataModule(ShardedDataModule):
    """The base of the datamodules that produce square face crops.

    Args:
        image_size: the edge length of a crop, in pixels.
        **options: the arguments of `ShardedDataModule`.

    Attributes:
        domains: the domains of the training datasets.
        batch_builder: set by the subclass.
    """

    batch_builder: Callable[[StepContext], Any]

    def __init__(self, *, image_size: ImageSize, **options: Any) -> None:
        super().__init__(**options)
        domains = {
            domain
            for name in self.mixture.sampling_fractions
            for domain in self.datasets[name].get_split("train").coverage.tasks
        }
        self.domains, self.image_size = sorted(domains, key=DOMAINS.index), image_size

    @override
    def get_stages(self) -> Sequence[Callable[[Any], Any]]:
        return [self.batch_builder]


class GateDataModule(CropDataModule):
    """Face crops labeled by domain.

    Args:
        augmentation: applied to every crop.
        redraw: the `cartoonize_probability` of `DomainBatchBuilder`.
        teacher: must be None, since a gate is not distilled.
        **options: the arguments of `CropDataModule`.
    """

    def __init__(
        self,
        *,
        augmentation: CropAugmentation,
        redraw: Annotated[Fraction, Field(lt=1)] = 0.0,
        teacher: None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.batch_builder = DomainBatchBuilder(
            self.mixture, self.domains, self.image_size, augmentation, redraw
        )
