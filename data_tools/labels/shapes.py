"""The box around each shape that labelling tools draw. Angles are in degrees, clockwise on the screen."""

from collections.abc import Sequence
from math import cos, hypot, radians, sin

from data_tools.labels.source import Row, State, corners

Point = Sequence[float]


def around_points(points: Sequence[Point]) -> Row:
    """A lone point marks a finding, and gives no box."""
    xs, ys = zip(*points, strict=True)
    if len(points) == 1:
        return {"state": State.POSITIVE}
    return corners([min(xs), min(ys), max(xs), max(ys)])


def around_outline(values: Sequence[float]) -> Row:
    """`values` are x, y, x, y..."""
    return around_points(list(zip(values[::2], values[1::2], strict=True)))


def around_rectangle(x: float, y: float, width: float, height: float, angle: float = 0, pivot: Point = ()) -> Row:
    """The rectangle is turned about `pivot`, by default its centre."""
    points = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    if angle:
        pivot = pivot or (x + width / 2, y + height / 2)
        points = [_turn(point, pivot, radians(angle)) for point in points]
    return around_points(points)


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, angle: float = 0) -> Row:
    turn = radians(angle)
    reach_x = hypot(radius_x * cos(turn), radius_y * sin(turn))
    reach_y = hypot(radius_x * sin(turn), radius_y * cos(turn))
    return corners([x - reach_x, y - reach_y, x + reach_x, y + reach_y])


def _turn(point: Point, pivot: Point, turn: float) -> tuple[float, float]:
    pivot_x, pivot_y = pivot
    x, y = point
    x -= pivot_x
    y -= pivot_y
    return pivot_x + x * cos(turn) - y * sin(turn), pivot_y + x * sin(turn) + y * cos(turn)
