"""The processes of a job that torchrun or SLURM launched; a single process is a cluster of one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch import distributed

from data_tools.console import console
from data_tools.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    environment: ClusterEnvironment
    rank: int = 0
    size: int = 1
    hosts: int = 1

    def agree(self, value: float) -> float:
        """Rank 0's value. Clocks differ, and ranks must not."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64)
        distributed.broadcast(shared, 0)
        return float(shared)

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def first(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work. Every rank waits for it, and gets its result or its error."""
        if self.size == 1:
            return work()
        result: Any = None
        try:
            result = work() if self.rank == 0 else None
        except (UserError, OSError) as error:
            result = error
        if isinstance(result := self.gather(result)[0], UserError | OSError):
            raise result
        return result


@contextmanager
def join_cluster(device: str | None) -> Iterator[Cluster]:
    """Joined before Lightning would do it, since ranks must also agree on the folder, plan and cache."""
    environment: ClusterEnvironment = LightningEnvironment()
    if TorchElasticEnvironment.detect():
        environment = TorchElasticEnvironment()
    elif SLURMEnvironment.detect():
        environment = SLURMEnvironment(auto_requeue=False)
    if environment.world_size() == 1:
        yield Cluster(LightningEnvironment())
        return

    gpu = device != "cpu" and torch.cuda.is_available()
    if gpu:
        torch.cuda.set_device(environment.local_rank())
    rank, size = environment.global_rank(), environment.world_size()
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if gpu else "gloo",
        f"tcp://{environment.main_address}:{environment.main_port}",
        timedelta(hours=6),  # rank 0 may be filling a large cache
        size,
        rank,
    )
    console.quiet = rank > 0
    try:
        local_ranks = Cluster(environment, rank, size).gather(environment.local_rank())
        yield Cluster(environment, rank, size, local_ranks.count(0))
    finally:
        console.quiet = False
        distributed.destroy_process_group()
