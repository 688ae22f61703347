"""What a machine has. Needs no torch."""

import ctypes
import platform
import sys
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal


@dataclass(frozen=True)
class Machine:
    device: Literal["cpu", "cuda"]
    name: str
    cores: int
    bf16: bool
    gpu_memory: float  # GiB


def may_have_gpu() -> bool:
    """False only where torch, which takes seconds to import, would surely find none."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if "rocm" in version("torch"):
        return True
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0  # it fails where no device is visible
