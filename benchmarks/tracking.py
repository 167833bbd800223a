"""Count identity switches, and time tracking, on clips composited from real faces.

    python benchmarks/tracking.py FACES [--clips 8] [--save DIR]

FACES is a directory of portraits with a centered face, such as LFW's. In each clip, two pairs of
people cross, one in front of the other, and each person also disappears for 5 frames. A detection
belongs to the person whose visible face it overlaps.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image
from timing import format_median_range, time_runners

from anyface_pl import load
from anyface_pl.core.boxes import compute_pairwise_iou
from anyface_pl.inference.batch_prediction import OutputOptions, predict_files
from anyface_pl.inference.file_discovery import find_files
from anyface_pl.inference.writers.video_writer import VideoWriter

WIDTH, HEIGHT, FRAME_COUNT, PERSON_COUNT = 640, 360, 60, 4
OCCLUSION_FRAMES = 5
MIN_VISIBLE_FRACTION = 0.6


def load_head(path, size):
    """Return a portrait's central square at `size`, and an elliptical mask around its face."""
    image = Image.open(path).convert("RGB")
    x_margin, y_margin = image.width // 5, image.height // 5
    head = image.crop((x_margin, y_margin, image.width - x_margin, image.height - y_margin))
    mask = np.zeros((size, size), np.uint8)
    cv2.ellipse(mask, (size // 2,) * 2, (int(size * 0.4), size // 2), 0, 0, 360, 1, -1)
    return np.array(head.resize((size, size))), mask.astype(bool)


def write_clip(path, portrait_paths, rng):
    """Write a clip, and return each frame's (people, 4) face boxes and visible fractions."""
    heads = [load_head(portrait, int(rng.integers(80, 100))) for portrait in portrait_paths]
    progress = np.linspace(0, 1, FRAME_COUNT)[:, None]
    paths = []
    for person in range(PERSON_COUNT):
        x_range = np.array([rng.uniform(10, 150), rng.uniform(390, 530)])[:: (-1) ** person]
        y_range = 40 + 170 * (person // 2) + rng.uniform(-25, 25, 2)
        start, end = np.column_stack([x_range, y_range])
        sway = 6 * np.sin(progress * rng.uniform(4, 12, 2) + rng.uniform(0, 6, 2))
        paths.append((start + (end - start) * progress + sway).round().astype(int))
    occlusion_starts = rng.integers(5, FRAME_COUNT - 10, PERSON_COUNT)

    labels = []
    with VideoWriter(path, WIDTH, HEIGHT) as writer:
        for frame in range(FRAME_COUNT):
            image = np.full((HEIGHT, WIDTH, 3), 130, np.uint8)
            owners = np.full((HEIGHT, WIDTH), -1)
            boxes = []
            for person, (head, mask) in enumerate(heads):
                (x, y), size = paths[person][frame], len(head)
                boxes.append(np.array([0.18, 0.1, 0.82, 0.92]) * size + (x, y, x, y))
                if not 0 <= frame - occlusion_starts[person] < OCCLUSION_FRAMES:
                    image[y : y + size, x : x + size][mask] = head[mask]
                    owners[y : y + size, x : x + size][mask] = person
            visible = [(owners == i).sum() / mask.sum() for i, (_, mask) in enumerate(heads)]
            labels.append((np.array(boxes), np.array(visible)))
            writer.write(image, frame / 25)
    return labels


def collect_track_ids(predictor, path, labels):
    """Return the track ids that each person's detections were given, in frame order."""
    track_ids = defaultdict(list)
    for faces, (boxes, visible) in zip(predictor.predict(path, track=True), labels, strict=True):
        ious = compute_pairwise_iou(boxes, faces.boxes)
        for person in np.flatnonzero(visible >= MIN_VISIBLE_FRACTION):
            if ious[person].max(initial=0) >= 0.5:
                track_ids[person].append(faces.track_id[ious[person].argmax()])
    return list(track_ids.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("faces", type=Path)
    parser.add_argument("--clips", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--save", type=Path, help="keep the clips in this directory")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    portraits, predictor = sorted(options.faces.rglob("*.jpg")), load()
    with TemporaryDirectory() as scratch_directory:
        directory = options.save or Path(scratch_directory)
        directory.mkdir(exist_ok=True)
        id_sequences, merged_count = [], 0
        for clip in range(options.clips):
            path = directory / f"{clip}.mp4"
            labels = write_clip(path, rng.choice(portraits, PERSON_COUNT, replace=False), rng)
            sequences = collect_track_ids(predictor, path, labels)
            merged_count += sum(map(len, map(set, sequences))) - len(set().union(*sequences))
            id_sequences += sequences
        switch_count = sum(np.count_nonzero(np.diff(ids)) for ids in id_sequences)
        print(
            f"{sum(len(set(ids)) == 1 for ids in id_sequences)} of {len(id_sequences)} people keep "
            f"one id; {switch_count} switches in {sum(map(len, id_sequences)):,} detections; "
            f"{merged_count} ids are shared"
        )

        def make_runner(track):
            files, output_directory = find_files([path]), Path(scratch_directory, "outputs")
            output_options = OutputOptions(track=track)
            return lambda: predict_files(predictor, files, output_directory, output_options)

        if options.repeats:
            runners = {track: make_runner(track) for track in (False, True)}
            seconds = time_runners(runners, options.repeats, clock=time.process_time)
            ratios = seconds[True] / seconds[False]
            print("CPU time with --track over without:", format_median_range(ratios, 3))


if __name__ == "__main__":
    main()
