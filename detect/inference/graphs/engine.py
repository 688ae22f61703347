"""Running a run's graphs."""

import math
import os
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

_VALUES_A_CORE = 2**21  # of the input, in a batch
_LANES_A_CORE = (2, 8)  # the fewest and the most
_MOST_IMAGES = 256


class _Lane:
    """What a few images go through together. The heads read the trunk's outputs in place."""

    def __init__(self, trunk: Any, heads: Any) -> None:
        self.trunk = trunk.create_infer_request()
        self.heads = heads.create_infer_request()
        for number, features in enumerate(self.trunk.output_tensors):
            self.heads.set_input_tensor(number, features)
        self.images = self.trunk.get_input_tensor().data
        self.outputs = [tensor.data for tensor in self.heads.output_tensors]

    def start(self, pixels: np.ndarray) -> None:
        self.trunk.wait()  # either may still be busy, after Ctrl-C
        self.heads.wait()
        to_unit(pixels, out=self.images[: len(pixels)])
        self.images[len(pixels) :] = 0
        self.trunk.start_async()


class _Network:
    def __init__(self, trunk: Any, heads: Any) -> None:
        self._new_lane = partial(_Lane, trunk, heads)
        self._lanes: list[_Lane] = []
        self.images_a_lane = trunk.input().shape[0]

    def start(self, pixels: np.ndarray) -> list[_Lane]:
        """All are queued at once, so that the cores never wait for Python."""
        starts = range(0, len(pixels), self.images_a_lane)
        self._lanes += [self._new_lane() for _ in starts[len(self._lanes) :]]
        lanes = self._lanes[: len(starts)]
        for lane, start in zip(lanes, starts, strict=True):
            lane.start(pixels[start : start + self.images_a_lane])
        return lanes


def _finish(lanes: list[_Lane], count: int) -> list[np.ndarray]:
    for lane in lanes:
        lane.trunk.wait()
        lane.heads.start_async()
    for lane in lanes:
        lane.heads.wait()
    return [np.concatenate(arrays)[:count] for arrays in zip(*(lane.outputs for lane in lanes), strict=True)]


class GraphEngine:
    """An image's result does not depend on the others in its batch, nor on the number of cores."""

    shares_cores = True

    def __init__(self, graphs: Mapping[str, Parts], description: Description) -> None:
        bf16 = description.plan.precision == "bf16" and has_bf16()
        with ThreadPoolExecutor(cores()) as pool:
            trunks = pool.map(partial(compiled, bf16=bf16), [parts.trunk for parts in graphs.values()])
            heads = pool.map(compiled, [parts.heads for parts in graphs.values()])
            self._networks = dict(zip(graphs, map(_Network, trunks, heads), strict=True))
        self._soften_logits = description.soften_logits
        self._channels = description.channels
        self._lock = Lock()

    def batch_size(self, canvas: tuple[int, int]) -> int:
        a_lane = max(network.images_a_lane for network in self._networks.values())
        values = a_lane * math.prod(canvas) * self._channels
        lanes_a_core = int(np.clip(_VALUES_A_CORE // values, *_LANES_A_CORE))
        return min(_MOST_IMAGES, a_lane * lanes_a_core * cores())

    def __call__(self, pixels: np.ndarray) -> Outputs:
        with self._lock:
            started = {model: network.start(pixels) for model, network in self._networks.items()}
            return {model: self._output(model, *_finish(lanes, len(pixels))) for model, lanes in started.items()}

    def _output(self, model: str, *arrays: np.ndarray) -> Detections[np.ndarray] | Classification[np.ndarray]:
        if ROLES[model].finds_boxes:
            return Detections._make(arrays)
        log_odds, heat = arrays
        with np.errstate(over="ignore"):
            of_views = logistic(log_odds.astype(float), self._soften_logits, np)
        return Classification(of_views.mean(1), heat)


class StoredEngine(GraphEngine):
    """Of the graphs in a run's folder. In another process, be it spawned or forked, it reads them again."""

    def __init__(self, run: Run, models: Sequence[str]) -> None:
        super().__init__({model: Parts.read(run.graph_files(model)) for model in models}, run.description)
        self._arguments = run, models
        self._process = os.getpid()
        self._after_fork: StoredEngine | None = None

    def __call__(self, pixels: np.ndarray) -> Outputs:
        if os.getpid() == self._process:
            return super().__call__(pixels)
        # OpenVINO's threads did not survive the fork, and would be waited for without end.
        self._after_fork = self._after_fork or StoredEngine(*self._arguments)
        return self._after_fork(pixels)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredEngine, self._arguments
