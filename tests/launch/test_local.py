"""Several ranks on this machine. Each split is one shard, and flat's dev split is one image."""

import shutil
from pathlib import Path

import pytest

from anyface_pl.datasets.synthetic import prepare_demo
from anyface_pl.launch.train import run_training
from tests.launch.run_assertions import assert_same_training, read_metrics, read_run_state


@pytest.fixture(scope="module")
def reference_run(base_overrides, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_run")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Path(__file__).parents[2])
        run_training([*base_overrides, "trainer.devices=2", f"run_dir={directory}"])
    return directory


@pytest.mark.parametrize(
    ("worker_count", "fault", "exit_status"),
    [pytest.param(0, "interrupt_parent", 130, marks=pytest.mark.slow), (2, "SIGTERM", 143)],
)
def test_two_rank_sweep_resumes_bitwise_identically(
    run_train, reference_run, monkeypatch, worker_count, fault, exit_status
):
    monkeypatch.setenv("INJECTED_FAULT", f"{fault}@5")
    arguments = ("-m", "trainer.devices=2", f"data.workers={worker_count}", "run_dir=sweep")
    run_train(*arguments, status=exit_status)
    (run_directory,) = Path("sweep").glob("*/")
    state = read_run_state(run_directory)
    assert (state.status, state.step) == ("interrupted", 5)
    run_train(*arguments)
    starts = read_run_state(run_directory).starts
    assert [(start["step"], start["ranks"]) for start in starts] == [(0, 2), (5, 2)]
    assert_same_training(run_directory, reference_run)


@pytest.mark.slow
def test_failure_of_one_rank_ends_run_with_its_message(run_train, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "raise_error@2")
    assert "an injected crash" in run_train("run_dir=run", "trainer.devices=2", status=1)
    assert read_run_state("run").status == "failed"


@pytest.mark.slow
def test_metrics_are_equal_on_one_two_and_three_ranks(run_train, data_root):
    shutil.copytree(data_root / "flat", "shards/flat")
    prepare_demo(Path("shards/demo"), image_count=200)
    overrides = ("data.root=shards", "trainer.max_steps=300", "trainer.val_check_interval=300")
    overrides += ("data.batch_size=8", "optim.lr=0.01", "augment=none")
    run_train(*overrides, "run_dir=1")
    expected = {
        key: value for key, value in read_metrics("1").items() if key.startswith(("demo/", "flat/"))
    }
    assert 0.05 < expected["demo/ap50"] < 1
    # Batch shapes change a box by rounding, which can change uint8 pixels of the analyser's crop.
    expected_age_mae = expected.pop("demo/age_mae")
    for world_size in "23":
        shutil.copytree("1", world_size)
        Path(world_size, "metrics.json").unlink()
        run_train(*overrides, f"run_dir={world_size}", f"trainer.devices={world_size}")
        actual = read_metrics(world_size)
        assert read_run_state(world_size).starts[-1]["ranks"] == int(world_size)
        assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-4)
        assert actual["demo/age_mae"] == pytest.approx(expected_age_mae, abs=0.01)
        assert [actual["protocol"][name]["images"] for name in ("demo", "flat")] == [25, 2]
