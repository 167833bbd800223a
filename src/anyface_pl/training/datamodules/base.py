"""The base LightningDataModule: a mixture of prepared datasets."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, override

import torch
from lightning import LightningDataModule, Trainer
from pydantic import Field

from anyface_pl.core.errors import UserError
from anyface_pl.core.validation import Fraction, NonNegativeInt, PositiveFloat, PositiveInt
from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.sampler import StepContext
from anyface_pl.training.batch_transfer import transfer_on_copy_stream
from anyface_pl.training.dataloader import EvalDataLoader, TrainDataLoader, get_default_worker_count

ImageSize = Annotated[int, Field(ge=32)]


class TrainerDataLoader(TrainDataLoader):
    """A `TrainDataLoader` that reads its position from a Trainer's counters.

    Lightning restores those counters from any checkpoint, so a resumed run continues with the next
    batch and the loader is stateless.
    """

    def __init__(
        self, stages: Sequence[Callable[[Any], Any]], trainer: Trainer, **options: Any
    ) -> None:
        super().__init__(stages, get_start_step=self._get_start_step, **options)
        self.trainer = trainer

    def _get_start_step(self) -> StepContext:
        trainer: Any = self.trainer
        loop = trainer.fit_loop
        batch_index = (loop.batch_idx if trainer.overfit_batches else loop.total_batch_idx) + 1
        total_steps = min(trainer.estimated_stepping_batches, sys.maxsize)
        total_batches = int(total_steps) * trainer.accumulate_grad_batches
        return StepContext(batch_index, total_batches, trainer.global_rank, trainer.world_size)

    @override
    def __iter__(self) -> Iterator[Any]:
        # Resumed at the end of an epoch, Lightning requests one more batch for that epoch.
        remaining_count = self.trainer.num_training_batches - self.trainer.fit_loop.batch_idx - 1
        yield from islice(super().__iter__(), int(min(max(remaining_count, 0), len(self))))

    def state_dict(self) -> dict[str, Any]:
        """Return no state. Lightning warns about mid-epoch resumes if this method is missing."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignore the empty state."""


