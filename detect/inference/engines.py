"""Which engine runs a run. Training, `compare` and `predict` all ask here, so on one machine they use one model."""

from collections.abc import Sequence

from data_tools.console import say
from detect.inference.graphs.stored import why_unusable
from detect.inference.scoring import Engine
from detect.machine import may_have_gpu
from detect.run import Run


def load_engine(
    run: Run,
    models: Sequence[str] = (),
    fold: int | None = None,
    precision: str | None = None,
    device: str | None = None,
) -> Engine:
    """The run's graphs on a CPU. Torch on a GPU, for a single fold, or where a `precision` is asked for."""
    models = models or run.description.models
    wants_graphs = fold is None and precision is None and not uses_gpu(device)
    if wants_graphs and (engine := graph_engine(run, models)):
        return engine
    from detect.inference.torch_engine import TorchEngine

    return TorchEngine.load(run, models, fold=fold, precision=precision, device=device)


def graph_engine(run: Run, models: Sequence[str], has_weights: bool = True) -> Engine | None:
    if not run.description.graphs:
        return None
    if not (problem := why_unusable(run, models, has_weights)):
        try:
            from detect.inference.graphs.engine import StoredEngine

            return StoredEngine(run, models)
        except (ImportError, RuntimeError) as error:
            problem = f"OpenVINO cannot run them here ({' '.join(str(error).split())[-200:]})"
    say(f"The graphs of {run.path} are not used, so predicting is slower: {problem}.")
    return None


def uses_gpu(device: str | None) -> bool:
    """Torch is imported only if there may be one."""
    if device or not may_have_gpu():
        return device == "cuda"
    from detect.models.devices import has_apple_gpu, probe

    return probe().device == "cuda" or has_apple_gpu()
