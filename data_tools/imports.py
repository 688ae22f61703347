"""Importing a library without a module that it would pick up."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """Meanwhile, importing it fails as if it were not installed."""
    earlier = sys.modules.get(module)
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]
        if earlier is not None:
            sys.modules[module] = earlier
