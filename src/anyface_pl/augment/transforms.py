"""User-defined transforms, which run after the built-in augmentation."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from anyface_pl.augment.canvas import mask_ignored_faces
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.shards.index import hash64


class TrainingSample(NamedTuple):
    """The input and output of a transform.

    Attributes:
        image: (S, S, 3) uint8 RGB image. A transform must preserve its shape and dtype.
        faces: The labels, in the image's pixels.
        background_mask: (S / 8, S / 8) regions that may be supervised as background. A transform
            that moves pixels must move `faces` and this mask too.
    """

    image: np.ndarray
    faces: Faces
    background_mask: np.ndarray


type Transform = Callable[[TrainingSample, np.random.Generator], TrainingSample]


def apply_transforms(
    transforms: Mapping[str, Transform | None],
    images: np.ndarray,
    faces: list[Faces],
    background_mask: np.ndarray,
    seed: list[int],
) -> None:
    """Run transforms in order on each sample of a batch, in place.

    Each transform has a separate generator, so adding one changes no other random decision.

    Args:
        transforms: The transforms by name. None disables one.
        images: (B, S, S, 3) uint8 RGB images.
        faces: The faces of each image.
        background_mask: The mask of each image.
        seed: Integers that identify the run, step and rank.
    """
    for name, transform in transforms.items():
        if transform is None:
            continue
        rng = np.random.default_rng([*seed, hash64(name)])
        with _seed_global_generators(int(rng.integers(2**32))):
            for index, image in enumerate(images):
                sample = TrainingSample(image, faces[index], background_mask[index])
                ignored_count = sample.faces.ignore.sum()
                output_sample = transform(sample, rng)
                _validate_transform_output(name, output_sample, sample)
                images[index], faces[index], background_mask[index] = output_sample
                # A face that the transform marked as ignored must not become background.
                if output_sample.faces.ignore.sum() > ignored_count:
                    mask_ignored_faces(background_mask[index], output_sample.faces)


def _validate_transform_output(name: str, output_sample: object, sample: TrainingSample) -> None:
    if not isinstance(output_sample, TrainingSample):
        raise UserError(
            f"The transform {name!r} returned {type(output_sample).__name__}. Return a "
            "TrainingSample, for example sample._replace(image=image)."
        )
    for field_name in ("image", "background_mask"):
        actual, expected = getattr(output_sample, field_name), getattr(sample, field_name)
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise UserError(
                f"The transform {name!r} returned {field_name} with shape {tuple(actual.shape)} "
                f"and dtype {actual.dtype}. Return shape {expected.shape} and dtype "
                f"{expected.dtype}."
            )


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed and later restore the global generators, which third-party transforms use."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        # This package does not import torch. A torch transform has already imported it.
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield
