"""OpenVINO, imported so that it cannot call home, and the two parts of a model's graph."""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from data_tools.imports import hidden
from data_tools.parallel import cores

# Importing OpenVINO reports to a server, and no variable stops that. Without this package it uses a stub.
with hidden("openvino_telemetry"):
    ov: Any = import_module("openvino")
ops = ov.opset13
CORE = ov.Core()

Model = Any  # openvino.Model


class Parts(NamedTuple):
    """Both take the same, fixed number of images."""

    trunk: Model  # `[B, H, W, C]` pixels in [0, 1] to feature maps. It may run in int8 and bf16
    heads: Model  # from those maps on: the last layers and box arithmetic, always in float32

    @classmethod
    def read(cls, files: list[Path]) -> Parts:
        """`files` are each part's .xml and .bin. Their bytes are copied, so the run may be replaced meanwhile."""
        contents = [file.read_bytes() for file in files]
        return cls(*map(CORE.read_model, contents[::2], contents[1::2], strict=True))

    def write(self, files: list[Path]) -> None:
        for model, layers, weights in zip(self, files[::2], files[1::2], strict=True):
            layers.parent.mkdir(exist_ok=True)
            try:
                ov.serialize(model, layers, weights)
            except RuntimeError as error:
                raise OSError(f"{weights} could not be written. Is the disk full?") from error


def has_bf16() -> bool:
    """In hardware, since emulating it is slower than float32."""
    return "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compiled(model: Model, bf16: bool = False) -> Any:
    """Each core takes its own images, which is faster than cores sharing the small layers of one."""
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "NUM_STREAMS": cores(),
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_CPU_PINNING": False,  # decoders share the cores
        "ENABLE_HYPER_THREADING": True,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # nothing is quantised but what was tried on validation
    }
    # With a Core of its own, its threads end with it. Else later models reuse them, even in a fork, which has none.
    return ov.Core().compile_model(model, "CPU", settings)
