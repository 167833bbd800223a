"""Compare training throughput on one GPU with Ultralytics and with the bare network.

    python benchmarks/gpu.py SHARDS [--models anyface_n ...] [--cores 8] [--modes default tuned]

Each runner is a real training process, pinned to `--cores` cores. "default" is each tool's own
defaults. "tuned" has a larger batch, an image cache and compilation on both sides. "bare" is our
compiled network's forward and backward pass on a constant batch. All runners warm up at once, and
are then timed in turn while the others are paused, so the GPU must hold all of them.
"""

import argparse
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import lightning
import numpy as np
import psutil
import torch
from timing import format_median_range
from ultralytics_peer import train_ultralytics, write_yolo_dataset

from anyface_pl import build_experiment, load
from anyface_pl.evaluation.scoring import SetScorer
from anyface_pl.launch.train import run_training
from anyface_pl.shards.shard_set import ShardSet

IMAGE_SIZE = 640
DEFAULT_BATCH_SIZE = 16
TUNED_BATCH_SIZES = {"anyface_n": 64}
PEER_MODELS = {"anyface_n": "yolov8n-pose.yaml", "anyface_m": "yolov8m-pose.yaml"}
TUNED_OVERRIDES = ["compile=cuda_graphs", "data.cache=16GB", "data.augment_on_device=true"]
# A paused loader fills its queue. These steps drain it before a timed window.
UNTIMED_STEP_COUNT = 40


def serve_timing_requests(connection, batch_size, step_count):
    """Yield once per training step, and answer each request with a window's images per second."""
    yield from range(UNTIMED_STEP_COUNT)
    connection.send(None)
    while connection.recv():
        yield from range(UNTIMED_STEP_COUNT)
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        yield from range(step_count)
        torch.cuda.synchronize()
        connection.send(step_count * batch_size / (time.perf_counter() - start_time))


class StepTimer(lightning.Callback):
    """Advances this process's `serve_timing_requests` generator."""

    steps = None

    def on_train_batch_end(self, *_):
        next(StepTimer.steps)


def make_overrides(options, model, mode, batch_size):
    dataset = [f"data.root={options.shards.parent}", f"data={options.shards.name}"]
    shape = [f"data.batch_size={batch_size}", f"data.image_size={IMAGE_SIZE}"]
    return [f"model={model}", *dataset, *shape, *(TUNED_OVERRIDES if mode == "tuned" else [])]


def train_anyface(options, model, mode, batch_size, steps, directory):
    StepTimer.steps = steps
    overrides = make_overrides(options, model, mode, batch_size)
    overrides += ["trainer.max_steps=1000000", "trainer.val_check_interval=1000000"]
    overrides += ["trainer.enable_progress_bar=false", "checkpoint_every.minutes=1000"]
    overrides += ["+callbacks.timer._target_=__mp_main__.StepTimer", f"run_dir={directory}"]
    run_training([*overrides, *options.overrides])


def train_bare_network(options, model, mode, batch_size, steps, directory):
    module, _ = build_experiment(make_overrides(options, model, "default", batch_size))
    network = module.network.cuda()
    images = torch.randint(256, (batch_size, IMAGE_SIZE, IMAGE_SIZE, 3), device="cuda").byte()
    forward = torch.compile(network.forward_raw, dynamic=False, mode="reduce-overhead")
    for _ in steps:
        with torch.autocast("cuda", torch.bfloat16):
            total = forward(images)[0].sum()
        total.backward()
        network.zero_grad()


def train_peer(options, model, mode, batch_size, steps, directory):
    tuning = {"compile": True, "cache": "ram", "deterministic": False} if mode == "tuned" else {}
    train_ultralytics(
        PEER_MODELS[model],
        options.peer_dataset,
        on_step=lambda _: next(steps),
        project=directory,
        imgsz=IMAGE_SIZE,
        batch=batch_size,
        **tuning,
    )


RUNNERS = {"anyface": train_anyface, "Ultralytics": train_peer, "bare": train_bare_network}


def start_runner(options, model, mode, runner_name, connection):
    """Run one training process, until the parent kills it."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    batch_size = TUNED_BATCH_SIZES.get(model, 32) if mode == "tuned" else DEFAULT_BATCH_SIZE
    steps = serve_timing_requests(connection, batch_size, options.steps)
    directory = options.directory / f"{model}-{mode}-{runner_name}"
    RUNNERS[runner_name](options, model, mode, batch_size, steps, directory)


def list_runners(options):
    for model in options.models:
        for mode in options.modes:
            yield model, mode, "anyface"
            if model in PEER_MODELS:
                yield model, mode, "Ultralytics"
            if mode == "tuned":
                yield model, mode, "bare"


def measure_training(options):
    """Return the images per second of each (model, mode, runner name) in each round."""
    context, connections, processes = multiprocessing.get_context("spawn"), {}, []
    try:
        for key in list_runners(options):
            connections[key], child_connection = context.Pipe()
            processes.append(
                context.Process(target=start_runner, args=(options, *key, child_connection))
            )
            processes[-1].start()
            child_connection.close()
        for key in list(connections):
            try:
                connections[key].recv()
                print("Warmed up:", *key, flush=True)
            except EOFError:
                print("Failed:", *key, flush=True)
                del connections[key]
        if options.pause:
            input("Press Enter to start the timed windows.\n")
        rates = {key: [] for key in connections}
        for _ in range(options.rounds):
            for key, connection in connections.items():
                connection.send(True)
                rates[key].append(connection.recv())
                print(*key, round(rates[key][-1]), flush=True)
        return {key: np.array(values) for key, values in rates.items()}
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def measure_validation(dataset):
    """Return the bundled model's images per second on the dev split, after a warm-up."""
    model, rates = load(device="cuda"), []
    for _ in range(3):
        scorer, start_time = SetScorer(dataset, "dev", model.description), time.perf_counter()
        scorer.run(model, dataset.read("dev"))
        scorer.compute()
        rates.append(dataset.get_split("dev").image_count / (time.perf_counter() - start_time))
    return rates[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", type=lambda text: Path(text).resolve())
    parser.add_argument("--models", nargs="+", default=["anyface_n"])
    parser.add_argument("--modes", nargs="+", default=["default", "tuned"])
    parser.add_argument("--cores", type=int, default=8)
    parser.add_argument("--steps", type=int, default=60, help="in each timed window")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pause", action="store_true", help="wait for Enter after the warm-up")
    options, overrides = parser.parse_known_args()
    options.overrides = overrides
    if not torch.cuda.is_available():
        print("No GPU was found, so nothing is measured.")
        return
    dataset = ShardSet(options.shards)
    with TemporaryDirectory() as directory:
        options.directory = Path(directory)
        options.peer_dataset = write_yolo_dataset(dataset, options.directory)
        rates = measure_training(options)
    print(f"\nImages/s on {torch.cuda.get_device_name()} with {options.cores} cores:")
    for (model, mode, runner_name), values in rates.items():
        ratio = format_median_range(rates.get((model, mode, "anyface"), np.nan) / values)
        comparison = "" if runner_name == "anyface" else f"; anyface / {runner_name} = {ratio}"
        print(f"{model} {mode} {runner_name}: {format_median_range(values, 0)}{comparison}")
    print(f"Validation: {format_median_range(measure_validation(dataset), 0)}")
    if failed_runners := set(list_runners(options)) - rates.keys():
        sys.exit(f"These runners failed: {sorted(failed_runners)}")


if __name__ == "__main__":
    main()
