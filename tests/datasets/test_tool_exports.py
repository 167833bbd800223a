"""Complete exports of annotation tools. Every image shows the same face in the same position."""

import re
import shlex

import numpy as np
import pytest

from tests.datasets.dataset_factories import EXPORTS_DIRECTORY, PreparedDataset, prepare_source

EXPECTED_BOX = [60, 50, 136, 140]
EXPECTED_LANDMARKS = [[82, 79], [114, 81], [97, 99], [80, 110], [112, 112]]


@pytest.fixture
def prepare_export(tmp_path):
    def prepare_and_check(recipe_name, source, image_count, **overrides):
        dataset = prepare_source(
            recipe_name, EXPORTS_DIRECTORY / source, tmp_path / "a", **overrides
        )
        assert len(dataset.records) == image_count
        assert dataset.get_boxes() == [EXPECTED_BOX] * image_count
        return dataset

    return prepare_and_check


@pytest.mark.parametrize(
    "recipe_name, source, image_count",
    [
        ("yolo", "jpeg_without_end_marker", 1),
        ("yolo", "unlisted_suffixes", 5),
        ("yolo", "yolo_polygon_as_box", 2),
        ("yolo", "yolo_stray_text_file", 1),
        ("coco", "label_studio_coco_paths", 2),
        ("label_studio", "label_studio_coco_paths/result.json", 2),
        ("labelme", "labelme_json", 2),
    ],
)
def test_export_needs_no_options(prepare_export, recipe_name, source, image_count):
    assert prepare_export(recipe_name, source, image_count).info.labels.scheme is None


@pytest.mark.parametrize(
    "source, overrides",
    [
        ("cvat_yolo_subsets", {}),
        ("cvat_yolo_subsets", {"split": {"lists": {"val": "valid.txt"}}}),
        ("yolo_yaml_split_lists/data.yaml", {}),
    ],
)
def test_source_split_is_honored(prepare_export, source, overrides):
    dataset = prepare_export("yolo", source, 10, **overrides)
    assert [name[-6:-4] for name in dataset.get_names("val")] == ["p6", "p7", "p8", "p9"]
    assert len(dataset.get_names("dev")) == 1


def test_roboflow_copies_share_one_split(prepare_export):
    dataset = prepare_export("yolo", "roboflow_augmented_copies", 26)
    assert [len(dataset.get_names(split)) for split in ("train", "dev", "val")] == [21, 3, 2]
    assert len({name.partition(".rf.")[0] for name in dataset.get_names("dev")}) == 1


@pytest.mark.parametrize("recipe_name", ["yolo", "coco"])
def test_declared_keypoint_order_is_mapped(prepare_export, recipe_name):
    dataset = prepare_export(recipe_name, f"{recipe_name}_keypoint_order", 1, scheme="five")
    np.testing.assert_allclose(dataset.faces.landmarks, [EXPECTED_LANDMARKS], atol=1e-3)


def test_retinaface_list_with_spaces_in_names(prepare_export):
    dataset = prepare_export("retinaface", "retinaface_own_list", 2)
    first_record, second_record = dataset.records.values()
    assert first_record.faces.landmarks.tolist() == [EXPECTED_LANDMARKS]
    assert not second_record.faces.landmark_mask.any()


def test_suggested_class_option_includes_every_face(anyface, tmp_path):
    arguments = [
        "prepare",
        "voc",
        EXPORTS_DIRECTORY / "several_face_classes",
        "--out",
        tmp_path / "a",
    ]
    status, output = anyface(*arguments)
    assert status == 1 and all(
        f"'{name}'" in output for name in ("covered", "bare", "half_covered")
    )
    suggestion = shlex.split(re.search(r"--class '.*?'", output)[0])
    assert anyface(*arguments, *suggestion)[0] == 0
    assert PreparedDataset(tmp_path / "a").get_boxes() == [EXPECTED_BOX] * 3
