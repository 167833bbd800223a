"""Time prediction in Python and by the command, measure its memory, and compare with Ultralytics.

    python benchmarks/predict.py PHOTOS [--model CHECKPOINT] [--parts timings overhead memory peer]

PHOTOS is a directory of JPEGs, such as WIDER_val/images. The other inputs are generated from them.
"""

import argparse
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cv2
import numpy as np
import psutil
from PIL import Image
from predict_peers import compare_with_ultralytics, count_faces, export_both_formats
from timing import format_median_range, run_command, time_runners

from anyface_pl import load
from anyface_pl.cli import predict
from anyface_pl.inference import video
from anyface_pl.inference.image_sources import FileSource
from anyface_pl.inference.model_paths import BUNDLED_DETECTOR_STEM, resolve_checkpoint_path
from anyface_pl.inference.predictor import Predictor
from anyface_pl.inference.writers.video_writer import VideoWriter

ANYFACE_COMMAND = [sys.executable, "-m", "anyface_pl"]
PARTS = ("timings", "overhead", "memory", "peer")
FRAME_RATE = 30


def write_video(path, photo_paths, frame_count, width, height):
    """Pan across each photo for one second."""
    with VideoWriter(path, width, height) as writer:
        for frame_index in range(frame_count):
            second, offset = divmod(frame_index, FRAME_RATE)
            if offset == 0:
                photo = Image.open(photo_paths[second % len(photo_paths)]).convert("RGB")
                image = np.array(photo.resize((width + FRAME_RATE, height)))
            writer.write(image[:, offset : offset + width].copy(), frame_index / FRAME_RATE)


def link_photos(directory, photo_paths, count):
    directory.mkdir()
    for index in range(count):
        (directory / f"{index:05}.jpg").symlink_to(photo_paths[index * 37 % len(photo_paths)])
    return directory


def generate_inputs(photo_paths, count, predictor, scratch_directory):
    """Return three single images, then a directory and a video, by name."""
    directory = link_photos(scratch_directory / "photos", photo_paths, count)
    crowd_path = Path(max(predictor.predict(directory), key=len).source)
    photo = Image.open(crowd_path)
    photo.resize((128, 96)).save(scratch_directory / "thumbnail.jpg")
    photo.resize((6000, 4000)).save(scratch_directory / "large.jpg", quality=92)
    write_video(scratch_directory / "video.mp4", photo_paths[::37], count, 1280, 720)
    return {
        "thumbnail": scratch_directory / "thumbnail.jpg",
        "24 megapixels": scratch_directory / "large.jpg",
        f"crowd, {len(predictor.predict(crowd_path))} faces": crowd_path,
        f"directory of {count}": directory,
        f"720p video, {count} frames": scratch_directory / "video.mp4",
    }


def measure_timings(model_paths, inputs, repeat_count, output_directory):
    """Cold is a new process. A warm command still loads its model and writes its outputs."""

    def make_cold_command(source, model_path):
        arguments = ["predict", source, "--model", model_path, "--out", output_directory]
        return partial(run_command, *ANYFACE_COMMAND, *arguments)

    script = "import sys, anyface_pl; list(anyface_pl.load(sys.argv[1]).predict(sys.argv[2]))"
    print(f"{'median ms':38}  Python warm  Python cold command warm command cold")
    for runtime, model_path in model_paths.items():
        predictor = load(model_path)
        for name, source in inputs.items():
            runners = [
                partial(count_faces, predictor, source),
                partial(run_command, sys.executable, "-c", script, model_path, source),
                partial(predict.command, [str(source)], str(model_path), output_directory),
                make_cold_command(source, model_path),
            ]
            # Not interleaved, because a new process would evict the warm runners from the cache.
            medians = [np.median(time_runners({name: run}, repeat_count)[name]) for run in runners]
            print(f"{runtime:8}{name:30}" + "".join(f"{1000 * median:13.0f}" for median in medians))
    runners = {
        "anyface": make_cold_command(list(inputs.values())[2], model_paths["ONNX"]),
        "torch": partial(run_command, sys.executable, "-c", "import torch"),
    }
    seconds = time_runners(runners, 5)
    ratios = seconds["anyface"] / seconds["torch"]
    print("Cold ONNX command relative to `import torch`:", format_median_range(ratios))


