"""Compare our MTCNN with facenet-pytorch's, with its weights at full resolution: boxes and speed.

    OMP_NUM_THREADS=1 python benchmarks/mtcnn.py IMAGE_DIRECTORY [--images 40] [--repeats 3]

IMAGE_DIRECTORY contains JPEG files, like WIDER_val/images. Both detectors get decoded arrays.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import cv2
import facenet_pytorch
import numpy as np
import torch
from timing import format_median_range, time_runners

from anyface_pl import load
from anyface_pl.core.boxes import compute_pairwise_iou
from anyface_pl.core.image_io import decode_image


def compare_boxes(predictor, peer, images):
    face_count, box_errors = 0, []
    for image in images:
        faces, peer_boxes = predictor.predict(image), peer.detect(image)[0]
        face_count += len(faces)
        for peer_box in [] if peer_boxes is None else peer_boxes.astype(float):
            # Our boxes are clipped to the image.
            clipped_box = peer_box.clip(0, np.tile(image.shape[1::-1], 2))
            overlapping = faces.boxes[compute_pairwise_iou(clipped_box[None], faces.boxes)[0] > 0]
            box_errors.append(np.abs(overlapping - clipped_box).max(axis=1).min(initial=np.inf))
    print(
        f"{len(images)} images. Faces: {face_count} ours, {len(box_errors)} facenet-pytorch's, of "
        f"which {np.less(box_errors, 0.01).sum()} match within 0.01 px. "
        f"Largest error: {max(box_errors):.4f} px."
    )


def compare_speed(predictor, peer, images, repeat_count):
    total_seconds = {"ours": 0, "facenet-pytorch": 0}
    for image in images:
        runners = {
            "ours": partial(predictor.predict, image),
            "facenet-pytorch": partial(peer.detect, image, landmarks=True),
        }
        for name, durations in time_runners(runners, repeat_count).items():
            total_seconds[name] += durations
    for name, durations in total_seconds.items():
        print(f"{name}: {format_median_range(1000 * durations / len(images), 0)} ms per image")
    speedups = total_seconds["facenet-pytorch"] / total_seconds["ours"]
    print(f"Ours is {format_median_range(speedups)} times as fast.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("--images", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    cv2.setNumThreads(torch.get_num_threads())
    paths = sorted(arguments.image_directory.rglob("*.jpg"))
    paths = paths[:: max(len(paths) // arguments.images, 1)][: arguments.images]
    images = [decode_image(path.read_bytes(), path) for path in paths]
    predictor = load(Path(facenet_pytorch.__file__).parent / "data", resize="full", device="cpu")
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # facenet-pytorch needs it.
    peer = facenet_pytorch.MTCNN(keep_all=True)
    compare_boxes(predictor, peer, images)
    compare_speed(predictor, peer, images, arguments.repeats)


if __name__ == "__main__":
    main()
