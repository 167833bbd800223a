"""Hyperparameter search with Optuna's ask-and-tell interface. Each trial is an ordinary run."""

import json
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from anyface_pl.core.errors import UserError
from anyface_pl.launch.components import build_module_and_datamodule, instantiate_node, read_inputs
from anyface_pl.launch.overrides import format_command_line
from anyface_pl.launch.slurm import iter_ended_jobs, submit_jobs
from anyface_pl.launch.study import STUDY_FILENAME, open_study
from anyface_pl.launch.sweep import JobResult, Sweep, run_local_job
from anyface_pl.runs.job_spec import JobSpec, find_differing_keys
from anyface_pl.runs.run_directory import RunDirectory

logger = logging.getLogger(__name__)


class Search:
    """A search over the swept keys of a sweep. Its study is stored in the sweep directory."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        if not sweep.swept_overrides:
            raise UserError(
                "search=optuna needs a key to search over, such as "
                "'optim.lr=tag(log,interval(1e-4,1e-2))' or model=anyface_n,anyface_s."
            )
        self.distributions = {
            override.get_key_element(): make_distribution(override)
            for override in sweep.swept_overrides
        }
        self._fixed_overrides = [str(override.input_line) for override in sweep.fixed_overrides]

    def run(self) -> None:
        """Run trials until the study has `search.n_trials`, and log the best one."""
        logger.info("Validating the search space for %s", self.sweep.path)
        reference_job = self._validate_space()
        self.search_config = reference_job.config["search"]
        launcher = reference_job.config["launcher"]
        if launcher["name"] == "slurm" and not launcher["wait"]:
            raise UserError(
                "search=optuna needs launcher.wait=true: sampling depends on earlier trials."
            )
        with RunDirectory(self.sweep.path).lock():
            self.study = self._open_study(reference_job)
            self._run_trials(use_slurm=launcher["name"] == "slurm")
        self._report_best_trial()

    def _validate_space(self) -> JobSpec:
        """Compose a job for every choice and both ends of every range, and return the first."""
        extreme_values = {
            key: _list_extremes(distribution) for key, distribution in self.distributions.items()
        }
        first_values = {key: options[0] for key, options in extreme_values.items()}
        for key, options in extreme_values.items():
            for value in options[1:]:
                self._compose_job(first_values | {key: value})
        return self._compose_job(first_values)

    def _compose_job(self, parameters: dict[str, Any]) -> JobSpec:
        return self.sweep.compose_job(self._format_overrides(parameters))

    def _format_overrides(self, parameters: dict[str, Any]) -> list[str]:
        return [*self._fixed_overrides, *(f"{key}={parameters[key]}" for key in self.distributions)]

    def _open_study(self, reference_job: JobSpec) -> optuna.Study:
        """Create or load the study. Trials with different settings must not share a study."""
        if "select" in self.sweep.swept_keys:
            raise UserError("search=optuna ranks trials by one metric, so select cannot be swept.")
        module, datamodule = build_module_and_datamodule(reference_job.config)
        inputs = read_inputs(reference_job, datamodule)
        identity = reference_job.settings | inputs.input_digests
        identity |= {f"dataset {name}": checksum for name, checksum in inputs.checksums.items()}
        identity |= {key: repr(distribution) for key, distribution in self.distributions.items()}

        direction: Literal["minimize", "maximize"]
        direction = "minimize" if module.selection_mode == "min" else "maximize"
        logger.info("The search will %s %s on dev.", direction, module.selection_description)
        study_path = self.sweep.path / STUDY_FILENAME
        study = open_study(study_path, direction)
        if changed_keys := find_differing_keys(study.user_attrs.get("identity", {}), identity):
            if study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]):
                raise UserError(
                    f"{self.sweep.path} contains a search with other values of "
                    f"{', '.join(changed_keys)}. Restore them, or choose another run_dir."
                )
            # The study is new, or has no result yet, so a corrected command recreates it.
            study_path.unlink()
            study = open_study(study_path, direction)
            study.set_user_attr("identity", identity)
        return study

    def _run_trials(self, *, use_slurm: bool) -> None:
        interrupted_trials = self.study.get_trials(states=[TrialState.RUNNING])
        queued_jobs: dict[int, JobSpec] = {}
        max_queued_count = self.search_config["n_jobs"] if use_slurm else 1
        while True:
            has_budget = len(self.study.get_trials(deepcopy=False)) < self.search_config["n_trials"]
            if len(queued_jobs) < max_queued_count and (interrupted_trials or has_budget):
                trial = interrupted_trials.pop(0) if interrupted_trials else self._ask_trial()
                try:
                    job = self._start_trial(trial)
                except UserError as error:
                    logger.error("error: In trial %d: %s", trial.number + 1, error)
                    self.study.tell(trial.number, state=TrialState.FAIL)
                    continue
                if not use_slurm:
                    self._finish_trial(trial.number, run_local_job(job))
                elif submit_jobs([job], skip_invalid=True):
                    self.study.tell(trial.number, state=TrialState.FAIL)
                else:
                    queued_jobs[trial.number] = job
            elif queued_jobs:
                job = next(iter_ended_jobs(list(queued_jobs.values())))
                trial_number = job.config["search"]["trial_number"]
                self._finish_trial(trial_number, JobResult.from_job(queued_jobs.pop(trial_number)))
            else:
                return

    def _ask_trial(self) -> FrozenTrial:
        sampler_node = dict(self.search_config["sampler"])
        # With one seed for the whole study, a resumed search would repeat its first trials.
        if sampler_node.get("seed") is not None:
            trial_count = len(self.study.get_trials(deepcopy=False))
            sampler_node["seed"] = (1_000_003 * sampler_node["seed"] + trial_count) % 2**32
        self.study.sampler = instantiate_node(sampler_node)
        trial_number = self.study.ask(self.distributions).number
        return self.study.trials[trial_number]

    def _start_trial(self, trial: FrozenTrial) -> JobSpec:
        job = self._compose_job(trial.params)
        logger.info(
            "\nTrial %d of %d: %s",
            trial.number + 1,
            self.search_config["n_trials"],
            json.dumps(trial.params),
        )
        study_path = str(self.sweep.path / STUDY_FILENAME)
        search_node = self.search_config | {"study_path": study_path, "trial_number": trial.number}
        return replace(job, config=job.config | {"search": search_node})

    def _finish_trial(self, trial_number: int, result: JobResult) -> None:
        if result.status == "pruned":
            self.study.tell(trial_number, state=TrialState.PRUNED)
        elif math.isfinite(result.selection):
            self.study.tell(trial_number, result.selection)
        else:
            self.study.tell(trial_number, state=TrialState.FAIL)

    def _report_best_trial(self) -> None:
        logger.info("")
        for trial in self.study.trials:
            metric_text = "" if trial.value is None else f"dev {trial.value:.4f}"
            parameters = " ".join(f"{key}={value}" for key, value in trial.params.items())
            state = trial.state.name.lower()
            logger.info("Trial %-4d%-10s%-14s%s", trial.number + 1, state, metric_text, parameters)
        if not self.study.get_trials(states=[TrialState.COMPLETE]):
            raise UserError(
                f"No trial finished with a dev metric. See error.txt under {self.sweep.path}."
            )
        best_trial = self.study.best_trial
        overrides = [
            text
            for text in self._format_overrides(best_trial.params)
            if not text.lstrip("+~").startswith(("search=", "search.", "run_dir="))
        ]
        logger.info("\nBest trial: %d, dev %.4f", best_trial.number + 1, best_trial.value)
        logger.info("Overrides:  %s", format_command_line(overrides))
        logger.info("Run:        %s", Path(self._compose_job(best_trial.params).config["run_dir"]))


def make_distribution(override: Override) -> BaseDistribution:
    """Convert a sweep override to an Optuna distribution.

    `interval(a,b)` is continuous, `int(interval(a,b))` has the integers from a to b, and
    `tag(log,...)` makes either logarithmic. `range` excludes its end, as in a grid sweep. Anything
    else is a choice between the values' override texts.
    """
    sweep = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            assert sweep.start is not None and sweep.end is not None
            is_logarithmic = "log" in sweep.tags
            if isinstance(sweep.start, int) and isinstance(sweep.end, int):
                return IntDistribution(sweep.start, sweep.end, log=is_logarithmic)
            return FloatDistribution(sweep.start, sweep.end, log=is_logarithmic)
        if isinstance(sweep, RangeSweep) and isinstance(values := sweep.range(), range):
            low, high = sorted((values[0], values[-1]))
            return IntDistribution(low, high, log="log" in sweep.tags, step=abs(values.step))
        return CategoricalDistribution(list(override.sweep_string_iterator()))
    except (ValueError, IndexError) as error:
        raise UserError(f"{override.input_line} is not a valid search range: {error}") from None


def _list_extremes(distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return [distribution.low, distribution.high]
