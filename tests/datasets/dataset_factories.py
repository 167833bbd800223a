"""Small synthetic source datasets, and helpers that prepare them and read the result."""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from anyface_pl.datasets.prepare import prepare_dataset
from anyface_pl.datasets.recipe_loader import load_recipe
from anyface_pl.shards.shard_set import ShardSet

# Exports of annotation tools, with crops of the public-domain astronaut image of scikit-image.
EXPORTS_DIRECTORY = Path(__file__).parents[1] / "fixtures/tool_exports"
IMAGE_SIZE = 200, 100
# A face in an image of IMAGE_SIZE. Its landmarks are in the order of the scheme `five`.
FACE_BOX = [50, 25, 150, 75]
FACE_LANDMARKS = [[80, 40], [120, 40], [100, 50], [85, 60], [115, 60]]


def make_image_bytes(name, size=IMAGE_SIZE, image_format="JPEG"):
    """Return an encoded image that is determined by `name`, and similar to no other name's."""
    pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(10, 10, 3))
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).resize(size, Image.BILINEAR).save(buffer, image_format)
    return buffer.getvalue()


def write_files(root, *image_names, files=None):
    """Write a generated image for each name, and `files` (text or bytes by name), below `root`."""
    images = {name: make_image_bytes(name) for name in image_names}
    for name, content in (images | (files or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def make_voc_xml(object_bodies, size=IMAGE_SIZE):
    """Return a VOC file with the box 10, 20, 50, 60 for each object's other elements."""
    corners = "<xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>60</ymax>"
    objects = "".join(
        f"<object>{body}<bndbox>{corners}</bndbox></object>" for body in object_bodies
    )
    size_element = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>old.jpg</filename>{size_element}{objects}</annotation>"


class PreparedDataset:
    """A prepared dataset in memory. `records` and `splits` are keyed by image name, sorted."""

    def __init__(self, directory):
        self.shards = ShardSet(directory)
        self.info, self.notes = self.shards.info, self.shards.manifest.notes
        entries = [
            (record.name, split, record)
            for split in self.shards.manifest.splits
            for record in self.shards.iter_records(split)
        ]
        entries.sort(key=lambda entry: entry[0])
        self.records = {name: record for name, _, record in entries}
        self.splits = {name: split for name, split, _ in entries}

    @property
    def faces(self):
        """The faces of the first image."""
        return next(iter(self.records.values())).faces

    def get_labels(self, attribute):
        """Return the first face's label in each image, or None."""
        columns = (record.faces.attributes.get(attribute) for record in self.records.values())
        return [None if column is None else column.tolist()[0] for column in columns]

    def get_boxes(self):
        """Return the boxes of all images, rounded to pixels."""
        return [
            box for record in self.records.values() for box in record.faces.boxes.round().tolist()
        ]

    def get_names(self, *splits):
        """Return the sorted names of the images in these splits."""
        return [name for name, split in self.splits.items() if split in splits]


def prepare_source(
    recipe_name,
    source_path,
    output_directory,
    *,
    allow_missing=False,
    skip_bad=False,
    pseudo_labeler=None,
    **overrides,
):
    """Prepare a source with recipe `overrides`, and return the `PreparedDataset`."""
    prepare_dataset(
        load_recipe(str(recipe_name), overrides),
        source_path,
        output_directory,
        allow_missing=allow_missing,
        skip_bad=skip_bad,
        pseudo_labeler=pseudo_labeler,
        worker_count=1,
    )
    return PreparedDataset(output_directory)
