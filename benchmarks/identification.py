"""Measure open-set identification on LFW: who is named, and how many strangers get a name.

    python benchmarks/identification.py LFW [--embedder MODEL] [--gate GATE] [--cartoons SHARDS]

LFW is the dataset's directory. Only the people of --people are used, so calibrate the embedder on
the others (peopleDevTrain.txt). Each random gallery enrolls 100 people with two photos each through
`Identifier.enrol`. The probes are up to four other photos of each, and one photo of everyone else.
A probe whose face is missed or rejected by the gate counts as not named. The second gallery type,
with its strangers, is of one sex and age group, as estimated by the detector's analyser.
"""

import argparse
from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from anyface_pl import UserError, load
from anyface_pl.core.identity_names import NOT_REAL_NAME, RESERVED_NAMES
from anyface_pl.identity.gallery import Gallery
from anyface_pl.identity.identifier import Identifier
from anyface_pl.shards.shard_set import ShardSet

PERSON_COUNT, ENROLLED_PHOTO_COUNT, MAX_PROBE_COUNT, CARTOON_COUNT = 100, 2, 4, 500
IMAGE_CENTER = 125


class Benchmark:
    """Detects and embeds each probe once, and matches it against each gallery."""

    def __init__(self, identifier):
        self.identifier = identifier
        self.detect_subject = cache(self.detect_subject)
        self.embed_subject = cache(self.embed_subject)

    def detect_subject(self, path):
        """Return the face at the center of the photo, which LFW's label refers to, or no face."""
        faces = self.identifier.detector.predict(path)
        is_central = (faces.boxes[:, :2] < IMAGE_CENTER) & (faces.boxes[:, 2:] > IMAGE_CENTER)
        return faces[is_central.all(axis=1)][:1]

    def embed_subject(self, path):
        return self.identifier.embed_faces(self.detect_subject(path))

    def identify_subject(self, path):
        faces = self.identifier.match_faces(*self.embed_subject(path))
        return next((name for name in faces.attributes["name"] if name not in RESERVED_NAMES), None)

    def is_in_group(self, path, gender, ages):
        face = self.detect_subject(path)
        return len(face) and face.gender[0] == gender and ages[0] <= face.age[0] < ages[1]

    def measure_gallery(self, photos, gallery_path, seed):
        self.identifier.gallery = Gallery(gallery_path)
        candidates = [name for name, paths in photos.items() if len(paths) > ENROLLED_PHOTO_COUNT]
        counts, enrolled_names = Counter(), []
        for name in np.random.default_rng(seed).permutation(candidates).tolist():
            if len(enrolled_names) < PERSON_COUNT:
                counts["attempts"] += 1
                with suppress(UserError):  # For example, a photo with two faces of similar size.
                    self.identifier.enrol(name, *photos[name][:ENROLLED_PHOTO_COUNT])
                    enrolled_names.append(name)
        counts["people"] = len(enrolled_names)
        for name in enrolled_names:
            for path in photos[name][ENROLLED_PHOTO_COUNT:][:MAX_PROBE_COUNT]:
                match = self.identify_subject(path)
                counts.update(probes=1, correct=match == name, wrong=match not in (name, None))
        for name in photos.keys() - enrolled_names:
            counts.update(strangers=1, accepted=self.identify_subject(photos[name][0]) is not None)
        return counts

    def measure_cartoons(self, location):
        dataset, names = ShardSet(location), []
        for sample in islice(dataset.read(dataset.reported_split), CARTOON_COUNT):
            names += self.identifier.identify(sample.image_bytes).attributes["name"].tolist()
        print(
            f"Cartoons: {len(names)} faces found, {names.count(NOT_REAL_NAME)} rejected by the "
            f"gate, {sum(name not in RESERVED_NAMES for name in names)} named"
        )


def read_photos(lfw_directory, people_filename):
    lines = (lfw_directory / people_filename).read_text().splitlines()[1:]
    names = [line.split()[0] for line in lines]
    image_directory = next(lfw_directory.glob(f"**/{names[0]}")).parent
    return {name: sorted((image_directory / name).glob("*.jpg")) for name in names}


def print_counts(title, counts, gallery_count):
    print(
        f"{title}, {gallery_count} galleries of {counts['people'] / gallery_count:.0f} people "
        f"({counts['attempts'] - counts['people']} enrollments rejected): "
        f"{counts['correct'] / counts['probes']:.1%} of {counts['probes']} other photos named "
        f"correctly and {counts['wrong']} wrongly; "
        f"{counts['accepted'] / counts['strangers']:.2%} of {counts['strangers']} strangers named",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("--people", default="peopleDevTest.txt")
    parser.add_argument("--cartoons", help="a prepared dataset to run the gate on")
    parser.add_argument("--embedder")
    parser.add_argument("--model")
    parser.add_argument("--gate")
    parser.add_argument("--size", type=int)
    parser.add_argument("--galleries", type=int, default=3)
    parser.add_argument("--gender", default="male")
    parser.add_argument("--ages", type=float, nargs=2, default=(40, 65))
    arguments = parser.parse_args()
    photos = read_photos(arguments.lfw_directory, arguments.people)
    with TemporaryDirectory() as directory:
        identifier = Identifier(
            Path(directory, "empty.sqlite"),
            model=load(arguments.model, size=arguments.size),
            gate=arguments.gate,
            embedder=arguments.embedder,
        )
        benchmark = Benchmark(identifier)
        group_photos = {
            name: paths
            for name, paths in photos.items()
            if benchmark.is_in_group(paths[0], arguments.gender, arguments.ages)
        }
        group_title = "{}, aged {:g} to {:g}".format(arguments.gender, *arguments.ages)
        for title, population in (("everyone", photos), (group_title, group_photos)):
            counts = Counter()
            for seed in range(arguments.galleries):
                gallery_path = Path(directory, f"{title} {seed}.sqlite")
                counts += benchmark.measure_gallery(population, gallery_path, seed)
            print_counts(title.capitalize(), counts, arguments.galleries)
        if arguments.cartoons:
            benchmark.measure_cartoons(arguments.cartoons)


if __name__ == "__main__":
    main()
