"""Compare the loss and a complete training step with those of Ultralytics, on one thread.

    python benchmarks/training.py WIDER_SHARDS [--parts loss step] [--batch-size 16]

Ultralytics gets the same training images, boxes and landmarks, converted to its format.
"""

import argparse
import ctypes
import itertools
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from timing import format_median_range, get_peak_memory_mb, time_runners
from ultralytics_peer import DATASET_CONFIG, convert_to_yolo_labels, write_yolo_dataset

from anyface_pl import build_experiment
from anyface_pl.augment.canvas import MASK_STRIDE
from anyface_pl.core.faces import Faces
from anyface_pl.losses.targets import Targets
from anyface_pl.shards.sampler import StepContext

IMAGE_SIZE = 640
CROWD_FACE_COUNT = 1000


def iter_peer_batches(dataset, directory, batch_size):
    # Imported after ultralytics_peer, which sets offline mode.
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    write_yolo_dataset(dataset, directory)
    config = get_cfg(overrides={"task": "pose", "imgsz": IMAGE_SIZE})
    peer_dataset = build_yolo_dataset(config, str(directory / "images"), batch_size, DATASET_CONFIG)
    indices = itertools.cycle(np.random.default_rng(0).permutation(len(peer_dataset)).tolist())
    while True:
        yield peer_dataset.collate_fn([peer_dataset[next(indices)] for _ in range(batch_size)])


def build_peer_model():
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import PoseModel

    model = PoseModel("yolov8n-pose.yaml", nc=1, data_kpt_shape=(5, 3), verbose=False)
    model.args = get_cfg(overrides={"task": "pose"})
    return model.train()


def print_throughput(title, durations, batch_size):
    rates = ", ".join(
        f"{name} {format_median_range(batch_size / seconds, 1)}"
        for name, seconds in durations.items()
    )
    speedups = durations["Ultralytics"] / durations["ours"]
    print(f"{title}, images/s: {rates}; ratio {format_median_range(speedups)}", flush=True)


def generate_crowd(rng):
    corners = rng.uniform(0, IMAGE_SIZE - 40, (CROWD_FACE_COUNT, 2))
    sizes = rng.uniform(6, 40, (CROWD_FACE_COUNT, 1))
    landmarks = corners[:, None] + sizes[:, None] * rng.random((CROWD_FACE_COUNT, 5, 2))
    boxes = np.hstack([corners, corners + sizes])
    return Faces.from_arrays(boxes, domain="human", landmarks=landmarks)


def measure_added_memory_mb(runner):
    ctypes.CDLL(None).malloc_trim(0)
    initial_memory_mb = get_peak_memory_mb(reset=True)
    runner()
    return get_peak_memory_mb() - initial_memory_mb


@torch.no_grad()
def compare_loss(module, batches, peer_batches, batch_size):
    rng, mask_size = np.random.default_rng(0), IMAGE_SIZE // MASK_STRIDE
    crowds = [generate_crowd(rng) for _ in range(batch_size)]
    background = np.ones((batch_size, mask_size, mask_size), bool)
    targets = Targets.collate(crowds, background, MASK_STRIDE, module.metadata.labels)
    boxes, landmarks = convert_to_yolo_labels(Faces.concatenate(crowds), (IMAGE_SIZE, IMAGE_SIZE))
    peer_labels = {
        "batch_idx": targets.image_indices.float(),
        "cls": torch.zeros(len(boxes), 1),
        "bboxes": torch.from_numpy(boxes).float(),
        "keypoints": torch.from_numpy(landmarks),
    }
    images, peer_model = next(batches).images, build_peer_model()
    raw, feature_maps = module.network.forward_raw(images)
    peer_outputs = peer_model(images.permute(0, 3, 1, 2) / 255)
    peer_loss = peer_model.init_criterion()
    runners = {
        "ours": lambda: module.loss(module.network.head, raw, feature_maps, targets),
        "Ultralytics": lambda: peer_loss(peer_outputs, peer_labels),
    }
    title = f"Assignment and loss, {CROWD_FACE_COUNT:,} synthetic faces per image"
    print_throughput(title, time_runners(runners, 2), batch_size)
    memory_mb, peer_memory_mb = map(measure_added_memory_mb, runners.values())
    print(
        f"  Added memory: ours {memory_mb:.0f} MB, Ultralytics {peer_memory_mb:.0f} MB; "
        f"fraction {memory_mb / peer_memory_mb:.3f}"
    )


def make_step_runner(model, compute_loss):
    optimizer = torch.optim.AdamW(model.parameters())

    def run_step():
        compute_loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def compare_step(module, batches, peer_batches, batch_size):
    peer_model, overhead_seconds = build_peer_model(), []

    def compute_loss():
        """Run the loss's backward pass separately from the network's, to time it."""
        start_time = time.perf_counter()
        batch = next(batches)
        loading_seconds = time.perf_counter() - start_time
        raw, feature_maps = module.network.forward_raw(batch.images)
        detached_raw, start_time = raw.detach().requires_grad_(), time.perf_counter()
        module.loss(module.network.head, detached_raw, feature_maps, batch.targets).total.backward()
        overhead_seconds.append(loading_seconds + time.perf_counter() - start_time)
        return (raw * detached_raw.grad).sum()

    def compute_peer_loss():
        batch = next(peer_batches)
        return peer_model.loss(batch | {"img": batch["img"] / 255})[0].sum()

    runners = {
        "ours": make_step_runner(module, compute_loss),
        "Ultralytics": make_step_runner(peer_model, compute_peer_loss),
    }
    durations = time_runners(runners, 3)
    print_throughput(f"Training step at {IMAGE_SIZE}, float32", durations, batch_size)
    overhead_percentages = 100 * np.array(overhead_seconds[1:]) / durations["ours"]
    print(f"  Data, assignment and loss: {format_median_range(overhead_percentages, 1)}% of ours")


def main():
    comparisons = {"loss": compare_loss, "step": compare_step}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", type=Path)
    parser.add_argument("--parts", nargs="+", choices=comparisons, default=list(comparisons))
    parser.add_argument("--batch-size", type=int, default=16)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    dataset_directory, batch_size = arguments.shards.resolve(), arguments.batch_size
    module, datamodule = build_experiment(
        [
            "model=anyface_n",
            f"data.root={dataset_directory.parent}",
            f"data.mix={dataset_directory.name}",
            f"data.image_size={IMAGE_SIZE}",
            f"data.batch_size={batch_size}",
            "augment.framing.close_ups=0",  # Every sample is then a mosaic, as in Ultralytics.
        ]
    )
    batches = (datamodule.build_batch(StepContext(index, 10**9)) for index in itertools.count())
    with TemporaryDirectory() as peer_directory:
        dataset = datamodule.datasets[dataset_directory.name]
        peer_batches = iter_peer_batches(dataset, Path(peer_directory), batch_size)
        for name in arguments.parts:
            comparisons[name](module, batches, peer_batches, batch_size)


if __name__ == "__main__":
    main()
