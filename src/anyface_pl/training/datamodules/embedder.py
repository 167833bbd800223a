"""Training batches for an embedder: crops labeled by person, or by a teacher."""

from typing import Annotated, Any, override

import numpy as np
import torch
from pydantic import Field

from anyface_pl.augment.face_crops import CropAugmentation
from anyface_pl.core.errors import UserError
from anyface_pl.core.validation import Fraction
from anyface_pl.identity.face_crops import extract_aligned_crop
from anyface_pl.shards.index import PERSON_COLUMN, get_person_mask
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.sampler import StepContext
from anyface_pl.training.datamodules.recognition import CropBatch, CropDataModule
from anyface_pl.training.teacher_embeddings import (
    DistillationBatch,
    DistillationBatchBuilder,
    embed_batch,
)


class PersonBatchBuilder:
    """Samples `images_per_person` aligned crops of each of several people.

    Attributes:
        people: the dataset name and train indices of each person who has at least two images.
    """

    def __init__(
        self,
        mixture: Mixture,
        images_per_person: int,
        crop_size: int,
        augmentation: CropAugmentation,
    ) -> None:
        self.mixture, self.images_per_person = mixture, images_per_person
        self.crop_size, self.augmentation = crop_size, augmentation
        self.people: list[tuple[str, np.ndarray]] = []
        probabilities = []
        for name in mixture.train_indices:
            groups = self._group_by_person(name)
            self.people += [(name, indices) for indices in groups]
            # Proportional to the image count, but capped so that a few people cannot dominate.
            weights = np.minimum([len(indices) for indices in groups], 4 * images_per_person)
            probabilities.append(mixture.sampling_fractions[name] * weights / weights.sum())
        self.probabilities = np.concatenate(probabilities)

    def _group_by_person(self, dataset_name: str) -> list[np.ndarray]:
        train_indices = self.mixture.train_indices[dataset_name]
        index = self.mixture.datasets[dataset_name].load_index("train")[train_indices]
        has_person = get_person_mask(index)
        person_ids = index[PERSON_COLUMN][has_person]
        order = np.argsort(person_ids, kind="stable")
        group_starts = np.unique(person_ids[order], return_index=True)[1]
        groups = np.split(train_indices[has_person][order], group_starts[1:])
        if not (groups := [indices for indices in groups if len(indices) > 1]):
            raise UserError(
                f"The dataset {dataset_name} has no person with two train images, so an embedder "
                "cannot learn from it. Prepare one with identities, such as lfw_view1, or set "
                "teacher=MODEL."
            )
        return groups

    def __call__(self, step: StepContext) -> CropBatch:
        """Return this rank's batch, whose classes are indices into `people`."""
        sampler = self.mixture.sampler
        rng, crop_count = step.make_rng(sampler.seed), len(step.get_local_range(sampler.batch_size))
        person_count = min(crop_count // self.images_per_person, len(self.people))
        if person_count < 2:
            raise UserError(
                f"A batch needs two people on each device, with {self.images_per_person} images "
                f"each. Raise data.batch_size={sampler.batch_size}, or train on more people."
            )
        crops = []
        person_indices = rng.choice(
            len(self.people), person_count, replace=False, p=self.probabilities
        )
        for person_index in person_indices:
            dataset_name, indices = self.people[person_index]
            dataset = self.mixture.datasets[dataset_name]
            image_indices = np.resize(rng.permutation(indices), self.images_per_person)
            for sample in dataset.read("train", image_indices):
                crop = extract_aligned_crop(sample, dataset.info, self.crop_size)
                crops.append(self.augmentation(crop, rng))
        classes = torch.from_numpy(person_indices).repeat_interleave(self.images_per_person)
        return CropBatch(torch.from_numpy(np.stack(crops)), classes)


class EmbedderDataModule(CropDataModule):
    """Aligned face crops, labeled by person or, with `teacher`, by that model's embeddings.

    Args:
        augmentation: applied to every crop.
        photos_per_person: the number of crops of each person in a batch, without a teacher.
        teacher: an embedder to distill. The train images then need no person labels, and only
            the splits with person labels are evaluated.
        cache_teacher, mixup: as in `DistillationBatchBuilder`.
        **options: the arguments of `CropDataModule`.

    Attributes:
        identity_count: the number of classes in the batches, or 0 with a teacher.
    """

    def __init__(
        self,
        *,
        augmentation: CropAugmentation,
        photos_per_person: Annotated[int, Field(ge=2)] = 4,
        teacher: str | None = None,
        cache_teacher: bool = True,
        mixup: Fraction = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.teacher, self.identity_count = teacher, 0
        if teacher is None:
            builder = PersonBatchBuilder(
                self.mixture, photos_per_person, self.image_size, augmentation
            )
            self.batch_builder, self.identity_count = builder, len(builder.people)
            self.messages.append(f"{self.identity_count:,} people have two train images or more.")
            return
        self.dev_splits = self._filter_splits_with_people(self.dev_splits)
        self.test_splits = self._filter_splits_with_people(self.test_splits)
        if not self.dev_splits:
            raise UserError(
                "No dataset of data.mix has a dev split with person labels, on which to select and "
                "calibrate the embedder. Add one, with weight 0 if it should not be trained on."
            )
        self.batch_builder = DistillationBatchBuilder(
            self.mixture, self.image_size, augmentation, teacher, cache_teacher, mixup
        )

    def _filter_splits_with_people(self, splits: dict[str, str]) -> dict[str, str]:
        indexes = {name: self.datasets[name].load_index(split) for name, split in splits.items()}
        return {
            name: splits[name] for name, index in indexes.items() if get_person_mask(index).all()
        }

    @override
    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.teacher and isinstance(batch, DistillationBatch) and batch.targets is None:
            return batch._replace(targets=embed_batch(self.teacher, batch.crops))
        return batch
