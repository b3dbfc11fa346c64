"""The shape of the configuration file. `loading` reads one and explains its mistakes."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tiledet.daemon.config.values import (
    Address,
    File,
    Host,
    Named,
    Names,
    Node,
    Number,
    OwnFile,
    OwnFolder,
    PageUrl,
    Polygon,
    Positive,
    Rotation,
    Segment,
    Sizes,
    Thresholds,
    Token,
    Topic,
    Whole,
    is_readable,
    parse_address,
    parse_source,
    place_beside_config,
)
from tiledet.frames import Source
from tiledet.settings import MAX_LINES, MAX_ZONES, IdleDecode, StreamOptions
from tiledet.sources.opening import open_source
from tiledet.sources.packets import Packet

VERSION = 1
MAX_CAMERAS = 64  # each has a process and three threads
MAX_NOTIFY_URLS = 16  # each has a thread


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
        path = place_beside_config(text, info)
        return str(path) if path.suffix in (".tflite", ".onnx") or is_readable(path) else text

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
    source: Annotated[SecretStr, PlainValidator(parse_source)]
    transport: Literal["tcp", "udp"] = "tcp"
    verify_tls: bool = True
    rotate: Rotation = 0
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
        options = StreamOptions(**self.list_stream_options(), loop=True, wait=True, on_packet=on_packet)
        return open_source(self.source.get_secret_value(), options)

    def list_settings(self) -> dict[str, Any]:
        """All but its source and its shapes, ready for JSON."""
        return {key: value for key, value in self if key not in ("source", "zones", "masks", "lines")}

    def list_stream_options(self) -> dict[str, Any]:
        """For `Detector.stream`, but for the shapes. Those left out keep the detector's."""
        settings = self.list_settings() | {"clips": None, "with_snapshots": True}
        return {key: value for key, value in settings.items() if value is not None}


class HttpConfig(Table):
    enabled: bool = True
    listen: Annotated[Address, PlainValidator(parse_address)] = Address("127.0.0.1", 8080)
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
    host: Host
    port: Annotated[Whole, Field(gt=0, lt=2**16)] | None = None
    username: str | None = None
    password: SecretStr | None = None
    tls: bool = False
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None
    node: Node | None = None
    topic_prefix: Topic = "tiledet"
    discovery: bool = True
    discovery_prefix: Topic = "homeassistant"
    commands: bool = False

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
    directory: OwnFolder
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
    page_url: PageUrl | None = None


class Config(Table):
    version: Whole = VERSION
    state_file: OwnFile | None = None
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
