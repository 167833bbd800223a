"""Factories for synthetic batches and datasets."""

import io
import math

import numpy as np
import torch
from PIL import Image

from anyface_pl.augment.canvas import MASK_STRIDE
from anyface_pl.core.faces import Faces
from anyface_pl.losses.assigners.base import HeadOutputs
from anyface_pl.losses.targets import Targets
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset
from tests.model_factories import LABEL_SCHEMA


def make_targets(faces, image_size=(64, 64), labels=LABEL_SCHEMA):
    """Collate the faces of each image, with every cell marked as background."""
    mask_size = [math.ceil(length / MASK_STRIDE) for length in image_size]
    return Targets.collate(faces, np.ones((len(faces), *mask_size), bool), MASK_STRIDE, labels)


def make_human_faces(boxes, **fields):
    return Faces.from_arrays(boxes, domain="human", **fields)


def compute_head_outputs(network, images):
    raw, feature_maps = network.forward_raw(images)
    grids = network.head.grids(feature_maps)
    return HeadOutputs(raw, feature_maps, network.head, grids, network.head.priors(grids))


def make_random_images(batch_size=2, image_size=(64, 64)):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (batch_size, *image_size, 3), dtype=torch.uint8, generator=generator)


def encode_image(image, image_format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, image_format)
    return buffer.getvalue()


def write_solid_color_dataset(directory, info, image_counts, faces=None, first_index=0):
    """Write 32x32 images whose color encodes their index, counted from `first_index`."""
    faces = make_human_faces([[8, 8, 24, 24]]) if faces is None else faces
    splits = [split for split, image_count in image_counts.items() for _ in range(image_count)]
    entries = []
    for index, split in enumerate(splits, start=first_index):
        image = np.full((32, 32, 3), (index % 256, index // 256, 0), np.uint8)
        record = Record(f"{index}.png", faces, 32, 32)
        entries.append(DatasetEntry(split, record, encode_image(image)))
    write_dataset(directory, info, entries, shard_bytes=20_000)
