"""Jobs on a real one-node SLURM, which listens on loopback."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.launch.fault_injection import MARKER_FILENAME
from tests.launch.run_assertions import assert_same_training, read_run_state, read_wandb_sessions
from tests.launch.test_slurm_config import write_site_file

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm_cluster")]

LOCAL_SLURM_SCRIPT = Path(__file__).parents[2] / ".ci" / "local-slurm"


@pytest.fixture(scope="module")
def slurm_cluster():
    # munge's socket needs a short path.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as directory,
        pytest.MonkeyPatch.context() as patch,
    ):
        # A job saves within a second, but other tests may be using every core.
        patch.setenv("LOCAL_SLURM_KILL_WAIT", "60")
        patch.setenv("SLURM_CONF", f"{directory}/slurm.conf")
        subprocess.run([LOCAL_SLURM_SCRIPT, "start", directory], check=True)
        yield
        subprocess.run([LOCAL_SLURM_SCRIPT, "stop", directory], check=True)


def run_command(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def list_queue(field="%i"):
    return run_command("squeue", "--all", "--array", "--noheader", f"--format={field}")


@pytest.fixture
def stopped_partition():
    """A hidden partition that accepts jobs and never starts them."""
    yield "hidden"
    run_command("scancel", "--partition=hidden")


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("data.mix=flat,missing", "missing"),
        ("trainer.precision=32,31", "31"),
        ("trainer.strategy=auto,fastest", "fastest"),
        ("optim.name=sgd,sdg", "sdg"),
        ("launcher.partition=nowhere", "SLURM rejected"),
    ],
)
def test_nothing_is_queued_if_one_job_is_invalid(run_train, override, expected_message):
    assert expected_message in run_train("-m", "launcher=slurm", override, status=1)
    assert not list_queue()


def test_cancelled_job_ends_wait(run_train):
    cancel_override = "launcher.setup=['scancel $SLURM_JOB_ID','sleep 60']"
    assert "ended early" in run_train("launcher=slurm", cancel_override, "run_dir=run", status=1)


def test_gpu_type_is_requested(run_train, stopped_partition):
    arguments = ("launcher=slurm", f"launcher.partition={stopped_partition}", "launcher.wait=false")
    run_train(*arguments, "launcher.gpu_type=a100", "trainer.devices=2", "run_dir=run")
    (gpu_request,) = list_queue("%b")
    assert gpu_request.endswith("gpu:a100:2")
    assert "SLURM rejected" in run_train(
        *arguments, "launcher.gpu_type=h100", "run_dir=other", status=1
    )


def test_large_sweep_in_hidden_partition_is_split_and_queued_once(
    run_train, stopped_partition, monkeypatch
):
    arguments = ("-m", "seed=range(5)", "launcher=slurm", "launcher.wait=false")
    arguments += (f"launcher.partition={stopped_partition}",)
    run_train(*arguments)
    assert len(list_queue()) == 5 and len(set(list_queue("%F"))) == 2  # MaxArraySize is 4.
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_STATES", "RUNNING")
        assert "Queued" not in run_train(*arguments)
    assert len(list_queue()) == 5


def test_search_submitted_from_inside_job_finishes(base_overrides):
    """The outer job's task count, memory and node list must not propagate to the trials."""
    command = [sys.executable, "-m", "anyface_pl", "train", *base_overrides, "launcher=slurm"]
    command += ["search=optuna", "search.n_trials=2", "optim.lr=interval(1e-4,1e-2)"]
    command += ["run_dir=search", "launcher.mem_gb=2", "trainer.max_steps=5"]
    script = shlex.join(["srun", "--ntasks=1", *command])
    allocation = ["--ntasks=2", "--mem-per-cpu=100", "--output=outer.log"]
    process = subprocess.run(["sbatch", "--wait", *allocation, f"--wrap={script}"])
    output = Path("outer.log").read_text()
    assert process.returncode == 0 and "Best trial" in output, output
    states = [read_run_state(path.parent) for path in Path("search").glob("*/run.json")]
    assert [state.status for state in states] == ["finished", "finished"]
    assert len({state.slurm_job for state in states}) == 2


def test_job_that_reaches_time_limit_requeues_and_resumes(run_train, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "approach_time_limit@3")
    run_train(
        "launcher=slurm", "launcher.timeout_min=10", "launcher.signal_delay_s=180", "run_dir=run"
    )
    assert [start["step"] for start in read_run_state("run").starts] == [0, 3]
    assert "this job is timed-out" in Path("run/slurm.log").read_text()
    monkeypatch.delenv("INJECTED_FAULT")
    run_train("run_dir=reference")
    assert_same_training("run", "reference")


def test_sweep_of_two_task_jobs_resumes_bitwise_identically_after_preemption(
    run_train, monkeypatch
):
    write_site_file("partition: debug\narray_parallelism: 1\ntimeout_min: 30\n")
    experiment_path = Path("mine/experiment/mine.yaml")
    experiment_path.parent.mkdir(parents=True)
    experiment_path.write_text("# @package _global_\noptim:\n  lr: 0.003\n")
    common_arguments = (
        "--config-dir=mine",
        "experiment=mine",
        "trainer.devices=2",
        "data.workers=1",
    )
    sweep_arguments = (
        *common_arguments,
        "-m",
        "seed=0,1",
        "launcher=slurm",
        "run_dir=sweep",
        "logger=offline",
    )
    monkeypatch.setenv("INJECTED_FAULT", "signal_slurm_job@3")

    run_command("scontrol", "update", "partition=debug", "state=down")
    run_train(*sweep_arguments, "launcher.wait=false")
    assert "Queued" not in run_train(*sweep_arguments, "launcher.wait=false")
    assert len(list_queue()) == 2
    original_text = experiment_path.read_text()
    experiment_path.write_text(original_text.replace("0.003", "1.0"))
    assert "optim.lr: 0.003 -> 1.0" in run_train(*sweep_arguments, "launcher.wait=false", status=1)
    run_command("scontrol", "update", "partition=debug", "state=up")
    # A second directory has the original text, so this command only waits.
    Path("original/experiment").mkdir(parents=True)
    Path("original/experiment/mine.yaml").write_text(original_text)
    assert "Queued" not in run_train(*sweep_arguments, "--config-dir=original")

    run_directories = [next(Path("sweep").glob(f"*seed={seed}*")) for seed in (0, 1)]
    for run_directory, exit_status in zip(run_directories, (143, 140), strict=True):
        state = read_run_state(run_directory)
        assert state.status == "finished", (run_directory / "slurm.log").read_text()
        assert [(start["step"], start["ranks"]) for start in state.starts] == [(0, 2), (3, 2)]
        imported_package = Path((run_directory / MARKER_FILENAME).read_text())
        assert Path("sweep/.slurm").resolve() in imported_package.parents
        sessions = read_wandb_sessions(run_directory)
        assert {session["id"] for session in sessions if "id" in session} == {state.wandb_id}
        # The last two sessions may follow that of the W&B process that SIGTERM terminated.
        assert [session.get("exit") for session in sessions[-2:]] == [exit_status, 0]
    assert "DUE TO PREEMPTION" in (run_directories[0] / "slurm.log").read_text()
    assert "Queued" not in run_train(*sweep_arguments, "--config-dir=original")

    monkeypatch.delenv("INJECTED_FAULT")
    run_train(*common_arguments, "--config-dir=original", "run_dir=reference")
    assert_same_training(run_directories[0], "reference")
