from collections import Counter

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import AGE, Attribute, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE, IBUG68, LandmarkScheme
from anyface_pl.shards.label_space import LabelSpace
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.record import Record
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.writer import DatasetEntry, write_dataset
from tests.batch_factories import encode_image, make_human_faces, write_solid_color_dataset

BOXES = [[8, 8, 24, 24]]
CAT_SCHEME = LandmarkScheme("cat", 3, [[0, 1]], converts_to={"five": [[0], [1], [], [], []]})


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    data_root = tmp_path_factory.mktemp("datasets")
    write_solid_color_dataset(data_root / "big", DatasetInfo("big"), {"train": 90, "dev": 2})
    # The val images of this dataset are train images 80 to 89 of `big`.
    image_counts = {"val": 10, "dev": 2, "train": 10}
    write_solid_color_dataset(
        data_root / "leaky", DatasetInfo("leaky"), image_counts, first_index=80
    )

    image_counts = {"train": 10, "dev": 2}
    faces = make_human_faces(
        BOXES, landmarks=np.full((1, 68, 2), 9), attributes={"age": [[20, 29]]}
    )
    info = DatasetInfo("people", LabelSchema(["human"], IBUG68, [AGE]))
    write_solid_color_dataset(data_root / "people", info, image_counts, faces, first_index=200)
    faces = Faces.from_arrays(
        BOXES, domain="animal", landmarks=[[[1, 2], [3, 4], [5, 6]]], attributes={"fur": ["tabby"]}
    )
    info = DatasetInfo("cats", LabelSchema(["animal"], CAT_SCHEME, [Attribute("fur")]))
    write_solid_color_dataset(data_root / "cats", info, image_counts, faces, first_index=300)
    return str(data_root)


def make_mixture(data_root, mix, **options):
    return Mixture(data_root, mix, seed=0, batch_size=10, **options)


def test_evaluation_images_of_any_dataset_are_excluded_and_counted(data_root):
    mixture = make_mixture(data_root, "big+leaky:0")
    groups = [group for index in range(16) for group in mixture.read_step(StepContext(index, 16))]
    assert {group.samples[0].record.name for group in groups} == {f"{i}.png" for i in range(80)}
    assert mixture.leaked_counts == {"big": 10} and mixture.sampler.steps_per_epoch == 8


@pytest.mark.parametrize(
    ("mix", "temperature", "expected_fraction"),
    [
        ("big+people", None, 0.5),
        ("big:3+people", None, 0.75),
        ("big+people", 1, 0.9),
        ("big+people", 2, 0.75),
    ],
)
def test_fractions_follow_weights_and_temperature(data_root, mix, temperature, expected_fraction):
    mixture = make_mixture(data_root, mix, temperature=temperature)
    assert mixture.sampling_fractions["big"] == pytest.approx(expected_fraction)


@pytest.mark.parametrize(
    ("exponent", "expected_counts"), [(None, [1, 1, 1, 1]), (0.5, [1, 1, 2, 3]), (1, [1, 1, 4, 9])]
)
def test_images_are_sampled_by_face_count(tmp_path, exponent, expected_counts):
    entries = [
        DatasetEntry(
            "train",
            Record(str(face_count), make_human_faces(np.tile(BOXES, (face_count, 1))), 32, 32),
            encode_image(np.full((32, 32, 3), face_count, np.uint8)),
        )
        for face_count in (0, 1, 4, 9)
    ]
    write_dataset(tmp_path / "crowds", DatasetInfo("crowds"), entries)
    mixture = make_mixture(str(tmp_path), "crowds", face_count_exponent=exponent)
    step_count = sum(expected_counts)  # Ten epochs, with ten samples per step.
    counts = Counter(
        group.samples[0].record.name
        for index in range(step_count)
        for group in mixture.read_step(StepContext(index, step_count))
    )
    assert [counts[name] / 10 for name in "0149"] == expected_counts


@pytest.mark.parametrize(
    "mix", ["big:-1", "big:x", "big+big", "big+", "big:nan", "big:0", "missing"]
)
def test_invalid_mix_is_rejected(data_root, mix):
    with pytest.raises(UserError, match=mix.partition(":")[0].partition("+")[0]):
        make_mixture(data_root, mix)


def test_trained_tasks_are_those_with_labels(data_root):
    boxes_only_space = LabelSpace(make_mixture(data_root, "big+people:0"), domains=["cartoon"])
    assert boxes_only_space.labels == LabelSchema(["human", "cartoon"])
    assert boxes_only_space.trained_tasks == {"boxes": ["human"]}

    combined_space = LabelSpace(make_mixture(data_root, "people+cats"))
    assert combined_space.labels.scheme == FIVE
    assert combined_space.trained_landmarks == {"human": [0, 1, 2, 3, 4], "animal": [0, 1]}
    assert (combined_space.trained_tasks["age"], combined_space.trained_tasks["fur"]) == (
        ["human"],
        ["animal"],
    )
    assert LabelSpace(make_mixture(data_root, "big+cats")).labels.scheme == CAT_SCHEME


@pytest.mark.parametrize("unsure", [False, True])
def test_labels_are_mapped_to_label_space(data_root, unsure):
    mixture = make_mixture(data_root, "people+cats")
    label_space = LabelSpace(mixture, attributes=["age", "gender"], unsure=unsure)
    info, samples = mixture.read_step(StepContext(0, 1))[-1]
    cat_faces = label_space.map_labels(samples[0].record.faces, info)
    assert cat_faces.landmarks[0, :2].tolist() == [[1, 2], [3, 4]]
    assert cat_faces.landmark_mask.tolist() == [[True, True, False, False, False]]
    attributes = {name: column.tolist() for name, column in cat_faces.attributes.items()}
    assert attributes == ({"age": [[101, 101]], "gender": ["unsure"]} if unsure else {})
    assert ("unsure" in label_space.labels.attributes[1].classes) == unsure
