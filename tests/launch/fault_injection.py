"""Signals, crashes and disk errors, injected according to $INJECTED_FAULT: `FAULT@TRIGGER`."""

import multiprocessing
import os
import resource
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from lightning import Callback

import anyface_pl

FAULT_INJECTOR_OVERRIDE = f"+trainer.callbacks=[{{_target_:{__name__}.FaultInjector}}]"
MARKER_FILENAME = "injected_fault"


class FaultInjector(Callback):
    """Injects one fault per run, on the last rank.

    FAULT is a signal name or a function of this module. TRIGGER is a step, `validation` or `test`.
    """

    def on_before_backward(self, trainer, *_):
        self._inject_fault(trainer, str(trainer.global_step + 1))

    def on_validation_batch_start(self, trainer, *_):
        self._inject_fault(trainer, "validation")

    def on_test_batch_start(self, trainer, *_):
        self._inject_fault(trainer, "test")

    def _inject_fault(self, trainer, event):
        fault, _, trigger = os.environ.get("INJECTED_FAULT", "").partition("@")
        run_directory = Path(trainer.default_root_dir)
        marker_path = run_directory / MARKER_FILENAME
        is_last_rank = trainer.global_rank == trainer.world_size - 1
        if trigger != event or not is_last_rank or marker_path.exists():
            return
        marker_path.write_text(anyface_pl.__file__)
        if fault.startswith("SIG"):
            for process in (*multiprocessing.active_children(), multiprocessing.current_process()):
                os.kill(process.pid, signal.Signals[fault])
        else:
            globals()[fault](run_directory)


def raise_error(run_directory):
    raise RuntimeError("an injected crash")


def terminate_with_wandb(run_directory):
    """Sends SIGTERM as SLURM does: to W&B's service process too."""
    (service,) = (child for child in psutil.Process().children() if child.name() == "wandb-core")
    service.terminate()
    while service.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    signal.raise_signal(signal.SIGTERM)


def exceed_quota(run_directory):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def fill_disk(run_directory):
    assert run_directory.parent.is_mount()
    with suppress(OSError), (run_directory.parent / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


@contextmanager
def _wait_for_signal():
    """Blocks on exit until a stop signal has been handled."""
    handler_results = []
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        handler = signal.getsignal(signum)
        signal.signal(signum, lambda *args, handler=handler: handler_results.append(handler(*args)))
    yield
    while not handler_results:
        time.sleep(0.1)


def interrupt_parent(run_directory):
    """Sends SIGINT to the command that started the ranks."""
    with _wait_for_signal():
        os.kill(os.getppid(), signal.SIGINT)


def signal_slurm_job(run_directory):
    """Seed 0 is pre-empted by an urgent job, and seed 1 receives the time limit's SIGUSR2."""
    job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    preempt_command = [
        "sbatch",
        "--partition=urgent",
        "--ntasks=8",
        "--output=/dev/null",
        "--wrap=true",
    ]
    command = (
        preempt_command if "seed=0" in run_directory.name else ["scancel", "--signal=USR2", job_id]
    )
    environment = {name: os.environ[name] for name in ("PATH", "SLURM_CONF")}
    with _wait_for_signal():
        subprocess.run(command, env=environment, check=True)


def approach_time_limit(run_directory):
    """Shortens the job's limit, and blocks until SLURM's timer sends the warning signal.

    A limit that is short from the start could expire during the imports on a slow machine.
    """
    command = ["scontrol", "update", f"JobId={os.environ['SLURM_JOB_ID']}"]
    elapsed_minutes = int(time.time() - psutil.Process().create_time()) // 60
    with _wait_for_signal():
        subprocess.run([*command, f"TimeLimit={elapsed_minutes + 3}"], check=True)
    subprocess.run([*command, "TimeLimit=10"], check=True)  # The requeued job inherits 10.
