"""Leaving the process as it was found, whatever torch, Lightning, MLflow or onnxruntime do to it meanwhile."""

import logging
import os
import random
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def borrowed_process(*quiet_loggers: str) -> Iterator[None]:
    """Random states, warning filters, signal handlers, the environment and logging are put back afterwards.

    Meanwhile the named loggers say only errors, and warnings from the packages of those names are hidden.
    """
    with ExitStack() as undo:
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(random.setstate, random.getstate())
        undo.enter_context(warnings.catch_warnings())
        undo.callback(_set_environment, dict(os.environ))
        for name in quiet_loggers:
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
            warnings.filterwarnings("ignore", module=name)
        undo.callback(_remove_new_handlers, list(logging.root.handlers))
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) is not None:  # None: it was not set from Python
                    undo.callback(signal.signal, number, handler)
        yield


def _set_environment(values: dict[str, str]) -> None:
    for name in os.environ.keys() - values.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in values.items() if os.environ.get(name) != value})


def _remove_new_handlers(earlier: list[logging.Handler]) -> None:
    """A call of `logging.warning` adds one."""
    for handler in set(logging.root.handlers) - set(earlier):
        logging.root.removeHandler(handler)
