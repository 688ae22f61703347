"""The loggers that the setting `logger` names: Lightning's own, writing to a local folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytorch_lightning.loggers import Logger, MLFlowLogger, TensorBoardLogger

from detect.config import LoggerName
from detect.extras import require_extra

_LOGS = "logs"  # in the run. Each training adds to it, and nothing in it is ever replaced
# What MLflow would fill in by itself: the user's name, and paths on this machine.
_PERSONAL_TAGS = ("mlflow.user", "mlflow.source.name", "mlflow.source.git.repoURL", "mlflow.source.git.branch")


def require_logger(name: LoggerName) -> None:
    if name != "none":
        require_extra(name, name)


@contextmanager
def named_loggers(name: LoggerName, out: Path) -> Iterator[list[Logger]]:
    """To be used within `borrowed_process`, since MLflow is set up through the environment."""
    if name == "mlflow":
        with _mlflow(out / _LOGS / name) as logger:
            yield [logger]
    elif name == "tensorboard":
        yield [TensorBoardLogger(out / _LOGS, name=name, default_hp_metric=False)]
    else:
        yield []


@contextmanager
def _mlflow(folder: Path) -> Iterator[Logger]:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before the import, which would start it
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # the only store that needs no database
    import mlflow

    earlier = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    folder.mkdir(parents=True, exist_ok=True)  # or it adds a default experiment, with this folder's whole path
    try:
        yield MLFlowLogger(
            experiment_name="detect",
            tracking_uri=folder.resolve().as_uri(),  # never a server that the environment names
            tags=dict.fromkeys(_PERSONAL_TAGS, ""),
            artifact_location="mlflow-artifacts:/",  # there are none, and the default is a whole path
        )
    finally:
        mlflow.set_tracking_uri(earlier)  # type: ignore[arg-type]
