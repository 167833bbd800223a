"""A detector with exactly known outputs: a face is a patch of a pure color.

Red patches are human and green ones are animal. It receives only the network input, so it exposes
any error in resizing, flipping, tiling or rotation.
"""

import cv2
import numpy as np

from anyface_pl.core.label_schema import AGE, EMOTION, GENDER, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.inference.predictor import Predictor

LANDMARK_LAYOUT = np.array([[0.3, 0.3], [0.7, 0.3], [0.5, 0.5], [0.35, 0.75], [0.65, 0.75]])
PATCH_DOMAINS = ["human", "animal"]
TRAINED_TASKS = {
    "boxes": PATCH_DOMAINS,
    "landmarks": PATCH_DOMAINS,
    "age": ["human"],
    "gender": ["human"],
}


class PatchBackend:
    def __init__(self, batch_pixels=400_000):
        self.batch_pixels = batch_pixels
        self.batch_shapes = []

    def predict_candidates(self, images, threshold, domain_indices):
        self.batch_shapes.append(images.shape)
        rows = []
        for index, image in enumerate(images):
            mask = (np.maximum(image[..., 0], image[..., 1]) > 140) & (image[..., 2] < 70)
            components = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]
            for x, y, width, height, _ in components:
                red, green, _ = image[y + height // 2, x + width // 2] / 255
                rows.append([index, x, y, x + width, y + height, red, green, 0.999])
        table = np.array(rows, np.float32).reshape(-1, 8)
        table = table[table[:, 5:][:, domain_indices].max(axis=1) >= threshold]
        boxes, face_count = table[:, 1:5], len(table)
        box_sizes = boxes[:, 2:] - boxes[:, :2]
        return {
            "image": table[:, 0].astype(int),
            "boxes": boxes,
            "scores": table[:, 5:],
            "landmarks": boxes[:, None, :2] + LANDMARK_LAYOUT * box_sizes[:, None],
            "age": np.full(face_count, 31.5, np.float32),
            "gender": np.tile([0.8, 0.2], (face_count, 1)),
            "emotion": np.ones((face_count, 7)),
        }


def make_patch_predictor(trained_tasks=TRAINED_TASKS, batch_pixels=400_000, **settings):
    metadata = ModelMetadata(
        name="patches",
        architecture={},
        labels=LabelSchema([*PATCH_DOMAINS, "cartoon"], FIVE, [AGE, GENDER, EMOTION]),
        trained_tasks=trained_tasks,
        trained_landmarks={"human": [0, 1, 2, 3, 4], "animal": [0, 1, 2]},
        size=320,
    )
    return Predictor(PatchBackend(batch_pixels), metadata).with_config(**settings)


def draw_patch_image(width=320, height=240, boxes=((40, 60, 120, 160),), colors=((250, 0, 0),)):
    image = np.full((height, width, 3), 40, np.uint8)
    for index, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2] = colors[index % len(colors)]
    return image
