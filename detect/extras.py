"""Other libraries: those that are optional, and those that must be told not to call home."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from data_tools.errors import UserError

NO_CALLS_HOME = {"NO_ALBUMENTATIONS_UPDATE": "1", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_PACKAGES = {"mlflow": "mlflow-skinny"}  # where the name to install is not the name to import


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        packages = " ".join(_PACKAGES.get(name, name) for name in modules)
        raise UserError(
            f"This needs {', '.join(missing)}. Run `pip install {packages}`, "
            f"or `pip install '.[{extra}]'` in a checkout of detect."
        )


@contextmanager
def no_calls_home() -> Iterator[None]:
    """Around the import of albumentations, onnxruntime or the model hub's client, which read these settings then."""
    earlier = {name: os.environ[name] for name in NO_CALLS_HOME if name in os.environ}
    os.environ.update(NO_CALLS_HOME)
    try:
        yield
    finally:
        for name in NO_CALLS_HOME:
            os.environ.pop(name, None)
        os.environ.update(earlier)
