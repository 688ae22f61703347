"""Running an export with onnxruntime, without importing torch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from data_tools.errors import UserError
from data_tools.parallel import cores
from data_tools.pixels.preprocessing import to_unit
from detect.extras import require_extra
from detect.inference.scoring import Outputs

EXPORT_FILE = "model.json"


def to_onnx_input(pixels: np.ndarray) -> dict[str, np.ndarray]:
    return {"images": np.ascontiguousarray(to_unit(pixels).transpose(0, 3, 1, 2))}


class OnnxEngine:
    """Each core takes its own images, which is faster than cores sharing the small layers of one."""

    def __init__(self, folder: Path, models: Sequence[str], suffix: str = ".onnx") -> None:
        require_extra("onnx", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        try:
            self._sessions = {
                model: onnxruntime.InferenceSession(folder / (model + suffix), options, ["CPUExecutionProvider"])
                for model in models
            }
        except Exception as error:  # its exceptions share no base class
            raise UserError(f"{folder} holds a missing or damaged model: {error}") from error
        self._pool = ThreadPoolExecutor(cores())

    def batch_size(self, canvas: tuple[int, int]) -> int:
        return cores() * max(1, min(32, 2**20 // (canvas[0] * canvas[1])))

    def __call__(self, pixels: np.ndarray) -> Outputs:
        def run(part: np.ndarray) -> Outputs:
            feed = to_onnx_input(part)
            return {model: session.run(None, feed) for model, session in self._sessions.items()}

        size = max(1, min(2**17 // (pixels.shape[1] * pixels.shape[2]), len(pixels) // cores()))
        parts = list(self._pool.map(run, (pixels[start : start + size] for start in range(0, len(pixels), size))))
        return {
            model: [np.concatenate(arrays) for arrays in zip(*(part[model] for part in parts), strict=True)]
            for model in self._sessions
        }
