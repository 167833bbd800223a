import re
from pathlib import Path

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from anyface_pl.core.errors import UserError
from anyface_pl.launch import slurm, slurm_commands
from anyface_pl.launch.overrides import parse_override
from anyface_pl.launch.search import make_distribution
from anyface_pl.training.modules.base import BaseModule
from tests.launch.run_assertions import read_run_state


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tag(log,interval(1e-4,1e-2))", FloatDistribution(1e-4, 1e-2, log=True)),
        ("interval(0,1)", FloatDistribution(0, 1)),
        ("int(interval(1,4))", IntDistribution(1, 4)),
        ("range(8,33,8)", IntDistribution(8, 32, step=8)),
        ("range(0,3)", IntDistribution(0, 2)),
        ("[1,2],'a b',null", CategoricalDistribution(["[1,2]", "'a b'", "null"])),
    ],
)
def test_sweep_syntax_becomes_distribution(text, expected):
    assert make_distribution(parse_override(f"key={text}")) == expected


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("seed=0", "needs a key to search over"),
        ("augment.flip=interval(0,2)", "augment.flip=2.0 is invalid"),
        ("optim.lr=tag(log,interval(0,1))", "not a valid search range"),
    ],
)
def test_invalid_search_space_is_rejected(run_train, override, expected_message):
    assert expected_message in run_train("search=optuna", override, status=1)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("metric", "sign"), [("demo/ap50", 1), pytest.param("demo/age_mae", -1, marks=pytest.mark.slow)]
)
def test_interrupted_search_prunes_and_names_best_trial(run_train, monkeypatch, metric, sign):
    """Real trials whose dev metric is replaced, so that the best trial is known in advance."""
    trial_values = {0.001: 0.5, 0.002: 0.5 - 0.3 * sign, 0.003: 0.5 + 0.3 * sign, 1e30: 0.5}
    log_metrics = BaseModule.log_validation_metrics

    def log_known_metric(module, metrics):
        log_metrics(module, {metric: trial_values[module.hparams["optimizer"]["lr"]]})

    monkeypatch.setattr(BaseModule, "log_validation_metrics", log_known_metric)
    sampler = "{_target_:tests.launch.samplers.SequentialSampler}"
    arguments = ["search=optuna", "optim.lr=0.001,1e30,0.002,0.003", "search.n_trials=4"]
    arguments += ["~search.sampler", f"+search.sampler={sampler}", "run_dir=search"]
    arguments += ["search.pruner.n_startup_trials=1", f"select={metric}"]
    arguments += [
        "trainer.max_steps=4",
        "trainer.val_check_interval=2",
        "trainer.limit_test_batches=1",
    ]
    monkeypatch.setenv("INJECTED_FAULT", "SIGINT@3")
    run_train(*arguments, status=130)
    monkeypatch.delenv("INJECTED_FAULT")
    output = run_train(*arguments)

    assert "Resuming at step 3 " in output
    assert re.findall(r"Trial \d   (\w+)", output) == ["complete", "fail", "pruned", "complete"]
    best_overrides = output.partition("Overrides:")[2].partition("\n")[0].split()
    assert {"optim.lr=0.003", "data.mix=demo:2+flat:1"} <= set(best_overrides)
    best_state = read_run_state(output.partition("Run:")[2].split()[0])
    assert best_state.overrides["optim.lr"] == "0.003"
    assert best_state.selection == pytest.approx(trial_values[0.003])
    (pruned_run,) = Path("search").glob("*optim.lr=0.002*")
    assert (read_run_state(pruned_run).status, read_run_state(pruned_run).step) == ("pruned", 2)

    assert "Training for" not in run_train(*arguments)
    assert "other values of seed" in run_train(*arguments, "seed=1", status=1)


def test_invalid_slurm_job_fails_one_trial_and_slurm_error_fails_none(run_train, monkeypatch):
    def raise_user_error(*arguments):
        raise UserError("injected error")

    monkeypatch.setattr(slurm_commands, "run_slurm_command", raise_user_error)
    arguments = ["search=optuna", "seed=0,1", "search.n_trials=2", "launcher=slurm"]
    assert "Trial 2" not in run_train(*arguments, status=1)
    monkeypatch.setattr(slurm_commands, "run_slurm_command", lambda *command: [])
    monkeypatch.setattr(slurm, "_check_job", raise_user_error)
    assert re.findall(r"Trial \d   (\w+)", run_train(*arguments, status=1)) == ["fail", "fail"]
