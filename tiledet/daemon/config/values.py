"""The kinds of value that the configuration's tables hold, and the checks of each."""

import ipaddress
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import cv2
import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
)

from tiledet.daemon.names import slug
from tiledet.errors import SettingError
from tiledet.life.shapes import SHORTEST_LINE
from tiledet.settings import ROTATIONS, Limit
from tiledet.sources.cameras import is_camera

MAX_NAME = 64  # so that an object's id fits a file's name
MAX_POINTS = 200  # of a shape: far more than anyone draws, and few enough to test on every frame

_POINTS_ADVICE = "Points are [x, y] in fractions of the picture, from 0 to 1, and not in pixels."
_POLYGON_ADVICE = "Give three or more points that are not in a line."
_TOKEN_ADVICE = "A token is ASCII without spaces, and not empty. `openssl rand -hex 16` makes one."
_HOST_ADVICE = "Give only a host name or address; port, username and password have their own keys."
_PAGE_ADVICE = 'Give the address at which a phone reaches the page, such as "http://shed.lan:8080".'

T = TypeVar("T")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback


def parse_address(value: object) -> Address:
    host, _, port = str(value).rpartition(":")
    host = host.strip("[]")
    try:
        if host != "localhost":
            ipaddress.ip_address(host)
        if int(port) in range(2**16):
            return Address(host, int(port))
    except ValueError:
        pass
    raise ValueError('Write an IP address and a port, such as "127.0.0.1:8080".')


def place_beside_config(path: str | Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    return folder / os.path.expanduser(path)  # noqa: PTH111, as Path's raises for an unknown user


def is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def parse_source(value: object, info: ValidationInfo) -> SecretStr:
    """Cameras may turn up later, but a file must be there now."""
    text = str(value).strip()
    if type(value) not in (str, int) or not text:
        raise ValueError("Give a camera's URL or number, or a video file.")
    if is_camera(text):
        return SecretStr(text)
    if not is_readable(path := place_beside_config(text, info)):
        # A mistyped URL ends up here too, so the text is not repeated unless it is free of passwords.
        what = "This is not a URL" if re.search("[@?=]", text) else f"There is no readable file {path}"
        raise ValueError(f"{what}. Give a video file, a camera's number, or a URL such as rtsp://HOST/PATH.")
    return SecretStr(str(path))


def _are_fractions(points: list[tuple[float, float]]) -> bool:
    return all(0 <= value <= 1 for point in points for value in point)


def _is_line(points: list[tuple[float, float]]) -> bool:
    return len(points) == 2 and math.dist(*points) >= SHORTEST_LINE


def _is_polygon(points: list[tuple[float, float]]) -> bool:
    return len(points) >= 3 and cv2.contourArea(cv2.convexHull(np.array(points, np.float32))) >= 1e-7


def check_names(tables: dict[str, T]) -> dict[str, T]:
    taken: dict[str, str] = {}
    for name in tables:
        if not name.strip(". ") or not name.isprintable() or len(name) > MAX_NAME:
            raise SettingError(f"Rename {name[:MAX_NAME]!r}: a name is 1 to {MAX_NAME} printable characters.")
        if (other := taken.setdefault(slug(name).lower(), name)) != name:
            raise SettingError(f"{other!r} and {name!r} are too alike for topics and file names: rename one.")
    return tables


def _require(is_good: Callable[[Any], object], advice: str) -> AfterValidator:
    """A {} in `advice` stands for the value."""

    def check(value: T) -> T:
        if not is_good(value):
            raise ValueError(advice.format(value))
        return value

    return AfterValidator(check)


def _refuse(is_bad: Callable[[Any], bool], advice: str) -> AfterValidator:
    return _require(lambda value: not is_bad(value), advice)


def _match(pattern: str, advice: str) -> AfterValidator:
    return _require(re.compile(pattern).fullmatch, advice)


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Give a number.")
    return value


def _make_finite(size: float) -> float:
    """TOML has `inf`, but the JSON of the page and the state file has not."""
    return min(size, 1e9)


def _allow_by_class(number: Any) -> PlainValidator:
    """One such number, a table of them by class, or the command line's "0.3,person=0.5"."""
    one, table = TypeAdapter(number), TypeAdapter(dict[str, number])

    def validate(value: object) -> Any:
        if isinstance(value, str) and "=" in value:
            return value  # the library checks it
        return (table if isinstance(value, dict) else one).validate_python(value)

    return PlainValidator(validate)


Place = Annotated[Path, AfterValidator(place_beside_config)]
File = Annotated[Place, _require(is_readable, "There is no file {} that this user may read.")]
OwnFolder = Annotated[Place, _refuse(os.path.isfile, "{} is a file: name a folder.")]
OwnFile = Annotated[Place, _refuse(os.path.isdir, "{} is a folder: name a file.")]
Number = Annotated[float, BeforeValidator(_refuse_flag)]
Whole = Annotated[int, BeforeValidator(_refuse_flag)]
Positive = Annotated[Number, Field(gt=0)]
Score = Annotated[Number, Field(gt=0, le=1)]
Thresholds = Annotated[Limit, _allow_by_class(Annotated[Score, Field(allow_inf_nan=False)])]
Sizes = Annotated[Limit, _allow_by_class(Annotated[Number, Field(ge=0), AfterValidator(_make_finite)])]
Names = Annotated[list[str], Field(min_length=1)]
Points = Annotated[list[tuple[Number, Number]], _require(_are_fractions, _POINTS_ADVICE)]
Polygon = Annotated[Points, Field(max_length=MAX_POINTS), _require(_is_polygon, _POLYGON_ADVICE)]
Segment = Annotated[Points, _require(_is_line, "Give two different points, the ends of the line.")]
Named = Annotated[dict[str, T], AfterValidator(check_names)]
Rotation = Annotated[Whole, _require(ROTATIONS.__contains__, "Give 0, 90, 180 or 270, in degrees clockwise.")]
Topic = Annotated[str, _match(r"[\w.-]+(/[\w.-]+)*", "Use letters, digits, _ and -, with / between levels.")]
Node = Annotated[str, _match(rf"(?a)[\w-]{{1,{MAX_NAME}}}", f"Use 1 to {MAX_NAME} letters, digits, _ and -.")]
Token = Annotated[SecretStr, _require(lambda t: re.fullmatch("[!-~]+", t.get_secret_value()), _TOKEN_ADVICE)]
Host = Annotated[str, _match(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F]*(:[\da-fA-F.]*){2,}", _HOST_ADVICE)]
PageUrl = Annotated[str, _match(r"https?://\S+", _PAGE_ADVICE)]
