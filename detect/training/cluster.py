"""The processes of a job that torchrun or SLURM launched; a single process is a cluster of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from torch import distributed

from data_tools.console import console, say
from data_tools.errors import UserError

_PATIENCE = timedelta(hours=6)  # rank 0 may be filling a large cache
_WAIT_FOR_LAUNCHED = timedelta(minutes=5)  # hosts may be slow to load Python from shared storage
_WAIT_FOR_OTHERS = timedelta(seconds=15)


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

    def gather[T](self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def first[T](self, work: Callable[[], T]) -> T:
        """Rank 0 does the work. Every rank waits for it, and gets its result or its error."""
        if self.size == 1:
            return work()
        result: Any = None
        try:
            result = work() if self.rank == 0 else None
        except (UserError, OSError) as error:
            result = error
        result = self.gather(result)[0]
        if isinstance(result, UserError | OSError):
            raise result
        return result


@contextmanager
def join_cluster(device: str | None) -> Iterator[Cluster]:
    """Joined before Lightning would do it, since ranks must also agree on the folder, plan and cache."""
    environment = _environment()
    rank = environment.global_rank()
    size = environment.world_size()
    if size == 1:
        yield Cluster(LightningEnvironment())
        return

    gpu = device != "cpu" and torch.cuda.is_available()
    if gpu:
        torch.cuda.set_device(environment.local_rank())
    backend = "cpu:gloo,cuda:nccl" if gpu else "gloo"
    distributed.init_process_group(backend, store=_meet(environment), timeout=_PATIENCE, world_size=size, rank=rank)
    was_quiet = console.quiet
    console.quiet = was_quiet or rank > 0
    try:
        local_ranks = Cluster(environment, rank, size).gather(environment.local_rank())
        yield Cluster(environment, rank, size, hosts=local_ranks.count(0))
    finally:
        console.quiet = was_quiet
        distributed.destroy_process_group()


def _environment() -> ClusterEnvironment:
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    tasks = int(os.environ.get("SLURM_NTASKS", 1))
    if tasks == 1:
        return LightningEnvironment()
    # A batch script or a shell has the job's variables too, yet is one process. A meeting place shows other intent.
    by_hand = "MASTER_ADDR" in os.environ and "SLURM_PROCID" in os.environ and SLURMEnvironment.detect()
    if not (_under_srun() or by_hand):
        say(f"This SLURM job has {tasks} tasks, but `srun` did not start them. Training in one process.")
        return LightningEnvironment()
    # Lightning insists on this variable, which `srun -n` does not set.
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(tasks // int(os.environ.get("SLURM_NNODES", 1))))
    return SLURMEnvironment(auto_requeue=False)


def _under_srun() -> bool:
    """As one of several tasks. Of those of `srun --pty bash`, only the first runs what is typed."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and SLURMEnvironment.job_name() != "bash"


def _meet(environment: ClusterEnvironment) -> distributed.Store:
    """Wait for the other processes, and only briefly unless a launcher is known to have started them."""
    launched = _under_srun() or TorchElasticEnvironment.detect()
    wait = _WAIT_FOR_LAUNCHED if launched else _WAIT_FOR_OTHERS
    address = f"{environment.main_address}:{environment.main_port}"
    size = environment.world_size()
    if environment.global_rank() == 0:
        say(f"Waiting for the job's {size} processes to meet at {address}.")
    try:
        store, _, _ = next(distributed.rendezvous(f"tcp://{address}", environment.global_rank(), size, timeout=wait))
    except distributed.DistError as error:
        raise UserError(
            f"The job's {size} processes did not all meet at {address} within {wait.seconds} s "
            f"({str(error).splitlines()[0]}). Under SLURM, start them with `srun`, or ask for one task."
        ) from error
    store.set_timeout(_PATIENCE)
    return distributed.PrefixStore("detect", store)
