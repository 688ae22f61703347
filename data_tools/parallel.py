"""Spreading the decoding of files over all cores, in bounded memory."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import batched

import cv2

from data_tools.errors import UserError
from data_tools.memory import reuse_memory

# Only forked processes start at once and need no `__main__` guard in the user's script,
# and forking is safe on Linux alone.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


@contextmanager
def one_opencv_thread() -> Iterator[None]:
    """Work is spread over images, so OpenCV's own threads would only compete with ours and torch's."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def cores() -> int:
    return os.process_cpu_count() or 1


def may_start_processes() -> bool:
    """A spawned process runs the main script again, which only our own command line is known to allow."""
    return START_METHOD == "fork" or "detect.cli" in sys.modules


def in_background[T](items: Iterator[T]) -> Generator[T]:
    """The same items, none of which is None. Another thread makes the next while the consumer works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def map_on_all_cores[T, R](work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    workers = min(cores(), len(items))
    if workers < 2:
        yield from map(work, items)
        return
    size = max(1, min(32, len(items) // (8 * workers)))
    chunks = batched(items, size, strict=False)
    # DICOM parsing holds the GIL, so it needs processes.
    pool: Executor = (
        ProcessPoolExecutor(workers, multiprocessing.get_context(START_METHOD), _start_worker)
        if START_METHOD == "fork"
        else ThreadPoolExecutor(workers)
    )
    with one_opencv_thread(), pool:
        try:
            for results in pool.map(partial(_map_chunk, work), chunks, buffersize=4 * workers):
                yield from results
        except BrokenExecutor as error:
            raise UserError("A decoder died: memory ran out, or a file is badly damaged.") from error


def _map_chunk[T, R](work: Callable[[T], R], chunk: Sequence[T]) -> list[R]:
    return [work(item) for item in chunk]


def _start_worker() -> None:
    reuse_memory()
    warnings.filterwarnings("ignore", module="pydicom")  # real files break the standard in harmless ways
    _follow_parent()


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it: a worker would keep its folder locked."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()
