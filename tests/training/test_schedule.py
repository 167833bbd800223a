import math

import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_composer import compose_job
from anyface_pl.training.schedule import TrainingSchedule


@pytest.fixture(scope="module")
def trainer_config():
    return compose_job(["data=a"]).config["trainer"]


def test_trainer_config_is_converted_to_steps(trainer_config):
    def build_schedule(**overrides):
        return TrainingSchedule.from_trainer_config(trainer_config | overrides, 40)

    assert build_schedule() == TrainingSchedule(4000, 0, 400, math.inf, 40)
    assert build_schedule(max_steps=25, max_epochs=1) == TrainingSchedule(25, 0, 3, math.inf, 40)
    assert build_schedule(limit_train_batches=5, check_val_every_n_epoch=1).validation_interval == 5
    assert build_schedule(max_epochs=3, accumulate_grad_batches=4).max_steps == 30
    assert build_schedule(max_epochs=3, overfit_batches=2).max_steps == 6
    time_limited_schedule = build_schedule(val_check_interval=0.5, max_time="00:01:00:05")
    assert time_limited_schedule == TrainingSchedule(4000, 0, 20, 3605, 40)
    for invalid_config in ({"max_time": 90}, {"max_epochs": None}):
        with pytest.raises(UserError, match=next(iter(invalid_config))):
            build_schedule(**invalid_config)


def test_epoch_ends_with_complete_optimizer_step(trainer_config):
    config = trainer_config | {"max_epochs": 3, "accumulate_grad_batches": 2}
    arguments = TrainingSchedule.from_trainer_config(config, 5).to_trainer_arguments(config)
    assert (arguments["limit_train_batches"], arguments["max_steps"]) == (6, 8)
    assert arguments["max_epochs"] == 3
