"""The user's choices, checked once. It needs no NumPy, so that `--help` starts fast."""

import difflib
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, TypedDict, get_args

from tiledet.errors import SettingError, SourceError

log = logging.getLogger(__name__)

THRESHOLD = 0.3  # for a model that names none of its own; trained models are calibrated to it
KEEP_SHARE = 0.4  # of the threshold. An object's score dips as it turns, and should not end its track
SWEEP_S = 10.0  # a 1080p scan spread over this long costs a 5 fps camera under one inference a frame
LEAVE_AFTER_S = 5.0  # unseen, after which an object has gone. A walker passes behind a bus in less
MAX_ZONES = 1000  # one for each bay of a large car park. Each is tested for each object on every frame
MAX_LINES = 100  # far more than a junction has lanes. Each object's place by each is kept
MERGES = ("seam", "nms", "soft-nms", "wbf")
ROTATIONS = (0, 90, 180, 270)

FINDABLE_PX = 16  # an object this large on the sheet is within a small model's reach
MAX_ZOOM = 2.0  # enlarging further adds cost and no detail
MIN_TILE_PX = FINDABLE_PX  # a smaller tile cannot hold anything findable
OVERLAP_SHARE = 0.1  # 32 px of a 320 px tile: an object too large for that is whole in a coarser level
MAX_OVERLAP_SHARE = 0.9  # which already takes a hundred times the tiles

NO_MOVERS_IN_STILLS = "Nothing moves in a still picture: give `movers` (--movers) a video or a fixed camera."

Polygon = Sequence[Sequence[float]]
Shapes = Mapping[str, Polygon | Mapping[str, Any]]  # names with points, or with {"points", "classes", ...}
Limit = float | str | Mapping[str, float]  # 0.3, "0.3,person=0.5" or {"*": 0.3, "person": 0.5}
TileSizes = str | int | Sequence[int | tuple[int, int]]
IdleDecode = Literal["auto", "all", "keyframes"]


class UnknownOptionError(SettingError, TypeError):
    """A mistyped keyword argument."""


class FeedKeywords(TypedDict, total=False):
    """The options of `Detector.feed`, for editors and type checkers. `StreamOptions` explains each."""

    color: str
    rotate: int
    classes: Iterable[str] | None
    threshold: Limit | None
    min_size: Limit | None
    max_size: Limit | None
    confirm: bool
    movers: bool
    budget: int | None
    every_tile: bool
    sweep_s: float
    masks: Sequence[Polygon]
    zones: Shapes
    lines: Shapes
    arrive_after_s: float
    leave_after_s: float
    max_fps: float | None
    low_latency: bool
    with_images: bool
    with_snapshots: bool


class StreamKeywords(FeedKeywords, total=False):
    """The options of `Detector.stream`: those of a feed, and those that concern a source."""

    quick: bool
    transport: str
    verify_tls: bool
    idle_decode: IdleDecode
    hardware_decode: str | None
    video_track: int | None
    loop: bool
    wait: bool
    on_error: Callable[[SourceError], object] | None
    on_packet: Callable[[Any], object] | None


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Those of a stream's options that say how its source is read."""

    color: str = "bgr"  # the channel order of arrays
    rotate: int = 0  # degrees to turn each frame clockwise before it is searched
    max_fps: float | None = None
    transport: str = "tcp"  # of RTSP
    verify_tls: bool = True
    idle_decode: IdleDecode = "all"  # what is decoded of a camera's stream while nothing happens
    hardware_decode: str | None = None
    video_track: int | None = None  # of a file that has several, counted from 1. By default, the main one
    loop: bool = False  # play a video file for ever at its own rate, like a camera
    wait: bool = False  # wait for a camera that is not there yet, rather than raise
    on_packet: Callable[[Any], object] | None = None  # takes a camera's frames still compressed, for clips

    def __post_init__(self) -> None:
        check_rotation(self.rotate)
        if self.transport not in ("tcp", "udp"):
            raise SettingError(f"transport is {self.transport!r}; it must be 'tcp' or 'udp'.")
        if self.max_fps is not None and not (_is_number(self.max_fps) and self.max_fps > 0):
            raise SettingError(f"The most frames a second must be a number above 0, not {self.max_fps!r}.")
        if self.idle_decode not in get_args(IdleDecode):
            raise SettingError(f"idle_decode is {self.idle_decode!r}: give 'auto', 'all' or 'keyframes'.")


