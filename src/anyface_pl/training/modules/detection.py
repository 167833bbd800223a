"""The LightningModule that trains every backbone-neck-head detector."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Literal, Self, override

import torch
from torch import Tensor

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.core.validation import Fraction, PositiveInt
from anyface_pl.losses.detection import LossOutput
from anyface_pl.losses.padding import pad_crops, pad_targets
from anyface_pl.losses.targets import Targets
from anyface_pl.losses.training_step import compute_detection_loss
from anyface_pl.metrics.results import Results
from anyface_pl.models.anchors import fit_anchors
from anyface_pl.models.builder import make_module_config
from anyface_pl.models.detector import Detector
from anyface_pl.models.profiling import profile_model
from anyface_pl.shards.sampler import StepContext
from anyface_pl.training import fine_tuning
from anyface_pl.training.datamodules.base import ImageSize
from anyface_pl.training.datamodules.detection import DetectionBatch, DetectionDataModule
from anyface_pl.training.instantiation import instantiate_config
from anyface_pl.training.modules.base import read_init_metadata
from anyface_pl.training.modules.detector_base import BaseDetectorModule

# Costs are measured at VGA resolution, as in the face detection literature.
_PROFILE_HEIGHT, _PROFILE_WIDTH = 480, 640
_POSITIVE_COUNT_BATCHES = 16
_DEFAULT_THRESHOLD = _DEFAULT_NMS_IOU = 0.4

type CompileMode = bool | Literal["cuda_graphs"]


class DetectionModule(BaseDetectorModule):
    """Trains a `Detector` with a `DetectionLoss`.

    Args:
        loss: the `loss` config node.
        class_frequencies: for each categorical attribute, the frequency of each class in training.
        freeze_detector: train only the analyser.
        freeze_analyser: train only the detector.
        inherited_outputs: the domains and tasks without labels, which are regressed to the
            outputs of the starting network.
        compile: compile the network, the assignment and the loss for training. "cuda_graphs" also
            replays them as CUDA graphs.
        **options: the arguments of `BaseDetectorModule`.
    """

    network: Detector

    def __init__(
        self,
        *,
        loss: dict[str, Any],
        class_frequencies: dict[str, list[float]] | None = None,
        freeze_detector: bool = False,
        freeze_analyser: bool = False,
        inherited_outputs: Sequence[str] = (),
        compile: CompileMode = False,  # noqa: A002 (the name of the config key)
        **options: Any,
    ) -> None:
        super().__init__(**options)
        analyser = self.network.analyser
        if freeze_detector:
            self.freeze_modules(
                [child for child in self.network.children() if child is not analyser]
            )
        build_loss = instantiate_config(loss, options.get("trust", ()))
        if analyser and freeze_analyser:
            self.freeze_modules([analyser])
            analyser = None
        self.loss = build_loss(self.network.head, class_frequencies, analyser and analyser.head)
        self.compile_mode = compile
        self.inherited_outputs = tuple(inherited_outputs)
        self._starting_network: fine_tuning.StartingNetwork | None = None

    @classmethod
    def from_datamodule(
        cls,
        datamodule: DetectionDataModule,
        *,
        architecture: dict[str, Any],
        name: str,
        size: ImageSize,
        crop_size: PositiveInt = 96,
        threshold: Fraction | None = None,
        nms_iou: Fraction | None = None,
        init: str | None = None,
        keep_outputs: bool = True,
        keep_depths: bool = True,
        freeze_detector: bool = False,
        **options: Any,
    ) -> Self:
        """Create a module with the outputs that `datamodule` has labels for.

        Args:
            datamodule: the training data.
            architecture: the arguments of `Detector`, as plain config.
            name: the name of the model.
            size: as in `ModelMetadata`.
            crop_size: as in `ModelMetadata`.
            threshold: as in `ModelMetadata`. None is the value of `init`, or else 0.4.
            nms_iou: as in `ModelMetadata`. None is the value of `init`, or else 0.4.
            init: the model whose weights training starts from.
            keep_outputs: inherit the outputs of `init` that the data has no labels for.
            keep_depths: deepen each backbone to that of `init`, if they differ only in depths.
            freeze_detector: train only the analyser, and freeze the detector of `init`.
            **options: the constructor's other arguments.
        """
        init_metadata, label_space = read_init_metadata(init), datamodule.label_space
        configured_architecture = architecture
        if init_metadata and keep_depths:
            architecture = fine_tuning.inherit_depths(architecture, init_metadata.architecture)
        is_deepened = architecture != configured_architecture
        analyser_config = architecture.get("analyser")
        architecture = _resolve_architecture(architecture, datamodule, init_metadata)
        max_image_size = datamodule.max_image_size
        if threshold is None:
            threshold = init_metadata.threshold if init_metadata else _DEFAULT_THRESHOLD
        if nms_iou is None:
            nms_iou = init_metadata.nms_iou if init_metadata else _DEFAULT_NMS_IOU
        metadata = ModelMetadata(
            name=name,
            architecture=make_module_config(Detector, **architecture),
            labels=label_space.labels,
            trained_tasks=label_space.trained_tasks,
            trained_landmarks=label_space.trained_landmarks,
            size=size,
            largest_face=max_image_size // 2 if max_image_size < size else None,
            crop_size=crop_size,
            analyser_size=datamodule.crop_size,
            threshold=threshold,
            nms_iou=nms_iou,
            dataset_checksums=datamodule.train_checksums,
        )
        if freeze_detector:
            metadata = fine_tuning.inherit_frozen_detector(metadata, init_metadata)
        inherited_outputs: list[str] = []
        if init_metadata and keep_outputs:
            excluded_tasks = list(filter(datamodule.excludes_task, init_metadata.trained_tasks))
            metadata, inherited_outputs = fine_tuning.inherit_outputs(
                metadata, init_metadata, analyser_config, excluded_tasks
            )
            datamodule.use_model_labels(metadata.labels)
        module = cls.create_for_training(
            datamodule,
            metadata,
            init_metadata,
            class_frequencies=label_space.class_frequencies,
            freeze_detector=freeze_detector,
            freeze_analyser=datamodule.crop_size is None,
            inherited_outputs=inherited_outputs,
            **options,
        )
        if init:
            missing_components = module.load_initial_weights(init)
            module.copy_starting_network()
            untrained_components = [
                name for name in missing_components if not name.startswith("analyser")
            ]
            if freeze_detector and untrained_components:
                component_names = ", ".join(untrained_components)
                raise UserError(
                    f"model.freeze_detector would leave these untrained: {component_names}. "
                    f"Use only the domains of init={init}."
                )
            if is_deepened:
                module.messages.append(
                    f"The network has the greater depths of {init} (model.keep_depths=true)."
                )
            if inherited_outputs:
                module.messages.append(f"Kept from {init}: {', '.join(inherited_outputs)}.")
        if init_metadata:
            module.messages += fine_tuning.describe_changes(
                init_metadata, metadata, freeze_detector
            )
        return module

    @override
    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            if isinstance(datamodule := self.trainer.datamodule, DetectionDataModule):  # type: ignore[attr-defined]
                datamodule.use_model_labels(self.metadata.labels)
            if self._starting_network is None:  # after load_from_checkpoint
                self.copy_starting_network()
        # `_starting_network` is not a submodule, and `_count_positives` runs it in the test stage.
        if self._starting_network is not None:
            self._starting_network.network.to(self.trainer.strategy.root_device)

    def copy_starting_network(self) -> None:
        """Make the current weights the reference for the inherited outputs."""
        if self.inherited_outputs:
            self._starting_network = fine_tuning.StartingNetwork(
                self.network, self.inherited_outputs
            )

    def compute_loss(self, batch: DetectionBatch, compile_mode: CompileMode = False) -> LossOutput:
        """Run the network, the assignment and the loss on a batch on the module's device."""
        images, targets = batch.images, batch.targets
        crops, crop_targets = (
            (batch.crops.images, batch.crops.targets) if batch.crops else (None, None)
        )
        loss_function: Callable[..., LossOutput] = _compute_training_loss
        if compile_mode:
            loss_function, targets = _compile_loss_function(compile_mode), pad_targets(targets)
            if batch.crops:
                crops, crop_targets = pad_crops(batch.crops.images, batch.crops.targets)
        return loss_function(
            self.network, self.loss, self._starting_network, images, targets, crops, crop_targets
        )

    @override
    def training_step(self, batch: DetectionBatch, batch_idx: int = 0) -> Tensor:
        loss = self.compute_loss(batch, self.compile_mode)
        metrics = {f"weight/{name}": weight for name, weight in loss.weights.items()}
        metrics |= self._get_positive_count_metrics(loss.positive_counts)
        return self.record_loss(loss.total, loss.terms, metrics)

    def _get_positive_count_metrics(self, positive_counts: Tensor) -> dict[str, Tensor]:
        levels = zip(self.network.head.strides, positive_counts, strict=True)
        return {f"positives/stride{stride:g}": count for stride, count in levels}

    @override
    def finish_evaluation(self, *, is_test: bool) -> Results:
        results = super().finish_evaluation(is_test=is_test)
        if not is_test:
            return results
        return Results.merge([results, self._measure_cost(), self._count_positives()])

    def _measure_cost(self) -> Results:
        with torch.autocast(self.device.type, enabled=False):
            costs = profile_model(self.network, _PROFILE_HEIGHT, _PROFILE_WIDTH)
        metrics = {f"cost/{name}": value for name, value in costs.items()}
        model_input = f"one {_PROFILE_WIDTH}x{_PROFILE_HEIGHT} image, float32, {self.device.type}"
        return Results(metrics, {"cost": {"input": model_input}}, lower_is_better=set(metrics))

    def _count_positives(self) -> Results:
        """Return the mean number of positive priors per training sample, for each level."""
        trainer = self.trainer
        datamodule = trainer.datamodule  # type: ignore[attr-defined]
        if datamodule is None or datamodule.crops_only:
            return Results()
        total_steps = trainer.max_steps if trainer.max_steps > 0 else datamodule.batches_per_epoch
        batch_count, positive_counts = min(_POSITIVE_COUNT_BATCHES, total_steps), []
        for step_index in range(batch_count):
            step = StepContext(step_index, total_steps, trainer.global_rank, trainer.world_size)
            batch = self.transfer_batch_to_device(datamodule.build_batch(step), self.device, 0)
            positive_counts.append(self.compute_loss(batch).positive_counts)
        mean_counts = torch.stack(positive_counts).mean(dim=0) / datamodule.batch_size
        return Results(
            {
                key: count.item()
                for key, count in self._get_positive_count_metrics(mean_counts).items()
            },
            {"positives": {"input": f"per sample, over the first {batch_count} training batches"}},
        )


