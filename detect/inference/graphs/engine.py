"""Running a run's graphs."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from data_tools.parallel import cores
from data_tools.pixels.preprocessing import to_unit
from detect.inference.graphs.runtime import Parts, compiled, has_bf16
from detect.inference.scoring import Outputs
from detect.models.logistic import logistic
from detect.models.outputs import Classification, Detections
from detect.models.specification import ROLES
from detect.run import Description, Run

_PIXELS_A_CORE = 2**20  # in a batch
_MOST_IMAGES_A_CORE = 16
_MOST_IMAGES = 256


class _Lane:
    """What one image goes through. The heads read the trunk's outputs in place."""

    def __init__(self, trunk: Any, heads: Any) -> None:
        self.trunk = trunk.create_infer_request()
        self.heads = heads.create_infer_request()
        for number, features in enumerate(self.trunk.output_tensors):
            self.heads.set_input_tensor(number, features)
        self.image = self.trunk.get_input_tensor().data[0]
        self.outputs = [tensor.data for tensor in self.heads.output_tensors]


class _Network:
    def __init__(self, parts: Parts, bf16: bool) -> None:
        self._trunk = compiled(parts.trunk, bf16)
        self._heads = compiled(parts.heads)
        self._lanes: list[_Lane] = []

    def start(self, images: np.ndarray) -> list[_Lane]:
        """All are queued at once, so that the cores never wait for Python."""
        self._lanes += [_Lane(self._trunk, self._heads) for _ in range(len(images) - len(self._lanes))]
        lanes = self._lanes[: len(images)]
        for lane, image in zip(lanes, images, strict=True):
            lane.trunk.wait()  # it may still be busy, after Ctrl-C
            lane.heads.wait()
            lane.image[...] = to_unit(image)
            lane.trunk.start_async()
        return lanes


def _finish(lanes: list[_Lane]) -> list[np.ndarray]:
    for lane in lanes:
        lane.trunk.wait()
        lane.heads.start_async()
    for lane in lanes:
        lane.heads.wait()
    return [np.concatenate(arrays) for arrays in zip(*(lane.outputs for lane in lanes), strict=True)]


class GraphEngine:
    """An image's result does not depend on the others in its batch, nor on the number of cores."""

    shares_cores = True

    def __init__(self, graphs: Mapping[str, Parts], description: Description) -> None:
        build = partial(_Network, bf16=description.plan.precision == "bf16" and has_bf16())
        with ThreadPoolExecutor(len(graphs)) as pool:
            self._networks = dict(zip(graphs, pool.map(build, graphs.values()), strict=True))
        self._soften_logits = description.soften_logits
        self._lock = Lock()

    def batch_size(self, canvas: tuple[int, int]) -> int:
        return min(_MOST_IMAGES, cores() * max(1, min(_MOST_IMAGES_A_CORE, _PIXELS_A_CORE // math.prod(canvas))))

    def __call__(self, pixels: np.ndarray) -> Outputs:
        with self._lock:
            started = {model: network.start(pixels) for model, network in self._networks.items()}
            return {model: self._output(model, *_finish(lanes)) for model, lanes in started.items()}

    def _output(self, model: str, *arrays: np.ndarray) -> Detections[np.ndarray] | Classification[np.ndarray]:
        if ROLES[model].finds_boxes:
            return Detections._make(arrays)
        log_odds, heat = arrays
        with np.errstate(over="ignore"):
            of_views = logistic(log_odds.astype(float), self._soften_logits, np)
        return Classification(of_views.mean(1), heat)


class StoredEngine(GraphEngine):
    """Of the graphs in a run's folder. Sent to another process, it reads them again there."""

    def __init__(self, run: Run, models: Sequence[str]) -> None:
        super().__init__({model: Parts.read(run.graph_files(model)) for model in models}, run.description)
        self._arguments = run, models

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredEngine, self._arguments
