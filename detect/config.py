"""Every setting, with its default. `None` leaves the choice to the plan (detect/training/plan.py)."""

import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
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
SMALL_NETWORKS = {"small-cnn": 48, "batchnorm-cnn": 32, "lenet": 32}  # with the least image side of each


class Config(DataSettings, PixelSettings):
    """docs/training.md explains each setting."""

    backbone: str | None = None
    weights: str = "pretrained"
    architecture: Literal["compact", "torchvision"] = "compact"
    size: Canvas | None = None
    slices: Annotated[Literal[1, 3], BeforeValidator(lambda v: int(v) if isinstance(v, str) else v)] | None = None
    stride: Annotated[Literal[4, 8, 16], BeforeValidator(lambda v: int(v) if isinstance(v, str) else v)] | None = None
    anchors: list[Annotated[float, Field(ge=1)]] | None = Field(None, min_length=1, max_length=16)
    proposals: int | None = Field(None, ge=1, le=2000)
    width: int | None = Field(None, ge=8, le=1024)
    normalize: Literal["imagenet", "dataset", "image", "none"] = "imagenet"
    dropout: float = Field(0.2, ge=0, lt=1)
    flip_average: bool | None = None

    only: ModelName | None = None
    minutes: float | None = Field(None, gt=0)
    epochs: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    folds: int | None = Field(None, ge=2, le=100)
    batch_size: int | None = Field(None, ge=2, le=65536)
    learning_rate: float | None = Field(None, gt=0)
    weight_decay: float = Field(0.05, ge=0)
    hard_negatives: bool | None = None
    rebalance: bool = True
    negatives_per_positive: float = Field(1, gt=0, le=1000)
    crop: int | None = Field(None, ge=0, le=4096)
    monitor: Literal["accuracy", "loss"] = "accuracy"
    patience: int | None = Field(None, ge=1)
    device: Literal["cpu", "cuda"] | None = None
    precision: Precision | None = None
    workers: int | None = Field(None, ge=0, le=256)
    cuda_graph: bool = True

    rotate: float = Field(15, ge=0, le=180)
    shift: Share = 0.1
    zoom: float = Field(0.15, ge=0, lt=1)
    flip: bool = True
    perspective: float = Field(0, ge=0, le=0.5)
    contrast: Share = 0.2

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
    batch_size: int
    whole_batch_size: int  # for the classifier, which sees whole images where the detector sees windows
    learning_rate: float
    precision: Precision
    minutes: float | None
    epochs: int | None
    patience: int
    reasons: dict[str, str]

    @property
    def window_share(self) -> float:
        """The part of an image that the detector trains on at once."""
        return math.prod(min(self.crop or side, side) / side for side in self.size)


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
    values: dict[str, Any] = {}
    for layer in layers:
        budget = [name for name in ("minutes", "epochs") if layer.get(name) is not None]
        if len(budget) == 2:
            raise UserError("Give --minutes or --epochs, not both.")
        if budget:
            values = {name: value for name, value in values.items() if name not in ("minutes", "epochs")}
        for name, value in layer.items():
            both = isinstance(value, dict) and isinstance(values.get(name), dict)
            values[name] = values[name] | value if both else value
    for name in values:
        if name not in Config.model_fields:
            close = get_close_matches(name, Config.model_fields, 1)
            advice = f"Did you mean '{close[0]}'?" if close else "docs/training.md lists the settings."
            raise UserError(f"{config or '--set'}: there is no setting '{name}'. {advice}")
    try:
        return Config(**{name: value for name, value in values.items() if value not in ("", "null", "~", "auto")})
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, item['loc']))} = {item['input']!r}: {item['msg'].removeprefix('Value error, ')}"
            for item in error.errors()
        ]
        raise UserError("A setting is not valid. " + "; ".join(problems)) from None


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
        is_list = raw.startswith(("[", "{")) and name not in ("group", "series")  # patterns may start so too
        value = parse_yaml(raw, f"--set {text}") if is_list else raw
        earlier = values.get(name)
        values[name] = {**(earlier if isinstance(earlier, dict) else {}), inner: value} if inner else value
    return values