@dataclass(frozen=True, kw_only=True)
class StreamOptions(SourceOptions):
    """The keyword arguments of `Detector.stream` and `Detector.feed`, with their defaults."""

    classes: Iterable[str] | None = None  # this and the next three replace the detector's
    threshold: Limit | None = None
    min_size: Limit | None = None  # of an object's longer side, in pixels
    max_size: Limit | None = None
    confirm: bool = True  # video: report an object only once there is evidence that it is real
    movers: bool = False  # fixed camera: also report what travels but cannot be named, as a "mover"
    quick: bool = False  # stills: look closely only where the coarse tiles saw a sign
    budget: int | None = None  # most inferences a frame
    every_tile: bool = False
    sweep_s: float = SWEEP_S  # the longest that any part of the picture goes unseen
    masks: Sequence[Polygon] = ()  # ground to ignore, with corners in 0-1
    zones: Shapes = field(default_factory=dict)  # by name; each gets events of its own
    lines: Shapes = field(default_factory=dict)  # by name; each tells its crossings
    arrive_after_s: float = 0.0  # how long an object is seen before it arrives
    leave_after_s: float = LEAVE_AFTER_S  # and unseen before it departs
    low_latency: bool = False  # one frame under way at a time: fewer results, but each is fresher
    with_images: bool = False
    with_snapshots: bool = False  # give each event a close-up
    on_error: Callable[[SourceError], object] | None = None  # takes unreadable stills, and the rest go on

    @staticmethod
    def parse(keywords: Mapping[str, Any]) -> "StreamOptions":
        """As the constructor, but a mistyped name gets a suggestion."""
        known = list(StreamKeywords.__annotations__)
        for name in keywords.keys() - known:
            nearest = difflib.get_close_matches(name, known, 1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(known)}."
            raise UnknownOptionError(f"A stream has no option {name!r}. {advice}")
        return StreamOptions(**keywords)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("confirm", "quick", "every_tile", "verify_tls", "loop", "wait", "with_images"):
            check_switch(name, getattr(self, name))
        check_switch("with_snapshots", self.with_snapshots)
        check_switch("movers", self.movers)
        check_switch("low_latency", self.low_latency)
        check_count("budget", self.budget)
        check_count("video track", self.video_track)
        check_callback("on_error", self.on_error)
        check_callback("on_packet", self.on_packet)
        if self.budget and self.every_tile:
            raise SettingError(
                "Give a budget or ask for every tile, not both: the full grid has its own cost."
            )
        if not (_is_number(self.sweep_s) and 0 < self.sweep_s < math.inf):
            raise SettingError(f"The sweep must be a number of seconds above 0, not {self.sweep_s!r}.")
        if not (_is_number(self.arrive_after_s) and 0 <= self.arrive_after_s < math.inf):
            raise SettingError(f"`arrive_after_s` must be 0 or more seconds, not {self.arrive_after_s!r}.")
        if not (_is_number(self.leave_after_s) and 0 < self.leave_after_s < math.inf):
            raise SettingError(f"`leave_after_s` must be seconds above 0, not {self.leave_after_s!r}.")
        object.__setattr__(self, "classes", parse_classes(self.classes))
        object.__setattr__(self, "masks", parse_masks(self.masks))


@dataclass(frozen=True)
class Tiling:
    """What the user asked of the plan. None leaves a choice to the planner."""

    tiles_wh: tuple[tuple[int, int], ...] | None = None
    overlap_px: int | None = None
    overlap_share: float = OVERLAP_SHARE
    min_object_px: float | None = None

    @staticmethod
    def parse(tile: TileSizes | None, overlap: str | float | None, min_object: float | None) -> "Tiling":
        if min_object is not None and tile is not None:
            raise SettingError(
                "Give the tile sizes or the smallest object, not both: each decides the tiles."
            )
        return Tiling(_parse_tiles(tile), *_parse_overlap(overlap), _parse_min_object(min_object))


def parse_size(text: str) -> tuple[int, int] | None:
    """`1920x1080`, or `320` for a square."""
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX\u00d7]\s*([0-9]{1,9})\s*)?", text)
    return (int(match[1]), int(match[2] or match[1])) if match else None


