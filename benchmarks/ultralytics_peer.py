"""Runs Ultralytics, offline, on the same images, boxes and landmarks as our benchmarks."""

import os
from unittest import mock

import numpy as np
import yaml

os.environ["YOLO_OFFLINE"] = "1"
os.environ["YOLO_VERBOSE"] = "false"

DATASET_CONFIG = {
    "names": {0: "face"},
    "channels": 3,
    "kpt_shape": [5, 3],
    "flip_idx": [1, 0, 2, 4, 3],
}


def convert_to_yolo_labels(faces, image_size):
    """Return normalized (N, 4) centers and sizes, and (N, 5, 3) landmarks with their visibility."""
    boxes = (faces.boxes / np.tile(image_size, 2)).clip(0, 1)
    landmarks = np.zeros((len(faces), 5, 3), np.float32)
    if faces.landmarks.shape[1]:
        landmarks[..., :2] = np.nan_to_num(faces.landmarks / image_size).clip(0, 1)
        landmarks[..., 2] = 2 * faces.landmark_mask
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]), landmarks


def write_yolo_dataset(dataset, directory):
    """Write the train split into images/ and labels/, and return the path of its data.yaml."""
    for name in ("images", "labels"):
        (directory / name).mkdir()
    for index, (record, image_bytes) in enumerate(dataset.read("train")):
        faces = record.faces[~record.faces.ignore]
        boxes, landmarks = convert_to_yolo_labels(faces, (record.width, record.height))
        rows = np.hstack([np.zeros((len(boxes), 1)), boxes, landmarks.reshape(-1, 15)])
        (directory / f"images/{index}.jpg").write_bytes(image_bytes)
        np.savetxt(directory / f"labels/{index}.txt", rows, "%.6g")
    (directory / "val.txt").write_text(str(directory / "images/0.jpg"))
    splits = {"path": str(directory), "train": "images", "val": "val.txt"}
    (directory / "data.yaml").write_text(yaml.safe_dump(DATASET_CONFIG | splits))
    return directory / "data.yaml"


def train_ultralytics(architecture, data_path, on_step, **options):
    """Train from scratch, without validation or checkpoints, and call `on_step` after each step."""
    from ultralytics import YOLO

    model = YOLO(architecture)
    model.add_callback("on_train_batch_end", on_step)
    # This check downloads pretrained weights.
    with mock.patch("ultralytics.engine.trainer.check_amp", return_value=True):
        options |= {"epochs": 1000, "pretrained": False, "val": False, "save": False}
        model.train(data=str(data_path), plots=False, **options)
