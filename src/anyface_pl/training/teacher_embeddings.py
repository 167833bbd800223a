"""Distillation for embedders: face crops paired with a teacher's embeddings."""

from collections.abc import Iterable
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from anyface_pl.augment.face_crops import CropAugmentation
from anyface_pl.core.array_cache import load_cached_array
from anyface_pl.core.errors import UserError
from anyface_pl.core.progress import track_progress
from anyface_pl.identity.embedder import BATCH_SIZE, Embedder, TorchEmbedder, load_embedder
from anyface_pl.identity.face_crops import extract_aligned_crop
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.shard_set import ShardSet


class DistillationBatch(NamedTuple):
    """(N, S, S, 3) uint8 RGB `crops`, and the teacher's (N, D) `targets`, if computed."""

    crops: Tensor
    targets: Tensor | None


class DistillationBatchBuilder:
    """Crops the largest face of each image that the mixture samples.

    Args:
        mixture: The training data. Images without a face are skipped.
        crop_size: The edge length of a crop, in pixels.
        augmentation: Applied to every crop.
        teacher: Any embedder that `load_embedder` accepts.
        cache_teacher: Whether each image is embedded once, without augmentation, and cached on
            disk. Otherwise `embed_batch` computes the targets at every step.
        mixup: The probability that a crop is blended with another crop of the batch, which
            creates a new input for the teacher. Requires `cache_teacher=False`.
    """

    def __init__(
        self,
        mixture: Mixture,
        crop_size: int,
        augmentation: CropAugmentation,
        teacher: str,
        cache_teacher: bool,
        mixup: float,
    ) -> None:
        if mixup and cache_teacher:
            raise UserError(
                f"data.mixup={mixup} makes crops that have no cached embedding. Set "
                "data.cache_teacher=false, or data.mixup=0."
            )
        self.mixture, self.crop_size = mixture, crop_size
        self.augmentation, self.mixup = augmentation, mixup
        self.cached_targets: dict[str, np.ndarray] = {}
        if cache_teacher:
            embedder = load_embedder(teacher)
            for name in mixture.train_indices:
                dataset = mixture.datasets[name]
                self.cached_targets[name] = load_cached_array(
                    f"teacher_embeddings/{embedder.fingerprint[:32]}-{dataset.checksum[:32]}",
                    partial(_embed_train_split, embedder, dataset),
                )

    def __call__(self, step: StepContext) -> DistillationBatch:
        """Return this rank's batch."""
        mixture, crops, targets = self.mixture, [], []
        rng = step.make_rng(mixture.sampler.seed)
        record_indices = mixture.sampler.get_indices(step)
        for name, indices in zip(mixture.train_indices, record_indices, strict=True):
            dataset = mixture.datasets[name]
            for index, sample in zip(indices, dataset.read("train", indices), strict=True):
                if len(sample.record.faces):
                    crops.append(extract_aligned_crop(sample, dataset.info, self.crop_size))
                    targets += [self.cached_targets[name][index]] if self.cached_targets else []
        if len(crops) < 2:
            raise UserError(
                f"Step {step.step_index} has {len(crops)} images with a face, and needs at least "
                "2. Raise data.batch_size, or remove the datasets without faces from data.mix."
            )
        images = [self.augmentation(self._blend_crop(crop, crops, rng), rng) for crop in crops]
        return DistillationBatch(
            torch.from_numpy(np.stack(images)),
            torch.from_numpy(np.stack(targets)) if targets else None,
        )

    def _blend_crop(
        self, crop: np.ndarray, candidates: list[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray:
        if rng.random() >= self.mixup:
            return crop
        weight = rng.uniform(0, 0.5)
        return cv2.addWeighted(
            crop, 1 - weight, candidates[rng.integers(len(candidates))], weight, 0
        )


def _embed_train_split(embedder: Embedder, dataset: ShardSet) -> np.ndarray:
    """Return the (N, D) embeddings of the train split. Rows of images without a face are unused."""
    size = embedder.metadata.size
    crops: Iterable[np.ndarray] = (
        extract_aligned_crop(sample, dataset.info, size)
        if len(sample.record.faces)
        else np.zeros((size, size, 3), np.uint8)
        for sample in dataset.read("train")
    )
    image_count = dataset.get_split("train").image_count
    crops = track_progress(crops, f"Embedding {dataset.info.name}", image_count)
    batches = batched(crops, BATCH_SIZE, strict=False)
    return np.concatenate([embedder.embed_crops(np.stack(batch)) for batch in batches])


@cache
def _load_teacher(teacher: str, working_directory: Path, device: torch.device) -> Embedder:
    """Load `teacher`. The cache is global, because modules and datamodules are pickled."""
    return load_embedder(teacher, device=str(device))


@torch.no_grad()
def embed_batch(teacher: str, crops: Tensor) -> Tensor:
    """Map (N, S, S, 3) uint8 RGB crops to the teacher's (N, D) unit vectors, on their device."""
    embedder = _load_teacher(teacher, Path.cwd(), crops.device)
    if not isinstance(embedder, TorchEmbedder):
        return torch.from_numpy(embedder.embed_crops(crops.cpu().numpy())).to(crops.device)
    if (size := embedder.metadata.size) != crops.shape[1]:
        images = crops.permute(0, 3, 1, 2).float()
        crops = F.interpolate(images, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)
    with torch.autocast("cuda", torch.float16, enabled=crops.is_cuda):
        return embedder.network(crops)
