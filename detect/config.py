"""Every setting, with its default. `None` leaves the choice to the plan (detect/training/plan.py)."""

import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, field_validator

from data_tools.errors import UserError
from data_tools.files import parse_yaml, read_yaml
from data_tools.settings import DataSettings, PixelSettings, Settings, Share
from detect.evaluation.rules import Rule

ModelName = Literal["detector", "classifier"]
Precision = Literal["bf16", "fp32"]
Side = Annotated[int, Field(ge=32, le=4096)]
Canvas = Annotated[tuple[Side, Side], BeforeValidator(lambda v: (v, v) if isinstance(v, int | str) else v)]
Overrides = Mapping[str, Any] | Sequence[str]  # values, or KEY=VALUE as on the command line
LoggerName = Literal["none", "tensorboard", "mlflow"]
WHOLE_BACKBONE = 32  # as `last_stride`
_WHOLE_NUMBER = BeforeValidator(lambda value: int(value) if isinstance(value, str) else value)
_LEFT_OPEN = (None, "", "null", "~", "auto")  # ways to ask for the default, whatever an earlier layer said
_BUDGETS = ("minutes", "epochs")
_PATTERNS = ("group", "series")  # settings whose text may start with a bracket and be no list


class Config(DataSettings, PixelSettings):
    """docs/training.md explains each setting."""

    backbone: str | None = None
    weights: str = "pretrained"
    architecture: str = "compact"
    size: Canvas | None = None
    slices: Annotated[Literal[1, 3], _WHOLE_NUMBER] | None = None
    stride: Annotated[Literal[4, 8, 16], _WHOLE_NUMBER] | None = None
    last_stride: Annotated[Literal[16, 32], _WHOLE_NUMBER] | None = None
    anchors: list[Annotated[float, Field(ge=1)]] | None = Field(None, min_length=1, max_length=16)
    proposals: int | None = Field(None, ge=1, le=2000)
    width: int | None = Field(None, ge=8, le=1024)
    normalize: Literal["backbone", "imagenet", "dataset", "image", "none"] = "backbone"
    dropout: float = Field(0.2, ge=0, lt=1)
    flip_average: bool | None = None
    exclusive_boxes: bool | None = None
    rescore: bool | None = None

    only: ModelName | None = None
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    folds: int | None = Field(None, ge=2, le=100)
    batch_size: int | None = Field(None, ge=2, le=65536)
    whole_batch_size: int | None = Field(None, ge=2, le=65536)
    learning_rate: float | None = Field(None, gt=0)
    classifier_learning_rate: float | None = Field(None, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    freeze_depthwise: bool | None = None
    average_weights: bool | None = None
    hard_negatives: bool | None = None
    guess_labels: bool | None = None
    most_images: int | None = Field(None, ge=1)
    rebalance: bool = True
    negatives_per_positive: float = Field(1, gt=0, le=1000)
    crop: int | None = Field(None, ge=0, le=4096)
    monitor: Literal["accuracy", "loss"] = "accuracy"
    patience: int | None = Field(None, ge=1)
    device: Literal["cpu", "cuda"] | None = None
    precision: Precision | None = None
    workers: int | None = Field(None, ge=0, le=256)
    cuda_graph: bool = True
    cpu_graph: Literal["int8", "float", "none"] = "int8"
    logger: LoggerName = "none"

    rotate: float = Field(15, ge=0, le=180)
    shift: Share = 0.1
    zoom: float = Field(0.25, ge=0, lt=1)
    flip: bool = True
    perspective: float = Field(0, ge=0, le=0.5)
    contrast: Share = 0.1
    gamma: float = Field(0.2, ge=0, lt=1)
    quarter_turns: bool | None = None

    endpoint: str | None = None
    level: Literal["image", "patient"] | None = None
    threshold: str = "youden"
    loose_iou: float = Field(0.25, gt=0, le=1)
    resamples: int = Field(2000, ge=1, le=100_000)

    @field_validator("threshold")
    @classmethod
    def _a_rule(cls, text: str) -> str:
        Rule.parse(text)
        return text

    def given(self) -> dict[str, Any]:
        """The settings that someone chose, as opposed to defaults."""
        return self.model_dump(mode="json", exclude_unset=True)


class Plan(Settings):
    """The settings of the same names in Config, with none left open."""

    size: Canvas
    slices: int
    crop: int
    stride: int
    anchors: list[float]
    proposals: int
    width: int
    backbone: str
    hard_negatives: bool
    flip_average: bool
    # These defaults are what runs of earlier formats did.
    exclusive_boxes: bool = False
    last_stride: int = WHOLE_BACKBONE
    freeze_depthwise: bool = False
    average_weights: bool = False
    segments: bool = False
    normed_features: bool = False
    classifier_learning_rate: float | None = None
    rescore: bool = False
    quarter_turns: bool = False
    guess_labels: bool = False
    most_images: int | None = None

    batch_size: int
    whole_batch_size: int  # for the classifier, which sees whole images where the detector sees windows
    learning_rate: float
    precision: Precision
    minutes: float | None
    epochs: int | None
    patience: int
    reasons: dict[str, str]

    def rate_of(self, model: str) -> float:
        """The peak learning rate."""
        own = self.classifier_learning_rate if model == "classifier" else None
        return own or self.learning_rate

    @property
    def window_share(self) -> float:
        return window_share(self.crop, self.size)


def window_share(crop: int, size: tuple[int, int]) -> float:
    """The part of an image that the detector trains on at once."""
    return math.prod(min(crop or side, side) / side for side in size)


def recipes() -> dict[str, Path]:
    try:
        folder = Path(str(files("detect_recipes")))
    except ModuleNotFoundError:  # a checkout that is not installed
        folder = Path(__file__).parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def make_config(
    carried: Mapping[str, Any] | None = None,
    config: str | Path | None = None,
    overrides: Overrides = (),
    **options: Any,
) -> Config:
    """Each layer overrides the one before: what was carried over, the file, `--set`, named options."""
    layers = [dict(carried or {}), _read_file(config), _parse(overrides)]
    layers.append({name: value for name, value in options.items() if value is not None})
    values: dict[str, Any] = reduce(_overridden, layers, {})
    for name in values:
        if name not in Config.model_fields:
            close = get_close_matches(name, Config.model_fields, 1)
            advice = f"Did you mean '{close[0]}'?" if close else "docs/training.md lists the settings."
            raise UserError(f"{config or '--set'}: there is no setting '{name}'. {advice}")
    try:
        return Config(**{name: value for name, value in values.items() if value not in _LEFT_OPEN})
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, item['loc']))} = {item['input']!r}: {item['msg'].removeprefix('Value error, ')}"
            for item in error.errors()
        ]
        raise UserError("A setting is not valid. " + "; ".join(problems)) from None


