import os
from pathlib import Path

import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_composer import compose_job
from anyface_pl.launch.slurm_commands import NodeGroup, isolate_submission_environment
from anyface_pl.launch.slurm_config import build_submitit_parameters, read_slurm_options

NODE_GROUPS = [NodeGroup("cpu", True, 64, False), NodeGroup("gpu", False, 24, True)]


def write_site_file(text):
    path = Path(os.environ["XDG_CONFIG_HOME"], "anyface", "slurm.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def build_parameters(*overrides):
    job = compose_job(["data=a", "launcher=slurm", *overrides])
    return build_submitit_parameters(job, NODE_GROUPS)


def test_parameters_follow_trainer_site_file_and_overrides():
    write_site_file("partition: gpu\naccount: lab\ntimeout_min: 600\nsetup: ['cd ${TMP:-/tmp}']")
    device_overrides = ("trainer.accelerator=gpu", "trainer.devices=4", "trainer.num_nodes=2")
    parameters = build_parameters(*device_overrides, "launcher.account=mine", "data.workers=3")
    expected = {"nodes": 2, "ntasks_per_node": 4, "gpus_per_node": 4, "gpus_per_task": None}
    expected |= {"partition": "gpu", "account": "mine", "time": 600, "cpus_per_task": 4}
    assert {key: parameters.get(key) for key in expected} == expected
    assert parameters["setup"] == ["cd ${TMP:-/tmp}"]


@pytest.mark.parametrize(
    ("site_text", "expected_gpus", "expected_cpus"),
    [
        ("", None, 8),
        ("partition: gpu", 4, 6),
        ("partition: cpu\nadditional_parameters: {partition: gpu}", 4, 6),
        ("partition: gpu\ngpu_type: a100\ncpus_per_task: 2", "a100:4", 2),
        ("partition: gpu\nadditional_parameters: {gres: 'gpu:a100:4'}", None, 6),
        ("partition: gpu\nadditional_parameters: {gpus-per-node: 'a100:4'}", None, 6),
    ],
)
def test_gpu_and_cpu_requests_match_partition(site_text, expected_gpus, expected_cpus):
    write_site_file(site_text)
    parameters = build_parameters("trainer.devices=4")
    assert parameters.get("gpus_per_node") == expected_gpus
    assert parameters["cpus_per_task"] == expected_cpus


@pytest.mark.parametrize(
    ("site_text", "key", "expected"),
    [
        ("timeout_min: 12:00:00", "timeout_min", 720),
        ("timeout_min: 2-00", "timeout_min", 2880),
        ("timeout_min: 1-01:30", "timeout_min", 1530),
        ("timeout_min: 30:30", "timeout_min", 31),
        ("additional_parameters:\n  time: 12:00:00", "additional_parameters", {"time": "12:00:00"}),
        ("additional_parameters: {exclusive: true}", "additional_parameters", {"exclusive": True}),
        ("account: 0123", "account", "0123"),
        ("partition: no", "partition", "no"),
        ("partition:", "partition", None),
        ("mem_gb: 64G", "mem_gb", 64),
        ("setup: module load cuda", "setup", ["module load cuda"]),
    ],
)
def test_site_values_are_parsed_in_slurm_format(site_text, key, expected):
    write_site_file(site_text)
    assert getattr(read_slurm_options({"site": None}), key) == expected


@pytest.mark.parametrize(
    ("site_text", "expected_message"),
    [
        ("nodes: 2", "not a site option"),
        ("timeout_min: long", "timeout_min"),
        ("timeout_min: -5", "timeout_min"),
        ("timeout_min: 0", "timeout_min"),
        ("a: [", "line 1"),
        ("setup: [a]\nsetup: [b]", "line 2 repeats the key setup"),
        ("setup:\n  - echo node: $HOSTNAME", "setup=.* must be quoted"),
        pytest.param("a: " + "[" * 2000 + "]" * 2000, "nesting limit", id="deep"),
    ],
)
def test_invalid_site_file_is_rejected(site_text, expected_message):
    write_site_file(site_text)
    with pytest.raises(UserError, match=expected_message):
        read_slurm_options({"site": None})


def test_submission_unsets_allocation_variables_and_retains_user_defaults(monkeypatch):
    retained_variables = {"SLURM_CONF": "/etc/my.conf", "SBATCH_ACCOUNT": "lab"}
    unset_variables = {"SLURM_MEM_PER_CPU": "1", "SLURM_JOB_ID": "7", "SBATCH_PARTITION": "cpu"}
    for name, value in (retained_variables | unset_variables).items():
        monkeypatch.setenv(name, value)
    with isolate_submission_environment(["partition"]):
        assert retained_variables.items() <= os.environ.items()
        assert not unset_variables.keys() & os.environ.keys()
    assert (retained_variables | unset_variables).items() <= os.environ.items()


def test_sbatch_partition_variable_is_default_partition(monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "gpu")
    assert build_parameters()["gpus_per_node"] == 1
    assert "gpus_per_node" not in build_parameters("launcher.partition=cpu")
