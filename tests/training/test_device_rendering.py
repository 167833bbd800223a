import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.augment.atlas import PackedImages
from anyface_pl.augment.color_jitter import ColorJitter
from anyface_pl.augment.pipeline import Augmentation
from anyface_pl.augment.scale_samplers import RandomScale, StretchedCrop
from anyface_pl.augment.stages import DetectionStages
from anyface_pl.shards.label_space import LabelSpace
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.sampler import StepContext
from anyface_pl.training.device_rendering import render_images, to_tensors
from tests.shards.image_factories import write_texture_mixture

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
# The smallest scales and the largest translation put some tiles entirely outside their image.
SCALE_SAMPLERS = [RandomScale(scale=(0.1, 3), close_ups=0.2), StretchedCrop()]
COLOR_JITTERS = [ColorJitter(), ColorJitter(0.05, 0.5, 0.3, 0.2, 0.1, 0.1)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    write_texture_mixture(root)
    return str(root)


def build_packed_and_reference(root, mix, step_index, image_size, **options):
    mixture = Mixture(root, mix, seed=0, batch_size=5, crops_per_sample=3)
    augmentation = Augmentation(mosaic=0.7, translate=0.9, shear=5, rotate=20, flip=0.5, **options)
    stages = DetectionStages(
        mixture, LabelSpace(mixture), augmentation, image_size, defer_rendering=True
    )
    stage_output = step = StepContext(step_index, 10**6)
    for stage in stages.stages:
        stage_output = stage(stage_output)
    assert isinstance(stage_output.full_images.images, PackedImages)
    return stage_output.full_images, stages.build_samples(step).full_images


def move_to_device(images, device):
    *tensors, image_size = to_tensors(images)
    return PackedImages(*(tensor.to(device) for tensor in tensors), image_size)


@pytest.mark.parametrize("device", DEVICES)
@given(
    mix=st.sampled_from(["images", "images+crops", "crops"]),
    step_index=st.integers(0, 1000),
    image_size=st.sampled_from([64, 100]),
    framing=st.sampled_from(SCALE_SAMPLERS),
    colour=st.sampled_from(COLOR_JITTERS),
)
def test_device_rendering_matches_opencv(
    root, device, mix, step_index, image_size, framing, colour
):
    actual, expected = build_packed_and_reference(
        root, mix, step_index, image_size, framing=framing, colour=colour
    )
    images = render_images(move_to_device(actual.images, device)).cpu()
    assert images.dtype == torch.uint8 and images.is_contiguous()
    errors = images.numpy().astype(int) - expected.images
    # OpenCV rounds twice. Truncation instead of rounding would show as a bias of 0.5.
    assert np.abs(errors).max() <= 2 and abs(errors.mean()) < 0.35
    np.testing.assert_array_equal(actual.background_mask, expected.background_mask)
    assert [faces.to_dicts() for faces in actual.faces] == [
        faces.to_dicts() for faces in expected.faces
    ]


def test_rendering_is_unaffected_by_autocast_and_reads_no_tensor_value(root):
    packed = build_packed_and_reference(root, "images+crops", 0, 64)[0].images
    expected = render_images(to_tensors(packed))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(render_images(to_tensors(packed)), expected)
    # Meta tensors have no values, so any host synchronization would raise.
    assert render_images(move_to_device(packed, "meta")).shape == expected.shape
    assert render_images(expected) is expected
