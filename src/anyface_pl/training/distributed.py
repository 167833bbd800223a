"""The process group of a run, and collectives that run on the CPU."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from anyface_pl.core.errors import UserError

# One node may finish staging its datasets hours after another. A rank that exits closes its
# sockets, so a failure is still detected immediately.
_CPU_GROUP_TIMEOUT = timedelta(hours=24)


def resolve_accelerator(trainer_config: Mapping[str, Any]) -> str:
    """Return the device type that `trainer.accelerator` selects on this machine."""
    requested = trainer_config["accelerator"]
    if requested not in ("auto", "gpu"):
        return str(requested)
    if torch.backends.mps.is_available():
        return "mps"
    return "cuda" if torch.cuda.device_count() or requested == "gpu" else "cpu"


def count_devices_per_node(trainer_config: Mapping[str, Any]) -> int:
    """Return the number of devices that `trainer.devices` selects on each node."""
    devices = trainer_config["devices"]
    if devices in ("auto", -1):
        uses_cuda = resolve_accelerator(trainer_config) == "cuda"
        return max(1, torch.cuda.device_count()) if uses_cuda else 1
    return len(devices) if isinstance(devices, list) else int(devices)


def get_world_size(trainer_config: Mapping[str, Any]) -> int:
    """Return the number of ranks that `trainer.devices` and `trainer.num_nodes` require."""
    return count_devices_per_node(trainer_config) * trainer_config["num_nodes"]


def count_launched_processes() -> int:
    """Return the number of ranks that torchrun, srun or the local launcher started, or 1."""
    if "LOCAL_RANK" in os.environ:
        return int(os.environ.get("WORLD_SIZE", 1))
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


class DistributedContext:
    """This process's rank, and collectives over gloo, which never wait for a GPU.

    Args:
        trainer_config: the `trainer` config node.

    Attributes:
        cpu_group: the gloo group of all ranks, inside `open_process_group`; None for one rank.
    """

    def __init__(self, trainer_config: Mapping[str, Any]) -> None:
        self.world_size = get_world_size(trainer_config)
        self.accelerator = resolve_accelerator(trainer_config)
        if (process_count := count_launched_processes()) != self.world_size:
            raise UserError(
                f"{process_count} processes were started, but trainer.devices times "
                f"trainer.num_nodes is {self.world_size}. Make them equal, or use launcher=slurm."
            )
        self.environment: ClusterEnvironment = LightningEnvironment()
        self.rank = 0
        if self.world_size > 1 and "LOCAL_RANK" in os.environ:
            self.rank = int(os.environ["RANK"])
            if TorchElasticEnvironment.detect():
                self.environment = TorchElasticEnvironment()
        elif self.world_size > 1:
            self.environment = SLURMEnvironment(auto_requeue=False)
            self.rank = self.environment.global_rank()
        self.cpu_group: Any = None
        self._devices = trainer_config["devices"]
        self._is_single_node = trainer_config["num_nodes"] == 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this process writes the run's files."""
        return self.rank == 0

    @contextmanager
    def open_process_group(self) -> Iterator[None]:
        """Initialize the default process group, which Lightning then reuses."""
        if self.world_size > 1:
            device = self._bind_cuda_device() if self.accelerator == "cuda" else None
            dist.init_process_group(
                "nccl" if device else "gloo",
                store=self._create_store(),
                rank=self.rank,
                world_size=self.world_size,
                device_id=device,
            )
            self.cpu_group = dist.new_group(backend="gloo", timeout=_CPU_GROUP_TIMEOUT)
        yield
        if self.world_size > 1:
            self.barrier()
            dist.destroy_process_group()

    def _bind_cuda_device(self) -> torch.device:
        """Select the GPU that Lightning uses for this rank. NCCL would infer one from the rank."""
        local_rank = self.environment.local_rank()
        index = self._devices[local_rank] if isinstance(self._devices, list) else local_rank
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
        return device

    def _create_store(self) -> dist.Store | None:
        if isinstance(self.environment, TorchElasticEnvironment):
            return None
        port, is_server = self.environment.main_port, self.is_rank_zero
        if not self._is_single_node:
            return dist.TCPStore(self.environment.main_address, port, self.world_size, is_server)
        # By default torch listens on every interface, without authentication.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
        listen_fd = socket.create_server(("127.0.0.1", port)).detach() if is_server else None
        return dist.TCPStore(
            "127.0.0.1", port, self.world_size, is_server, master_listen_fd=listen_fd
        )

    def barrier(self) -> None:
        """Wait for all ranks."""
        if self.world_size > 1:
            dist.barrier(self.cpu_group)

    def all_reduce_max(self, *values: int) -> list[int]:
        """Return the maximum of each value over all ranks."""
        if self.world_size == 1:
            return list(values)
        maxima = torch.tensor(values)
        dist.all_reduce(maxima, dist.ReduceOp.MAX, self.cpu_group)
        return maxima.tolist()

    def run_on_rank_zero[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank zero, and broadcast its result, UserError or OSError."""
        if self.world_size == 1:
            return function()
        payload: list[Any] = [None]
        if self.is_rank_zero:
            try:
                payload = [function()]
            except (UserError, OSError) as error:
                payload = [error]
        dist.broadcast_object_list(payload, 0, self.cpu_group)
        if isinstance(payload[0], Exception):
            raise payload[0]
        return payload[0]
