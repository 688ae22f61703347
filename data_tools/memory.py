"""How a process of our own is to treat freed memory."""

import ctypes
import platform

# Options of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 1 << 30  # more than any one tensor of a step


def reuse_memory() -> None:
    """Have glibc keep freed arrays. By default it returns them, and each step or image faults every page in anew.

    This lasts as long as the process, so only the command line and our own workers call it.
    """
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)
