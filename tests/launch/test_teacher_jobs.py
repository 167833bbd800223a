"""Submission and staging of a job with `teacher=`."""

import pytest

from anyface_pl.launch import slurm
from anyface_pl.launch.config_composer import compose_job
from anyface_pl.training import teacher_labels
from anyface_pl.training.run_context import RunContext


def test_check_before_submission_does_not_run_teacher(base_overrides, monkeypatch):
    monkeypatch.delattr(teacher_labels, "load")
    job = compose_job([*base_overrides, "teacher=anyface_swift", "launcher=slurm"])
    inputs = slurm._check_job(job, set(), set())
    assert inputs.checksums.keys() == {"demo", "flat"} and "teacher" in inputs.input_digests


def test_teacher_labeled_dataset_reads_staged_copy(run_train, tmp_path, monkeypatch):
    def raise_with_location(context, trainer, module, datamodule):
        raise SystemError(datamodule.mixture.datasets["flat"].storage.location)

    monkeypatch.setattr(RunContext, "fit_and_test", raise_with_location)
    with pytest.raises(SystemError, match="staged_shards"):
        run_train("teacher=anyface_swift", "data.mix=flat", f"data.stage={tmp_path}/staged_shards")
