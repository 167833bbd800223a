"""Compare the VAN-FCOS and YOLOv3 training steps with those of an earlier commit, on one thread.

    python benchmarks/families.py [--against COMMIT] [--profile]

Each commit runs its own copy of this script in a separate process, on the same synthetic batch.
The default is the commit of the first release.
"""

import argparse
import os
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from timing import format_median_range, time_runners

PROJECT_DIRECTORY = Path(__file__).resolve().parents[1]
BATCH_SIZE, FACE_SIZE, MASK_STRIDE = 8, 40, 8


class Workload(NamedTuple):
    backbone: str
    neck: str
    head: str
    loss: str
    image_size: int
    faces_per_image: int


WORKLOADS = {
    "van_fcos": Workload("van_realloc", "fpn", "fcos_quad", "fcos", 256, 10),
    "yolov3_landmarks": Workload("efficientnet_b0", "yolov3", "yolov3", "yolov3", 192, 1),
}


def make_training_step(workload):
    """Return a function that runs one optimizer step. Only the timed process imports torch."""
    import torch
    import yaml

    from anyface_pl.core.faces import Faces
    from anyface_pl.core.label_schema import LabelSchema
    from anyface_pl.core.landmark_schemes import FIVE
    from anyface_pl.core.malloc_tuning import disable_malloc_trimming
    from anyface_pl.losses.detection import DetectionLoss
    from anyface_pl.losses.targets import Targets
    from anyface_pl.losses.training_step import compute_detection_loss
    from anyface_pl.models.builder import build_module, make_module_config
    from anyface_pl.models.detector import Detector
    from anyface_pl.training.private_apis import get_default_precision

    disable_malloc_trimming()
    configs = {}
    for group in ("backbone", "neck", "head", "loss"):
        config_path = PROJECT_DIRECTORY / "conf" / group / f"{getattr(workload, group)}.yaml"
        configs[group] = yaml.safe_load(config_path.read_text())
    loss_config = configs.pop("loss")
    if "anchors" in configs["head"]:
        configs["head"]["anchors"] = [[8 * 1.4**index] * 2 for index in range(9)]
    labels, image_size = LabelSchema(scheme=FIVE), workload.image_size
    network = build_module(make_module_config(Detector, **configs), labels=labels)
    loss = DetectionLoss(
        network.head, score=loss_config.get("score", "bce"), box=loss_config["box"]
    )

    corner_shape = (BATCH_SIZE, workload.faces_per_image, 2)
    faces = [
        Faces.from_arrays(
            np.hstack([corners, corners + FACE_SIZE]),
            domain="human",
            landmarks=corners[:, None].repeat(5, axis=1) + FACE_SIZE / 2,
        )
        for corners in np.random.default_rng(0).uniform(0, image_size - FACE_SIZE, corner_shape)
    ]
    background = np.ones((BATCH_SIZE, image_size // MASK_STRIDE, image_size // MASK_STRIDE), bool)
    targets = Targets.collate(faces, background, MASK_STRIDE, labels)
    images = torch.randint(256, (BATCH_SIZE, image_size, image_size, 3), dtype=torch.uint8)
    optimizer = torch.optim.Adam(network.parameters(), foreach=True)

    def run_step():
        with torch.autocast("cpu", enabled=get_default_precision("cpu") == "bf16-mixed"):
            total_loss = compute_detection_loss(network, loss, images, targets).total
        total_loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def measure_step_seconds(checkout_directory, family):
    process = subprocess.run(
        [sys.executable, "benchmarks/families.py", "--only", family],
        cwd=checkout_directory,
        env=os.environ | {"PYTHONPATH": str(checkout_directory / "src"), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return float(process.stdout)


def print_profile(workload):
    import torch

    run_step = make_training_step(workload)
    run_step()
    with torch.profiler.profile(record_shapes=True) as profiler:
        run_step()
    for group_by_shape in (False, True):
        print(profiler.key_averages(group_by_shape).table("self_cpu_time_total", row_limit=8))


def compare_with_commit(commit, repeat_count):
    archive = subprocess.check_output(
        ["git", "archive", commit, "src", "conf", "benchmarks"], cwd=PROJECT_DIRECTORY
    )
    with TemporaryDirectory() as baseline_directory, tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(baseline_directory, filter="data")
        checkout_directories = (PROJECT_DIRECTORY, Path(baseline_directory))
        for family in WORKLOADS:
            durations = [
                [measure_step_seconds(directory, family) for directory in checkout_directories]
                for _ in range(repeat_count)
            ]
            current_seconds, baseline_seconds = np.transpose(durations)
            print(
                f"{family} step, images/s: "
                f"now {format_median_range(BATCH_SIZE / current_seconds, 1)}, "
                f"{commit} {format_median_range(BATCH_SIZE / baseline_seconds, 1)}; "
                f"ratio {format_median_range(baseline_seconds / current_seconds)}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", default="b86c05b")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="list the slowest operations")
    parser.add_argument("--only", choices=WORKLOADS, help="print one family's seconds per step")
    arguments = parser.parse_args()
    if arguments.only:
        runners = {"step": make_training_step(WORKLOADS[arguments.only])}
        print(np.median(time_runners(runners, 4)["step"]))
    elif arguments.profile:
        for workload in WORKLOADS.values():
            print_profile(workload)
    else:
        compare_with_commit(arguments.against, arguments.repeats)


if __name__ == "__main__":
    main()
