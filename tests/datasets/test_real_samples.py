"""The bundled recipes on real files."""

import numpy as np
import pytest

from anyface_pl.core.landmark_schemes import FIVE
from tests.datasets.dataset_factories import make_image_bytes, prepare_source, write_files

IMAGE_COUNTS = {
    "wider": 303,
    "300w": 65,
    "300w_lp": 1,
    "aflw2000": 31,
    "fgnet": 70,
    "utkface": 1581 - 3,
    "fairface": 400,
    "fer2013": 1900,
    "lfw": 360,
    "cartoon_dexter": 504,
    "cat_dataset": 60,
    "oxford_pet": 50,
    "chips_thermal": 1051 - 234,
    "noface_flowers": 80,
    "anyfacepp_samples": 8,
}


@pytest.mark.parametrize("name", IMAGE_COUNTS)
def test_sample_has_expected_count_and_eyes_inside_boxes(samples, tmp_path, name):
    recipe = "yolo" if name == "anyfacepp_samples" else name
    dataset = prepare_source(recipe, samples / name, tmp_path / "shards", allow_missing=True)
    assert len(dataset.records) == IMAGE_COUNTS[name]
    if scheme := dataset.info.labels.scheme:
        landmarked_faces = [
            record.faces[record.faces.landmark_mask.any(axis=1)]
            for record in dataset.records.values()
        ]
        eyes = np.concatenate(
            [
                scheme.convert_landmarks(faces.landmarks, FIVE)[:, :2]
                for faces in landmarked_faces
                if len(faces)
            ]
        )
        boxes = np.concatenate([faces.boxes for faces in landmarked_faces])[:, None]
        assert ((eyes > boxes[..., :2]) & (eyes < boxes[..., 2:])).mean() > 0.95
        assert (eyes[:, 0, 0] < eyes[:, 1, 0]).mean() > 0.9


@pytest.mark.parametrize("name", ["fgnet", "cat_dataset"])
def test_flip_pairs_mirror_mean_shape(samples, tmp_path, name):
    dataset = prepare_source(name, samples / name, tmp_path / "shards", allow_missing=True)
    shapes = np.concatenate([record.faces.landmarks for record in dataset.records.values()])
    mean_shape = (shapes - shapes.mean(axis=1, keepdims=True)).mean(axis=0)
    nearest_indices = np.linalg.norm(mean_shape[:, None] - mean_shape * [-1, 1], axis=2).argmin(
        axis=1
    )
    assert nearest_indices.tolist() == dataset.info.labels.scheme.get_flip_order().tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adience", "afad", "icartoonface", "rafdb"])
def test_complete_label_files_are_parsed(samples, tmp_path, name):
    """Only the label files of these datasets are available, so the images are placeholders."""
    directory = next(samples.glob(f"{name}*"))
    files = {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
    rows = [
        row
        for file_name, content in files.items()
        if "compound" not in file_name
        for row in content.decode().splitlines()
        if ".jpg" in row
    ]
    image_name_getters = {
        "adience": lambda row: "faces/{0}/coarse_tilt_aligned_face.{2}.{1}".format(*row.split()),
        "afad": lambda row: row,
        "icartoonface": lambda row: f"personai_icartoonface_detval/{row.split(',')[0]}",
        "rafdb": lambda row: f"basic/Image/original/{row.split()[0]}",
    }
    names = {image_name_getters[name](row) for row in rows[:: 10 if name == "afad" else 1]}
    needs_large_images = name == "icartoonface"
    image = make_image_bytes("", (2048, 2048) if needs_large_images else (8, 8), "JPEG")
    names = set(sorted(names)[:300]) if needs_large_images else names
    source = write_files(tmp_path / "source", files=files | dict.fromkeys(names, image))
    overrides = {"split": {"val": 0, "dev": 0}} | (
        {} if needs_large_images else {"crop_box": [0, 0, 1, 1]}
    )
    dataset = prepare_source(
        name, source, tmp_path / "shards", allow_missing=needs_large_images, **overrides
    )
    assert len(dataset.records) == len(names)
    if name == "adience":
        assert dataset.notes["attribute_uncertain:age"] == 748
        assert dataset.notes["attribute_uncertain:gender"] == 1099
    if name == "rafdb":
        assert dataset.shards.get_split("val").image_count == 3068
