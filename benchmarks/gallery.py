"""Time the identification of one photo with 100 and with 10,000 faces enrolled.

    python benchmarks/gallery.py PHOTO [--embedder MODEL] [--model DETECTOR] [--gate GATE]

The enrolled faces are synthetic: random unit vectors, each with a full-size crop of the photo's
face, which makes a temporary file of about 400 MB.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from timing import format_median_range, run_command, time_runners

from anyface_pl.identity.embedder import STORED_CROP_SIZE
from anyface_pl.identity.identifier import Identifier

FACE_COUNTS = (100, 10_000)
PHOTOS_PER_PERSON = 10


def fill_gallery(identifier, crop, face_count):
    embedder, rng = identifier.embedder, np.random.default_rng(0)
    dimension_count = embedder.embed_crops(crop[None]).shape[1]

    def sample_embeddings(crops):
        vectors = rng.normal(size=(len(crops), dimension_count))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    random_embedder = SimpleNamespace(
        fingerprint=embedder.fingerprint, location=embedder.location, embed=sample_embeddings
    )
    crops = [np.roll(crop, shift, axis=0) for shift in range(PHOTOS_PER_PERSON)]
    for person_index in range(face_count // PHOTOS_PER_PERSON):
        identifier.gallery.add(str(person_index), crops, random_embedder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    for name in ("embedder", "model", "gate"):
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS)
    models = vars(parser.parse_args())
    photo = models.pop("photo")
    command = [sys.executable, "-m", "anyface_pl", "identify", photo]
    command += [f"--{name}={value}" for name, value in models.items()]
    with TemporaryDirectory() as directory:
        python_runners, command_runners = {}, {}
        for face_count in FACE_COUNTS:
            gallery_path = Path(directory, f"{face_count}.sqlite")
            identifier = Identifier(gallery_path, **models)
            crop = identifier.detector.predict(photo).crops(STORED_CROP_SIZE)[0]
            fill_gallery(identifier, crop, face_count)
            python_runners[face_count] = partial(identifier.identify, photo)
            command_runners[face_count] = partial(run_command, *command, "--gallery", gallery_path)
        timings = {
            "Python": time_runners(python_runners, 30),
            "command": time_runners(command_runners, 3),
        }
    for title, seconds in timings.items():
        for face_count in FACE_COUNTS:
            milliseconds = format_median_range(1000 * seconds[face_count], 1)
            print(f"{title}, {face_count:,} faces: {milliseconds} ms")
        ratios = seconds[FACE_COUNTS[1]] / seconds[FACE_COUNTS[0]]
        print(f"{title}, ratio: {format_median_range(ratios)}")


if __name__ == "__main__":
    main()
