"""The settings that shape a dataset and its pixels. `detect.config.Config` extends them."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

# Centre and width, in Hounsfield units.
WINDOWS = {
    "brain": (40, 80),
    "subdural": (75, 215),
    "soft-tissue": (40, 400),
    "liver": (60, 160),
    "lung": (-600, 1500),
    "bone": (400, 1800),
    "wide": (400, 2800),
}
_MAX_HOUNSFIELD = 1e6  # far past any scanner's range
_THIRDS = 0.011  # three shares of 0.33 count as a whole


def window_bounds(window: str) -> tuple[float, float]:
    try:
        centre, width = WINDOWS.get(window.lower()) or map(float, window.split("/"))
    except ValueError:
        centre = width = 0
    if not (0 < width < _MAX_HOUNSFIELD and abs(centre) < _MAX_HOUNSFIELD):
        raise ValueError(f"'{window}' is neither CENTRE/WIDTH nor one of {', '.join(WINDOWS)}")
    return centre - width / 2, centre + width / 2


def captures(pattern: str | None, count: int) -> str | None:
    try:
        if pattern is not None and re.compile(pattern).groups < count:
            raise ValueError(f"the pattern needs {count} part(s) in parentheses")
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("give the lower value first")
    return pair


Share = Annotated[float, Field(ge=0, le=1)]
Percent = Annotated[float, Field(ge=0, le=100)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Role = Literal[
    "image", "patient", "slice", "class", "present", "split", "reader", "box",
    "x1", "y1", "x2", "y2", "x", "y", "cx", "cy", "width", "height",
]  # fmt: skip


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class DataSettings(Settings):
    """What `prepare` makes of the user's files. docs/data.md and docs/labels.md explain each."""

    subfolder: str | None = None
    label_files: Names = []
    label_format: str | None = None
    skip_unmatched: bool = False
    keep_size: tuple[int, int] | None = None
    skip_unreadable: bool = False

    columns: dict[Role, str] = {}
    class_columns: Names = []
    extra_columns: Names = []
    box_format: Literal["corners", "xywh"] | None = None
    relative_boxes: bool = False
    slice_numbers: Literal["file", "instance"] | None = None
    crowds: Literal["ignore", "keep"] | None = None
    finding: str = Field("finding", min_length=1)
    class_names: dict[str, str] = {}
    class_order: Names = []
    unknown_labels: Names = []
    negative: str | None = None
    unlabelled: Literal["negative", "skip"] | None = None
    fully_boxed_patients: bool = False
    inherit_labels: bool = False
    merge_iou: float | None = Field(None, gt=0, le=1)
    min_mask_area: int = Field(10, ge=1)
    challenge: Literal["rsna-cspine"] | None = None

    group: str | None = None
    series: str | None = None
    fractions: tuple[Share, Share, Share] = (0.7, 0.15, 0.15)
    split_seed: int = Field(0, ge=0)
    fixed_negatives: float | None = Field(None, gt=0, le=1e6)

    @field_validator("group")
    @classmethod
    def _one_capture(cls, pattern: str | None) -> str | None:
        return pattern if pattern == "image" else captures(pattern, 1)

    @field_validator("series")
    @classmethod
    def _two_captures(cls, pattern: str | None) -> str | None:
        return captures(pattern, 2)

    @field_validator("fractions")
    @classmethod
    def _whole(cls, fractions: tuple[float, float, float]) -> tuple[float, float, float]:
        if abs(sum(fractions) - 1) > _THIRDS:
            raise ValueError("the shares of train, val and test must add up to 1")
        return fractions


class PixelSettings(Settings):
    """How a decoded image becomes a model's input."""

    intensity: Literal["auto", "window", "minmax", "percentile", "fixed", "display"] = "auto"
    windows: Names = Field([], max_length=8)
    percentiles: Annotated[tuple[Percent, Percent], AfterValidator(_rising)] = (0.5, 99.9)
    scale: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None
    hu_offset: float | None = None
    colour: Literal["auto", "grey", "rgb", "hsv"] = "auto"
    equalize: bool = False
    resize: Literal["fit", "stretch"] = "fit"
    interpolation: Literal["area", "bilinear"] = "area"

    @field_validator("windows")
    @classmethod
    def _known(cls, windows: list[str]) -> list[str]:
        for window in windows:
            window_bounds(window)
        return windows
