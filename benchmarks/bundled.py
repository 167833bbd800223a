"""Time the bundled model against YuNet and SCRFD, from pixels to faces on one thread.

    python benchmarks/bundled.py PHOTOS [PEER.onnx ...] [--images 200] [--float32]

Each image is decoded beforehand, and enters every network with a long edge of 640, padded to a
multiple of 32. The bundled model predicts boxes, landmarks, domain, age, gender and emotion. A peer
predicts boxes and landmarks, in float32 as published, with minimal pre- and postprocessing.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["OMP_NUM_THREADS"] = "1"

import cv2
import numpy as np
from timing import format_median_range, time_runners

from anyface_pl import load
from anyface_pl.core.image_io import decode_image
from anyface_pl.inference.backends.baselines import load_baseline
from anyface_pl.inference.model_paths import BUNDLED_DETECTOR_STEM

INPUT_SIZE, STRIDE = 640, 32


def detect_with_peer(detector, image):
    scale = INPUT_SIZE / max(image.shape[:2])
    resized = cv2.resize(image, None, fx=scale, fy=scale)
    bottom, right = (-length % STRIDE for length in resized.shape[:2])
    padded = cv2.copyMakeBorder(resized, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
    outputs = detector.detect(padded, detector.threshold)
    boxes = outputs["boxes"] / scale
    xywh_boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    keep_indices = cv2.dnn.NMSBoxes(xywh_boxes, outputs["scores"], 0, detector.nms_iou)
    return boxes[np.array(keep_indices, int)]


def count_faces(detect, images):
    return sum(len(detect(image)) for image in images)


def print_timings(title, detectors, images, repeat_count):
    """Print each detector's CPU time, and its ratio to the first detector's."""
    runners = {name: partial(count_faces, detect, images) for name, detect in detectors.items()}
    seconds = time_runners(runners, repeat_count, clock=time.process_time)
    reference_name = next(iter(detectors))
    print(f"{title}, {len(images)} images")
    for name, times in seconds.items():
        print(
            f"  {name:22} {format_median_range(1000 * times / len(images), 1)} ms, "
            f"{runners[name]() / len(images):.1f} faces per image; time relative to "
            f"{reference_name} {format_median_range(times / seconds[reference_name], 2)}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("peers", type=Path, nargs="*", help="the first one is the reference")
    parser.add_argument("--model", default=BUNDLED_DETECTOR_STEM.with_suffix(".onnx"))
    parser.add_argument("--float32", action="store_true", help="also export and time float32")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cv2.setNumThreads(0)
    paths = sorted(options.photos.rglob("*.jpg"))
    paths = paths[:: max(len(paths) // options.images, 1)][: options.images]
    images = [decode_image(path.read_bytes(), path) for path in paths]
    detectors = {
        path.stem: partial(detect_with_peer, load_baseline(path, "cpu")) for path in options.peers
    }
    detectors["anyface"] = load(options.model, device="cpu", size=INPUT_SIZE).predict
    if options.float32:
        from anyface_pl.export.runner import export_checkpoint

        with TemporaryDirectory() as scratch_directory:
            float_path = Path(scratch_directory, "float32.onnx")
            export_checkpoint(BUNDLED_DETECTOR_STEM.with_suffix(".ckpt"), float_path)
            detectors["anyface, float32"] = load(float_path, device="cpu", size=INPUT_SIZE).predict
    print_timings("Evenly spaced", detectors, images, options.repeats)
    images.sort(key=lambda image: -len(detectors["anyface"](image)))
    print_timings(
        "The most crowded 5%", detectors, images[: len(images) // 20 + 1], options.repeats
    )


if __name__ == "__main__":
    main()
