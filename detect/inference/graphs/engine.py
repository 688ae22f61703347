"""Running a run's graphs."""

import ctypes
import math
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from data_tools.parallel import cores
from data_tools.pixels.preprocessing import to_unit
from detect.inference.graphs.runtime import Parts, compiled, has_bf16
from detect.models.logistic import logistic
from detect.models.outputs import Classification, Detections, Outputs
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
        to_unit(pixels, out=self.images[: len(pixels)])
        self.images[len(pixels) :] = 0
        self.trunk.start_async()


class _Network:
    """Threads may share it, as each call has lanes of its own."""

    def __init__(self, trunk: Any, heads: Any) -> None:
        self._new_lane = partial(_Lane, trunk, heads)
        self._idle: list[_Lane] = []
        _NETWORKS.add(self)
        self.images_a_lane = trunk.input().shape[0]

    def start(self, pixels: np.ndarray) -> list[_Lane]:
        """All are queued at once, so that the cores never wait for Python."""
        lanes = []
        for start in range(0, len(pixels), self.images_a_lane):
            lanes.append(self._idle_lane())
            lanes[-1].start(pixels[start : start + self.images_a_lane])
        return lanes

    def _idle_lane(self) -> _Lane:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_lane()

    def finish(self, lanes: list[_Lane], count: int) -> list[np.ndarray]:
        for lane in lanes:
            lane.trunk.wait()
            lane.heads.start_async()
        for lane in lanes:
            lane.heads.wait()
        outputs = [np.concatenate(arrays)[:count] for arrays in zip(*(lane.outputs for lane in lanes), strict=True)]
        self._idle += lanes
        return outputs


def _never_free_inherited() -> None:
    """In a forked process. Freeing a network would wait without end for its threads, which were not forked."""
    for network in _NETWORKS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(network))


_NETWORKS: WeakSet[_Network] = WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_never_free_inherited)


class GraphEngine:
    """An image's result does not depend on the others in its batch, nor on the number of cores."""

    shares_cores = True

    def __init__(self, graphs: Mapping[str, Parts], description: Description) -> None:
        bf16 = description.plan.precision == "bf16" and has_bf16()
        with ThreadPoolExecutor(cores()) as pool:
            trunks = pool.map(partial(compiled, bf16=bf16), [parts.trunk for parts in graphs.values()])
            heads = pool.map(compiled, [parts.heads for parts in graphs.values()])
            self._networks = dict(zip(graphs, map(_Network, trunks, heads, strict=True), strict=True))
        self._soften_logits = description.soften_logits
        self._channels = description.channels

    def batch_size(self, canvas: tuple[int, int]) -> int:
        a_lane = max(network.images_a_lane for network in self._networks.values())
        values = a_lane * math.prod(canvas) * self._channels
        lanes_a_core = int(np.clip(_VALUES_A_CORE // values, *_LANES_A_CORE))
        return min(_MOST_IMAGES, a_lane * lanes_a_core * cores())

    def __call__(self, pixels: np.ndarray) -> Outputs:
        started = {model: network.start(pixels) for model, network in self._networks.items()}
        finished = {model: self._networks[model].finish(lanes, len(pixels)) for model, lanes in started.items()}
        return {model: self._output(model, *arrays) for model, arrays in finished.items()}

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
