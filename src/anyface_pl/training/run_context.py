"""A run in its directory: what its callbacks and loggers share, and its resumable stages."""

import time
from collections.abc import Mapping
from typing import Any

from lightning import Trainer

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import METADATA_KEY
from anyface_pl.metrics.results import Results
from anyface_pl.models.checkpoint import read_checkpoint_contents
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.log_keys import SELECTION_KEY
from anyface_pl.runs.run_directory import RunDirectory, RunState
from anyface_pl.training.checkpoint_io import write_checkpoint
from anyface_pl.training.dataloader import translate_worker_exit
from anyface_pl.training.datamodules.base import ShardedDataModule
from anyface_pl.training.distributed import DistributedContext
from anyface_pl.training.modules.base import BaseModule
from anyface_pl.training.schedule import TrainingSchedule
from anyface_pl.training.signals import SignalHandler, ignore_signals_in_worker

_RESUME_ONLY_KEYS = ("optimizer_states", "lr_schedulers", "current_model_state", "averaging_state")


class RunComponent:
    """A mixin for the callbacks and loggers that are bound to a run of `anyface train`."""

    run: RunContext

    def bind_run(self, run: RunContext) -> None:
        """Receive the run, on every rank, before its first stage."""
        self.run = run

    def get_stop_reason(self) -> str | None:
        """Return the reason why training must not continue from last.ckpt, if there is one."""
        return None

    def log_results(self, metrics: Mapping[str, float]) -> None:
        """Receive the final metrics, on rank zero."""

    def finish_run(self, exit_status: int) -> None:
        """Release resources after the last stage, or after a failure."""


