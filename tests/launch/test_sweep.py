"""Local sweeps, and what they log to W&B."""

import json
import math
from pathlib import Path

import pytest
from hydra._internal.hydra import Hydra

from anyface_pl.launch import sweep
from anyface_pl.launch.config_composer import ConfigComposer, compose_job
from anyface_pl.runs.log_keys import STEP_KEY
from tests.launch.run_assertions import (
    read_logged_values,
    read_metrics,
    read_run_state,
    read_wandb_sessions,
)


def test_sweep_continues_after_failure_and_repeats_only_that_job(run_train, anyface, monkeypatch):
    job_returns, multirun = [], Hydra.multirun
    monkeypatch.setattr(Hydra, "multirun", lambda *args: job_returns.extend(multirun(*args)[0]))
    arguments = ("optim.lr=1e30,0.01", "-m", "run_dir=rates", "trainer.max_steps=2")
    arguments += ("logger=offline",)
    assert "1 of 2 jobs did not finish" in run_train(*arguments, status=1)
    (finished_run,), (failed_run,) = (
        Path("rates").glob(f"*optim.lr={lr}*") for lr in ("0.01", "1e+30")
    )
    assert math.isnan(job_returns[0].return_value)
    assert job_returns[1].return_value == read_run_state(finished_run).selection is not None

    (finished_session,), (failed_session,) = (
        read_wandb_sessions(finished_run),
        read_wandb_sessions(failed_run),
    )
    assert (finished_session["exit"], failed_session["exit"]) == (0, 1)
    assert finished_session["id"] != failed_session["id"]
    assert finished_session["group"] == failed_session["group"] == "rates"
    assert finished_session["config"]["swept"] == {"optim_lr": "0.01"}
    logged_values = {key: value for row in finished_session["rows"] for key, value in row.items()}
    expected_keys = {"loss/box", "loss/age", "weight/age", "lr", "dev/demo/ap50", "dev/flat/ap50"}
    assert (
        expected_keys | {"speed/images_per_second", "speed/data_wait_seconds"}
        <= logged_values.keys()
    )
    assert logged_values["demo/ap50"] == read_metrics(finished_run)["demo/ap50"]
    last_loss = read_logged_values(finished_run, "loss/total")[-1][1]
    assert math.isclose(logged_values["loss/total"], last_loss, rel_tol=1e-5)
    assert not finished_session["artifacts"] and not list(finished_run.glob("wandb/*/files/media"))

    run_train(*arguments, status=1)
    assert len(read_run_state(finished_run).starts) == len(read_wandb_sessions(finished_run)) == 1

    status, report = anyface("report", "rates")
    assert status == 0 and "1 failed" in report and "not finite" in report
    assert anyface("dashboard", "rates", "--out", "layout.json")[0] == 0
    layout = json.loads(Path("layout.json").read_text())["section"]
    sections = layout["panelBankConfig"]["sections"]
    panels = [panel for section in sections for panel in section["panels"]]
    plotted_keys = {key for panel in panels for key in panel["config"].get("metrics", [])}
    assert (
        {"loss/box", "weight/age", "demo/ap50", "dev/selection"}
        <= plotted_keys
        <= logged_values.keys()
    )
    assert "swept.value.optim_lr" in json.dumps(panels)
    assert "rates" in json.dumps(layout["runSets"][0]["filters"])


@pytest.fixture
def launched_jobs(monkeypatch):
    """Collects the jobs of a local sweep instead of training them."""
    jobs = []

    def collect_job(job):
        jobs.append(job)
        return sweep.JobResult(Path(job.config["run_dir"]), "finished")

    monkeypatch.setattr(sweep, "run_local_job", collect_job)
    return jobs


def test_datasets_and_mixtures_can_be_swept(anyface, launched_jobs):
    for override in ("data=flat,flat:3,2024", "data.mix=demo:2+flat:1,flat"):
        status, output = anyface("train", "-m", override)
        assert status == 0, output
    mixes = [job.settings["data.mix"] for job in launched_jobs]
    assert mixes == ["flat", "flat:3", "2024", "demo:2+flat:1", "flat"]


def test_large_sweep_composes_once_per_group_choice(anyface, launched_jobs, monkeypatch):
    compositions, compose = [], ConfigComposer.compose
    monkeypatch.setattr(
        ConfigComposer, "compose", lambda *args: compositions.append(args) or compose(*args)
    )
    arguments = ("data=a", "model=anyface_n,van_fcos", "optim.lr=0.1,0.2", "seed=range(10)")
    assert anyface("train", "-m", *arguments)[0] == 0
    assert len(compositions) == 3
    assert len({job.config["run_dir"] for job in launched_jobs}) == 40
    expected = compose_job(["data=a", "model=van_fcos", "optim.lr=0.2", "seed=8"])
    assert launched_jobs[-2].settings == expected.settings
    assert launched_jobs[-2].config["datamodule"] == expected.config["datamodule"]


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("optim.lr=0.1,0.2,0.3,nan", "optim.lr=nan is invalid"),
        ("optim.lr=interval(0,1)", "needs search=optuna"),
        ("patience=range(1,1000000000)", "more than 100,000 jobs"),
    ],
)
def test_invalid_sweep_starts_no_job(anyface, launched_jobs, override, expected_message):
    status, output = anyface("train", "-m", "data=a", override, "seed=range(10)")
    assert status == 1 and expected_message in output and not launched_jobs


def test_resumed_run_is_one_wandb_run_with_images_on_request(run_train, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "SIGTERM@3")
    for variable in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(variable, str(Path("wandb-home").resolve()))
    arguments = ("run_dir=run", "logger=offline", "logger.pictures=true", "logger.checkpoints=true")
    run_train(*arguments, status=143)
    run_train(*arguments)
    first_session, second_session = read_wandb_sessions("run")
    assert first_session["id"] == second_session["id"]
    assert (first_session["exit"], second_session["exit"]) == (143, 0)
    steps = [
        row[STEP_KEY]
        for row in first_session["rows"] + second_session["rows"]
        if "loss/total" in row
    ]
    assert steps == list(range(1, 9))
    assert second_session["artifacts"] == ["best.ckpt"]
    media_paths = list(Path("run").glob("wandb/offline-*/files/media/**/*.*"))
    assert any(path.suffix == ".png" for path in media_paths)
    assert any(path.name.endswith(".boxes2D.json") for path in media_paths)


def test_signal_that_also_terminates_wandb_loses_no_row(run_train, monkeypatch):
    monkeypatch.setenv("INJECTED_FAULT", "terminate_with_wandb@3")
    run_train("run_dir=run", "logger=offline", status=143)
    session, state = read_wandb_sessions("run")[-1], read_run_state("run")
    assert (state.step, session["id"], session["exit"]) == (3, state.wandb_id, 143)
    assert [row[STEP_KEY] for row in session["rows"]] == [1, 2, 3]


def test_url_credentials_are_not_logged_to_wandb(run_train):
    urls = "'https://me:hunter2@a/b','https://me:hunter2@a/c'"
    run_train("-m", f"+note={urls}", "run_dir=run", "logger=offline", "trainer.fast_dev_run=true")
    paths = list(Path("run").glob("*/wandb/offline-*/*.wandb"))
    assert len(paths) == 2
    for path in paths:
        assert b"https://a/" in path.read_bytes() and b"hunter2" not in path.read_bytes()
