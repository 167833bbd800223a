"""The demo dataset: seeded images of synthetic faces, with every type of label."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from anyface_pl.core.boxes import compute_intersection_areas
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.label_schema import AGE, DOMAINS, EMOTION, GENDER, LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.datasets import synthetic_faces
from anyface_pl.datasets.synthetic_faces import FaceCanvas
from anyface_pl.shards.manifest import MANIFEST_FILENAME, DatasetInfo, Manifest
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset

IMAGE_SIZE = 128
MIN_IMAGE_COUNT = 12
DEMO_INFO = DatasetInfo(
    name="demo",
    labels=LabelSchema(list(DOMAINS), FIVE, [AGE, GENDER, EMOTION]),
    synthetic=True,
    # This string is the cache key: increment the edition whenever the images change.
    credit="Drawn by anyface_pl, edition 1.",
)

_SUPERSAMPLING = 3  # Pillow draws without anti-aliasing.
_OUTLINE_RADIUS = 1.3  # The extent of hair and ears, in head radii.
_MIN_FACE_SIZE = 30
_MAX_FACE_SIZE_BY_COUNT = (_MIN_FACE_SIZE, 80, 58, 48, 44)
_LAYOUTS_PER_ATTEMPT = 20
# The first images of each split cover every domain, so that the smallest dataset has every label.
_FIRST_IMAGE_DOMAINS = {0: ("human", "animal"), 1: ("human", "cartoon")}


def prepare_demo(output_directory: Path, *, image_count: int = 1200) -> None:
    """Write the demo dataset, unless `output_directory` already has it with this `image_count`.

    Args:
        output_directory: The dataset's directory. Several processes may call this concurrently.
        image_count: The total number of images in train, dev and val.
    """
    if image_count < MIN_IMAGE_COUNT:
        raise UserError(
            f"The demo dataset needs at least {MIN_IMAGE_COUNT} images for its three splits, "
            f"got {image_count}. Increase data.demo_images."
        )
    eval_counts = {"dev": max(image_count // 12, 2), "val": max(image_count // 8, 2)}
    split_counts = {"train": image_count - sum(eval_counts.values()), **eval_counts}
    directory = output_directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_name(f".{directory.name}.lock")):
        if (manifest_path := directory / MANIFEST_FILENAME).exists():
            manifest = Manifest.from_json(manifest_path.read_bytes(), manifest_path)
            if (manifest.info.name, manifest.info.synthetic) != (DEMO_INFO.name, True):
                raise UserError(
                    f"{directory} contains another dataset. Use a separate data.root for the demo."
                )
            existing_counts = {name: split.image_count for name, split in manifest.splits.items()}
            if manifest.info == DEMO_INFO and existing_counts == split_counts:
                return
        write_dataset(directory, DEMO_INFO, _generate_entries(split_counts))


def generate_image(
    rng: np.random.Generator, domains: tuple[str, ...] = ()
) -> tuple[Image.Image, Faces]:
    """Generate a square image of `IMAGE_SIZE` pixels, and its complete labels.

    Args:
        rng: The source of randomness.
        domains: The domain of each of up to four faces. By default they are random.
    """
    image = _generate_background(rng)
    image_draw = ImageDraw.Draw(image)
    face_count = rng.choice(5, p=[0.04, 0.2, 0.3, 0.26, 0.2])
    domains = domains or tuple(rng.choice(DOMAINS, face_count, p=[0.64, 0.18, 0.18]).tolist())
    faces = [
        _draw_face(FaceCanvas(image_draw, matrix * _SUPERSAMPLING), domain, rng)
        for domain, matrix in zip(domains, _sample_layout(len(domains), rng), strict=True)
    ]
    return image.reduce(_SUPERSAMPLING), Faces.concatenate(faces)


def _generate_entries(split_counts: dict[str, int]) -> Iterator[DatasetEntry]:
    for split_index, (split, image_count) in enumerate(split_counts.items()):
        for image_index in range(image_count):
            rng = np.random.default_rng([split_index, image_index])
            domains = _FIRST_IMAGE_DOMAINS.get(image_index, ())
            image, faces = generate_image(rng, domains)
            if split == "train" and not domains:
                faces = _degrade_attributes(faces, rng)
            if split == "train":
                faces.landmarks[faces.domain == "cartoon"] = np.nan
            buffer = io.BytesIO()
            image.save(buffer, "JPEG", quality=92, subsampling=0)
            record = Record(f"{split}/{image_index:05d}.jpg", faces, IMAGE_SIZE, IMAGE_SIZE)
            yield DatasetEntry(split, record, buffer.getvalue())


def _generate_background(rng: np.random.Generator) -> Image.Image:
    """Return a supersampled color gradient with a few polygons on it."""
    size = IMAGE_SIZE * _SUPERSAMPLING
    corner_colors = rng.integers(70, 210, 3) + rng.integers(-45, 45, (2, 2, 3))
    image = Image.fromarray(corner_colors.astype(np.uint8))
    image = image.resize((32, 32), Image.Resampling.BILINEAR)
    image = image.resize((size, size), Image.Resampling.NEAREST)
    image_draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(2, 6)):
        bounding_circle = (*rng.uniform(0, size, 2).tolist(), rng.uniform(0.04, 0.2) * size)
        color = tuple(rng.integers(50, 240, 3).tolist())
        edge_count = int(rng.choice([3, 4, 6, 40]))
        image_draw.regular_polygon(bounding_circle, edge_count, rng.uniform(0, 90), color)
    return image


def _sample_layout(face_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return a (2, 3) affine matrix from each face's frame to pixels. No two faces overlap."""
    while True:
        radii = (
            rng.uniform(_MIN_FACE_SIZE, _MAX_FACE_SIZE_BY_COUNT[face_count], (face_count, 1)) / 2
        )
        margins, extents = radii + 1, radii * _OUTLINE_RADIUS
        shape = (_LAYOUTS_PER_ATTEMPT, face_count, 2)
        for centers in rng.uniform(margins, IMAGE_SIZE - margins, shape):
            outlines = np.concatenate([centers - extents, centers + extents], axis=1)
            if not np.triu(compute_intersection_areas(outlines, outlines), 1).any():
                return [
                    _sample_face_transform(center, radius[0], rng)
                    for center, radius in zip(centers, radii, strict=True)
                ]


