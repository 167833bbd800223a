"""The lifecycle of one job, as each rank executes it."""

import logging
import math
import socket
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import rich
import torch
from lightning import Callback, Trainer

from anyface_pl.core.malloc_tuning import disable_malloc_trimming
from anyface_pl.evaluation.console_output import render_results
from anyface_pl.launch.components import TrainingComponents
from anyface_pl.launch.failures import RunPruned, record_exception
from anyface_pl.launch.trainer_builder import build_trainer
from anyface_pl.metrics.results import Results
from anyface_pl.runs import provenance
from anyface_pl.runs.job_spec import JobSpec
from anyface_pl.runs.run_directory import RunDirectory
from anyface_pl.shards.staging import stage_dataset
from anyface_pl.training.distributed import DistributedContext
from anyface_pl.training.run_context import RunContext
from anyface_pl.training.signals import Interrupted, SignalHandler

logger = logging.getLogger(__name__)


class TrainingRunner:
    """Locks the run directory, trains and tests the job, and records its final status."""

    def __init__(self, job: JobSpec, signals: SignalHandler) -> None:
        self.job = job
        self.signals = signals
        self.directory = RunDirectory.from_job(job)
        self.distributed = DistributedContext(job.config["trainer"])
        self._context: RunContext | None = None

    def run(self) -> None:
        """Run the job unless it is complete. Every rank calls this method."""
        distributed = self.distributed
        with distributed.open_process_group(), ExitStack() as stack:
            # Rank 0 builds first, because a datamodule may generate the demo dataset.
            distributed.run_on_rank_zero(lambda: self._build_and_lock(stack))
            if not distributed.is_rank_zero:
                self.components = TrainingComponents(self.job)
            was_complete = distributed.run_on_rank_zero(self.components.is_run_complete)
            if not was_complete:
                self.state = distributed.run_on_rank_zero(
                    lambda: self.directory.start_run(self.job, self.components.inputs, "running")
                )
                self._run_and_record_outcome()
        if distributed.is_rank_zero and (was_complete or self.state.is_complete):
            print_results(self.job, was_complete=was_complete)
        self.signals.raise_if_signaled()

    def _build_and_lock(self, stack: ExitStack) -> None:
        self.components = TrainingComponents(self.job)
        stack.enter_context(self.directory.lock())

    def _run_and_record_outcome(self) -> None:
        exit_status = 1
        try:
            self._train_and_test()
            exit_status = 0
        except RunPruned:
            exit_status = 0
            self._record_stop("pruned", f"The search pruned this trial at step {self.state.step}.")
        except BaseException as error:
            if not self.signals.received_signal:
                record_exception(self.directory, error)
                raise
            # After a signal, another error usually means only that another rank stopped first.
            if not isinstance(error, Interrupted):
                logger.warning("While stopping: %r", error)
            interruption = Interrupted(self.signals.received_signal)
            exit_status = interruption.exit_status
            remedy = f"The same command resumes at step {self.state.step}."
            self._record_stop("interrupted", f"Interrupted by {interruption}. {remedy}")
            raise interruption from None
        finally:
            self.signals.defer_signals = True
            if self._context is not None:
                self._context.finish(exit_status)

    def _record_stop(self, status: str, message: str) -> None:
        if self.distributed.is_rank_zero:
            self.state.status = status
            with suppress(OSError):
                self.directory.write_state(self.state)
            logger.info(message)

    def _train_and_test(self) -> None:
        config, distributed = self.job.config, self.distributed
        module, datamodule = self.components.module, self.components.datamodule
        schedule = self.components.schedule
        if config["data"]["stage"]:
            for name, dataset in datamodule.datasets.items():
                stage_dataset(dataset, config["data"]["stage"])
                # With a teacher, the mixture reads the same files through another object.
                datamodule.mixture.datasets[name].storage = dataset.storage
            distributed.barrier()
        if distributed.accelerator == "cpu":
            disable_malloc_trimming()

        context = self._context = RunContext(
            self.job, self.directory, self.state, schedule, distributed, self.signals
        )
        trainer = build_trainer(config, schedule, distributed, self._build_search_callbacks())
        context.attach(trainer, module, datamodule)
        if distributed.is_rank_zero:
            self._record_start(trainer)
        results = context.fit_and_test(trainer, module, datamodule)
        if distributed.is_rank_zero:
            self._write_results(results, context)

    def _build_search_callbacks(self) -> list[Callback]:
        search_config = self.job.config.get("search") or {}
        if "trial_number" not in search_config or search_config["pruner"] is None:
            return []
        from anyface_pl.launch.study import TrialPruning  # Optuna is an optional dependency.

        return [TrialPruning(search_config, self.state, self.distributed)]

    def _record_start(self, trainer: Trainer) -> None:
        state, distributed, schedule = self.state, self.distributed, self.components.schedule
        state.starts.append(
            {
                "step": state.step,
                "seconds": state.seconds,
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "host": socket.gethostname(),
                "accelerator": distributed.accelerator,
                "ranks": distributed.world_size,
                "threads": torch.get_num_threads(),
                "precision": trainer.precision,
                "code": provenance.compute_code_digest(),
                "commit": provenance.get_commit(),
                "packages": provenance.get_package_versions(),
            }
        )
        self.directory.write_state(state)
        for message in (*self.components.datamodule.messages, *self.components.module.messages):
            logger.info(message)
        logger.info(
            "%s %d steps (%.3g epochs) on %d %s, precision %s, in %s",
            f"Resuming at step {state.step} of" if state.step else "Training for",
            schedule.max_steps,
            schedule.max_steps / schedule.steps_per_epoch,
            distributed.world_size,
            distributed.accelerator,
            trainer.precision,
            self.directory.path,
        )

    def _write_results(self, results: Results, context: RunContext) -> None:
        # matplotlib is slow to import, and must not delay the first step.
        from anyface_pl.runs.learning_curves import plot_learning_curves

        state, stop_reason = self.state, context.get_stop_reason()
        costs = {"cost/device_hours": state.device_hours}
        results = Results.merge([results, Results(costs, lower_is_better=set(costs))])
        selected_by = self.components.module.selection_description
        summary = {
            "checkpoint": self.directory.best_checkpoint_path.name,
            "best_step": state.best_step,
            "selected_by": "the last step" if state.selection is None else selected_by,
            "selection": state.selection,
            "steps": state.step,
            "max_steps": self.components.schedule.max_steps,
            "stopped_early": stop_reason != "max_steps",
            "stopped_by": stop_reason,
            "seconds": math.ceil(state.seconds),
        }
        results.write(self.directory.metrics_path, run=summary)
        context.log_results(results.metrics)
        plot_learning_curves(self.directory)
        state.status = "stopped" if stop_reason == "max_time" else "finished"
        self.directory.write_state(state)


def print_results(job: JobSpec, *, was_complete: bool) -> None:
    """Print a complete run's metrics and files. `was_complete` means training was skipped."""
    directory = RunDirectory.from_job(job)
    state = directory.read_state()
    assert state is not None
    if was_complete:
        logger.info(
            "%s is finished already. To train again, choose another run_dir.", directory.path
        )
    rich.print(render_results(Results.read(directory.metrics_path)))
    if state.status == "stopped":
        logger.info(
            "Stopped early by trainer.max_time at step %d. Increase max_time to continue.",
            state.step,
        )
    best_path = directory.best_checkpoint_path
    logger.info("Model:   %s (step %s of %d)", best_path, state.best_step, state.step)
    logger.info("Metrics: %s\nPlots:   %s", directory.metrics_path, directory.plot_directory)
