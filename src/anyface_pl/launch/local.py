"""Runs a job on this machine: in this process, or in one subprocess for each device.

Lightning would start further ranks by repeating the command line, and with it a whole sweep. Here
each rank is `python -m anyface_pl.launch.local`, which reads one job from its standard input.
"""

import json
import logging
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import asdict

from anyface_pl.core.console_logging import configure_console_logging
from anyface_pl.core.errors import UserError
from anyface_pl.launch.failures import is_raised_in_user_code
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.run_directory import RunDirectory
from anyface_pl.training.signals import STOP_SIGNALS, Interrupted, SignalHandler

# Not __name__, which is "__main__" in a rank.
logger = logging.getLogger("anyface_pl.launch.local")

# The timeout for the remaining ranks to exit after one rank has failed.
_EXIT_TIMEOUT_SECONDS = 20
_POLL_INTERVAL_SECONDS = 0.1


def run_job(job: JobSpec) -> None:
    """Train and evaluate `job`, or resume it.

    Raises:
        Interrupted: A signal stopped the job, after a checkpoint was saved.
    """
    with SignalHandler.install() as signals:
        # Importing torch takes seconds, during which a SLURM job must already handle signals.
        from anyface_pl.launch.components import TrainingComponents
        from anyface_pl.launch.runner import TrainingRunner, print_results
        from anyface_pl.training.distributed import count_launched_processes, get_world_size

        trainer_config = job.config["trainer"]
        world_size = get_world_size(trainer_config)
        try:
            if world_size == 1 or trainer_config["num_nodes"] > 1 or count_launched_processes() > 1:
                TrainingRunner(job, signals).run()
            elif TrainingComponents(job).is_run_complete():
                print_results(job, was_complete=True)
            else:
                _run_ranks(job, world_size, signals)
        except OSError as error:
            # The command prints only the message of an OSError, which suffices for ENOSPC.
            if is_raised_in_user_code(error, job):
                logger.exception("The job failed in user code.")
            raise


def _run_ranks(job: JobSpec, world_size: int, signals: SignalHandler) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        free_port = probe_socket.getsockname()[1]
    thread_count = max(1, (os.process_cpu_count() or 1) // world_size)
    environment = {
        "OMP_NUM_THREADS": str(thread_count),
        **os.environ,
        "MASTER_PORT": str(free_port),
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
    }
    signals.defer_signals = True
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for rank in map(str, range(world_size)):
            process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                env=environment | {"RANK": rank, "LOCAL_RANK": rank},
                start_new_session=True,  # A rank then receives SIGINT once, from this process.
            )
            processes.append(process)
            assert process.stdin is not None
            process.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
            process.stdin.flush()
        _wait_for_ranks(processes, signals)
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    signals.raise_if_signaled()

    exit_statuses = [process.returncode for process in processes]
    if any(exit_statuses):
        message = RunDirectory.from_job(job).read_error()
        stop_signals = [status - 128 for status in exit_statuses if status - 128 in STOP_SIGNALS]
        if stop_signals and not message:
            raise Interrupted(stop_signals[0])
        raise UserError(
            message or f"The ranks exited with {exit_statuses}; see their output above."
        )


def _wait_for_ranks(processes: list[subprocess.Popen[bytes]], signals: SignalHandler) -> None:
    """Forward a stop signal, and wait until all ranks exit or the timeout after a failure ends."""
    is_signal_forwarded, deadline = False, math.inf
    while time.monotonic() < deadline:
        exit_statuses = [process.poll() for process in processes]
        if None not in exit_statuses:
            return
        if signals.received_signal and not is_signal_forwarded:
            is_signal_forwarded = True
            for process in processes:
                process.send_signal(signals.received_signal)
        if any(exit_statuses):
            deadline = min(deadline, time.monotonic() + _EXIT_TIMEOUT_SECONDS)
        time.sleep(_POLL_INTERVAL_SECONDS)


def _exit_when_parent_exits() -> None:
    """Kill this rank and its loader workers when the parent's end of stdin closes."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os.killpg(0, signal.SIGKILL)


def _run_rank() -> None:
    configure_console_logging()
    job = JobSpec(**json.loads(sys.stdin.buffer.readline()))
    threading.Thread(target=_exit_when_parent_exits, daemon=True).start()
    try:
        run_job(job)
    except Interrupted as interruption:
        sys.exit(interruption.exit_status)
    except (UserError, OSError) as error:
        # The parent prints the message in error.txt.
        is_reported = RunDirectory.from_job(job).read_error() or os.environ["RANK"] != "0"
        sys.exit(1 if is_reported else f"error: {error}")


if __name__ == "__main__":
    _run_rank()
