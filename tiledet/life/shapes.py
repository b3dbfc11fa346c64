"""Zones and lines as a caller gives them, checked and copied."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from tiledet.errors import SettingError
from tiledet.labels import select_classes
from tiledet.life.lines import Line
from tiledet.life.visits import Point
from tiledet.life.zones import Zone
from tiledet.settings import MAX_LINES, MAX_ZONES, Shapes, parse_classes

SHORTEST_LINE = 0.001  # of the picture: two pixels at 1080p
_IN_FRACTIONS = "as shares of the frame from 0 to 1. Divide pixels by the frame's width and height."
_KEYS = {"zone": ("points", "classes", "after_s"), "line": ("points", "classes")}


def make_zones(zones: Shapes | None, names: Sequence[str] | None) -> list[Zone]:
    """`names` are the model's classes. Without them, all else is checked."""
    made = []
    example = "names with their corners, as in {'gate': [(0, 0), (0.5, 0), (0.5, 1)]}"
    for name, shape in _list_shapes("zone", zones, MAX_ZONES, example):
        corners, after_s = _parse_points(shape.get("points")), shape.get("after_s", 0.0)
        if len(corners) < 3:
            raise SettingError(f"The zone {name!r} needs three or more corners (x, y), {_IN_FRACTIONS}")
        if np.linalg.matrix_rank(np.subtract(corners, corners[0]), tol=1e-9) < 2:
            raise SettingError(f"The zone {name!r} has no area: give corners that are not all on one line.")
        if not (isinstance(after_s, Real) and 0 <= float(after_s) < math.inf):
            raise SettingError(f"`after_s` of the zone {name!r} must be 0 or more seconds, not {after_s!r}.")
        made.append(Zone(name, corners, _select_labels(shape, names), float(after_s)))
    return made


def make_lines(lines: Shapes | None, names: Sequence[str] | None) -> list[Line]:
    example = "names with their two points, as in {'road': [(0, 0.5), (1, 0.5)]}"
    return [
        Line(name, parse_line(name, shape.get("points")), _select_labels(shape, names))
        for name, shape in _list_shapes("line", lines, MAX_LINES, example)
    ]


def parse_line(name: str, points: Any) -> tuple[Point, Point]:
    ends = _parse_points(points)
    if len(ends) != 2:
        raise SettingError(f"The line {name!r} needs two points (x, y), {_IN_FRACTIONS}")
    if math.dist(*ends) < SHORTEST_LINE:
        raise SettingError(f"The line {name!r} has no length: give two points on either side of the way.")
    return ends[0], ends[1]


def _list_shapes(kind: str, shapes: Any, limit: int, example: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    shapes = {} if shapes is None else shapes
    if not (isinstance(shapes, Mapping) and all(isinstance(name, str) and name for name in shapes)):
        raise SettingError(f"{kind.capitalize()}s are {example}.")
    if len(shapes) > limit:
        raise SettingError(f"A stream may have up to {limit} {kind}s, not {len(shapes)}.")
    for name, given in shapes.items():
        shape = given if isinstance(given, Mapping) else {"points": given}
        for key in shape.keys() - _KEYS[kind]:
            raise SettingError(f"The {kind} {name!r} has no {key!r}: choose from {', '.join(_KEYS[kind])}.")
        yield name, shape


def _parse_points(points: Any) -> tuple[Point, ...]:
    """None of them, unless all are fractions."""
    try:
        parsed = tuple((float(x), float(y)) for x, y in points)
    except (TypeError, ValueError):
        return ()
    return parsed if all(0 <= x <= 1 and 0 <= y <= 1 for x, y in parsed) else ()


def _select_labels(shape: Mapping[str, Any], names: Sequence[str] | None) -> frozenset[str] | None:
    classes = parse_classes(shape.get("classes"))
    if classes is None or names is None:
        return None
    return frozenset(names[index] for index in select_classes(names, classes))
