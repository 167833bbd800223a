"""The base LightningModule: network, checkpoints, and one set of evaluation hooks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self, override

import numpy as np
import torch
from torch import Tensor

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import METADATA_KEY, ModelMetadata
from anyface_pl.core.validation import NonNegativeInt
from anyface_pl.inference.model_paths import resolve_checkpoint_path
from anyface_pl.metrics.evaluator import Evaluator
from anyface_pl.metrics.results import Results
from anyface_pl.models.builder import build_module, collect_packages
from anyface_pl.models.weight_transfer import load_matching_weights, read_initial_metadata
from anyface_pl.runs.log_keys import SELECTION_KEY
from anyface_pl.shards.record import Sample
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.training.dataloader import EvalBatch
from anyface_pl.training.datamodules.base import ShardedDataModule
from anyface_pl.training.modules.optimization import OptimizedModule

# A predictor decodes in threads and batches the images of one shape, which needs more images than a
# training batch contains.
_EVALUATION_QUEUE_SIZE = 256


class BaseModule(OptimizedModule):
    """Builds the network that `metadata` specifies, and trains and evaluates it.

    The constructor takes plain values, which checkpoints store as hyperparameters. Each subclass
    has a `from_datamodule` constructor, which derives the metadata from the data, and implements
    `training_step`, `predict_step`, `build_evaluator` and `build_inference_model`.

    Args:
        metadata: the model's metadata, or its JSON.
        optimizer: the `optim` config node.
        seed: determines the random numbers that a training step samples.
        freeze_backbone: train only the layers after `network.backbone`.
        select: the dev metric that selects the best checkpoint, such as "wider/ap50". The default
            is the mean `<dataset>/score` of the training datasets.
        selection_mode: whether the `select` metric is minimized or maximized.
        trust: the packages besides anyface_pl that the configs may name.

    Attributes:
        messages: information for the user, to log before training starts.
        results: the results of the latest test.
        plot_directory: where plots are saved. None saves none.
        process_group: the group over which evaluators gather. None is the default group.
        evaluated_step: the step of the weights that `validate` evaluates, for the loggers. If it
            is set, `test` logs nothing, since the caller logs `results`.
    """

    def __init__(
        self,
        *,
        metadata: ModelMetadata | str,
        optimizer: dict[str, Any],
        seed: NonNegativeInt = 0,
        freeze_backbone: bool = False,
        select: str | None = None,
        selection_mode: Literal["min", "max"] = "max",
        trust: Sequence[str] = (),
    ) -> None:
        super().__init__(optimizer, seed, trust)
        self.save_hyperparameters(ignore=["metadata", "trust"])
        if isinstance(metadata, str):
            metadata = ModelMetadata.from_json(metadata, "The checkpoint")
        self.metadata, self.select, self.selection_mode = metadata, select, selection_mode
        self.network: Any = build_module(metadata.architecture, trust=trust, labels=metadata.labels)
        self.freeze_modules([self.network.backbone] if freeze_backbone else [])
        self.messages: list[str] = []
        self.results = Results()
        self.plot_directory: Path | None = None
        self.process_group: Any = None
        self.evaluated_step: int | None = None
        self._queued_samples: list[Sample] = []
        self._evaluators: dict[str, Evaluator[Any, Any]] = {}

    @classmethod
    def create_for_training(
        cls,
        datamodule: ShardedDataModule,
        metadata: ModelMetadata,
        init_metadata: ModelMetadata | None,
        **arguments: Any,
    ) -> Self:
        """Construct a module from a trusted config, with its pretrained backbones.

        Args:
            datamodule: the training data, whose images are recorded in the metadata.
            metadata: the model's metadata.
            init_metadata: the metadata of the `init` model, whose images are inherited.
            **arguments: the constructor's other arguments.
        """
        inherited_images = init_metadata.trained_images if init_metadata else ""
        trained_images = datamodule.mixture.encode_trained_images(inherited_images)
        trust = collect_packages({"architecture": metadata.architecture, **arguments})
        module = cls(
            metadata=replace(metadata, trained_images=trained_images),
            seed=datamodule.seed,
            trust=sorted(trust),
            **arguments,
        )
        for submodule in module.network.modules():
            if hasattr(submodule, "load_pretrained"):
                submodule.load_pretrained()
        if module.select is not None:
            module.configure_selection(datamodule, module.select)
        return module

    def load_initial_weights(self, init: str) -> list[str]:
        """Load the matching weights of the model `init`. Return the components that it lacks."""
        path = resolve_checkpoint_path(init)
        missing_components = load_matching_weights(path, self.network, self.metadata.labels)
        names = ", ".join(missing_components) or "nothing"
        self.messages.append(f"Starting from {init}. Reinitialized: {names}.")
        return missing_components

    def configure_selection(self, datamodule: ShardedDataModule, select: str) -> None:
        """Validate the metric `select` against the dev splits, and set `selection_mode`."""
        name = select.partition("/")[0]
        if name not in datamodule.dev_splits:
            raise UserError(
                f"select={select} names no dataset with a dev split. Choose from "
                f"{', '.join(datamodule.dev_splits)}."
            )
        evaluator = self.build_evaluator(datamodule.datasets[name], datamodule.dev_splits[name])
        self.selection_mode = "min" if evaluator.is_lower_better(select) else "max"
        self.hparams["selection_mode"] = self.selection_mode

    @property
    def selection_description(self) -> str:
        """A description of the metric that selects the best checkpoint."""
        return self.select or "the mean score of the training datasets"

    @classmethod
    @override
    def load_from_checkpoint(
        cls, checkpoint_path: Any, *args: Any, trust: Collection[str] = (), **kwargs: Any
    ) -> Self:
        """Rebuild the module from a checkpoint. Only the caller can `trust` further packages."""
        kwargs.setdefault("weights_only", True)
        return super().load_from_checkpoint(checkpoint_path, *args, trust=trust, **kwargs)

    def write_metadata(self, checkpoint: dict[str, Any]) -> None:
        """Store the metadata in `checkpoint`, for `load` and for `load_from_checkpoint`."""
        # pickle writes the string once, since both entries refer to one object.
        checkpoint[METADATA_KEY] = metadata_json = self.metadata.to_json()
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = {**self.hparams, "metadata": metadata_json}

    @override
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        self.write_metadata(checkpoint)

    @override
    def forward(self, images: Tensor) -> Any:
        """Return the network's outputs for (B, H, W, 3) uint8 RGB images."""
        return self.network(images)

    def build_evaluator(self, dataset: ShardSet, split: str) -> Evaluator[Any, Any]:
        """Return the evaluator of one split."""
        raise NotImplementedError

    def build_inference_model(self) -> Any:
        """Wrap `network` in the model that the evaluators run, such as a `Predictor`."""
        raise NotImplementedError

    def _start_evaluation(self, loaders: Any) -> None:
        self._queued_samples = []
        self._evaluators = {
            loader.dataset.info.name: self.build_evaluator(loader.dataset, loader.split)
            for loader in (loaders if isinstance(loaders, list | tuple) else [loaders])
        }

    def evaluate_batch(self, batch: EvalBatch, batch_index: int, batch_count: float) -> None:
        """Queue one of a loader's `batch_count` batches, and evaluate the queue when it is full."""
        self._queued_samples += batch.samples
        if len(self._queued_samples) < _EVALUATION_QUEUE_SIZE and batch_index + 1 < batch_count:
            return
        samples, self._queued_samples = self._queued_samples, []
        with torch.autocast(self.device.type, enabled=False):  # float32, as in `anyface evaluate`
            self._evaluators[batch.dataset_name].run(self.build_inference_model(), samples)

    def finish_evaluation(self, *, is_test: bool) -> Results:
        """Gather and compute the results on every rank, and save the plots of a test."""
        evaluators, self._evaluators = self._evaluators.values(), {}
        results = Results.merge(
            [evaluator.compute(process_group=self.process_group) for evaluator in evaluators]
        )
        if is_test and self.plot_directory and self.trainer.is_global_zero:
            for evaluator in evaluators:
                evaluator.plot(self.plot_directory)
        return results

    @override
    def on_validation_epoch_start(self) -> None:
        self._start_evaluation(self.trainer.val_dataloaders)

    @override
    def on_test_epoch_start(self) -> None:
        self._start_evaluation(self.trainer.test_dataloaders)

    @override
    def validation_step(self, batch: EvalBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        trainer = self.trainer
        batch_counts = (
            trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        )
        self.evaluate_batch(batch, batch_idx, batch_counts[dataloader_idx])

    @override
    def test_step(self, batch: EvalBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluate_batch(batch, batch_idx, self.trainer.num_test_batches[dataloader_idx])

    @override
    def on_validation_epoch_end(self) -> None:
        metrics = self.finish_evaluation(is_test=False).metrics
        if not self.trainer.sanity_checking:
            self.log_validation_metrics(metrics)

    @override
    def on_test_epoch_end(self) -> None:
        self.results = self.finish_evaluation(is_test=True)
        row = {f"test/{key}": float(value) for key, value in self.results.metrics.items()}
        self.log_dict(row, logger=None if self.evaluated_step is None else False, batch_size=1)

    def get_validation_step(self) -> int | None:
        """Return the step of the weights under validation, or None if it is unknown."""
        return self.global_step if self.trainer.state.fn == "fit" else self.evaluated_step

    def log_validation_metrics(self, metrics: Mapping[str, float]) -> None:
        """Log `<dataset>/<metric>` values under `dev/`, and the value that selects checkpoints."""
        selection_value = self._compute_selection_value(metrics)
        row = {f"dev/{key}": float(value) for key, value in metrics.items()}
        step = self.get_validation_step()
        use_logger = None if step is None else False  # None is Lightning's default
        self.log_dict(row, logger=use_logger, batch_size=1)
        self.log(SELECTION_KEY, selection_value, prog_bar=True, logger=use_logger, batch_size=1)
        if step is not None:
            self.send_to_loggers(row | {SELECTION_KEY: selection_value}, step)
        if self.trainer.state.fn == "fit":
            self.step_plateau_scheduler(selection_value)

    def _compute_selection_value(self, metrics: Mapping[str, float]) -> float:
        if self.select is not None:
            if self.select in metrics:
                return float(metrics[self.select])
            return self.get_missing_selection_value(metrics)
        dataset_scores = {
            key.partition("/")[0]: value
            for key, value in metrics.items()
            if key.partition("/")[2] == "score"
        }
        # A dataset that is only evaluated must not influence the choice of the checkpoint.
        train_scores = [
            dataset_scores[name]
            for name in self.metadata.dataset_checksums
            if name in dataset_scores
        ]
        return float(np.mean(train_scores or list(dataset_scores.values()) or [0.0]))

    def get_missing_selection_value(self, metrics: Mapping[str, float]) -> float:
        """Return the value to use when a validation's `metrics` lack `select`, or raise."""
        raise UserError(
            f"select={self.select} is not measured on dev. Choose from {', '.join(metrics)}."
        )


def read_init_metadata(init: str | None) -> ModelMetadata | None:
    """Return the metadata of the model that `init` names, or None if there is none."""
    return read_initial_metadata(resolve_checkpoint_path(init)) if init else None
