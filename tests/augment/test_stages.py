import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from anyface_pl import build_experiment
from anyface_pl.augment.pipeline import Augmentation
from anyface_pl.augment.stages import DetectionStages
from anyface_pl.core.errors import UserError
from anyface_pl.shards import image_cache
from anyface_pl.shards.label_space import LabelSpace
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.sampler import StepContext
from anyface_pl.training.dataloader import TrainDataLoader
from tests.model_factories import TINY_OVERRIDES
from tests.shards.image_factories import write_texture_mixture

STEP = StepContext(2, 10)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    data_root = tmp_path_factory.mktemp("datasets")
    return Mixture(
        str(data_root), write_texture_mixture(data_root), seed=0, batch_size=6, crops_per_sample=2
    )


def make_stages(mixture, cache=None, defer_rendering=False, **options):
    augmentation = Augmentation(mosaic=0.5, focus=1.0, flip=0.5, **options)
    options = {"crop_size": 32, "cache": cache, "defer_rendering": defer_rendering}
    return DetectionStages(mixture, LabelSpace(mixture), augmentation, 96, **options)


def write_random_values(sample, rng):
    """Write one value from each kind of generator into the first row of the image."""
    values = [rng.random(), random.random(), np.random.random(), torch.rand(()).item()]  # noqa: NPY002
    image = sample.image.copy()
    image[0, :4, 0] = np.multiply(values, 255)
    return sample._replace(image=image)


def test_cached_batch_is_identical_and_decodes_nothing(mixture, monkeypatch):
    expected, stages = make_stages(mixture).build_samples(STEP), make_stages(mixture, cache="8MB")
    cache_miss_samples = stages.build_samples(STEP)
    monkeypatch.delattr(image_cache, "decode_image")
    for actual in (cache_miss_samples, stages.build_samples(STEP)):
        np.testing.assert_array_equal(actual.full_images.images, expected.full_images.images)
        np.testing.assert_array_equal(actual.crops.images, expected.crops.images)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_random_transform_is_deterministic_for_any_worker_count(mixture):
    # Transforms require rendered images, so they override `defer_rendering`.
    stages = make_stages(mixture, defer_rendering=True, transforms={"noise": write_random_values})
    image_batches = []
    for worker_count in (0, 2):
        loader = TrainDataLoader(stages.stages, steps_per_epoch=3, worker_count=worker_count)
        image_batches.append(np.stack([samples.full_images.images for samples in loader]))
        loader.close()
    np.testing.assert_array_equal(*image_batches)
    random_values = image_batches[0][:, :, 0, :4, 0]
    assert (random_values[0] != random_values[1]).any(axis=0).all()
    assert (random_values[:, 0] != random_values[:, 1]).any(axis=0).all()


@pytest.mark.parametrize(("key", "batch_index"), [("transforms", 0), ("crop_transforms", 1)])
def test_transform_changes_no_other_random_state(mixture, key, batch_index):
    torch_state, python_state = torch.get_rng_state(), random.getstate()
    transforms = {"noise": write_random_values, "disabled": None}
    actual = make_stages(mixture, **{key: transforms}).build_samples(STEP)
    expected = make_stages(mixture).build_samples(STEP)
    assert torch.equal(torch.get_rng_state(), torch_state) and random.getstate() == python_state
    changed_rows = (actual[batch_index].images != expected[batch_index].images).any(axis=(0, 2, 3))
    assert np.flatnonzero(changed_rows).tolist() == [0]
    np.testing.assert_array_equal(actual[1 - batch_index].images, expected[1 - batch_index].images)


def test_face_ignored_by_transform_is_not_background(mixture):
    def ignore_faces(sample, rng):
        return sample._replace(faces=replace(sample.faces, ignore=np.ones(len(sample.faces), bool)))

    batch = make_stages(mixture, transforms={"ignore": ignore_faces}).build_samples(STEP)[0]
    for faces, mask in zip(batch.faces, batch.background_mask, strict=True):
        x, y = ((faces.boxes[:, :2] + faces.boxes[:, 2:]) // 16).astype(int).T
        assert faces.ignore.all() and len(faces) and not mask[y, x].any()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda sample, rng: sample.image, "returned ndarray"),
        (lambda sample, rng: sample._replace(image=sample.image / 255), "dtype float64"),
        (lambda sample, rng: sample._replace(image=sample.image[:1]), r"shape \(1, 96, 3\)"),
    ],
)
def test_invalid_transform_result_is_reported(mixture, transform, message):
    with pytest.raises(UserError, match=f"'custom' .*{message}"):
        make_stages(mixture, transforms={"custom": transform}).build_samples(STEP)


class FillImage:
    def __init__(self, value: int):
        self.value = value

    def __call__(self, sample, rng):
        return sample._replace(image=np.full_like(sample.image, self.value))


def test_transform_is_instantiated_from_config(mixture):
    data_root = Path(mixture.datasets["images"].storage.location).parent
    transform = f"{{_target_:{__name__}.FillImage,value:7}}"
    overrides = [
        f"data.root={data_root}",
        "data.mix=images",
        f"+augment.transforms.fill={transform}",
    ]
    _, datamodule = build_experiment([*TINY_OVERRIDES, *overrides])
    assert (next(iter(datamodule.train_dataloader())).images == 7).all()
