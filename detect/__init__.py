"""Find findings in medical images, and learn whether boxes classify better than a classifier does.

Each command is the function of the same name. Names load on first use, so importing costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from detect.extras import no_calls_home

if TYPE_CHECKING:
    from data_tools.dataset.folder import Dataset as Dataset
    from data_tools.errors import UserError as UserError
    from detect.commands.compare import compare as compare
    from detect.commands.demo import demo as demo
    from detect.commands.export import export as export
    from detect.commands.predict import predict as predict
    from detect.commands.prepare import prepare as prepare
    from detect.commands.train import train as train
    from detect.inference.predictor import Predictor as Predictor
    from detect.inference.predictor import load as load
    from detect.inference.result import Result as Result
    from detect.run import Run as Run

_HOMES = {
    **{name: f"detect.commands.{name}" for name in ("compare", "demo", "export", "predict", "prepare", "train")},
    "Dataset": "data_tools.dataset.folder",
    "Predictor": "detect.inference.predictor",
    "Result": "detect.inference.result",
    "Run": "detect.run",
    "UserError": "data_tools.errors",
    "load": "detect.inference.predictor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'detect' has no attribute '{name}'")
    with no_calls_home():
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
