"""Types and ranges of the config keys that the launcher reads itself.

Every other key is passed to a constructor, and is validated against that constructor's annotations.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from anyface_pl.core.validation import (
    FiniteFloat,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)
from anyface_pl.training.schedule import parse_max_time


class _OpenNode(BaseModel):
    """A config node that may have further keys."""

    model_config = ConfigDict(strict=True)


class _ClosedNode(BaseModel):
    """A config node that has no other keys."""

    model_config = ConfigDict(strict=True, extra="forbid")


class TrainerSchema(_OpenNode):
    """The Trainer arguments whose ranges or values differ from Lightning's annotations."""

    max_steps: PositiveFloat | Literal[-1] | None
    max_epochs: PositiveFloat | Literal[-1] | None
    min_steps: NonNegativeFloat | None
    min_epochs: NonNegativeFloat | None
    max_time: Annotated[Any, AfterValidator(parse_max_time)]
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: PositiveInt | list[NonNegativeInt] | Literal["auto", -1]
    num_nodes: PositiveInt
    gradient_clip_val: NonNegativeFloat | None
    gradient_clip_algorithm: Literal["norm", "value"] | None
    accumulate_grad_batches: PositiveInt
    val_check_interval: PositiveFloat | None
    check_val_every_n_epoch: PositiveFloat | None
    num_sanity_val_steps: Annotated[int, Field(ge=-1)]
    limit_train_batches: PositiveFloat | None
    limit_val_batches: NonNegativeInt | Fraction | None
    limit_test_batches: NonNegativeInt | Fraction | None
    fast_dev_run: bool | NonNegativeInt
    log_every_n_steps: PositiveInt
    profiler: Literal["simple", "advanced", "pytorch"] | dict[str, Any] | None


class DataSchema(_OpenNode):
    """The keys of `data` that no datamodule takes."""

    stage: str | None


class ArchitectureSchema(_OpenNode):
    """The scalar arguments of a network, whose class the module adds only when it is built."""

    strides: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    dimensions: PositiveInt | None = None
    input_size: PositiveInt | None = None
    pooling: Literal["average", "flatten", "depthwise"] | None = None
    average_mirror: bool | None = None
    stages: Literal[1, 2, 3] | None = None
    smallest_face: PositiveFloat | None = None
    factor: Annotated[float, Field(gt=0, lt=1)] | None = None
    thresholds: list[Fraction] | None = None


class ModuleSchema(_OpenNode):
    """The part of `module` that its signature does not describe."""

    architecture: ArchitectureSchema | None = None


class LauncherSchema(_OpenNode):
    """The keys of `launcher` that are not SLURM options."""

    name: Literal["local", "slurm"]
    wait: bool = True
    site: str | None = None


class CheckpointIntervalSchema(_ClosedNode):
    """`checkpoint_every`."""

    minutes: NonNegativeFloat | None
    steps: PositiveInt | None


class SearchSchema(_ClosedNode):
    """`search`."""

    n_trials: PositiveInt
    n_jobs: PositiveInt
    sampler: dict[str, Any]
    pruner: dict[str, Any] | None


class PublishedResultSchema(_ClosedNode):
    """One entry of `published`."""

    source: str
    metrics: dict[str, FiniteFloat]


class ConfigSchema(_OpenNode):
    """The top level of the config."""

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    init: str | None
    teacher: str | None
    select: str | None
    ema: Fraction | None
    patience: PositiveInt | None
    checkpoint_every: CheckpointIntervalSchema
    published: PublishedResultSchema | list[PublishedResultSchema] | None
    data: DataSchema
    module: ModuleSchema
    trainer: TrainerSchema
    launcher: LauncherSchema
    search: SearchSchema | None = None
