"""What all figures share: size, colours, and becoming SVG and PNG."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from detect.report.page import Picture, data_uri, printable

# Okabe and Ito's palette. Lines also differ in their dashes.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
SHARE_LIMITS = (0, 1.03)  # of an axis, so that a line at 1 is seen whole
PRINT_DPI = 300
_DASHES = ["-", "--", "-.", ":"]
_LONGEST_NAME = 100  # characters of a file's name
_STYLE: Any = {
    "text.parse_math": False,  # a class named $x$ stays text
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",  # so that a journal can edit it
    "svg.hashsalt": "detect",
}


def line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


class Figures:
    """Collects figures for a page, and saves them in `folder` if there is one, which lies beside the page."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.pictures: list[Picture] = []
        self._stems: set[str] = set()

    @contextmanager
    def add(self, name: str, caption: str, size: tuple[float, float] = (3.8, 3.3)) -> Iterator[Axes]:
        """Lines with labels get a legend, unless one was drawn."""
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of missing glyphs
            figure = Figure(size, layout="constrained")
            axes = figure.subplots()
            yield axes
            if axes.get_legend_handles_labels()[0] and not (axes.get_legend() or figure.legends):
                axes.legend()
            for text in figure.findobj(Text):
                text.set_text(printable(text.get_text()))
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", metadata={"Date": None})
            saved_as = ""
            if self.folder:
                self.folder.mkdir(exist_ok=True)
                stem = self._free_stem(name)
                (self.folder / f"{stem}.svg").write_bytes(svg.getvalue())
                figure.set_layout_engine(None)  # it is laid out already
                figure.savefig(self.folder / f"{stem}.png", dpi=PRINT_DPI, pil_kwargs={"compress_level": 3})
                saved_as = f"{self.folder.name}/{stem}"
        self.pictures.append(Picture(data_uri("svg+xml", svg.getvalue()), caption, saved_as))

    def _free_stem(self, name: str) -> str:
        """A name that any file system takes. Its first and last words stay, as folders of results are known by them."""
        first, *words = re.findall(r"[a-z0-9]+", name.lower())
        stem = "-".join([first, "-".join(words)[-_LONGEST_NAME:]]) if words else first
        if stem in self._stems:
            stem = stem.replace("-", f"-{len(self._stems)}-", 1)
        self._stems.add(stem)
        return stem

    def take(self) -> list[Picture]:
        """The figures added since the last call."""
        pictures = self.pictures
        self.pictures = []
        return pictures
