"""Time `anyface prepare` on WIDER FACE, and measure its growth with ten times the images.

    python benchmarks/prepare.py WIDER [--repeats 3] [--images 5000] [--parts race scale]

`race` compares it with reading, hashing and decoding the same images on one core with the same
decoder; imports are not timed. `scale` runs the command on synthetic tables.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import simplejpeg
from timing import format_median_range, time_runners

from anyface_pl.core.image_io import decode_image
from anyface_pl.datasets.prepare import prepare_dataset
from anyface_pl.datasets.recipe_loader import load_recipe

# A child's resource usage includes its parent's peak memory, so the command reports its own.
COMMAND_WITH_PEAK_MEMORY = """
import atexit
from anyface_pl.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


def compare_with_decoding(wider_directory, scratch_directory, repeat_count):
    paths = sorted(wider_directory.glob("WIDER_[tv]*/images/*/*.jpg"))
    cpu_seconds = {}

    def decode_images():
        for path in paths:
            data = path.read_bytes()
            hashlib.sha256(data)
            decode_image(data, path)

    def prepare_wider():
        output_directory = scratch_directory / "wider"
        prepare_dataset(load_recipe("wider"), wider_directory, output_directory, allow_missing=True)

    def record_cpu_time(name, runner):
        start_time = time.process_time()
        runner()
        cpu_seconds[name] = time.process_time() - start_time

    baseline_name = "read, hash and decode"
    runners = {
        baseline_name: lambda: record_cpu_time(baseline_name, decode_images),
        "prepare": lambda: record_cpu_time("prepare", prepare_wider),
    }
    durations = time_runners(runners, repeat_count)
    print(f"{len(paths):,} images, {os.process_cpu_count()} cores")
    for name, seconds in durations.items():
        wall_time = format_median_range(seconds, 1)
        print(f"{name}: {wall_time} s, {cpu_seconds[name]:.1f} s of CPU in the last run")
    speedups = durations[baseline_name] / durations["prepare"]
    print(f"prepare is {format_median_range(speedups)} times as fast")


def write_synthetic_source(directory, image_count, rng):
    directory.mkdir()
    with (directory / "labels.csv").open("w") as table:
        table.write("image,x,y,w,h,age\n")
        for index in range(image_count):
            image = rng.integers(256, size=(64, 64, 3), dtype=np.uint8)
            (directory / f"{index}.jpg").write_bytes(simplejpeg.encode_jpeg(image))
            table.writelines(f"{index}.jpg,{x},8,20,24,{index % 90}\n" for x in (4, 30))


def get_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def measure_scaling(scratch_directory, base_image_count):
    rng = np.random.default_rng(0)
    for image_count in (base_image_count, 10 * base_image_count):
        source = scratch_directory / f"source{image_count}"
        write_synthetic_source(source, image_count, rng)
        command = [sys.executable, "-c", COMMAND_WITH_PEAK_MEMORY, "prepare", "table", source]
        command += ["--out", scratch_directory / str(image_count)]
        start_time, start_cpu_seconds = time.perf_counter(), get_child_cpu_seconds()
        process = subprocess.run(command, check=True, capture_output=True)
        print(
            f"{image_count:,} synthetic images: {time.perf_counter() - start_time:.1f} s, "
            f"{get_child_cpu_seconds() - start_cpu_seconds:.1f} s of CPU, "
            f"peak {int(process.stdout.split()[-1]) / 1024:.0f} MB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("wider", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--parts", nargs="+", choices=("race", "scale"), default=("race", "scale"))
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch_directory:
        if "race" in arguments.parts:
            compare_with_decoding(arguments.wider, Path(scratch_directory), arguments.repeats)
        if "scale" in arguments.parts:
            measure_scaling(Path(scratch_directory), arguments.images)


if __name__ == "__main__":
    main()
