"""run.json: all that is needed to rebuild a run's models and to feed them."""

from typing import Any

from data_tools.pixels.preprocessing import Preprocessing
from data_tools.settings import Settings
from data_tools.task import Task
from detect.config import Config, ModelName, Plan
from detect.evaluation.operating import OperatingPoints
from detect.run.class_places import ClassPlaces
from detect.run.graph import Graph

FORMAT = 4
PATH_SETTINGS = ("label_files", "subfolder")  # they act in `prepare`, and are left out of a run
STORED_WEIGHTS = "sha256:"  # in a run, a file of pretrained weights is this and the start of its hash
_NAMED_WEIGHTS = ("pretrained", "none", "coco")
_NEVER_PRETRAINED_IN_FORMAT_1 = ("small-cnn", "batchnorm-cnn", "lenet")


class Ancestor(Settings):
    """A run that was fine-tuned on the way to this one."""

    weights: str  # their hash
    fingerprint: str  # of its dataset
    findings: list[str]
    saw: dict[str, int]


class Description(Settings):
    format: int = FORMAT
    task: Task  # without the classes that no training image shows
    preprocessing: Preprocessing
    config: Config
    plan: Plan
    models: list[ModelName]
    pretrained: bool
    detector_title: str
    detector_saw_unboxed: bool
    mean: list[float]
    std: list[float]
    soften_logits: bool = True  # see detect/models/scores.py
    way_to_dataset: list[str] = []  # see places.py
    patient_name_forms: list[str] | None = None  # by which `predict` tells whether the --group pattern fits
    fingerprint: str  # of the dataset
    saw: dict[str, int]  # training images by status
    lineage: list[Ancestor] = []  # the parent first
    class_places: ClassPlaces = ClassPlaces()
    versions: dict[str, str]
    graphs: dict[str, Graph] = {}  # by model. Without them a CPU predicts in torch
    operating: OperatingPoints | None = None  # stored last: a run without it is unfinished

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Description:
        """From the JSON of any format. Other keys, such as an export's, are passed over."""
        if values["format"] == 1:
            values = _from_format_1(values)
        if values["format"] <= 2:
            values = values | {"config": values["config"] | {"gamma": 0}}
        return cls(**{name: value for name, value in values.items() if name in cls.model_fields})

    @property
    def channels(self) -> int:
        return self.preprocessing.channels * self.plan.slices

    def members(self, model: str) -> list[str]:
        """The names under which a model's weights are stored: one, or one for each fold."""
        folds = self.config.folds
        return [f"{model}-fold{number + 1}" for number in range(folds)] if folds else [model]

    def stored(self) -> dict[str, Any]:
        """As JSON values, with no path among them."""
        values = self.model_dump(mode="json", exclude={"config": set(PATH_SETTINGS)})
        weights = self.config.weights
        if self.format == 1 and weights not in _NAMED_WEIGHTS and not weights.startswith(STORED_WEIGHTS):
            values["config"]["weights"] = f"{STORED_WEIGHTS}unknown"
        return values | {"format": FORMAT}

    def resolved_settings(self) -> dict[str, Any]:
        """Every setting as it was used. Given to `--config`, they repeat the run."""
        values = self.stored()
        chosen = values["plan"] | values["preprocessing"]
        return values["config"] | {name: value for name, value in chosen.items() if name in Config.model_fields}


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    has_weights = values["plan"]["backbone"] not in _NEVER_PRETRAINED_IN_FORMAT_1
    is_compact = values["config"]["architecture"] == "compact"
    return values | {
        "detector_title": "a compact Faster R-CNN" if is_compact else "torchvision's Faster R-CNN",
        "detector_saw_unboxed": is_compact,
        "pretrained": has_weights and values["config"]["weights"] != "none",
        "soften_logits": False,  # its thresholds were picked on plain scores
    }
