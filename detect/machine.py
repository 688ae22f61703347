"""What a machine has, and how its memory is best used. Needs no torch."""

import ctypes
import platform
from dataclasses import dataclass
from typing import Literal

# Options of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 1 << 30  # more than any one tensor of a step


@dataclass(frozen=True)
class Machine:
    device: Literal["cpu", "cuda"]
    name: str
    cores: int
    bf16: bool
    gpu_memory: float  # GiB


def reuse_memory() -> None:
    """Have glibc keep freed tensors. By default it returns them, and each step faults every page in anew.

    This lasts as long as the process, so the command line calls it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)
