"""The flow of images and patients, drawn. Lengths are in inches, from the top left."""

import textwrap
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from detect.report.figures import Figures
from detect.report.flow import Flow, Part
from detect.report.page import counted

_WIDTH = 6.9  # a journal's page
_MARGIN = 0.05
_GAP = 0.22
_LINE = 0.16
_PADDING = 0.09
_LETTER = 0.061  # a little over the mean width of one
_FONT_SIZE = 8
_BOX_WIDTH = (_WIDTH - 2 * _MARGIN - 2 * _GAP) / 3
_SIDE_WIDTH = 3.1


@dataclass(frozen=True)
class _Box:
    lines: list[str]
    centre: float
    top: float
    width: float

    @classmethod
    def of(cls, lines: list[str], centre: float, top: float, width: float = _BOX_WIDTH) -> _Box:
        letters = int((width - 2 * _PADDING) / _LETTER)
        wrapped = [part for line in lines for part in textwrap.wrap(line, letters, subsequent_indent="\u00a0" * 2)]
        return cls(wrapped, centre, top, width)

    @property
    def bottom(self) -> float:
        return self.top + len(self.lines) * _LINE + 2 * _PADDING

    @property
    def left(self) -> float:
        return self.centre - self.width / 2


Route = list[tuple[float, float]]  # of an arrow


def draw_flow(flow: Flow, figures: Figures, by_image: bool) -> None:
    """`by_image` says that patients are not known."""
    middle = _WIDTH / 2
    boxes = [_Box.of([f"{counted(flow.found, 'image')} found"], middle, _MARGIN)]
    routes: list[Route] = []
    exclusions = _reasons(flow.excluded, "image", "excluded")
    if flow.patients_excluded:
        exclusions.append(f"These were all the images of {counted(flow.patients_excluded, 'patient')}")
    top = _aside(boxes[0], exclusions, boxes, routes)
    whole = _Box.of(["Included", _size(flow.whole, by_image)], middle, top)
    routes.append([(middle, boxes[0].bottom), (middle, whole.top)])

    level = flow.question.level
    splits = []
    for number, part in enumerate(flow.parts):
        centre = middle + (number - (len(flow.parts) - 1) / 2) * (_BOX_WIDTH + _GAP)
        statuses = part.by_status(level, flow.question.task.has_any)
        lines = [part.title, _size(part, by_image)]
        lines += [f"{counted(count, level)} {name}" for name, count in statuses.items() if count]
        splits.append(_Box.of(lines, centre, whole.bottom + 2 * _GAP))
        fork = whole.bottom + _GAP
        routes.append([(middle, whole.bottom), (middle, fork), (centre, fork), (centre, splits[-1].top)])
    boxes += [whole, *splits]

    scored = splits[-1]
    top = _aside(scored, _reasons(flow.not_analysed, level, "not analysed"), boxes, routes)
    lines = [f"{counted(sum(flow.analysed.values()), level)} analysed"]
    boxes.append(_Box.of(lines + [f"{count:,} {name}" for name, count in flow.analysed.items()], scored.centre, top))
    routes.append([(scored.centre, scored.bottom), (scored.centre, top)])

    height = boxes[-1].bottom + _MARGIN
    caption = "Flow of images from the files to the primary comparison."
    with figures.add("flow-diagram", caption, size=(_WIDTH, height)) as axes:
        axes.set_position((0, 0, 1, 1))
        axes.set(xlim=(0, _WIDTH), ylim=(height, 0))
        axes.set_axis_off()
        _draw(boxes, routes, axes)


def _size(part: Part, by_image: bool) -> str:
    images = counted(len(part.images), "image")
    return images if by_image else f"{images} of {counted(len(part.patients), 'patient')}"


def _reasons(counts: dict[str, int], noun: str, verb: str) -> list[str]:
    if not counts:
        return []
    return [f"{counted(sum(counts.values()), noun)} {verb}", *(f"{count:,}: {why}" for why, count in counts.items())]


def _aside(origin: _Box, lines: list[str], boxes: list[_Box], routes: list[Route]) -> float:
    """Adds a box of what leaves the flow below `origin`, if anything does. Returns where the flow goes on."""
    top = max(box.bottom for box in boxes) + _GAP
    if not lines:
        return top + _GAP / 2
    side = -1 if origin.centre > _WIDTH / 2 else 1
    box = _Box.of(lines, origin.centre + side * (_GAP + _SIDE_WIDTH / 2), top, _SIDE_WIDTH)
    level = (box.top + box.bottom) / 2
    boxes.append(box)
    routes.append([(origin.centre, level), (origin.centre + side * _GAP, level)])
    return box.bottom + _GAP


def _draw(boxes: list[_Box], routes: list[Route], axes: Axes) -> None:
    for box in boxes:
        axes.add_patch(Rectangle((box.left, box.top), box.width, box.bottom - box.top, fill=False, linewidth=0.8))
        for number, line in enumerate(box.lines):
            place = box.left + _PADDING, box.top + _PADDING + (number + 0.75) * _LINE
            axes.text(*place, line, fontsize=_FONT_SIZE)
    arrow = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    for route in routes:
        axes.plot(*zip(*route[:-1], strict=True), color="black", linewidth=0.8)
        axes.annotate("", route[-1], route[-2], arrowprops=arrow)
