"""The base LightningModule of the face crop networks, and the one that trains the gate."""

from typing import Any, ClassVar, Self, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from anyface_pl.augment.face_crops import decode_for_crops
from anyface_pl.core.boxes import compute_areas
from anyface_pl.core.errors import UserError
from anyface_pl.core.label_schema import HUMAN_DOMAIN, LabelSchema
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.core.visualization import make_image_grid, save_image
from anyface_pl.identity.gate import Gate, extract_square_crop
from anyface_pl.identity.scoring import GateEvaluator
from anyface_pl.models.builder import make_module_config
from anyface_pl.models.crop_networks import DomainClassifierNetwork
from anyface_pl.shards.record import Sample
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.training.dataloader import EvalBatch
from anyface_pl.training.datamodules.recognition import CropBatch, CropDataModule
from anyface_pl.training.modules.base import BaseModule, read_init_metadata

_PLOTTED_CROP_COUNT = 64


class CropModule(BaseModule):
    """The base of the modules whose network takes (N, S, S, 3) uint8 RGB face crops."""

    model_type: ClassVar[str]
    network_class: ClassVar[type[nn.Module]]

    @classmethod
    def from_datamodule(
        cls,
        datamodule: CropDataModule,
        *,
        architecture: dict[str, Any],
        name: str,
        init: str | None = None,
        **options: Any,
    ) -> Self:
        """Create a module for the domains and the crop size of `datamodule`.

        Args:
            datamodule: the training data.
            architecture: the arguments of `network_class`, as plain config.
            name: the name of the model.
            init: the model whose weights training starts from.
            **options: the constructor's other arguments.
        """
        metadata = ModelMetadata(
            name=name,
            architecture=make_module_config(cls.network_class, **architecture),
            model_type=cls.model_type,
            labels=LabelSchema(datamodule.domains),
            size=datamodule.image_size,
            dataset_checksums=datamodule.train_checksums,
        )
        module = cls.create_for_training(datamodule, metadata, read_init_metadata(init), **options)
        if init:
            module.load_initial_weights(init)
        module.validate_datamodule(datamodule)
        return module

    def validate_datamodule(self, datamodule: CropDataModule) -> None:
        """Raise a UserError if this module cannot train or evaluate on `datamodule`."""
        crops = datamodule.build_batch(StepContext(0, 1)).crops[:2]
        try:
            with torch.no_grad():
                self.network.eval()(crops)
        except RuntimeError as error:
            raise UserError(
                f"The backbone does not accept data.image_size={datamodule.image_size}: {error}"
            ) from None
        self.train()

    @override
    def on_train_start(self) -> None:
        if self.plot_directory and self.trainer.is_global_zero and self.global_step == 0:
            step = StepContext(0, self.trainer.max_steps)
            crops = self.trainer.datamodule.build_batch(step).crops  # type: ignore[attr-defined]
            grid = make_image_grid(list(crops[:_PLOTTED_CROP_COUNT].numpy()), tile_size=112)
            save_image(self.plot_directory / "train_batch.png", grid)

    @override
    def predict_step(
        self, batch: EvalBatch | Tensor, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor:
        """Return the outputs for (N, S, S, 3) crops, or for the largest face of each sample."""
        if isinstance(batch, Tensor):
            return self(batch)
        loaders: Any = self.trainer.predict_dataloaders
        loader = loaders[dataloader_idx] if isinstance(loaders, list | tuple) else loaders
        crops = [
            self.extract_crop(sample, loader.dataset)
            for sample in batch.samples
            if len(sample.record.faces)
        ]
        size = self.metadata.size
        crop_array = np.array(crops, np.uint8).reshape(-1, size, size, 3)
        return self(torch.from_numpy(crop_array).to(self.device))

    def extract_crop(self, sample: Sample, dataset: ShardSet) -> np.ndarray:
        """Return the network's input for the largest face of `sample`."""
        raise NotImplementedError


class GateModule(CropModule):
    """Trains a classifier of human, cartoon and animal faces. Its outputs are logits."""

    model_type = "gate"
    network_class = DomainClassifierNetwork

    @override
    def validate_datamodule(self, datamodule: CropDataModule) -> None:
        if HUMAN_DOMAIN not in datamodule.domains or len(datamodule.domains) < 2:
            raise UserError(
                "A gate needs human faces and those of another domain, and data.mix has only "
                f"{' and '.join(datamodule.domains) or 'no'} faces. Add a dataset."
            )
        super().validate_datamodule(datamodule)

    @override
    def build_evaluator(self, dataset: ShardSet, split: str) -> GateEvaluator:
        return GateEvaluator(dataset, split)

    @override
    def build_inference_model(self) -> Gate:
        return Gate(self.network, self.metadata)

    @override
    def extract_crop(self, sample: Sample, dataset: ShardSet) -> np.ndarray:
        faces, size = sample.record.faces, self.metadata.size
        image, face = decode_for_crops(
            sample, faces[int(compute_areas(faces.boxes).argmax())], size
        )
        return extract_square_crop(image, face.boxes[0], size)

    @override
    def training_step(self, batch: CropBatch, batch_idx: int = 0) -> Tensor:
        loss = functional.cross_entropy(self.network(batch.crops), batch.classes)
        return self.record_loss(loss, {"domain": loss})
