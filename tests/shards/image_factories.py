"""Images with enough detail for a perceptual hash, and datasets of them."""

import io

import numpy as np
from PIL import Image

from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset


def make_texture(seed, size=(120, 90)):
    """Return a Pillow image of smooth random colors. Different seeds produce unrelated images."""
    colors = np.random.default_rng(seed).integers(40, 200, size=(14, 14, 3), dtype=np.uint8)
    return Image.fromarray(colors).resize(size, Image.Resampling.BICUBIC)


def encode_jpeg(image, quality=90):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def write_image_dataset(directory, splits, **info_fields):
    """Write `{split: {name: Pillow image}}`, with one face per image."""
    landmarks = [[[16, 20], [32, 20], [24, 28], [18, 36], [30, 36]]]
    faces = Faces.from_arrays([[8, 8, 40, 44]], domain="human", landmarks=landmarks)
    entries = [
        DatasetEntry(split, Record(name, faces, *image.size), encode_jpeg(image))
        for split, images in splits.items()
        for name, image in images.items()
    ]
    info = DatasetInfo(directory.name, LabelSchema(scheme=FIVE), **info_fields)
    write_dataset(directory, info, entries)
    return directory


def write_texture_mixture(root):
    """Write 12 full images and 12 face crops, and return their value of `data.mix`."""
    for first_seed, name in ((0, "images"), (100, "crops")):
        images = {f"{index}.jpg": make_texture(first_seed + index) for index in range(12)}
        splits = {"train": images, "dev": {"dev.jpg": make_texture(first_seed + 12)}}
        write_image_dataset(root / name, splits, crops=name == "crops")
    return "images:2+crops"
