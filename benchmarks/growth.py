"""Measure how CPU time and peak memory grow with 10 times the work, on synthetic data.

    python benchmarks/growth.py [--shards SHARDS]

With a prepared dataset, it also reports the peak memory of a loader worker that reads it.
"""

import argparse
import csv
import itertools
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout, suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import simplejpeg
from timing import get_peak_memory_mb

from anyface_pl.augment.pipeline import Augmentation
from anyface_pl.augment.stages import DetectionStages
from anyface_pl.core.faces import Faces
from anyface_pl.shards.label_space import LabelSpace
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.record import Record
from anyface_pl.shards.sampler import StepContext
from anyface_pl.shards.writer import DatasetEntry, write_dataset

BASELINE_SIZES = {"images": 2000, "faces per image": 20, "shards": 20, "datasets": 4}


def generate_entries(image_count, face_count, seed):
    rng = np.random.default_rng(seed)
    for index in range(image_count):
        corners = rng.uniform(0, 50, (face_count, 2))
        faces = Faces.from_arrays(np.hstack([corners, corners + 12]), domain="human")
        image_bytes = simplejpeg.encode_jpeg(rng.integers(256, size=(64, 64, 3), dtype=np.uint8))
        yield DatasetEntry("train", Record(f"{index}.jpg", faces, 64, 64), image_bytes)


def write_mixture(root, image_count, face_count, shard_count, dataset_count):
    """Write the datasets, and return their value of `data.mix`."""
    shard_bytes = image_count * (8000 + 100 * face_count) // shard_count
    for index in range(dataset_count):
        entries = generate_entries(image_count // dataset_count, face_count, seed=index)
        write_dataset(root / str(index), DatasetInfo("noise"), entries, shard_bytes=shard_bytes)
    return "+".join(map(str, range(dataset_count)))


def run_epoch(root, mix):
    mixture = Mixture(str(root), mix, seed=0, batch_size=16)
    stages = DetectionStages(mixture, LabelSpace(mixture), Augmentation(mosaic=1.0), 64)
    step_count = mixture.sampler.steps_per_epoch
    for step_index in range(step_count):
        stages.build_samples(StepContext(step_index, step_count))


def write_runs(root, run_count):
    from anyface_pl.metrics.results import Results
    from anyface_pl.runs.run_directory import RunDirectory, RunState

    start = {"code": "a", "ranks": 1, "accelerator": "cpu", "precision": "32-true"}
    for index in range(run_count):
        directory = RunDirectory(root / str(index))
        settings = {"optim.lr": index // 3, "seed": index % 3}
        overrides = {key: str(value) for key, value in settings.items()}
        directory.write_state(
            RunState(status="finished", settings=settings, overrides=overrides, starts=[start])
        )
        Results({"noise/ap50": index / run_count, "cost/macs": 1e9}).write(directory.metrics_path)


def run_report(root):
    from anyface_pl.cli.main import build_app

    with redirect_stdout(None):
        build_app()(["report", str(root), "--baseline", "optim.lr=0"], standalone_mode=False)
    with (root / "report.csv").open() as table:
        assert len(list(csv.reader(table))) > 1


def prepare_epoch_task(root, sizes):
    return partial(run_epoch, root, write_mixture(root, *sizes.values()))


def prepare_report_task(root, run_count):
    write_runs(root, run_count)
    return partial(run_report, root)


def measure_task(warm_up_task, task):
    """Return the CPU seconds and added megabytes of `task`. `warm_up_task` triggers the imports."""
    warm_up_task()
    initial_memory, start_time = get_peak_memory_mb(reset=True), time.process_time()
    task()
    return time.process_time() - start_time, get_peak_memory_mb() - initial_memory


def measure_in_subprocess(warm_up_task, task):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(measure_task, warm_up_task, task).result()


def print_growth(unit, count, small_result, large_result):
    (small_seconds, small_memory), (large_seconds, large_memory) = small_result, large_result
    print(
        f"{count:,} to {10 * count:,} {unit}: {small_seconds:.1f} to {large_seconds:.1f} s of CPU "
        f"({large_seconds / small_seconds:.1f} times), {small_memory:.1f} to {large_memory:.1f} MB "
        "added"
    )


def print_worker_memory(shards):
    from anyface_pl import build_experiment
    from anyface_pl.training.dataloader import TrainDataLoader

    overrides = ["model=anyface_n", f"data.root={shards.parent}", f"data.mix={shards.name}"]
    _, datamodule = build_experiment([*overrides, "data.batch_size=64"])
    other_children, unique_bytes, resident_bytes = set(psutil.Process().children()), 0, 0
    for _ in TrainDataLoader(datamodule.get_stages(), steps_per_epoch=30, worker_count=1):
        for child in set(psutil.Process().children()) - other_children:
            with suppress(psutil.Error):
                memory = child.memory_full_info()
                unique_bytes = max(unique_bytes, memory.uss)
                resident_bytes = max(resident_bytes, memory.rss)
    print(
        f"A loader worker, mosaics at 640 in batches of 64: {resident_bytes / 1e6:.0f} MB "
        f"resident, of which {unique_bytes / 1e6:.0f} MB are not shared"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", type=Path)
    shards = parser.parse_args().shards
    with TemporaryDirectory() as scratch:
        directories = (Path(scratch, str(index)) for index in itertools.count())
        warm_up_task = prepare_epoch_task(next(directories), BASELINE_SIZES | {"images": 40})
        baseline_task = prepare_epoch_task(next(directories), BASELINE_SIZES)
        baseline = measure_in_subprocess(warm_up_task, baseline_task)
        for unit, count in BASELINE_SIZES.items():
            task = prepare_epoch_task(next(directories), BASELINE_SIZES | {unit: 10 * count})
            result = measure_in_subprocess(warm_up_task, task)
            print_growth(f"{unit} in an epoch", count, baseline, result)
        warm_up_task, *tasks = (prepare_report_task(next(directories), n) for n in (6, 60, 600))
        results = [measure_in_subprocess(warm_up_task, task) for task in tasks]
        print_growth("runs in a report", 60, *results)
    if shards:
        print_worker_memory(shards.resolve())


if __name__ == "__main__":
    main()
