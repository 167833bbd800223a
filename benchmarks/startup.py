"""Time `anyface --help`, the launch of a run and the start of a sweep, beside their imports.

python benchmarks/startup.py SHARDS
"""

import argparse
import csv
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from timing import format_median_range, run_command, time_runners

ANYFACE_COMMAND = [sys.executable, "-m", "anyface_pl"]
BATCH_SIZE = 16
SWEEPS = {
    "values": ["optim.lr=range(0.001,0.0105,0.001)", "seed=range(20)"],
    "groups": [
        "model=anyface_n,anyface_s,anyface_m,van_fcos,anyface_swift",
        "optim=adamw,sgd,muon,adam_steps",
        "augment=mosaic,none,scrfd,face_crops,van_fcos",
        "loss=quality,anyface",
    ],
}


def time_until(command, is_ready):
    """Return the wall-clock and CPU seconds from the launch of `command` until `is_ready()`."""
    start_time = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        while not is_ready():
            assert process.poll() is None, f"{command} ended early"
            time.sleep(0.01)
        return time.perf_counter() - start_time, sum(process.cpu_times()[:2])
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def time_imports():
    with TemporaryDirectory() as directory:
        marker_path = Path(directory, "imported")
        script = "import torch, lightning, sys, time; open(sys.argv[1], 'w'); time.sleep(60)"
        return time_until([sys.executable, "-c", script, marker_path], marker_path.exists)[0]


def make_train_command(dataset_path, run_directory):
    command = [*ANYFACE_COMMAND, "train", f"data.root={dataset_path.parent}"]
    return [*command, f"data={dataset_path.name}", f"run_dir={run_directory}"]


def time_first_step(dataset_path, logger):
    """Return the seconds until the first step is logged, and the duration of that step."""
    with TemporaryDirectory() as directory:
        log_path = Path(directory, "run/log.csv")
        command = make_train_command(dataset_path, log_path.parent)
        command += [f"logger={logger}", f"data.batch_size={BATCH_SIZE}"]
        command += ["trainer.enable_progress_bar=false"]
        seconds, _ = time_until(
            command, lambda: log_path.exists() and log_path.read_text().count("\n") > 1
        )
        row = next(csv.DictReader(log_path.read_text().splitlines()))
        return seconds, BATCH_SIZE / float(row["speed/images_per_second"])


def time_sweep_start(dataset_path, overrides):
    """Return the CPU seconds until the first job of a sweep has written its run.json."""
    with TemporaryDirectory() as directory:
        command = [*make_train_command(dataset_path, directory), "-m", *overrides]
        return time_until(command, lambda: any(Path(directory).glob("*/run.json")))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    dataset_path = options.shards.resolve()

    runners = {
        "help": lambda: run_command(*ANYFACE_COMMAND, "--help"),
        "torch": lambda: run_command(sys.executable, "-c", "import torch"),
    }
    seconds = time_runners(runners, options.repeats)
    print(
        f"anyface --help {format_median_range(seconds['help'])} s, "
        f"import torch {format_median_range(seconds['torch'])} s; "
        f"ratio {format_median_range(seconds['help'] / seconds['torch'])}"
    )
    for logger in ("offline", "csv"):
        trials = [
            (time_imports(), *time_first_step(dataset_path, logger))
            for _ in range(options.repeats + 1)
        ]
        import_seconds, total_seconds, step_seconds = np.transpose(trials[1:])
        launch_seconds = total_seconds - step_seconds
        print(
            f"Launch to the start of the first step, logger={logger}: "
            f"{format_median_range(launch_seconds)} s, importing torch and lightning "
            f"{format_median_range(import_seconds)} s; "
            f"{format_median_range(launch_seconds / import_seconds)} times as long, and "
            f"{format_median_range(total_seconds / import_seconds)} to the step's end"
        )
    for name, overrides in SWEEPS.items():
        cpu_seconds = time_sweep_start(dataset_path, overrides)
        print(f"A sweep of 200 jobs over {name} starts its first after {cpu_seconds:.1f} CPU s")


if __name__ == "__main__":
    main()
