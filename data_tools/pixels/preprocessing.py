"""The one path from a decoded frame to a model's input: intensity, colour, then resizing."""

from typing import Any

import cv2
import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.pixels.frame import Frame, Units, Unreadable
from data_tools.pixels.geometry import Placement, Size, Turn
from data_tools.settings import PixelSettings, window_bounds

DEFAULT_WINDOWS = ["soft-tissue", "brain", "wide"]  # together they cover any part of the body
_COLOUR_SHARE = 0.02  # of the images; a few tinted scans among X-rays do not make a colour data set
_CLAHE: dict[str, Any] = {"clipLimit": 2.0, "tileGridSize": (4, 4)}  # coarse tiles, since traffic signs are 32 px
UNIT_NAMES = {"8-bit": "8-bit values", "hounsfield": "Hounsfield units", "deep": "values of more than 8 bits"}


class Preprocessing(PixelSettings):
    """Pixel settings with nothing left to `auto`, and the kind of input that they are for."""

    canvas: Size
    units: list[Units]
    source_channels: int
    upright: bool = False  # slices are turned into the radiological view, as those that it was trained on were

    @classmethod
    def choose(cls, settings: PixelSettings, images: pd.DataFrame, canvas: Size) -> Preprocessing:
        values: dict[str, Any] = {name: getattr(settings, name) for name in PixelSettings.model_fields}
        found = set(images["units"])
        if settings.hu_offset is not None:
            found = {"hounsfield" if units == "deep" else units for units in found}
        if settings.intensity == "auto":
            values["intensity"] = _default_intensity(settings, images, found)
        if values["intensity"] == "window":
            values["windows"] = settings.windows or DEFAULT_WINDOWS
            if found != {"hounsfield"}:
                raise UserError(
                    "CT windows need Hounsfield units, which some of these images lack. Use "
                    "--set intensity=percentile or, for 16-bit files that hold CT, --set hu_offset=N."
                )
        if values["intensity"] == "fixed" and settings.scale is None:
            if len(found) > 1 or "hounsfield" in found:
                raise UserError("A fixed intensity scale needs its ends: --set 'scale=[LOW, HIGH]'.")
            values["scale"] = (0, 255 if found == {"8-bit"} else 65535)

        values["colour"], channels = _colour(settings, images, values["intensity"])
        upright = "turn" in images and bool((images["turn"] != "").any())
        return cls(**values, canvas=canvas, units=sorted(found), source_channels=channels, upright=upright)

    @property
    def channels(self) -> int:
        return len(self.windows) if self.intensity == "window" else self.source_channels

    @property
    def dtype(self) -> type[np.unsignedinteger]:
        return np.uint8 if self.units == ["8-bit"] else np.uint16

    def describe(self) -> str:
        if self.intensity == "window":
            ranges = ("{} ({:g} to {:g} HU)".format(name, *window_bounds(name)) for name in self.windows)
            return f"the CT {'windows' if len(self.windows) > 1 else 'window'} {', '.join(ranges)}"
        if self.intensity == "fixed":
            return "a fixed scale from {:g} to {:g}".format(*self.scale or ())
        own = "each image's percentiles {:g} and {:g}".format(*self.percentiles)
        choices = {"minmax": "each image's minimum and maximum", "display": f"the file's own window, or else {own}"}
        return choices.get(self.intensity, own)

    def placement(self, size: Size, turn: str = "") -> Placement:
        return Placement.of(size, self.canvas, self.resize == "stretch", Turn.parse(turn if self.upright else ""))

    def __call__(self, frame: Frame) -> np.ndarray:
        """`[H, W, channels]` on the canvas, spanning the range of `dtype`."""
        placement = self.placement(frame.size, frame.header.turn)
        parts = [placement.resize(part, self.interpolation == "bilinear") for part in self.mapped_parts(frame)]
        pixels = _joined(parts)
        if self.colour == "hsv":
            pixels = cv2.cvtColor(to_unit(pixels), cv2.COLOR_RGB2HSV) / np.array([360, 1, 1], np.float32)
        pixels = quantize(pixels, self.dtype)
        if self.equalize:
            for channel in [2] if self.colour == "hsv" else range(self.channels):
                pixels[..., channel] = cv2.createCLAHE(**_CLAHE).apply(pixels[..., channel].copy())
        return placement.pad(pixels)

    def mapped(self, frame: Frame) -> np.ndarray:
        """The frame at its own size after the intensity mapping: uint8, or float32 in [0, 1]."""
        return _joined(self.mapped_parts(frame))

    def mapped_parts(self, frame: Frame) -> list[np.ndarray]:
        """The same in `[H, W, C]` parts, such as windows. Joining them at full size costs more than mapping them."""
        if frame.first_file and self.source_channels == 1:
            frame = frame.first_file
        units = frame.units
        values = frame.pixels
        if frame.also_deep and units not in self.units:
            units = "deep"
        if units == "deep" and self.hu_offset is not None:
            units = "hounsfield"
            values = values.astype(np.float32) + self.hu_offset
        if units not in self.units:
            raise Unreadable(
                f"it holds {UNIT_NAMES[units]}, and the model was trained on "
                f"{' and '.join(UNIT_NAMES[kind] for kind in self.units)}. Give it files of that kind"
            )
        values = self._with_channels(values)
        if values.dtype == np.uint8 and self.intensity == "fixed" and self.scale == (0, 255):
            parts = [255 - values if frame.inverted else values]
        else:
            parts = self._scaled(values.astype(np.float32, copy=False), frame)
            parts = [1 - part for part in parts] if frame.inverted else parts
        if frame.padding is not None:
            parts = [part * ~frame.padding[..., None] for part in parts]
        return parts

    def _with_channels(self, values: np.ndarray) -> np.ndarray:
        have = values.shape[2]
        want = self.source_channels
        if (have, want) == (3, 1):
            values = values if values.dtype == np.uint8 else values.astype(np.float32)
            return cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)[..., None]
        if (have, want) == (1, 3):
            return values.repeat(3, 2)
        if have != want:
            raise Unreadable(f"it has {have} channels, and the model was trained on {want}")
        return values

    def _scaled(self, values: np.ndarray, frame: Frame) -> list[np.ndarray]:
        if self.intensity == "window":
            planes = [_between(values, *window_bounds(window)) for window in self.windows]
        elif self.intensity == "fixed" and self.scale:
            planes = [_between(values, *self.scale)]
        elif self.intensity == "display" and frame.display:
            planes = [frame.display(values).clip(0, 1)]
        elif self.intensity == "display" and frame.units == "8-bit" and "8-bit" in self.units:
            planes = [values / 255]
        else:  # each channel on its own, as MRI sequences share no scale
            planes = [_between(plane, *self._range(plane, frame)) for plane in np.moveaxis(values, 2, 0)]
        return [np.atleast_3d(plane) for plane in planes]

    def _range(self, plane: np.ndarray, frame: Frame) -> tuple[float, float]:
        inside = plane.ravel() if frame.padding is None else plane[~frame.padding]
        if not inside.size:
            return 0, 0
        if self.intensity != "minmax":
            # An odd stride samples large images evenly without following their columns.
            low, high = np.percentile(inside[:: (inside.size >> 18) | 1], self.percentiles)
            if high > low:
                return float(low), float(high)
        return float(inside.min()), float(inside.max())


