"""Inspection of prepared datasets: checksums, statistics, leaks and a contact sheet."""

import glob
import hashlib
from collections import Counter
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

from anyface_pl.core.boxes import compute_areas
from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import decode_image
from anyface_pl.core.output_directory import write_outputs
from anyface_pl.core.visualization import draw_faces_on_thumbnail, make_image_grid, save_image
from anyface_pl.datasets.console_output import (
    SplitStatistics,
    get_label_counts,
    get_ordered_splits,
    print_notes,
    print_statistics,
    print_text,
)
from anyface_pl.shards.index import CONTENT_COLUMN, SOURCE_IMAGE_COLUMN
from anyface_pl.shards.leaks import find_leaked_images
from anyface_pl.shards.manifest import MANIFEST_FILENAME
from anyface_pl.shards.shard_set import ShardSet

_FACE_SIZE_BINS = {
    "under 16": 0,
    "16 to 32": 16,
    "32 to 96": 32,
    "96 to 256": 96,
    "256 and more": 256,
}
_MAX_LISTED_CLASSES = 20
_READ_BYTES = 16 << 20
_CROP_TILE_SIZE, _IMAGE_TILE_SIZE = 224, 384
_VERSION_1_BORDER_COLOR = (32, 32, 32)


def open_datasets(locations: list[str]) -> dict[str, ShardSet]:
    """Open each location, a dataset or a directory of datasets, under its directory's name."""
    datasets: dict[str, ShardSet] = {}
    for location in dict.fromkeys(locations):
        directories = [location]
        if not (Path(location) / MANIFEST_FILENAME).exists():
            manifests = sorted(Path(location).glob(f"[!.]*/{MANIFEST_FILENAME}"))
            directories = [str(path.parent) for path in manifests] or directories
        for directory in directories:
            name = Path(directory).resolve().name
            name = f"{name}-{len(datasets) + 1}" if name in datasets else name
            datasets[name] = ShardSet(directory, name)
    return datasets


def verify_checksums(dataset: ShardSet) -> int:
    """Compare every index and shard with its checksum, and return the number of shards."""
    for split in dataset.manifest.splits:
        dataset.load_index(split)
    shards = [shard for split in dataset.manifest.splits.values() for shard in split.shards]
    for shard in shards:
        digest = hashlib.sha256()
        for start in range(0, shard.size, _READ_BYTES):
            end = min(start + _READ_BYTES, shard.size)
            digest.update(dataset.storage.read_bytes(shard.name, start, end))
        if digest.hexdigest() != shard.sha256:
            raise UserError(
                f"{dataset.storage.get_path(shard.name)} is corrupt: its checksum differs from "
                "the manifest's. Copy it again, or prepare the dataset again."
            )
    return len(shards)


def print_dataset_report(dataset: ShardSet) -> None:
    """Verify a dataset, and print its statistics, notes, credit and terms."""
    shard_count = verify_checksums(dataset)
    manifest = dataset.manifest
    statistics_by_split = {
        split: get_label_counts(split_info)
        | _compute_record_statistics(dataset, split)
        | _get_attribute_statistics(dataset, split)
        for split, split_info in get_ordered_splits(manifest).items()
    }
    print_statistics(manifest, statistics_by_split)
    print_notes(manifest.notes, {})
    for title, text in (("Credit", manifest.info.credit), ("Terms", manifest.info.terms)):
        if text:
            print_text(f"{title}: {text}")
    print_text(f"Checksums match for all {shard_count} shards.")


def describe_leaks(datasets: dict[str, ShardSet]) -> list[str]:
    """Return a line for each type of overlap between two splits, within or across datasets."""
    splits = {
        f"{name}/{split}": (dataset, split)
        for name, dataset in datasets.items()
        for split in get_ordered_splits(dataset.manifest)
    }
    lines = []
    for first_key, second_key in combinations(splits, 2):
        first_index, second_index = (
            splits[key][0].load_index(splits[key][1]) for key in (first_key, second_key)
        )
        is_identical, has_same_source = (
            np.isin(first_index[column], second_index[column])
            for column in (CONTENT_COLUMN, SOURCE_IMAGE_COLUMN)
        )
        is_leaked = find_leaked_images(*splits[first_key], [splits[second_key]])
        for mask, relation in (
            (is_identical, "are identical to"),
            (has_same_source & ~is_identical, "have the same source image as"),
            (is_leaked & ~has_same_source & ~is_identical, "are near-duplicates of"),
        ):
            if mask.any():
                example = next(
                    splits[first_key][0].read(splits[first_key][1], [int(mask.argmax())])
                )
                lines.append(
                    f"{mask.sum():,} images of {first_key} {relation} an image in "
                    f"{second_key} (first: {example.record.name})"
                )
    return lines