def _overridden(values: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """Mappings are merged, and either kind of budget replaces the other."""
    budgets = [name for name in _BUDGETS if layer.get(name) not in _LEFT_OPEN]
    if len(budgets) > 1:
        raise UserError("Give --minutes or --epochs, not both.")
    merged = {name: value for name, value in values.items() if not (budgets and name in _BUDGETS)}
    for name, value in layer.items():
        both = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = merged[name] | value if both else value
    return merged


def _read_file(config: str | Path | None) -> dict[str, Any]:
    if config is None:
        return {}
    path = recipes().get(str(config), Path(config))
    if not path.is_file():
        raise UserError(f"--config {config}: no such file, and not one of the recipes {', '.join(recipes())}.")
    values = read_yaml(path) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path}: a config is lines of `setting: value`.")
    return values


def _parse(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    values: dict[str, Any] = {}
    for text in overrides:
        key, equals, raw = text.partition("=")
        if not equals:
            raise UserError(f"--set {text}: write it as KEY=VALUE.")
        name, _, inner = key.strip().partition(".")
        is_list = raw.startswith(("[", "{")) and name not in _PATTERNS
        value = parse_yaml(raw, f"--set {text}") if is_list else raw
        if inner:
            earlier = values.get(name)
            value = (earlier if isinstance(earlier, dict) else {}) | {inner: value}
        values[name] = value
    return values
