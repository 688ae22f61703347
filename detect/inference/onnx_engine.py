"""Running an export with onnxruntime, without importing torch."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from data_tools.errors import UserError
from data_tools.parallel import cores
from data_tools.pixels.preprocessing import to_unit
from detect.extras import no_calls_home, require_extra
from detect.models.outputs import Outputs
from detect.models.specification import ROLES

# Without VNNI, the usual int8 instructions overflow, and scores would depend on the CPU.
# Weights of 7 bits would avoid that too, at about twice the error.
SESSION_CONFIG = {"session.x64quantprecision": "1"}
_PIXELS_A_CORE = 2**20  # in a batch
_MOST_IMAGES_A_CORE = 32
_PIXELS_A_CALL = 2**17  # so that a call's feature maps stay in the core's cache
_ERRORS_ONLY = 3  # onnxruntime's log level


def graph_file(folder: Path, model: str, suffix: str = ".onnx") -> Path:
    return folder / f"{model}{suffix}"


def to_onnx_input(pixels: np.ndarray) -> dict[str, np.ndarray]:
    return {"images": np.ascontiguousarray(to_unit(pixels).transpose(0, 3, 1, 2))}


class OnnxEngine:
    """Each core takes its own images, which is faster than cores sharing the small layers of one."""

    shares_cores = True

    @no_calls_home()
    def __init__(self, folder: Path, models: Sequence[str], suffix: str = ".onnx") -> None:
        require_extra("onnx", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ERRORS_ONLY
        for name, value in SESSION_CONFIG.items():
            options.add_session_config_entry(name, value)
        try:
            self._sessions = {
                model: onnxruntime.InferenceSession(
                    graph_file(folder, model, suffix), options, ["CPUExecutionProvider"]
                )
                for model in models
            }
        except Exception as error:  # its exceptions share no base class
            raise UserError(f"{folder} holds a missing or damaged model: {error}") from error
        self._pool = ThreadPoolExecutor(cores())

    def batch_size(self, canvas: tuple[int, int]) -> int:
        return cores() * max(1, min(_MOST_IMAGES_A_CORE, _PIXELS_A_CORE // math.prod(canvas)))

    def __call__(self, pixels: np.ndarray) -> Outputs:
        def run(part: np.ndarray) -> dict[str, list[np.ndarray]]:
            feed = to_onnx_input(part)
            return {model: session.run(None, feed) for model, session in self._sessions.items()}

        size = max(1, min(_PIXELS_A_CALL // math.prod(pixels.shape[1:3]), len(pixels) // cores()))
        parts = list(self._pool.map(run, (pixels[start : start + size] for start in range(0, len(pixels), size))))
        outputs: Outputs = {}
        for model in self._sessions:
            fields = zip(*(part[model] for part in parts), strict=True)
            outputs[model] = ROLES[model].output._make(np.concatenate(arrays) for arrays in fields)
        return outputs
