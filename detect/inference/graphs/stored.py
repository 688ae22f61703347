"""Whether the graphs in a run's folder are whole, and are those of its weights. Needs no OpenVINO."""

import json
from collections.abc import Sequence

from data_tools.files import checksum_of
from detect.run import Run

_BUILT_IN = ("size", "anchors", "proposals", "flip_average", "exclusive_boxes")  # of the plan, and in no weights


def made_from(run: Run, model: str) -> str:
    description = run.description
    weights = checksum_of([run.weights(member) for member in description.members(model)])
    return f"{weights} {json.dumps([getattr(description.plan, name) for name in _BUILT_IN])}"


def why_unusable(run: Run, models: Sequence[str], has_weights: bool) -> str:
    """Empty if they can be used. An export has no weights."""
    for model in models:
        graph = run.description.graphs[model]
        try:
            if checksum_of(run.graph_files(model)) != graph.checksum:
                return f"the {model}'s files are damaged"
            if has_weights and made_from(run, model) != graph.made_from:
                return f"the {model} has changed since they were made"
        except FileNotFoundError as error:
            return f"{error.filename} is missing"
    return ""