def _sample_face_transform(
    center: np.ndarray, radius: float, rng: np.random.Generator
) -> np.ndarray:
    angle = rng.uniform(-0.2, 0.2)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.column_stack([rotation * (rng.uniform(0.88, 1) * radius, radius), center])


def _draw_face(canvas: FaceCanvas, domain: str, rng: np.random.Generator) -> Faces:
    """Draw one face, and return its labels in pixels of the final image."""
    age, gender, emotion = np.nan, None, None
    if domain == "human":
        age = int(rng.integers(5, synthetic_faces.MAX_AGE + 1))
        gender, emotion = str(rng.choice(GENDER.classes)), str(rng.choice(EMOTION.classes))
        landmarks = synthetic_faces.draw_human(canvas, rng, age, gender, emotion)
    elif domain == "animal":
        landmarks = synthetic_faces.draw_animal(canvas, rng)
    else:
        landmarks = synthetic_faces.draw_cartoon(canvas, rng)
    outline = canvas.transform_points(synthetic_faces.HEAD_OUTLINE) / _SUPERSAMPLING
    return Faces.from_arrays(
        [*outline.min(axis=0), *outline.max(axis=0)],
        domain=domain,
        landmarks=canvas.transform_points(landmarks)[None] / _SUPERSAMPLING,
        attributes={"age": [[age, age]], "gender": [gender], "emotion": [emotion]},
    )


def _degrade_attributes(faces: Faces, rng: np.random.Generator) -> Faces:
    """Drop some attribute labels and widen some ages to decades, as in a mix of real datasets."""
    if not len(faces):
        return faces
    attributes = {name: column.copy() for name, column in faces.attributes.items()}
    is_decade = rng.random(len(faces)) < 0.25
    attributes["age"][is_decade] = attributes["age"][is_decade] // 10 * 10 + (0, 9)
    for column in attributes.values():
        column[rng.random(len(faces)) < 0.15] = None if column.dtype == object else np.nan
    return replace(faces, attributes=attributes)
