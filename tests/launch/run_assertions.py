"""Readers of the files in a run directory, and the comparison of two runs."""

import csv
import json
import struct
from pathlib import Path

import torch

from anyface_pl.runs.run_directory import RunDirectory


def read_run_state(directory):
    return RunDirectory(Path(directory)).read_state()


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text())


def read_logged_values(directory, key):
    """Returns the (step, value) pairs of one column of log.csv."""
    with Path(directory, "log.csv").open() as file:
        return [(int(row["step"]), float(row[key])) for row in csv.DictReader(file) if row[key]]


def assert_same_training(actual_directory, expected_directory):
    """Compares the weights, their average, the optimizer and the best checkpoint bitwise."""
    directories = (actual_directory, expected_directory)
    for filename, keys in {
        "last.ckpt": ["state_dict", "current_model_state", "global_step"],
        "best.ckpt": ["state_dict", "global_step"],
    }.items():
        actual, expected = (
            torch.load(Path(directory, filename), weights_only=True) for directory in directories
        )
        for key in keys:
            torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
        assert actual.get("lr_schedulers") == expected.get("lr_schedulers")
        optimizer_states = (
            [optimizer["state"] for optimizer in checkpoint.get("optimizer_states", [])]
            for checkpoint in (actual, expected)
        )
        torch.testing.assert_close(*optimizer_states, rtol=0, atol=0)
    actual_state, expected_state = map(read_run_state, directories)
    assert actual_state.validations == expected_state.validations
    actual_losses, expected_losses = (
        read_logged_values(directory, "loss/total") for directory in directories
    )
    assert actual_losses == expected_losses


def read_wandb_sessions(directory):
    """Returns each offline W&B file's id, group, config, rows and exit status, oldest first."""
    paths = sorted(Path(directory).glob("wandb/offline-run-*/*.wandb"))
    return [_read_wandb_session(path) for path in paths]


def _read_wandb_session(path):
    session = {"rows": [], "artifacts": []}
    for record in _iter_wandb_records(path.read_bytes()):
        record_type = record.WhichOneof("record_type")
        if record_type == "run":
            session |= {"id": record.run.run_id, "group": record.run.run_group}
            session["config"] = _decode_items(record.run.config.update)
        elif record_type == "history":
            session["rows"].append(_decode_items(record.history.item))
        elif record_type == "artifact":
            session["artifacts"] += [file.path for file in record.artifact.manifest.contents]
        elif record_type == "exit":
            session["exit"] = record.exit.exit_code
    return session


def _decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _iter_wandb_records(file_bytes):
    """The file is a LevelDB log of protobuf records. File and chunk headers are 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    block_size, header_size, final_chunk_types = 32768, 7, (1, 4)
    offset, payload = header_size, b""
    while offset + header_size <= len(file_bytes):
        if (remaining_bytes := block_size - offset % block_size) < header_size:
            offset += remaining_bytes
            continue
        _, chunk_size, chunk_type = struct.unpack_from("<IHB", file_bytes, offset)
        offset += header_size
        payload += file_bytes[offset : offset + chunk_size]
        offset += chunk_size
        if chunk_type in final_chunk_types:
            yield Record.FromString(payload)
            payload = b""
