"""Compare a loader worker's CPU time per mosaic sample at 640 pixels with Ultralytics'.

    python benchmarks/stream.py WIDER_SHARDS [--images 1000] [--repeats 5]

Both loaders get the same images, boxes and landmarks, and run in one real worker process, so the
time includes the transfer to the training process. Both decode about one image per sample.
"""

import argparse
import itertools
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from timing import format_median_range, time_runners
from torch.utils.data import DataLoader
from ultralytics_peer import DATASET_CONFIG, write_yolo_dataset

from anyface_pl import build_experiment
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.shard_set import ShardSet
from anyface_pl.shards.writer import DatasetEntry, write_dataset
from anyface_pl.training.dataloader import TrainDataLoader

BATCH_SIZE, IMAGE_SIZE, BATCHES_PER_REPEAT = 16, 640, 16
CACHE_BUDGET = "6GB"


def iter_peer_batches(directory, *, cache):
    # Imported after ultralytics_peer, which sets offline mode.
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    config = get_cfg(overrides={"task": "pose", "imgsz": IMAGE_SIZE, "cache": cache and "ram"})
    dataset = build_yolo_dataset(config, str(directory / "images"), BATCH_SIZE, DATASET_CONFIG)
    order = itertools.cycle(np.random.default_rng(0).permutation(len(dataset)).tolist())
    yield from DataLoader(
        dataset,
        BATCH_SIZE,
        sampler=order,
        num_workers=1,
        collate_fn=dataset.collate_fn,
        multiprocessing_context="fork",
    )


def iter_batches(root, *, cache, defer_rendering):
    overrides = ["model=anyface_n", f"data.root={root}", "data.mix=subset"]
    overrides += [
        f"data.batch_size={BATCH_SIZE}",
        f"data.cache={CACHE_BUDGET if cache else 'null'}",
    ]
    # Every sample is a mosaic, as in Ultralytics.
    _, datamodule = build_experiment([*overrides, "augment.framing.close_ups=0"])
    pipeline = datamodule.pipeline
    pipeline.defer_rendering = defer_rendering
    if cache:
        # An image is cached once for each resolution that it is decoded at.
        for step_index in range(4 * datamodule.batches_per_epoch):
            batch = pipeline.sample_indices(StepContext(10**6 + step_index, 10**9))
            pipeline.decode_images(pipeline.plan_geometry(pipeline.read_records(batch)))
    yield from TrainDataLoader(datamodule.get_stages(), steps_per_epoch=10**6, worker_count=1)


def get_worker_cpu_seconds():
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def wait_until_workers_idle():
    """Wait for prefetching to end, so that no work is charged to the next loader."""
    for child in psutil.Process().children():
        while child.cpu_percent(0.03) or child.status() == psutil.STATUS_RUNNING:
            pass


def compare_loaders(root, *, cache, repeat_count):
    streams = {
        "Ultralytics": iter_peer_batches(root, cache=cache),
        "rendered in the worker": iter_batches(root, cache=cache, defer_rendering=False),
        "rendered on the device": iter_batches(root, cache=cache, defer_rendering=True),
    }

    def make_runner(batches):
        def consume_batches():
            for _ in range(BATCHES_PER_REPEAT):
                next(batches)
            wait_until_workers_idle()

        return consume_batches

    with ExitStack() as stack:
        for batches in streams.values():
            stack.callback(batches.close)
        runners = {name: make_runner(batches) for name, batches in streams.items()}
        durations = time_runners(runners, repeat_count, clock=get_worker_cpu_seconds)
    print(f"Worker CPU time per sample, {'both' if cache else 'neither'} caching:")
    for name, seconds in durations.items():
        milliseconds = format_median_range(1000 * seconds / (BATCHES_PER_REPEAT * BATCH_SIZE))
        ratio = format_median_range(seconds / durations["Ultralytics"])
        print(f"  {name}: {milliseconds} ms, {ratio} of Ultralytics'", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    dataset = ShardSet(arguments.shards)
    image_count = min(arguments.images + 1, dataset.get_split("train").image_count)
    dev_sample, *samples = dataset.read("train", range(image_count))
    with TemporaryDirectory() as directory:
        root = Path(directory)
        entries = [DatasetEntry("train", *sample) for sample in samples]
        write_dataset(root / "subset", dataset.info, [DatasetEntry("dev", *dev_sample), *entries])
        write_yolo_dataset(ShardSet(root / "subset"), root)
        for cache in (False, True):
            compare_loaders(root, cache=cache, repeat_count=arguments.repeats)


if __name__ == "__main__":
    main()
