"""How a process of our own is to treat freed memory."""

import atexit
import ctypes
import gc
import platform

# Options of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 1 << 30  # more than any one tensor of a step
_OBJECTS_A_COLLECTION = 10_000  # at Python's 700, imports and large tables spend a tenth of their time collecting


def reuse_memory() -> None:
    """Have glibc keep freed arrays. By default it returns them, and each step or image faults every page in anew.

    This lasts as long as the process, so only the command line and our own workers call it.
    """
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # or a last collection takes a fifth of a second, and frees what exiting frees anyway
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, _KEPT_BYTES)
