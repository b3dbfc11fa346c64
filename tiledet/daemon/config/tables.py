"""The shape of the configuration file. `loading` reads one and explains its mistakes."""

import ipaddress
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import cv2
import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tiledet.daemon.names import slug
from tiledet.frames import Source
from tiledet.life.shapes import SHORTEST_LINE
from tiledet.settings import MAX_LINES, MAX_ZONES, ROTATIONS, IdleDecode, Limit
from tiledet.sources.cameras import is_camera
from tiledet.sources.opening import open_source
from tiledet.sources.packets import Packet

VERSION = 1
MAX_CAMERAS = 64  # each has a process and three threads
MAX_NAME = 64  # so that an object's id fits a file's name
MAX_POINTS = 200  # of a shape: far more than anyone draws, and few enough to test on every frame
MAX_NOTIFY_URLS = 16  # each has a thread

_SOURCE_KEYS = ("transport", "verify_tls", "rotate", "idle_decode", "hardware_decode", "max_fps")

T = TypeVar("T")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback


def _parse_address(value: object) -> Address:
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


def _place_beside_config(path: str | Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    return folder / os.path.expanduser(path)  # noqa: PTH111, as Path's raises for an unknown user


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def _check_readable(path: Path) -> Path:
    if not _is_readable(path):
        raise ValueError(f"There is no file {path} that this user may read.")
    return path


def _refuse_file(path: Path) -> Path:
    if os.access(path, os.F_OK) and not path.is_dir():
        raise ValueError(f"{path} is a file: name a folder.")
    return path


def _refuse_folder(path: Path) -> Path:
    if os.path.isdir(path):  # noqa: PTH112, as Path's raises on long names
        raise ValueError(f"{path} is a folder: name a file.")
    return path


def _check_web_address(text: str) -> str:
    if not re.fullmatch(r"https?://\S+", text):
        raise ValueError(
            'Give the address at which a phone reaches the page, such as "http://shed.lan:8080".'
        )
    return text


def _parse_source(value: object, info: ValidationInfo) -> SecretStr:
    """Cameras may turn up later, but a file must be there now."""
    text = str(value).strip()
    if type(value) not in (str, int) or not text:
        raise ValueError("Give a camera's URL or number, or a video file.")
    if is_camera(text):
        return SecretStr(text)
    if not _is_readable(path := _place_beside_config(text, info)):
        # A mistyped URL ends up here too, so the text is not repeated unless it is free of passwords.
        what = "This is not a URL" if re.search("[@?=]", text) else f"There is no readable file {path}"
        raise ValueError(f"{what}. Give a video file, a camera's number, or a URL such as rtsp://HOST/PATH.")
    return SecretStr(str(path))


def _check_fractions(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if not all(0 <= value <= 1 for point in points for value in point):
        raise ValueError("Points are [x, y] in fractions of the picture, from 0 to 1, and not in pixels.")
    return points


def _check_line(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if len(_check_fractions(points)) != 2 or math.dist(*points) < SHORTEST_LINE:
        raise ValueError("Give two different points, the ends of the line.")
    return points


def _check_polygon(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    _check_fractions(points)
    if len(points) < 3 or cv2.contourArea(cv2.convexHull(np.array(points, np.float32))) < 1e-7:
        raise ValueError("Give three or more points that are not in a line.")
    return points


def check_names(tables: dict[str, T]) -> dict[str, T]:
    taken: dict[str, str] = {}
    for name in tables:
        if not name.strip(". ") or not name.isprintable() or len(name) > MAX_NAME:
            raise ValueError(f"Rename {name[:MAX_NAME]!r}: a name is 1 to {MAX_NAME} printable characters.")
        if (other := taken.setdefault(slug(name).lower(), name)) != name:
            raise ValueError(f"{other!r} and {name!r} are too alike for topics and file names: rename one.")
    return tables


def _check_topic(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", text):
        raise ValueError("Use letters, digits, _ and -, with / between levels.")
    return text


def _check_token(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", secret.get_secret_value()):
        raise ValueError("A token is ASCII without spaces, and not empty. `openssl rand -hex 16` makes one.")
    return secret


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Give a number.")
    return value


def _check_rotation(degrees: int) -> int:
    if degrees not in ROTATIONS:
        raise ValueError("Give 0, 90, 180 or 270, in degrees clockwise.")
    return degrees


def _allow_by_class(number: Any) -> PlainValidator:
    """One such number, a table of them by class, or the command line's "0.3,person=0.5"."""
    one, table = TypeAdapter(number), TypeAdapter(dict[str, number])

    def validate(value: object) -> Any:
        if isinstance(value, str) and "=" in value:
            return value  # the library checks it
        return (table if isinstance(value, dict) else one).validate_python(value)

    return PlainValidator(validate)


File = Annotated[Path, AfterValidator(_place_beside_config), AfterValidator(_check_readable)]
Number = Annotated[float, BeforeValidator(_refuse_flag)]
Whole = Annotated[int, BeforeValidator(_refuse_flag)]
Positive = Annotated[Number, Field(gt=0)]
Score = Annotated[Number, Field(gt=0, le=1)]
Thresholds = Annotated[Limit, _allow_by_class(Annotated[Score, Field(allow_inf_nan=False)])]
Sizes = Annotated[Limit, _allow_by_class(Annotated[Number, Field(ge=0)])]
Names = Annotated[list[str], Field(min_length=1)]
Polygon = Annotated[list[tuple[Number, Number]], Field(max_length=MAX_POINTS), AfterValidator(_check_polygon)]
Segment = Annotated[list[tuple[Number, Number]], AfterValidator(_check_line)]
Named = Annotated[dict[str, T], AfterValidator(check_names)]
Topic = Annotated[str, AfterValidator(_check_topic)]
Token = Annotated[SecretStr, AfterValidator(_check_token)]


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )


class DetectorConfig(Table):
    """`Detector`'s arguments. Those left out keep its defaults."""

    model: str | None = None
    labels: File | None = None
    anchors: str | None = None
    input_range: tuple[float, float] | str | None = None
    device: str | None = None
    threshold: Thresholds | None = None
    classes: Names | None = None
    tile: str | None = None
    overlap: str | None = None
    min_object: Annotated[Whole, Field(gt=0)] | None = None
    merge: Literal["seam", "nms", "soft-nms", "wbf"] | None = None
    threads: Annotated[Whole, Field(gt=0, le=256)] | None = None
    min_size: Sizes | None = None
    max_size: Sizes | None = None
    confirm: bool | None = None

    @field_validator("model", "anchors")
    @classmethod
    def _prefer_file(cls, text: str, info: ValidationInfo) -> str:
        path = _place_beside_config(text, info)
        return str(path) if path.suffix in (".tflite", ".onnx") or _is_readable(path) else text

    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}


class MaskConfig(Table):
    points: Polygon


class ZoneConfig(Table):
    points: Polygon
    classes: Names | None = None
    after_s: Annotated[Number, Field(ge=0)] | None = None


class LineConfig(Table):
    points: Segment
    classes: Names | None = None


class CameraConfig(Table):
    source: Annotated[SecretStr, PlainValidator(_parse_source)]
    transport: Literal["tcp", "udp"] = "tcp"
    verify_tls: bool = True
    rotate: Annotated[Whole, AfterValidator(_check_rotation)] = 0
    idle_decode: IdleDecode = "auto"
    hardware_decode: str | None = None
    classes: Names | None = None
    threshold: Thresholds | None = None
    min_size: Sizes | None = None
    max_size: Sizes | None = None
    confirm: bool | None = None
    movers: bool = False
    max_fps: Positive = 5
    budget: Annotated[Whole, Field(gt=0)] | None = None
    sweep_s: Positive | None = None
    arrive_after_s: Annotated[Number, Field(ge=0)] = 0
    leave_after_s: Positive = 5
    clips: bool | None = None
    zones: Annotated[Named[ZoneConfig], Field(max_length=MAX_ZONES)] = {}
    masks: Annotated[Named[MaskConfig], Field(max_length=MAX_ZONES)] = {}
    lines: Annotated[Named[LineConfig], Field(max_length=MAX_LINES)] = {}

    def open_source(self, on_packet: Callable[[Packet], object] | None = None) -> Source:
        """A file plays for ever, and a camera is waited for. Nothing connects until frames are asked for."""
        options = {key: getattr(self, key) for key in _SOURCE_KEYS}
        source = self.source.get_secret_value()
        return open_source(source, loop=True, wait=True, on_packet=on_packet, **options)

    def list_stream_options(self) -> dict[str, Any]:
        """For `Detector.stream`, but for the shapes. Those left out keep the detector's."""
        own = ("source", "clips", "zones", "masks", "lines")
        options = {key: value for key, value in self if key not in own and value is not None}
        return options | {"with_images": True, "with_snapshots": True}


class HttpConfig(Table):
    enabled: bool = True
    listen: Annotated[Address, PlainValidator(_parse_address)] = Address("127.0.0.1", 8080)
    token: Token | None = None
    admin_token: Token | None = None
    allow_without_token: bool = False
    allowed_hosts: list[str] = []
    max_upload_mb: Positive = 20
    max_upload_megapixels: Positive = 25

    @model_validator(mode="after")
    def _check_access(self) -> "HttpConfig":
        if self.enabled and not (self.listen.is_loopback or self.token or self.allow_without_token):
            raise ValueError(
                f"Other machines can reach {self.listen}. Set token, "
                "or allow_without_token = true to show the cameras to everyone on the network."
            )
        if self.token and self.token == self.admin_token:
            raise ValueError("admin_token must differ from token, or whoever may look could change things.")
        return self


class MqttConfig(Table):
    host: str
    port: Annotated[Whole, Field(gt=0, lt=2**16)] | None = None
    username: str | None = None
    password: SecretStr | None = None
    tls: bool = False
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None
    node: str | None = None
    topic_prefix: Topic = "tiledet"
    discovery: bool = True
    discovery_prefix: Topic = "homeassistant"
    commands: bool = False

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str) -> str:
        if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F]*(:[\da-fA-F.]*){2,}", host):
            raise ValueError(
                "Give only a host name or address; port, username and password have their own keys."
            )
        return host

    @field_validator("node")
    @classmethod
    def _check_node(cls, node: str) -> str:
        if slug(node) != node or len(node) > MAX_NAME:
            raise ValueError(f"Use up to {MAX_NAME} letters, digits, _ and -.")
        return node

    @model_validator(mode="after")
    def _check_complete(self) -> "MqttConfig":
        if self.password and not self.username:
            raise ValueError("A password needs a username too.")
        if (self.ca_file or self.cert_file) and not self.tls:
            raise ValueError("Certificates are used only with tls = true: add it.")
        if self.key_file and not self.cert_file:
            raise ValueError("A key_file needs its cert_file too.")
        return self

    @property
    def address(self) -> Address:
        return Address(self.host, self.port or (8883 if self.tls else 1883))


class RecordConfig(Table):
    directory: Annotated[Path, AfterValidator(_place_beside_config), AfterValidator(_refuse_file)]
    max_age_days: Positive = 30
    max_size_mb: Annotated[Number, Field(ge=1)] = 1000
    clips: bool = False


class NotifyConfig(Table):
    urls: Annotated[list[SecretStr], Field(min_length=1, max_length=MAX_NOTIFY_URLS)]
    cameras: Names | None = None
    zones: Names | None = None
    lines: Names | None = None
    classes: Names | None = None
    cooldown_s: Annotated[Number, Field(ge=0)] = 60
    picture: bool = True
    page_url: Annotated[str, AfterValidator(_check_web_address)] | None = None


class Config(Table):
    version: Whole = VERSION
    state_file: (
        Annotated[Path, AfterValidator(_place_beside_config), AfterValidator(_refuse_folder)] | None
    ) = None
    detector: DetectorConfig = DetectorConfig()
    cameras: Annotated[Named[CameraConfig], Field(max_length=MAX_CAMERAS)] = {}
    http: HttpConfig = HttpConfig()
    mqtt: MqttConfig | None = None
    record: RecordConfig | None = None
    notify: NotifyConfig | None = None

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"This tiledet reads version {VERSION}, not {version}: upgrade tiledet.")
        return version