def _compute_training_loss(
    network: Detector,
    loss: Any,
    starting_network: fine_tuning.StartingNetwork | None,
    images: Tensor,
    targets: Targets,
    crops: Tensor | None,
    crop_targets: Targets | None,
) -> LossOutput:
    if starting_network is not None:
        loss = partial(starting_network.add_retention_loss, loss, images, crops)
    return compute_detection_loss(network, loss, images, targets, crops, crop_targets)


@cache
def _compile_loss_function(mode: CompileMode) -> Callable[..., LossOutput]:
    """Compile `_compute_training_loss`. The cache is global, because modules are pickled."""
    compiler_mode = "reduce-overhead" if mode == "cuda_graphs" else None
    return torch.compile(_compute_training_loss, dynamic=False, mode=compiler_mode)


def _resolve_architecture(
    architecture: dict[str, Any],
    datamodule: DetectionDataModule,
    init_metadata: ModelMetadata | None,
) -> dict[str, Any]:
    """Replace `anchors: fit` with anchors, and remove an analyser that has nothing to predict."""
    if architecture["head"].get("anchors") == "fit":
        # The box weights of `init` are valid only for the anchors that they were trained with.
        anchors = init_metadata and init_metadata.architecture.get("head", {}).get("anchors")
        anchor_count = 3 * len(architecture["strides"])
        anchors = anchors or fit_anchors(datamodule.pipeline.sample_face_sizes(), anchor_count)
        architecture = architecture | {"head": architecture["head"] | {"anchors": anchors}}
    if not datamodule.crop_size:
        architecture = {key: value for key, value in architecture.items() if key != "analyser"}
    return architecture
