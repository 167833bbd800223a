"""Timing and memory measurement that all benchmarks share."""

import io
import subprocess
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np


def time_runners(runners, repeat_count, clock=time.perf_counter):
    """Return each runner's durations in seconds, without a first warm-up round.

    The runners are interleaved, so that drift in the machine's speed affects all of them equally.
    """
    durations = {name: [] for name in runners}
    for _ in range(repeat_count + 1):
        for name, runner in runners.items():
            start_time = clock()
            with redirect_stdout(io.StringIO()):
                runner()
            durations[name].append(clock() - start_time)
    return {name: np.array(seconds[1:]) for name, seconds in durations.items()}


def format_median_range(values, digits=2):
    """Return "MEDIAN (MINIMUM to MAXIMUM)"."""
    median, minimum, maximum = np.percentile(values, [50, 0, 100])
    return f"{median:.{digits}f} ({minimum:.{digits}f} to {maximum:.{digits}f})"


def get_peak_memory_mb(*, reset=False):
    """Return this process's peak resident memory since its start or the last `reset`."""
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1000


def run_command(*arguments):
    """Run a command with its output captured, and raise if it fails."""
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True)
