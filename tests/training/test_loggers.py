from types import SimpleNamespace

import numpy as np
import pytest
import wandb

from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.run_directory import RunDirectory, RunState
from anyface_pl.training.loggers.csv_logger import ResumableCsvLogger
from anyface_pl.training.loggers.wandb_logger import ResilientWandbLogger, make_box_overlay
from tests.launch.run_assertions import read_logged_values, read_wandb_sessions


def test_csv_log_handles_truncated_line_and_new_columns(tmp_path):
    logger = ResumableCsvLogger(tmp_path / "log.csv")
    for step in (1, 2, 3):
        logger.log_metrics({"a": step}, step)
    with logger.path.open("a") as file:
        file.write("1")
    resumed_logger = ResumableCsvLogger(logger.path, resume_step=2)
    resumed_logger.log_metrics({"a": 30, "b": 7}, 3)
    resumed_logger.log_metrics({"c": 1}, 2)
    assert read_logged_values(tmp_path, "a") == [(1, 1), (2, 2), (3, 30)]
    assert read_logged_values(tmp_path, "b") == [(3, 7)]


def test_box_overlay_is_in_pixels():
    overlay = make_box_overlay(Faces.from_arrays([[1, 2, 5, 7]], scores=0.5, domain="animal"))
    wandb.Image(np.zeros((8, 8, 3), np.uint8), boxes=overlay)  # validates the format
    (box,) = overlay["predictions"]["box_data"]
    assert box["position"] == {"minX": 1, "minY": 2, "maxX": 5, "maxY": 7}
    assert overlay["predictions"]["class_labels"][box["class_id"]] == "animal"


@pytest.fixture
def make_online_logger(tmp_path, monkeypatch):
    """Makes an online logger whose server raises `error`. No test opens a connection."""

    def make_logger(error):
        init_arguments, init_offline = [], wandb.init

        def init_wandb(**arguments):
            init_arguments.append(arguments)
            if arguments["mode"] == "online":
                raise error
            return init_offline(**arguments)

        monkeypatch.setattr(wandb, "init", init_wandb)
        monkeypatch.setenv("WANDB_MODE", "online")
        logger = ResilientWandbLogger(mode="online", finish_timeout=7)
        run = SimpleNamespace(
            job=JobSpec({}, {}, {}, [], None),
            state=RunState(),
            directory=RunDirectory(tmp_path),
            distributed=SimpleNamespace(is_rank_zero=True),
        )
        logger.bind_run(run)
        return logger, init_arguments

    return make_logger


def test_unreachable_server_falls_back_to_resumable_offline_run(make_online_logger, tmp_path):
    logger, init_arguments = make_online_logger(wandb.errors.CommError("timed out"))
    logger.log_metrics({"loss": 2.0}, 1)
    logger.finish_run(0)
    (session,) = read_wandb_sessions(tmp_path)
    assert [row["loss"] for row in session["rows"]] == [2.0] and session["id"] == logger.version
    assert [(call["mode"], call["resume"]) for call in init_arguments] == [
        ("online", "allow"),
        ("offline", "allow"),
    ]
    assert init_arguments[0]["settings"].finish_timeout == 7


def test_missing_login_is_reported(make_online_logger):
    logger, _ = make_online_logger(wandb.errors.UsageError("no API key"))
    with pytest.raises(UserError, match="wandb login"):
        logger.log_metrics({"loss": 2.0}, 1)
    logger.finish_run(1)
