"""What the owner has changed on the page, kept in a file of the daemon's own. The TOML is never written."""

import logging
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tiledet.daemon.cameras.dismissals import StoredDismissal
from tiledet.daemon.config.tables import CameraConfig, Config
from tiledet.daemon.config.values import Names, Polygon, Segment
from tiledet.daemon.names import slug
from tiledet.daemon.problems import RefusalError
from tiledet.files import name_cause, replace_file
from tiledet.sources.urls import redact

log = logging.getLogger(__name__)

Kind = Literal["zones", "masks", "lines"]
KINDS: tuple[Kind, ...] = ("zones", "masks", "lines")
MAX_SHAPES = 32  # of each kind, for a camera: each zone or line is several entities in Home Assistant


class _Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Shape(_Stored):
    """A zone, a mask or a line."""

    points: Polygon | Segment
    classes: Names | None = None
    after_s: float | None = None


class Edit(_Stored):
    shape: Shape | None = None  # None deletes the TOML's
    replaces: Shape | None = None  # the TOML's of that name, at the time


@dataclass(frozen=True)
class Rename:
    """Events keep the name of their time, and are found by today's."""

    kind: str
    old: str
    new: str
    timestamp: float


class CameraState(_Stored):
    enabled: bool = True
    zones: dict[str, Edit] = {}
    masks: dict[str, Edit] = {}
    lines: dict[str, Edit] = {}
    renames: list[Rename] = []  # oldest first
    dismissals: dict[str, StoredDismissal] = {}  # by object id

    def follow_renames(self, kind: str, name: str, timestamp: float) -> str:
        """Today's name of the shape that had this one at that time."""
        for rename in self.renames:
            if (rename.kind, rename.old) == (kind, name) and timestamp <= rename.timestamp:
                name, timestamp = rename.new, rename.timestamp
        return name


class Setup(_Stored):
    """A camera that was added, changed or removed. Without a `source` of its own, it has the TOML's."""

    keys: dict[str, Any] | None = Field(default=None, repr=False)  # None removes it
    replaces: dict[str, Any] | None = None  # the TOML's of that name, at the time, without its secrets


class State(_Stored):
    version: Literal[1] = 1
    cameras: dict[str, CameraState] = {}
    setups: dict[str, Setup] = {}


class ShapeInForce(NamedTuple):
    shape: Shape
    origin: Literal["config", "page", "edited"]


Change = TypeVar("Change", Edit, Setup)


def list_configured(config: CameraConfig | None, kind: Kind) -> dict[str, Shape]:
    return {name: Shape(**table.model_dump()) for name, table in getattr(config, kind, {}).items()}


def merge_shapes(config: CameraConfig, state: CameraState, kind: Kind) -> dict[str, ShapeInForce]:
    shapes = {name: ShapeInForce(shape, "config") for name, shape in list_configured(config, kind).items()}
    edits: dict[str, Edit] = getattr(state, kind)
    for name, edit in edits.items():
        if edit.shape:
            shapes[name] = ShapeInForce(edit.shape, "edited" if edit.replaces else "page")
        else:
            shapes.pop(name, None)
    return shapes


def record_edits(
    config: CameraConfig, kind: Kind, before: dict[str, Edit], shapes: Mapping[str, Shape | None]
) -> dict[str, Edit]:
    """None deletes a shape. One that is now as the TOML has it needs no edit."""
    configured = list_configured(config, kind)
    edits = before | {name: Edit(shape=shapes[name], replaces=configured.get(name)) for name in shapes}
    return {name: edit for name, edit in edits.items() if edit.shape != edit.replaces}


def summarise(table: CameraConfig | None) -> dict[str, Any] | None:
    """Enough to tell later whether the TOML has changed. A new password, key or default is no change."""
    if table is None:
        return None
    keys = {key: value for key, value in table.list_settings().items() if key in table.model_fields_set}
    # Without the hashes of what is hidden, which differ on the machine that the file may be moved to.
    return keys | {"source": re.sub(r"~[0-9a-f]+", "", redact(table.source.get_secret_value()))}


def drop_overtaken(config: Config, state: State) -> State:
    """The later change wins: an edit or a setup lapses once the TOML has something else under its name."""
    setups = _keep_current(state.setups, {name: summarise(table) for name, table in config.cameras.items()})
    cameras = dict(state.cameras)
    for name in cameras.keys() & {*config.cameras, *setups}:
        table, edited = config.cameras.get(name), cameras[name]
        kept = {kind: _keep_current(getattr(edited, kind), list_configured(table, kind)) for kind in KINDS}
        cameras[name] = CameraState.model_validate(dict(edited) | kept)
    return state.model_copy(update={"cameras": cameras, "setups": setups})


def _keep_current(changes: dict[str, Change], configured: Mapping[str, object]) -> dict[str, Change]:
    topics = {slug(name).lower() for name in configured.keys() - changes.keys()}
    return {
        name: change
        for name, change in changes.items()
        if change.replaces == configured.get(name) and slug(name).lower() not in topics
    }


def choose_state_path(config_path: Path, environment: Mapping[str, str]) -> Path:
    """In the folder that systemd gives a unit, else beside the configuration, else in the user's own."""
    beside = config_path.absolute().with_suffix(".state.json")
    if folders := environment.get("STATE_DIRECTORY"):
        return Path(folders.split(":")[0], beside.name)
    if os.access(beside.parent, os.W_OK) or os.access(beside, os.R_OK):
        return beside
    return platformdirs.user_state_path("tiledet") / f"{zlib.crc32(bytes(beside)):08x}-{beside.name}"


class StateFile:
    """One that cannot be read never stops the daemon, and is never overwritten."""

    def __init__(self, config_path: Path, config: Config) -> None:
        self.path = path = config.state_file or choose_state_path(config_path, os.environ)
        stored = State()
        self.problem: str | None = None
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                stored = State.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            cause = (
                name_cause(error) if isinstance(error, OSError) else "it is damaged, or from a later tiledet"
            )
            self.problem = (
                f"Cannot read {path}: {cause}. The changes that were made on the page are not in force. "
                "Restore the file and restart, or make them again."
            )
            log.warning("%s", self.problem)
        self.state = drop_overtaken(config, stored)
        self.has_lapsed_changes = self.state != stored

    def save(self, cameras: Mapping[str, CameraState | None], setups: Mapping[str, Setup | None]) -> None:
        """None forgets a state, or a setup. Raises `RefusalError`, and then nothing has changed."""
        changed = State(
            cameras={name: state for name, state in {**self.state.cameras, **cameras}.items() if state},
            setups={name: setup for name, setup in {**self.state.setups, **setups}.items() if setup},
        )
        has_secrets = any("source" in (setup.keys or ()) for setup in changed.setups.values())
        try:
            with replace_file(self.path, private=has_secrets) as file:
                file.write(changed.model_dump_json(exclude_none=True).encode())
                if self.problem and self.path.exists():
                    file.flush()
                    self.path.replace(self.path.with_suffix(".unreadable"))
        except OSError as error:
            failure = f"Nothing was changed, as {self.path} cannot be written: {name_cause(error)}."
            raise RefusalError(507, f"{failure} Mend that, or set state_file in the configuration.") from None
        self.state, self.problem = changed, None
