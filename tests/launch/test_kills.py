import multiprocessing
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from anyface_pl.launch.train import run_training
from tests.launch.run_assertions import assert_same_training, read_run_state

pytestmark = pytest.mark.slow


def start_training_process(arguments, fault=""):
    """Forks from a server process that has preloaded the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["anyface_pl.launch.runner", "anyface_pl.training.modules.detection", "wandb"]
    )
    script = "import os; os.environ['INJECTED_FAULT'] = fault; run_training(arguments)"
    namespace = {"fault": fault, "run_training": run_training, "arguments": arguments}
    process = context.Process(target=exec, args=(script, namespace))
    process.start()
    return process


def wait_until_step(process, step):
    while process.is_alive() and step:
        if (state := read_run_state("run")) and state.step >= step:
            return
        time.sleep(0.02)


def test_run_resumes_after_twenty_kills(run_train, base_overrides):
    overrides = [
        "trainer.max_steps=120",
        "trainer.val_check_interval=7",
        "checkpoint_every.steps=1",
    ]
    run_train(*overrides, "run_dir=reference")
    arguments = [*base_overrides, *overrides, "run_dir=run", "logger=offline"]
    rng, kill_count = random.Random(0), 0
    for index in range(20):
        process = start_training_process(arguments)
        # Every fourth kill occurs during startup, and the last one during the test stage.
        target_step = 0 if index % 4 == 0 else 120 if index == 19 else 5 * index
        wait_until_step(process, target_step)
        time.sleep(rng.uniform(0, 0.1 if target_step else 1.0))
        process.kill()
        process.join()
        kill_count += process.exitcode == -signal.SIGKILL
    assert kill_count == 20
    run_train(*overrides, "run_dir=run")
    assert_same_training("run", "reference")
    assert not list(Path("run").glob(".*partial*"))


@pytest.fixture
def disk_directory(fault, tmp_path):
    """A directory, which for `fill_disk` is the mount point of a small file system."""
    directory = tmp_path / "disk"
    directory.mkdir()
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", directory]
    if fault == "fill_disk" and subprocess.run(mount_command).returncode:
        pytest.skip("a file system cannot be mounted here")
    yield directory
    if directory.is_mount():
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.mark.parametrize("fault", ["exceed_quota", "fill_disk"])
def test_full_disk_stops_run_and_preserves_checkpoint(
    run_train, base_overrides, fault, disk_directory
):
    run_directory = disk_directory / "run"
    run_train("run_dir=reference")
    arguments = [*base_overrides, f"run_dir={run_directory}", "logger=offline"]
    process = start_training_process(arguments, f"{fault}@6")
    process.join()
    assert process.exitcode == 1
    state = read_run_state(run_directory)
    assert (state.status, state.step) == ("failed", 4)
    (disk_directory / "filler").unlink(missing_ok=True)
    run_train(f"run_dir={run_directory}")
    assert_same_training(run_directory, "reference")
