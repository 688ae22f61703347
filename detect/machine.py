"""What a machine has. Needs no torch."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Machine:
    device: Literal["cpu", "cuda"]
    name: str
    cores: int
    bf16: bool
    gpu_memory: float  # GiB
