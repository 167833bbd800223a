"""Models and images for which detection is exact: a face is a bordered texture patch on black."""

import cv2
import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from anyface_pl.core.alignment import ARCFACE_TEMPLATE
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import DOMAINS, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.models.checkpoint import save_network
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset

IMAGE_SIZE = 128


class PatchDetector(torch.nn.Module):
    """Detects patches. The brightest channel of a patch's border encodes its domain."""

    def __init__(self, labels):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def predict_candidates(self, images, threshold, domain_indices):
        outputs = {"image": [], "boxes": [], "scores": [], "landmarks": []}
        for image_index, image in enumerate(images.cpu().numpy()):
            mask = (image.max(axis=2) > 0).astype(np.uint8)
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask)[2][1:]:
                outputs["image"].append(image_index)
                outputs["boxes"].append([x, y, x + width, y + height])
                outputs["scores"].append(0.1 + 0.8 * np.eye(3)[image[y, x].argmax()])
                outputs["landmarks"].append(ARCFACE_TEMPLATE * (width, height) + (x, y))
        shapes = {"image": (), "boxes": (4,), "scores": (3,), "landmarks": (5, 2)}
        return {
            name: torch.tensor(np.reshape(values, (-1, *shapes[name]))).float()
            for name, values in outputs.items()
        }


def write_patch_checkpoint(path, domains=DOMAINS):
    labels = LabelSchema(list(DOMAINS), FIVE)
    metadata = ModelMetadata(
        "patches",
        {"_target_": "tests.identity.fake_models.PatchDetector"},
        labels=labels,
        trained_tasks={"boxes": list(domains), "landmarks": ["human"]},
        size=IMAGE_SIZE,
    )
    save_network(path, PatchDetector(labels), metadata)
    return path


def make_patch(person_id, size=48, domain="human", photo_index=0):
    """Return a face. The photos of one person differ by Gaussian noise."""
    texture = np.random.default_rng(person_id).uniform(40, 220, (6, 6, 3))
    texture += np.random.default_rng([person_id, photo_index]).normal(0, 8, texture.shape)
    patch = cv2.resize(texture.clip(1, 255).astype(np.uint8), (size, size))
    patch[[0, -1]] = patch[:, [0, -1]] = 255 * np.eye(3)[DOMAINS.index(domain)]
    return patch


def make_image(*patches):
    image, left = np.zeros((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8), 4
    for patch in patches:
        image[20 : 20 + len(patch), left : left + len(patch)] = patch
        left += len(patch) + 4
    return image


def write_image(path, *patches):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_image(*patches)).save(path, "PNG")
    return path


def write_onnx_embedder(
    path, *, pool_size=14, normalizes_input=True, channels_last=False, batch_size=1
):
    """Write an embedder that averages square blocks. By default it has SFace's input."""
    nodes, constants, tensor_name = [], [], "data"

    def append_node(operator, constant=None, **attributes):
        nonlocal tensor_name
        inputs, tensor_name = [tensor_name], f"node{len(nodes)}"
        if constant is not None:
            inputs.append(f"{tensor_name}_constant")
            constants.append(numpy_helper.from_array(np.float32([constant]), inputs[-1]))
        nodes.append(helper.make_node(operator, inputs, [tensor_name], **attributes))

    if channels_last:
        append_node("Transpose", perm=[0, 3, 1, 2])
    if normalizes_input:
        append_node("Sub", 127.5)
        append_node("Mul", 1 / 128)
    append_node("AveragePool", kernel_shape=[pool_size] * 2, strides=[pool_size] * 2)
    append_node("Flatten")
    shape = [batch_size, 112, 112, 3] if channels_last else [batch_size, 3, 112, 112]
    graph = helper.make_graph(
        nodes,
        "embedder",
        [helper.make_tensor_value_info("data", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(tensor_name, TensorProto.FLOAT, [batch_size, None])],
        constants,
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )
    return path


def write_identity_dataset(directory, identity_count=12, photo_count=3):
    """Write `photo_count` photos of each identity. Val lists its pairs in three folds."""
    entries = []
    for split_number, split in enumerate(("train", "dev", "val"), start=1):
        for person_index, photo_index in np.ndindex(identity_count, photo_count):
            person_id = 1000 * split_number + person_index
            impostor_id = 1000 * split_number + (person_index + 1) % identity_count
            pairs = [
                (person_index % 3, f"{paired_id}_1.png") for paired_id in (person_id, impostor_id)
            ]
            record = Record(
                f"{person_id}_{photo_index}.png",
                Faces.from_arrays([8, 24, 48, 64], domain="human", approximate=True),
                IMAGE_SIZE,
                IMAGE_SIZE,
                person=str(person_id),
                pairs=pairs if split == "val" and photo_index == 0 else [],
            )
            image = make_image(make_patch(person_id, photo_index=photo_index))
            png = cv2.imencode(".png", image[..., ::-1])[1].tobytes()
            entries.append(DatasetEntry(split, record, png))
    write_dataset(directory, DatasetInfo(directory.name, crops=True, synthetic=True), entries)
    return directory
