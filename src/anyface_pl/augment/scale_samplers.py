"""Samplers of the scale at which a full image appears in a training sample."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from pydantic import Field

from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.validation import Fraction, PositiveFloat, PositiveInt
from anyface_pl.shards.record import Record


class SampledScale(NamedTuple):
    """Output pixels per source pixel, and the index of a face that must be visible, if any."""

    scale_x: float
    scale_y: float
    face_index: int | None = None


class ScaleSampler(Protocol):
    """The interface of `augment.framing`."""

    def __call__(self, record: Record, image_size: int, rng: np.random.Generator) -> SampledScale:
        """Sample the scale of `record` for an output of `image_size` x `image_size` pixels."""


def sample_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Return a value between `low` and `high` whose logarithm is uniformly distributed."""
    return low * math.exp(rng.random() * math.log(high / low))


@dataclass(frozen=True)
class RandomScale:
    """Samples a scale around the model's inference scale.

    Attributes:
        long_side: An image's long edge at scale 1, by default the output size. With a smaller
            output, the model trains on crops of the images that it later processes in full.
        scale: The range of the log-uniform scale.
        close_ups: The probability of zooming until one face spans 1/8 to all of the output, since
            large faces are otherwise rare. It is 1 if every face would be larger than the output.
        overviews: The probability of a further downscaling by 4, as in the predictor's coarse
            pass. It is 5 times higher if every face would be larger than half of the output.
        max_enlargement: The largest upscaling factor of a close-up.
    """

    long_side: PositiveInt | None = None
    scale: tuple[PositiveFloat, PositiveFloat] = (0.5, 1.5)
    close_ups: Fraction = 0.0
    overviews: Fraction = 0.0
    max_enlargement: PositiveFloat = 4.0

    def __call__(self, record: Record, image_size: int, rng: np.random.Generator) -> SampledScale:
        """Sample the scale of `record` for an output of `image_size` x `image_size` pixels."""
        scale = (self.long_side or image_size) / max(record.width, record.height)
        scale *= sample_log_uniform(*self.scale, rng)
        ignore = record.faces.ignore
        face_sizes = np.where(ignore, 0, compute_long_edges(record.faces.boxes))
        min_face_size = 0 if ignore.all() else face_sizes[~ignore].min() * scale
        overview_probability = self.overviews * (5 if min_face_size > image_size / 2 else 1)
        if self.overviews and rng.random() < overview_probability:
            return SampledScale(scale / 4, scale / 4)
        no_face_fits = min_face_size > image_size
        if no_face_fits or rng.random() < self.close_ups:
            min_target_size = image_size / (3 if no_face_fits else 8)
            target_size = sample_log_uniform(min_target_size, image_size, rng)
            candidate_indices = np.flatnonzero(face_sizes * self.max_enlargement >= target_size)
            if len(candidate_indices):
                face_index = int(rng.choice(candidate_indices))
                face_scale = target_size / face_sizes[face_index]
                return SampledScale(face_scale, face_scale, face_index)
        return SampledScale(scale, scale)


@dataclass(frozen=True)
class SquareCrop:
    """SCRFD's random square crop.

    Attributes:
        sides: The choices for the crop's edge length, as multiples of the image's short edge.
    """

    sides: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]

    def __call__(self, record: Record, image_size: int, rng: np.random.Generator) -> SampledScale:
        """Sample the scale at which the crop fills the output."""
        scale = image_size / (rng.choice(self.sides) * min(record.width, record.height))
        return SampledScale(scale, scale)


@dataclass(frozen=True)
class StretchedCrop:
    """The random crop of the VAN-FCOS paper (section 4.1), stretched to a square.

    Attributes:
        expand: The probability of first padding the image to twice its width and height.
        sides: The range of the crop's width and height, as fractions of the padded image's.
    """

    expand: Fraction = 0.5
    sides: tuple[PositiveFloat, PositiveFloat] = (0.5, 1.0)

    def __call__(self, record: Record, image_size: int, rng: np.random.Generator) -> SampledScale:
        """Sample the scales at which the crop fills the output."""
        expansion = 2 if rng.random() < self.expand else 1
        width, height = rng.uniform(*self.sides, size=2) * expansion * (record.width, record.height)
        return SampledScale(image_size / width, image_size / height)