def parse_classes(classes: Iterable[str] | None) -> tuple[str, ...] | None:
    if classes is None:
        return None
    names = tuple(classes) if _is_collection(classes) else (str(classes),)
    if not names:
        raise SettingError("`classes` is empty, so nothing could be found: name some, or give None for all.")
    return names


def parse_masks(polygons: Iterable[Polygon] | None) -> tuple[Polygon, ...]:
    """A copy, so that the caller's lists may change afterwards."""
    try:
        masks = tuple(
            tuple((float(x), float(y)) for x, y in corners)
            for corners in (() if polygons is None else polygons)
        )
        if all(len(mask) >= 3 and all(0 <= x <= 1 and 0 <= y <= 1 for x, y in mask) for mask in masks):
            return masks
    except (TypeError, ValueError):
        pass
    raise SettingError(
        "Masks are a list of polygons. Each mask must be three or more corners (x, y), "
        "as shares of the frame from 0 to 1."
    )


def parse_box(box: Iterable[float]) -> tuple[float, float, float, float]:
    try:
        x1, y1, x2, y2 = map(float, box if _is_collection(box) else ())
    except (TypeError, ValueError):
        raise SettingError(f"A box is four numbers, x1, y1, x2, y2 in pixels, not {box!r}.") from None
    if not (x1 < x2 and y1 < y2):  # also true of NaN
        raise SettingError(f"The box {box!r} is empty: give x1, y1, x2, y2, with x1 < x2 and y1 < y2.")
    return x1, y1, x2, y2


def check_count(name: str, value: Any) -> None:
    if value is not None and not (_is_number(value) and isinstance(value, Integral) and int(value) >= 1):
        raise SettingError(f"The {name} must be a whole number, 1 or more, not {value!r}.")


def check_rotation(degrees: Any) -> None:
    if degrees not in ROTATIONS:
        raise SettingError(f"`rotate` must be 0, 90, 180 or 270 degrees clockwise, not {degrees!r}.")


def check_switch(name: str, value: Any) -> None:
    if value not in (True, False, None):  # the text "false" would count as true
        raise SettingError(f"`{name}` must be True or False, not {value!r}.")


def check_callback(name: str, value: Any) -> None:
    if value is not None and not callable(value):
        raise SettingError(f"`{name}` must be a function, not {value!r}.")


def _is_number(value: Any) -> bool:
    """NumPy's numbers count, and True and False do not."""
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _parse_tiles(tile: Any) -> tuple[tuple[int, int], ...] | None:
    if tile is None:
        return None
    if isinstance(tile, str) and tile.strip().lower() == "none":
        return ()
    items = tile if _is_collection(tile) else str(tile).split(",")
    texts = ["x".join(map(str, item)) if _is_collection(item) else str(item) for item in items]
    sizes_wh = [size for size in map(parse_size, texts) if size and min(size) >= MIN_TILE_PX]
    if len(sizes_wh) < len(texts):
        raise SettingError(
            f"The tile sizes {tile!r} are not understood: give whole sizes of {MIN_TILE_PX} px or more, "
            "as in '320' or '1352x900,500x500', or 'none'."
        )
    return tuple(sizes_wh)


def _parse_overlap(overlap: str | float | None) -> tuple[int | None, float]:
    """Pixels, or a share of the tile: `32`, `20%`, or 0.2 as SAHI has it."""
    if overlap is None:
        return None, OVERLAP_SHARE
    if match := re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*(%|px)?\s*", str(overlap)):
        number, unit = float(match[1]), match[2]
        if unit != "%" and number.is_integer():
            return int(number), 0
        share = number / 100 if unit == "%" else number
        if unit != "px" and share <= MAX_OVERLAP_SHARE:
            return None, share
    raise SettingError(
        f"The overlap {overlap!r} is not understood: "
        f"give whole pixels (32) or a share up to {MAX_OVERLAP_SHARE:.0%} (20%)."
    )


def _parse_min_object(size_px: float | None) -> float | None:
    if size_px is None:
        return None
    if not (_is_number(size_px) and 0 < size_px < math.inf):
        raise SettingError(f"The smallest object must be a number of pixels above 0, not {size_px!r}.")
    if size_px < FINDABLE_PX / MAX_ZOOM:
        log.warning(
            "An object of %g px has too few pixels to recognise, so the tiles are planned for %g px. "
            "Use a higher resolution or a longer lens.",
            size_px,
            FINDABLE_PX / MAX_ZOOM,
        )
    return float(size_px)