class ShardedDataModule(LightningDataModule):
    """Trains on `mix`, validates on each dataset's dev split, and tests on its reported split.

    A subclass implements `get_stages`. The loaders also work without a Trainer.

    Args:
        root: the directory or URL that contains one prepared dataset per subdirectory.
        mix: dataset names with optional weights, such as "wider:2+mine:1".
        seed: determines the order and the augmentation of the samples.
        batch_size: the number of samples per batch, summed over all ranks.
        workers: the number of loader processes per rank. None derives it from the available cores.
        temperature, face_count_exponent, crops_per_sample: as in `Mixture`.
        exclude_near_duplicates: as in `Mixture`.
        overlap_transfers: copy training batches to a CUDA device on a separate stream.
        demo_images: the image count of a synthetic dataset to generate at `root`/demo.

    Attributes:
        messages: information for the user, to log before training starts.
        dev_splits, test_splits: the split name by dataset name, for datasets with such a split.
        worker_init: called in each loader worker when it starts.
    """

    def __init__(
        self,
        *,
        root: str,
        mix: str,
        seed: NonNegativeInt,
        batch_size: PositiveInt,
        workers: NonNegativeInt | None = None,
        temperature: PositiveFloat | None = None,
        face_count_exponent: Fraction | None = None,
        crops_per_sample: PositiveInt = 1,
        exclude_near_duplicates: bool = True,
        overlap_transfers: bool = False,
        demo_images: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        if demo_images:
            prepare_demo(Path(root) / "demo", image_count=demo_images)
        self.seed, self.batch_size, self.worker_count = seed, batch_size, workers
        self.overlap_transfers = overlap_transfers
        self.mixture = Mixture(
            str(root),
            str(mix),
            seed=seed,
            batch_size=batch_size,
            temperature=temperature,
            face_count_exponent=face_count_exponent,
            crops_per_sample=crops_per_sample,
            exclude_near_duplicates=exclude_near_duplicates,
        )
        self.datasets = datasets = self.mixture.datasets
        self.checksums = {name: dataset.checksum for name, dataset in datasets.items()}
        self.batches_per_epoch = self.mixture.sampler.steps_per_epoch
        self.dev_splits = {
            name: "dev" for name, dataset in datasets.items() if "dev" in dataset.manifest.splits
        }
        self.test_splits = {
            name: dataset.reported_split
            for name, dataset in datasets.items()
            if dataset.reported_split
        }
        if not self.dev_splits:
            raise UserError(
                f"No dataset of data.mix={mix} has a dev split to select the best checkpoint on. "
                "Prepare one with more train images."
            )
        self.messages = [self._describe_dataset(name) for name in datasets]
        self.worker_init: Callable[[int], None] | None = None
        self._train_loader: TrainDataLoader | None = None

    @property
    def train_checksums(self) -> dict[str, str]:
        """The checksum of each dataset with a nonzero weight."""
        return {name: self.checksums[name] for name in self.mixture.sampling_fractions}

    def _describe_dataset(self, name: str) -> str:
        mixture = self.mixture
        label = f"{name} (synthetic)" if self.datasets[name].info.synthetic else name
        if name not in mixture.sampling_fractions:
            return f"{label}: evaluated, but not trained on."
        image_count, fraction = len(mixture.train_indices[name]), mixture.sampling_fractions[name]
        message = f"{label}: {image_count:,} train images, {fraction:.0%} of the samples."
        if leaked_count := mixture.leaked_counts[name]:
            message += f" Excluded {leaked_count:,} that have a copy in an evaluated split."
        return message

    def get_stages(self) -> Sequence[Callable[[Any], Any]]:
        """Return the picklable pipeline stages that map a `StepContext` to a rank's batch."""
        raise NotImplementedError

    def get_trainer_stages(self, device: torch.device) -> Sequence[Callable[[Any], Any]]:
        """Return the stages for a Trainer, which may defer work to `on_after_batch_transfer`."""
        return self.get_stages()

    def build_batch(self, step: StepContext) -> Any:
        """Return the training batch of `step`, built in this process."""
        stage_output: Any = step
        for stage in self.get_stages():
            stage_output = stage(stage_output)
        return stage_output

    @override
    def train_dataloader(self) -> TrainDataLoader:
        trainer, worker_count = self.trainer, self.worker_count
        if trainer is None or trainer.state.finished or trainer.state.stopped:
            return TrainDataLoader(
                self.get_stages(), steps_per_epoch=self.batches_per_epoch, worker_count=worker_count
            )
        if self.batch_size < trainer.world_size:
            raise UserError(
                f"data.batch_size={self.batch_size} is the sum over all devices, so it must be at "
                f"least {trainer.world_size}."
            )
        if worker_count is None:
            worker_count = get_default_worker_count(trainer.num_devices)
        accumulation, device = trainer.accumulate_grad_batches, trainer.strategy.root_device
        self._close_train_loader()
        self._train_loader = TrainerDataLoader(
            self.get_trainer_stages(device),
            trainer,
            # Rounded up, or the last optimizer step of an epoch would have fewer batches.
            steps_per_epoch=math.ceil(self.batches_per_epoch / accumulation) * accumulation,
            worker_count=worker_count,
            worker_init=self.worker_init,
            pin_memory=device.type == "cuda",
        )
        return self._train_loader

    @override
    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if self.overlap_transfers and device.type == "cuda":
            return transfer_on_copy_stream(batch, device)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def _build_eval_loaders(self, splits: dict[str, str]) -> list[EvalDataLoader]:
        trainer = self.trainer
        rank, world_size = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        return [
            EvalDataLoader(
                self.datasets[name],
                split,
                batch_size=self.batch_size,
                rank=rank,
                world_size=world_size,
            )
            for name, split in splits.items()
        ]

    @override
    def val_dataloader(self) -> list[EvalDataLoader]:
        return self._build_eval_loaders(self.dev_splits)

    @override
    def test_dataloader(self) -> list[EvalDataLoader]:
        return self._build_eval_loaders(self.test_splits or self.dev_splits)

    @override
    def predict_dataloader(self) -> list[EvalDataLoader]:
        return self.test_dataloader()

    @override
    def teardown(self, stage: str) -> None:
        self._close_train_loader()

    @override
    def on_exception(self, exception: BaseException) -> None:
        self._close_train_loader()

    def _close_train_loader(self) -> None:
        if self._train_loader is not None:
            self._train_loader.close()
            self._train_loader = None
