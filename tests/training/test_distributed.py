from unittest.mock import Mock

import pytest
import torch
import torch.distributed as dist

from anyface_pl.training.distributed import DistributedContext


@pytest.mark.parametrize(("devices", "expected_index"), [([2, 3], 3), (2, 1)])
def test_process_group_binds_the_device_that_lightning_uses(monkeypatch, devices, expected_index):
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for name in ("TCPStore", "init_process_group", "new_group", "barrier", "destroy_process_group"):
        monkeypatch.setattr(dist, name, Mock())
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    context = DistributedContext({"accelerator": "cuda", "devices": devices, "num_nodes": 1})
    with context.open_process_group():
        expected_device = torch.device("cuda", expected_index)
        assert dist.init_process_group.call_args.kwargs["device_id"] == expected_device
        torch.cuda.set_device.assert_called_once_with(expected_device)
        assert dist.new_group.call_args.kwargs["backend"] == "gloo"
        assert context.cpu_group is dist.new_group.return_value
