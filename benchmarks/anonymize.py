"""Measure the faces and the background that `anyface anonymize` covers.

    python benchmarks/anonymize.py SHARDS [--split val] [--model MODEL] [--thresholds 0.05 0.1]

SHARDS is a prepared dataset in which every face is boxed, such as WIDER FACE. A face counts as
covered when at least 90% of its labeled box is hidden; its size is the box's long edge. Without
options, the command's defaults are measured. Choose other values on dev.
"""

import argparse
from collections import defaultdict, deque
from itertools import product

import numpy as np

from anyface_pl import load
from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.inference.anonymization.regions import (
    DEFAULT_PADDING,
    compute_regions,
    select_boxes,
)
from anyface_pl.inference.anonymization.runner import Anonymizer
from anyface_pl.inference.image_sources import BytesSource
from anyface_pl.shards.shard_set import ShardSet

MIN_COVERED_FRACTION = 0.9
SIZE_RANGES = {"32+ px": (32, np.inf), "16-32 px": (16, 32), "<16 px": (0, 16)}


def rasterize_regions(regions, width, height):
    mask = np.zeros((height, width), bool)
    for x1, y1, x2, y2 in regions:
        mask[y1:y2, x1:x2] = True
    return mask


def iter_predictions(anonymizer, dataset, split):
    records = deque()

    def iter_sources():
        for record, image_bytes in dataset.read(split):
            records.append(record)
            yield BytesSource(image_bytes, record.name)

    for prediction in anonymizer.detect_faces(iter_sources()):
        yield records.popleft(), prediction


def measure_coverage(anonymizer, dataset, split, thresholds, paddings):
    """Print a row for each threshold and padding, from one detection pass."""
    face_rows = defaultdict(list)
    hidden_background_counts = defaultdict(int)
    background_count = image_count = 0
    for record, prediction in iter_predictions(anonymizer, dataset, split):
        image_size = prediction.width, prediction.height
        gt_regions = compute_regions(record.faces.boxes[~record.faces.ignore], 0, *image_size)
        all_gt_regions = compute_regions(record.faces.boxes, 0, *image_size)
        background = ~rasterize_regions(all_gt_regions, *image_size)
        background_count += np.count_nonzero(background)
        image_count += 1
        for threshold, padding in product(thresholds, paddings):
            boxes, _ = select_boxes(
                prediction, threshold, anonymizer.predictor.description.threshold
            )
            regions = compute_regions(boxes, padding, *image_size)
            hidden = rasterize_regions(regions, *image_size)
            hidden_background_counts[threshold, padding] += np.count_nonzero(hidden & background)
            fractions = [hidden[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in gt_regions]
            sizes = compute_long_edges(gt_regions)
            face_rows[threshold, padding] += zip(sizes, fractions, strict=True)

    print(f"{anonymizer.predictor.description.name} on {split}, {image_count:,} images")
    for (threshold, padding), rows in face_rows.items():
        sizes, fractions = np.array(rows).T
        cells = []
        for name, (min_size, max_size) in SIZE_RANGES.items():
            is_covered = fractions[(sizes >= min_size) & (sizes < max_size)] >= MIN_COVERED_FRACTION
            cells.append(f"{name} {is_covered.sum() / max(len(is_covered), 1):.1%}")
            cells[-1] += f" of {len(is_covered):,}"
        background_fraction = hidden_background_counts[threshold, padding] / background_count
        print(
            f"threshold {threshold:<5g} padding {padding:<5g} {'; '.join(cells)}; "
            f"other pixels {background_fraction:.1%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model", help="default: the bundled model")
    parser.add_argument("--thresholds", type=float, nargs="+")
    parser.add_argument("--paddings", type=float, nargs="+", default=[DEFAULT_PADDING])
    parser.add_argument("--scales", type=float, nargs="+")
    options = parser.parse_args()
    overrides = {"threshold": min(options.thresholds)} if options.thresholds else {}
    if options.scales:
        overrides["scales"] = options.scales
    anonymizer = Anonymizer(load(options.model, **overrides))
    thresholds = options.thresholds or [anonymizer.predictor.config.threshold]
    dataset = ShardSet(options.shards)
    measure_coverage(anonymizer, dataset, options.split, thresholds, options.paddings)


if __name__ == "__main__":
    main()