def _colour(settings: PixelSettings, images: pd.DataFrame, intensity: str) -> tuple[str, int]:
    """The setting `colour`, and how many channels of an image are used."""
    colour = settings.colour
    counts = set(images["channels"])
    if not counts <= {1, 3} and len(counts) > 1:
        usual = images["channels"].mode().iloc[0]
        odd = images["image_id"][images["channels"] != usual].str.replace(r"#\d+$", "", regex=True).unique()
        raise UserError(
            f"Most images have {usual} channels, and {some(odd, 3)} another number. Remove those files or, "
            "if they are masks or channels of another image, name them like the other cases'."
        )
    channels = max(counts)
    if counts <= {1, 3}:
        if settings.colour == "auto" or intensity == "window":
            colour = "rgb" if (images["channels"] == 3).mean() >= _COLOUR_SHARE else "grey"
        channels = 1 if colour == "grey" else 3
    elif settings.colour != "auto":
        raise UserError(f"colour={settings.colour} is for grey or RGB images; these have {channels} channels.")
    return colour, int(channels)


def _default_intensity(settings: PixelSettings, images: pd.DataFrame, found: set[str]) -> str:
    if settings.windows or found == {"hounsfield"} and not settings.scale:
        return "window"
    if settings.scale or found == {"8-bit"}:
        return "fixed"
    if "hounsfield" in found:
        others = images["image_id"][images["units"] != "hounsfield"]
        raise UserError(
            f"Some images are CT in Hounsfield units and some are not ({some(others, 3)}). "
            "Remove one kind, or scale every image on its own with --set intensity=percentile."
        )
    return "display"


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.dstack(parts)


def _between(values: np.ndarray, low: float, high: float) -> np.ndarray:
    scaled = values - np.float32(low)
    scaled *= np.float32(1 / (high - low) if high > low else 0)
    return scaled.clip(0, 1, out=scaled)


def to_unit(pixels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Float32 in [0, 1]."""
    if pixels.dtype.kind == "f" and out is None:
        return pixels
    top = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    return np.multiply(pixels, np.float32(1 / top), out=out)


def quantize(pixels: np.ndarray, dtype: type[np.unsignedinteger]) -> np.ndarray:
    return pixels if pixels.dtype == dtype else (to_unit(pixels) * np.iinfo(dtype).max + 0.5).astype(dtype)