class RunContext:
    """Trains, validates and tests one run, starting from the state of its directory.

    last.ckpt is written between steps only, and always before a validation. An interrupted
    validation therefore loses nothing: the resumed run repeats it. best.ckpt is a validated
    last.ckpt without the optimizer state. Every rank calls every method, except `log_results`.
    """

    def __init__(
        self,
        job: JobSpec,
        directory: RunDirectory,
        state: RunState,
        schedule: TrainingSchedule,
        distributed: DistributedContext,
        signals: SignalHandler,
    ) -> None:
        self.job, self.directory, self.state = job, directory, state
        self.schedule, self.distributed, self.signals = schedule, distributed, signals
        state.step, state.seconds = distributed.run_on_rank_zero(self._read_saved_progress)
        self._components: list[RunComponent] = []
        self._unbound_loggers: list[Any] = []
        self._has_finished_fit = False
        self.restart_clock()

    def _read_saved_progress(self) -> tuple[int, float]:
        if not self.directory.last_checkpoint_path.exists():
            return 0, 0.0
        checkpoint = read_checkpoint_contents(self.directory.last_checkpoint_path)
        return checkpoint["global_step"], checkpoint["seconds"]

    def attach(self, trainer: Any, module: BaseModule, datamodule: ShardedDataModule) -> None:
        """Bind the Trainer's callbacks and loggers, the module and the datamodule to this run."""
        self._components = [
            component
            for component in (*trainer.callbacks, *trainer.loggers)
            if isinstance(component, RunComponent)
        ]
        self._unbound_loggers = [
            logger for logger in trainer.loggers if logger not in self._components
        ]
        for component in self._components:
            component.bind_run(self)
        self.directory.plot_directory.mkdir(exist_ok=True)
        module.plot_directory = self.directory.plot_directory
        module.process_group = self.distributed.cpu_group
        datamodule.worker_init = ignore_signals_in_worker

    def fit_and_test(
        self, trainer: Trainer, module: BaseModule, datamodule: ShardedDataModule
    ) -> Results:
        """Complete the training, and return the results of best.ckpt on the reported splits."""
        last_path, best_path = (
            self.directory.last_checkpoint_path,
            self.directory.best_checkpoint_path,
        )
        self._run_pending_validation(trainer, module, datamodule)
        if not self.get_stop_reason():
            resume_path = last_path if self.state.step else None
            # torch reports a killed worker from a signal handler, at any point of a step.
            with translate_worker_exit():
                trainer.fit(module, datamodule, ckpt_path=resume_path, weights_only=True)
            self._has_finished_fit = True
            if self.state.step != trainer.global_step:
                raise UserError(
                    f"{last_path} was not written at step {trainer.global_step}. Keep "
                    "callbacks.checkpoint in the config: it writes last.ckpt and best.ckpt."
                )
            self._run_pending_validation(trainer, module, datamodule)
        if self.distributed.run_on_rank_zero(self._lacks_best_checkpoint):
            self._promote_last_checkpoint(self.state.validations.get(str(self.state.step)))

        best_checkpoint = read_checkpoint_contents(best_path)
        module.load_state_dict(best_checkpoint["state_dict"])
        module.evaluated_step, module.results = self.state.step, Results()
        trainer.test(module, datamodule, verbose=False)
        # The test may update the metadata, as an embedder does with its calibration.
        metadata_json = module.metadata.to_json()
        if self.distributed.is_rank_zero and best_checkpoint[METADATA_KEY] != metadata_json:
            module.write_metadata(best_checkpoint)
            write_checkpoint(best_checkpoint, best_path)
        return module.results

    def _run_pending_validation(
        self, trainer: Trainer, module: BaseModule, datamodule: ShardedDataModule
    ) -> None:
        step = self.state.step
        is_due = step % self.schedule.validation_interval == 0 or self.get_stop_reason()
        is_enabled = trainer.limit_val_batches != 0
        if is_enabled and is_due and step > 0 and str(step) not in self.state.validations:
            checkpoint = read_checkpoint_contents(self.directory.last_checkpoint_path)
            module.load_state_dict(checkpoint["state_dict"])
            module.evaluated_step = step
            trainer.validate(module, datamodule, verbose=False)

    def get_stop_reason(self) -> str | None:
        """Return why training stopped at last.ckpt: max_steps, patience, max_time or callback."""
        if self.state.step >= self.schedule.max_steps:
            return "max_steps"
        for component in self._components:
            if reason := component.get_stop_reason():
                return reason
        if self.state.step and self.state.seconds >= self.schedule.max_seconds:
            return "max_time"
        return "callback" if self._has_finished_fit else None

    def restart_clock(self) -> None:
        """Start counting training time from now."""
        self._checkpoint_time = time.monotonic()

    def measure_unsaved_seconds(self) -> float:
        """Return the training time since last.ckpt was written, equal on all ranks."""
        milliseconds = int(1000 * (time.monotonic() - self._checkpoint_time))
        return self.distributed.all_reduce_max(milliseconds)[0] / 1000

    def save_last_checkpoint(self, trainer: Trainer) -> None:
        """Write last.ckpt and run.json, unless they already contain the current step."""
        if self.state.step == trainer.global_step:
            return
        unsaved_seconds, saved_seconds = self.measure_unsaved_seconds(), self.state.seconds
        self.state.seconds += unsaved_seconds  # RunCheckpoint copies it into the checkpoint
        try:
            trainer.save_checkpoint(self.directory.last_checkpoint_path, weights_only=False)
        except BaseException:
            self.state.seconds = saved_seconds
            raise
        self._checkpoint_time += unsaved_seconds
        self.state.step = trainer.global_step
        self._write_state()

    def record_validation(self, trainer: Trainer, module: Any) -> None:
        """Record the validation of last.ckpt once, and copy it to best.ckpt if it is the best."""
        state = self.state
        if trainer.sanity_checking or str(state.step) in state.validations:
            return
        logged_value = trainer.callback_metrics.get(SELECTION_KEY)
        is_valid = logged_value is not None and logged_value.isfinite()
        local_value = float(logged_value) if is_valid else None  # type: ignore[arg-type]
        selection_value = self.distributed.run_on_rank_zero(lambda: local_value)
        sign = 1 if module.selection_mode == "max" else -1
        # Ties select the later step, so that a constant metric selects the latest weights.
        if state.selection is None or (
            selection_value is not None and sign * selection_value >= sign * state.selection
        ):
            self._promote_last_checkpoint(selection_value)
        state.validations[str(state.step)] = selection_value
        self._write_state()

    def _lacks_best_checkpoint(self) -> bool:
        return not self.state.validations or not self.directory.best_checkpoint_path.exists()

    def _promote_last_checkpoint(self, selection_value: float | None) -> None:
        def write_best_checkpoint() -> None:
            checkpoint = read_checkpoint_contents(self.directory.last_checkpoint_path)
            for key in _RESUME_ONLY_KEYS:
                checkpoint.pop(key, None)
            write_checkpoint(checkpoint, self.directory.best_checkpoint_path)

        self.distributed.run_on_rank_zero(write_best_checkpoint)
        self.state.best_step, self.state.selection = self.state.step, selection_value

    def _write_state(self) -> None:
        self.distributed.run_on_rank_zero(lambda: self.directory.write_state(self.state))

    def log_results(self, metrics: Mapping[str, float]) -> None:
        """Send the final metrics to the loggers. Called on rank zero only."""
        for component in self._components:
            component.log_results(metrics)
        for logger in self._unbound_loggers:
            logger.log_metrics(dict(metrics), self.state.step)
            logger.finalize("success")

    def finish(self, exit_status: int) -> None:
        """Close the run's loggers, with the exit status of the process."""
        for component in self._components:
            component.finish_run(exit_status)
