"""What all figures share: size, colours, and becoming SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detect.report.page import Picture, data_uri

# Okabe and Ito's palette. Lines also differ in their dashes.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
SHARE_LIMITS = (0, 1.03)  # of an axis, so that a line at 1 is seen whole
_DASHES = ["-", "--", "-.", ":"]
_STYLE: Any = {
    "text.parse_math": False,  # a class named $x$ stays text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "detect",
}


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


class Figures:
    """Collects figures for a page, and saves them in `folder` if there is one."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.pictures: list[Picture] = []

    @contextmanager
    def add(self, name: str, caption: str, size: tuple[float, float] = (3.8, 3.3)) -> Iterator[Axes]:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of missing glyphs
            axes = Figure(size, layout="constrained").subplots()
            yield axes
            if axes.get_legend_handles_labels()[0]:
                axes.legend(fontsize=8)
            svg = io.BytesIO()
            axes.figure.savefig(svg, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
        if self.folder:
            self.folder.mkdir(exist_ok=True)
            (self.folder / f"{name}.svg").write_bytes(svg.getvalue())
        self.pictures.append(Picture(data_uri("svg+xml", svg.getvalue()), caption))

    def take(self) -> list[Picture]:
        """The figures added since the last call."""
        pictures = self.pictures
        self.pictures = []
        return pictures
