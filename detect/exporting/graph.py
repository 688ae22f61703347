"""A trained model as an ONNX graph with a free batch size."""

import warnings
from pathlib import Path
from typing import Any

import torch

from data_tools.errors import UserError
from detect.inference.onnx_engine import SESSION_CONFIG
from detect.models.factory import load_trained, specification_of
from detect.run import Description, Run
from detect.training.process import borrowed_process

_EXAMPLE_BATCH = 2  # torch would take a batch of 1 for a fixed size


def write_onnx(run: Run, model: str, path: Path, fold: int | None = None) -> None:
    description = run.description
    kind = specification_of(model, description)
    if not kind.fixed_shapes:
        raise UserError(f"The {kind.name} {model} loops over images, and has no ONNX form with a free batch size.")
    width, height = description.plan.size
    with borrowed_process("torch.onnx"), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            load_trained(run, model, fold),
            (torch.rand(_EXAMPLE_BATCH, description.channels, height, width),),
            input_names=["images"],
            output_names=kind.role.output._fields,
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():  # stack traces, with this machine's paths
        node.metadata_props.clear()
    program.save(path, external_data=False)


def interface(description: Description) -> dict[str, Any]:
    """For someone who runs the graphs without this package."""
    width, height = description.plan.size
    outputs = {
        "detector": {
            "boxes": "[batch, D, 4]: x1, y1, x2, y2 in pixels of the input",
            "scores": "[batch, D], float64: best first; 0 marks an unused place",
            "classes": "[batch, D]: places in task.findings",
        },
        "classifier": {
            "scores": [
                *(target or "any finding" for target in description.task.targets),
                *(f"hint: {name}" for name in description.task.patient_classes),
            ],
            "heat": "[batch, h, w]: class activation, to be stretched over the input",
        },
    }
    return {
        "input": {
            "name": "images",
            "shape": ["batch", description.channels, height, width],
            "values": "float32 in [0, 1], mapped and resized as `preprocessing` says, centred on zeros; "
            "with 3 slices, the channels of the previous, this and the next slice. Normalisation is in the graph.",
        },
        "outputs": {model: outputs[model] for model in description.models},
        "onnxruntime_session_config": SESSION_CONFIG,
        "decision": "positive where the score is at least operating.points.image.NAME_score.threshold",
    }
