"""What this machine has, and how torch is best run on it."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from data_tools.errors import UserError
from data_tools.parallel import cores
from detect.machine import Machine

_AMPERE = 8  # the first compute capability with bf16

_HEAP_BLOCK = 30 << 20  # bytes; from 32 MiB, glibc maps each block by itself
_HEAP_BLOCKS = 32


def probe(device: str | None = None) -> Machine:
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but torch sees no GPU. Leave the setting out to use the CPU.")
    if device != "cpu" and torch.cuda.is_available():
        card = torch.cuda.get_device_properties(torch.cuda.current_device())
        bf16 = card.major >= _AMPERE
        return Machine(device="cuda", name=card.name, cores=cores(), bf16=bf16, gpu_memory=card.total_memory / 2**30)
    # Without these instructions bf16 is emulated, and slower than fp32.
    bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    name = f"{cores()} CPU core{'s' if cores() > 1 else ''} ({platform.machine()})"
    return Machine(device="cpu", name=name, cores=cores(), bf16=bf16, gpu_memory=0)


def has_apple_gpu() -> bool:
    return torch.backends.mps.is_available()


def autocast(device: str, precision: str) -> AbstractContextManager[Any]:
    """Convolutions and matrix products in bf16. The weight cache is off because CUDA graphs forbid it."""
    return torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


@contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise UserError(f"Out of memory. {advice}") from error
        raise


def reserve_heap() -> torch.Tensor:
    """While the result is held, glibc keeps the memory of freed tensors, and a step faults in no pages anew.

    It returns memory only from the top of its heap, and the result lies above a stretch that was never touched.
    That does for the library what `reuse_memory` does for the command line, and changes no setting of the process.
    """
    torch.empty(_HEAP_BLOCK + 1, dtype=torch.uint8)  # once freed, smaller blocks come from the heap
    return [torch.empty(_HEAP_BLOCK, dtype=torch.uint8) for _ in range(_HEAP_BLOCKS)][-1]
