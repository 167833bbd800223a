"""The Optuna study of a search, and the callback through which a trial's job is pruned."""

from pathlib import Path
from typing import Any, Literal, override

import optuna
from lightning import Callback
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from anyface_pl.launch.components import instantiate_node
from anyface_pl.launch.failures import RunPruned
from anyface_pl.runs.run_directory import RunState
from anyface_pl.training.distributed import DistributedContext

STUDY_FILENAME = "study.log"
STUDY_NAME = "anyface"


def open_study(path: Path, direction: Literal["minimize", "maximize"]) -> optuna.Study:
    """Load the study at `path`, or create it with `direction`."""
    storage = _open_storage(path)
    return optuna.create_study(
        storage=storage, study_name=STUDY_NAME, direction=direction, load_if_exists=True
    )


def _open_storage(path: Path) -> JournalStorage:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # Unlike SQLite, a journal file can be shared by SLURM jobs on a network file system.
    return JournalStorage(JournalFileBackend(str(path)))


class TrialPruning(Callback):
    """Reports each validation to the study, and raises `RunPruned` if `should_prune` is true.

    Reporting happens at the start of the next step. The validation is then in run.json, and a trial
    without remaining steps is not pruned.

    Args:
        search_config: The job's `search` node, with `study_path` and `trial_number`.
        state: The run's state, whose `validations` are reported.
        distributed: The process group. Rank 0 broadcasts the pruning decision.
    """

    def __init__(
        self, search_config: dict[str, Any], state: RunState, distributed: DistributedContext
    ) -> None:
        self.search_config = search_config
        self.state = state
        self.distributed = distributed
        self._reported_count = 0

    @override
    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        if len(self.state.validations) > self._reported_count:
            self._reported_count = len(self.state.validations)
            if self.distributed.run_on_rank_zero(self._report_validations):
                raise RunPruned

    def _report_validations(self) -> bool:
        """Report the validations that the study lacks, and return whether to prune the trial."""
        storage = _open_storage(Path(self.search_config["study_path"]))
        pruner = instantiate_node(self.search_config["pruner"])
        study = optuna.load_study(study_name=STUDY_NAME, storage=storage, pruner=pruner)
        trial_id = storage.get_trial_id_from_study_id_trial_number(
            storage.get_study_id_from_name(STUDY_NAME), self.search_config["trial_number"]
        )
        stored_trial = storage.get_trial(trial_id)
        if stored_trial.state.is_finished():
            return False
        trial = optuna.Trial(study, trial_id)
        for step, value in self.state.validations.items():
            if value is not None and int(step) not in stored_trial.intermediate_values:
                trial.report(value, int(step))
        return trial.should_prune()