def write_contact_sheet(
    dataset: ShardSet, output_directory: Path, image_count: int, split: str | None = None
) -> Path:
    """Draw the labels of a sample of images in a grid, and return the path of that PNG file.

    Args:
        dataset: The dataset. Its shards are shuffled, so its first images are a random sample.
        output_directory: The directory of the file, which is named after the dataset.
        image_count: The maximum number of images, which are taken evenly from the splits.
        split: The only split to sample, if any.
    """
    path = output_directory / f"{dataset.info.name}.png"
    # Each dataset has a separate output manifest, so other datasets' sheets are not removed.
    with write_outputs(
        output_directory,
        f"inspect {dataset.info.name}",
        [glob.escape(path.name)],
        find_legacy_outputs=lambda _: [path] if _is_version_1_sheet(path) else [],
    ) as staging_directory:
        save_image(staging_directory / path.name, _make_contact_sheet(dataset, image_count, split))
    return path


def _is_version_1_sheet(path: Path) -> bool:
    """Recognize a sheet that was written without an output manifest by its uniform border."""
    with suppress(OSError), Image.open(path) as image:
        pixels = np.asarray(image.convert("RGB"))
        border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
        return bool((border == _VERSION_1_BORDER_COLOR).all())
    return False


def _make_contact_sheet(dataset: ShardSet, image_count: int, split: str | None) -> np.ndarray:
    splits = [split] if split else list(get_ordered_splits(dataset.manifest))
    candidates = [
        (split_index, record_index)
        for record_index in range(image_count)
        for split_index, name in enumerate(splits)
        if record_index < dataset.get_split(name).image_count
    ]
    tile_size = _CROP_TILE_SIZE if dataset.info.crops else _IMAGE_TILE_SIZE
    tiles, captions = [], []
    for split_index, record_index in sorted(candidates[:image_count]):
        record, image_bytes = next(dataset.read(splits[split_index], [record_index]))
        size = record.width, record.height
        image = decode_image(image_bytes, record.name, tile_size / max(size))
        tiles.append(draw_faces_on_thumbnail(image, record.faces, tile_size, size))
        captions.append(f"{splits[split_index]}: {record.name.rpartition('/')[2]}")
    return make_image_grid(tiles, captions, tile_size)


def _compute_record_statistics(dataset: ShardSet, split: str) -> SplitStatistics:
    """Return the statistics that require reading the split's records."""
    size_counts = np.zeros(len(_FACE_SIZE_BINS), int)
    image_counts, person_labels = Counter({"images with no face": 0}), set()
    for record in dataset.iter_records(split):
        faces = record.faces
        face_sizes = np.sqrt(compute_areas(faces.boxes[~faces.ignore]))
        bin_indices = np.digitize(face_sizes, [*_FACE_SIZE_BINS.values()]) - 1
        size_counts += np.bincount(bin_indices, minlength=len(size_counts))
        image_counts["images with no face"] += not len(faces)
        image_counts.update(f"{name} images" for name in record.subsets)
        person_labels.add(record.person)
    content_hashes = dataset.load_index(split)[CONTENT_COLUMN]
    statistics: SplitStatistics = {**image_counts, "people": len(person_labels - {None})}
    statistics["duplicate images"] = len(content_hashes) - len(np.unique(content_hashes))
    for label, count in zip(_FACE_SIZE_BINS, size_counts.tolist(), strict=True):
        statistics[f"faces {label} px"] = count
    return statistics


def _get_attribute_statistics(dataset: ShardSet, split: str) -> SplitStatistics:
    coverage = dataset.get_split(split).coverage
    statistics: SplitStatistics = {
        f"{name} range": f"{minimum:g} to {maximum:g}"
        for name, (minimum, maximum) in coverage.ranges.items()
    }
    for attribute in dataset.info.labels.attributes:
        class_counts = coverage.classes.get(attribute.name, {})
        for name in attribute.classes[:_MAX_LISTED_CLASSES]:
            statistics[f"{attribute.name}: {name}"] = class_counts.get(name, 0)
        unlisted_classes = attribute.classes[_MAX_LISTED_CLASSES:]
        unlisted_count = sum(class_counts.get(name, 0) for name in unlisted_classes)
        statistics[f"{attribute.name}: {len(unlisted_classes)} more classes"] = unlisted_count
    return statistics
