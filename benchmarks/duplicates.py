"""Measure the near-duplicate search: its recall, its false matches and its scaling.

    python benchmarks/duplicates.py [SHARDS...] [--copies 200] [--scaling] [--out DIR]

For each dataset, it transforms images and counts the copies that are found. It then lists the
groups of distinct files that the search merges. `--out` saves the most distant matched pairs, for
visual inspection.
"""

import argparse
import io
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from anyface_pl.core.image_io import decode_image
from anyface_pl.core.visualization import make_image_grid, save_image
from anyface_pl.shards.duplicates import group_near_duplicates, match_perceptual_hashes
from anyface_pl.shards.hash_search import MAX_DISTANCE, HashTable
from anyface_pl.shards.index import PERSON_COLUMN, SOURCE_IMAGE_COLUMN
from anyface_pl.shards.perceptual_hash import hash_encoded_image
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.signatures import load_signatures

# Each entry is a transform and the JPEG quality of the copy.
TRANSFORMS = {
    "JPEG quality 30": (lambda image: image, 30),
    "half size": (lambda image: ImageOps.scale(image, 0.5), 75),
    "stretched to 416": (lambda image: image.resize((416, 416)), 75),
    "flipped": (ImageOps.mirror, 75),
    "rotated by 90": (lambda image: image.rotate(90, expand=True), 75),
    "25% brighter": (lambda image: ImageEnhance.Brightness(image).enhance(1.25), 75),
    "grayscale": (ImageOps.grayscale, 75),
    "blurred": (lambda image: image.filter(ImageFilter.GaussianBlur(1.5)), 75),
    "cropped by 10%": (lambda image: ImageOps.crop(image, min(image.size) // 20), 75),
}


def hash_copy(image, transform, quality):
    buffer = io.BytesIO()
    transform(image).save(buffer, "JPEG", quality=quality)
    return np.frombuffer(hash_encoded_image(buffer.getvalue()), np.uint8)


def print_recall(dataset, copy_count):
    split = max(dataset.manifest.splits, key=lambda name: dataset.get_split(name).image_count)
    hashes = load_signatures(dataset, split)["perceptual_hash"][:copy_count]
    samples = dataset.read(split, range(len(hashes)))
    images = [Image.fromarray(decode_image(data, record.name)) for record, data in samples]
    for name, (transform, quality) in TRANSFORMS.items():
        copy_hashes = np.stack([hash_copy(image, transform, quality) for image in images])
        match_count = match_perceptual_hashes(copy_hashes, hashes).sum()
        print(f"  {name}: {match_count} of {len(hashes)} copies found")


def print_matches(dataset, output_directory):
    splits = list(dataset.manifest.splits)
    keys = [(split, row) for split in splits for row in range(len(dataset.load_index(split)))]
    hashes = np.concatenate([load_signatures(dataset, s)["perceptual_hash"] for s in splits])
    table, distances = HashTable(hashes), {}
    for rows, other_rows in table.iter_candidates(table):
        pair_distances = table.compute_distances(rows, table, other_rows)
        is_match = pair_distances <= MAX_DISTANCE
        pairs = zip(rows[is_match].tolist(), other_rows[is_match].tolist(), strict=True)
        distances.update(zip(pairs, pair_distances[is_match].tolist(), strict=True))
    print(f"  {len(distances)} matched pairs among {len(hashes):,} images")
    print(f"  {np.count_nonzero(~hashes.any(axis=1))} images have too little detail to hash")

    index = np.concatenate([dataset.load_index(split) for split in splits])
    people, pairs = index[PERSON_COLUMN], sorted(distances, key=distances.get, reverse=True)
    if (people != index[SOURCE_IMAGE_COLUMN]).any():
        pairs = [(row, other_row) for row, other_row in pairs if people[row] != people[other_row]]
        print(f"  {len(pairs)} of the pairs are labeled as different people")
    if output_directory and pairs:
        images, captions = [], []
        for pair in pairs[:48]:
            for split, row in (keys[key_index] for key_index in pair):
                ((record, image_bytes),) = dataset.read(split, [row])
                images.append(decode_image(image_bytes, record.name))
                captions.append(f"{distances[pair]}: {Path(record.name).stem}")
        grid = make_image_grid(images, captions, tile_size=128, column_count=12)
        save_image(output_directory / f"{dataset.info.name}.png", grid)


def print_scaling():
    """Time the search on random hashes, of which 10% have a copy that differs in up to 8 bits."""
    rng = np.random.default_rng(0)
    for image_count in (85_000, 850_000):
        hashes = rng.integers(256, size=(image_count, 32), dtype=np.uint8)
        copy_count = image_count // 10
        hashes[-copy_count:] = hashes[:copy_count]
        hashes[-copy_count:, ::4] ^= 1 << rng.integers(8, size=(copy_count, 8), dtype=np.uint8)
        arguments = [row.tobytes() for row in hashes], [f"{i}.jpg" for i in range(image_count)]
        start_time = time.process_time()
        group_count = len(np.unique(group_near_duplicates(*arguments)))
        grouping_seconds = time.process_time() - start_time
        match_count = match_perceptual_hashes(hashes[:-copy_count], hashes[-copy_count:]).sum()
        matching_seconds = time.process_time() - start_time - grouping_seconds
        assert group_count == image_count - copy_count and match_count == copy_count
        print(
            f"{image_count:,} images: grouping takes {grouping_seconds:.1f} s of CPU, and "
            f"matching 90% against 10% takes {matching_seconds:.1f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", type=Path, nargs="*")
    parser.add_argument("--copies", type=int, default=200)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    for dataset in map(ShardSet, arguments.shards):
        print(f"{dataset.info.name}:")
        print_recall(dataset, arguments.copies)
        print_matches(dataset, arguments.out)
    if arguments.scaling:
        print_scaling()


if __name__ == "__main__":
    main()
