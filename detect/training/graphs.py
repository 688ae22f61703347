"""The graphs that a run predicts with on a CPU: the fastest form of each model that does as well as torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from data_tools.console import say
from data_tools.files import checksum_of
from data_tools.status import has_finding
from detect.evaluation.tables import Predictions
from detect.inference.graphs.stored import made_from
from detect.inference.scoring import CachedImages, Engine, score_rows
from detect.inference.torch_engine import TorchEngine
from detect.models.factory import load_trained, specification_of
from detect.models.specification import ROLES
from detect.run import Run
from detect.run.graph import Graph
from detect.training.checkpoint import progress_of
from detect.training.parts import Part, monitored_rows
from detect.training.validation import accuracy

if TYPE_CHECKING:
    from detect.inference.graphs.runtime import Parts

MOST_LOSS = 0.01  # of AP50 or AUROC
MOST_DIFFERENCE = 0.01  # of scores from torch's, on average
_LEAST_DISTINCT = 0.98  # of as many different scores as torch gives. float32 ties a few by chance
_INT8_SHARES = (1, 0.75, 0.5)  # of the layers, tried in turn. The noisiest are the first to stay in floats
_EXAMPLES = 64  # enough to see the range of each channel
_SEEN_FOR_EACH_TRIED = 10  # images, so that a trial costs about a twentieth of what training did
_FEWEST_TRIED = 64
_MOST_TRIED = 2000


class _Unfaithful(Exception):
    pass


@dataclass(frozen=True)
class _Form:
    parts: Parts
    layers: int
    int8_layers: int


@dataclass(frozen=True)
class _Outcome:
    scores: np.ndarray
    metric: float  # NaN where the images have none

    def agrees_with(self, reference: _Outcome) -> bool:
        distinct = len(np.unique(self.scores)) / len(np.unique(reference.scores))
        return self.difference(reference) <= MOST_DIFFERENCE and distinct >= _LEAST_DISTINCT

    def difference(self, reference: _Outcome) -> float:
        return float(np.abs(self.scores - reference.scores).mean())


def with_graphs(run: Run, source: CachedImages, part: Part) -> Run:
    """With a graph for every model or for none. The description is not saved."""
    description = run.description
    has_fixed_shapes = all(specification_of(model, description).fixed_shapes for model in description.models)
    if description.config.cpu_graph == "none" or not has_fixed_shapes:
        return run
    say("Making the graphs that a CPU predicts with.")
    try:
        chosen = {model: _Trial(run, model, source, part).best() for model in description.models}
    except Exception as error:  # a backbone may fail to convert in any way, and a trained run must not be lost to that
        say(f"This run predicts in torch, which is slower on a CPU: {' '.join(str(error).split())[-200:]}")
        return run
    graphs = {}
    for model, (parts, graph) in chosen.items():
        files = run.graph_files(model)
        run.claim(*files)
        parts.write(files)
        graphs[model] = graph.model_copy(update={"checksum": checksum_of(files)})
        say(f"{model}: {_summary(graph)}")
    return run.with_description(graphs=graphs)


def _summary(graph: Graph) -> str:
    form = f"{graph.int8_layers} layers in int8" if graph.int8_layers else "in floats"
    both = f"; {graph.metric} {graph.in_graph:.3f} against {graph.in_torch:.3f}" if graph.in_torch is not None else ""
    return f"{form}. On {graph.images:,} validation images, scores are {graph.score_difference:.4f} from torch's{both}."


class _Trial:
    def __init__(self, run: Run, model: str, source: CachedImages, part: Part) -> None:
        self.run = run
        self.description = run.description
        self.model = model
        self.source = source
        self.examples = _examples(source.dataset.images["status"].iloc[np.setdiff1d(part.needed, part.checked)])
        self.rows = monitored_rows(source.dataset, part.checked, self._affordable())
        self.metric = "ap50" if ROLES[model].finds_boxes else "auroc"

    def best(self) -> tuple[Parts, Graph]:
        from detect.inference.graphs.engine import GraphEngine

        reference = self._outcome(TorchEngine.load(self.run, [self.model], device=self.description.config.device))
        for form in self._forms():
            found = self._outcome(GraphEngine({self.model: form.parts}, self.description))
            # In floats a graph is the same model, and its metric moves only by chance.
            loses = form.int8_layers and reference.metric - found.metric >= MOST_LOSS
            if found.agrees_with(reference) and not loses:
                return form.parts, self._record(form, found, reference)
        raise _Unfaithful(f"the {self.model}'s graph does not give its scores.")

    def _affordable(self) -> int:
        plan = self.description.plan
        seen = progress_of(self.run, self.description.members(self.model)[0]).images_seen
        whole_images = seen * plan.window_share if ROLES[self.model].finds_boxes else seen
        views = 2 if plan.flip_average else 1
        return int(np.clip(whole_images / views / _SEEN_FOR_EACH_TRIED, _FEWEST_TRIED, _MOST_TRIED))

    def _forms(self) -> Iterator[_Form]:
        """The fastest first."""
        from detect.inference.graphs import int8, tracing

        description = self.description
        parts = tracing.trace(load_trained(self.run, self.model), description)
        rounded = []
        if description.config.cpu_graph == "int8":
            rounded = int8.round_layers(parts.trunk, [self.source.read(row) for row in self.examples])
        quietest_first = np.argsort([layer.noise for layer in rounded]).tolist()
        for count in sorted({round(share * len(rounded)) for share in _INT8_SHARES} - {0}, reverse=True):
            trunk = int8.with_int8(parts.trunk, rounded, quietest_first[:count])
            yield _Form(parts._replace(trunk=trunk), layers=len(rounded), int8_layers=count)
        yield _Form(parts, layers=len(rounded), int8_layers=0)

    def _outcome(self, engine: Engine) -> _Outcome:
        task = self.description.task
        predictions: Predictions = score_rows(engine, self.source, self.rows, task)
        metrics = accuracy(self.source.dataset, self.rows, predictions, task, self.model)
        return _Outcome(predictions.images.drop(columns="image_id").to_numpy(float), metrics[f"val_{self.metric}"])

    def _record(self, form: _Form, found: _Outcome, reference: _Outcome) -> Graph:
        has_metric = not np.isnan(reference.metric)
        return Graph(
            checksum="",
            made_from=made_from(self.run, self.model),
            layers=form.layers,
            int8_layers=form.int8_layers,
            images=len(self.rows),
            metric=self.metric,
            in_torch=reference.metric if has_metric else None,
            in_graph=found.metric if has_metric else None,
            score_difference=found.difference(reference),
        )


def _examples(status: pd.Series) -> np.ndarray:
    """A fixed sample of rows, half of them with a finding where there are enough."""
    status = status.sample(frac=1, random_state=0)
    turn = status.groupby(has_finding(status)).cumcount()
    return turn.sort_values(kind="stable").index[:_EXAMPLES].to_numpy()