def measure_overhead(model_paths, inputs, output_directory):
    """Print the fraction of CPU time that is spent in neither the network nor the decoder."""
    durations = []
    cv2.setNumThreads(1)  # Time in OpenCV's own threads would not be counted.

    def instrument_function(function, category):
        def run_timed(*args, **kwargs):
            start_time = time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                durations.append((category, time.thread_time() - start_time))

        return run_timed

    def iter_timed_frames(file, iter_frames=video.iter_frames):
        return iter(partial(instrument_function(next, "decoder"), iter_frames(file), None), None)

    def patch_method(owner, name, category):
        return patch.object(owner, name, instrument_function(getattr(owner, name), category))

    for runtime, model_path in model_paths.items():
        predictor = load(model_path)
        with (
            patch_method(predictor.backend, "predict_candidates", "network"),
            patch_method(FileSource, "read", "decoder"),
            patch_method(video.VideoFrameSource, "read", "decoder"),
            patch_method(Predictor, "_preprocess", "total"),
            patch.object(video, "iter_frames", iter_timed_frames),
            patch("anyface_pl.inference.model_loader.load", return_value=predictor),
        ):
            for name, source in list(inputs.items())[3:]:
                runners = {
                    "Python": partial(count_faces, predictor, source),
                    "command": partial(
                        predict.command, [str(source)], None, output_directory, False
                    ),
                }
                for interface, run in runners.items():
                    durations.clear()
                    time_runners({interface: instrument_function(run, "total")}, 1)
                    total = sum(seconds for category, seconds in durations if category == "total")
                    known = sum(seconds for category, seconds in durations if category != "total")
                    print(
                        f"{runtime:8}{name:30}{interface:8} outside network and decoder: "
                        f"{1 - known / total:.1%}"
                    )
    cv2.setNumThreads(-1)


def measure_memory(model_path, photo_paths, scratch_directory):
    """Print each command's resident memory over time. A small input size keeps the runs short."""
    video_path = scratch_directory / "long.mp4"
    write_video(video_path, photo_paths, 18_000, 320, 180)
    photo_directory = link_photos(scratch_directory / "many", photo_paths, 10_000)
    cases = {
        "10,000 photos": ["predict", photo_directory, "--csv", "--coco"],
        "18,000 frames, tracked and drawn": ["predict", video_path, "--draw", "--track"],
        "18,000 frames, anonymized": ["anonymize", video_path],
    }
    for name, arguments in cases.items():
        arguments += ["--model", model_path, "--size", 128, "--out", scratch_directory / "long"]
        command = [*ANYFACE_COMMAND, *map(str, arguments)]
        samples_mb = []
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                samples_mb.append(process.memory_info().rss / 1e6)
                time.sleep(0.2)
        assert process.returncode == 0
        medians = [f"{statistics.median(chunk):.0f}" for chunk in np.array_split(samples_mb, 5)]
        print(
            f"{name}: {', '.join(medians)} MB in each fifth of the run; peak {max(samples_mb):.0f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", help="a checkpoint; default: the two bundled files")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--images", type=int, default=100, help="in the directory and the video")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    photo_paths = sorted(options.photos.resolve().rglob("*.jpg"))
    with TemporaryDirectory() as directory_name:
        scratch_directory = Path(directory_name)
        output_directory = scratch_directory / "outputs"
        model_paths = {
            "ONNX": BUNDLED_DETECTOR_STEM.with_suffix(".onnx"),
            "PyTorch": BUNDLED_DETECTOR_STEM.with_suffix(".ckpt"),
        }
        if options.model:
            checkpoint_path = resolve_checkpoint_path(options.model)
            model_paths = export_both_formats(checkpoint_path, scratch_directory / "model.onnx")
        if {"timings", "overhead"} & set(options.parts):
            predictor = load(model_paths["ONNX"])
            inputs = generate_inputs(photo_paths, options.images, predictor, scratch_directory)
        if "timings" in options.parts:
            measure_timings(model_paths, inputs, options.repeats, output_directory)
        if "overhead" in options.parts:
            measure_overhead(model_paths, inputs, output_directory)
        if "memory" in options.parts:
            measure_memory(model_paths["ONNX"], photo_paths, scratch_directory)
        if "peer" in options.parts:
            photo_directory = link_photos(scratch_directory / "peer", photo_paths, options.images)
            compare_with_ultralytics(photo_directory, options.repeats, scratch_directory)


if __name__ == "__main__":
    main()
