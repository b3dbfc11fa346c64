"""What the owner has changed on the page, kept in a file of the daemon's own. The TOML is never written."""

import logging
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tiledet.daemon.cameras.dismissals import StoredDismissal
from tiledet.daemon.cameras.renames import Rename
from tiledet.daemon.config.tables import CameraConfig
from tiledet.daemon.config.values import Names, Polygon, Segment
from tiledet.daemon.names import slug
from tiledet.files import name_cause, replace_file

log = logging.getLogger(__name__)

Kind = Literal["zones", "masks", "lines"]
KINDS: tuple[Kind, ...] = ("zones", "masks", "lines")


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


class CameraState(_Stored):
    enabled: bool = True
    zones: dict[str, Edit] = {}
    masks: dict[str, Edit] = {}
    lines: dict[str, Edit] = {}
    renames: list[Rename] = []  # oldest first
    dismissals: dict[str, StoredDismissal] = {}  # by object id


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


def list_configured(config: CameraConfig, kind: Kind) -> dict[str, Shape]:
    return {name: Shape(**table.model_dump()) for name, table in getattr(config, kind).items()}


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


def drop_overtaken_edits(config: CameraConfig, state: CameraState) -> CameraState:
    """The later change wins: an edit lapses once the TOML has something else under its name."""
    kept: dict[str, dict[str, Edit]] = {}
    for kind in KINDS:
        configured, edits = list_configured(config, kind), getattr(state, kind)
        topics = {slug(name).lower() for name in configured.keys() - edits.keys()}
        kept[kind] = {
            name: edit
            for name, edit in edits.items()
            if edit.replaces == configured.get(name) and slug(name).lower() not in topics
        }
    return state.model_copy(update=kept)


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

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, State()
        self.problem: str | None = None
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                self.state = State.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            cause = (
                name_cause(error) if isinstance(error, OSError) else "it is damaged, or from a later tiledet"
            )
            self.problem = (
                f"Cannot read {path}: {cause}. The changes that were made on the page are not in force. "
                "Restore the file and restart, or make them again."
            )
            log.warning("%s", self.problem)

    def get(self, camera: str) -> CameraState:
        return self.state.cameras.get(camera) or CameraState()

    def save(self, camera: str, state: CameraState) -> None:
        """Raises `OSError`, and then nothing has changed."""
        self._write(cameras=self.state.cameras | {camera: state})

    def save_setups(self, changes: Mapping[str, tuple[Setup | None, CameraState | None]]) -> None:
        """Likewise, for whole cameras. None forgets a setup, or a state."""
        setups = self.state.setups | {name: setup for name, (setup, _) in changes.items()}
        states = self.state.cameras | {name: state for name, (_, state) in changes.items()}
        self._write(
            setups={name: setup for name, setup in setups.items() if setup},
            cameras={name: state for name, state in states.items() if state},
        )

    def _write(self, **changes: Any) -> None:
        changed = self.state.model_copy(update=changes)
        has_secrets = any("source" in (setup.keys or ()) for setup in changed.setups.values())
        with replace_file(self.path, private=has_secrets) as file:
            file.write(changed.model_dump_json(exclude_none=True).encode())
            if self.problem and self.path.exists():
                file.flush()
                self.path.replace(self.path.with_suffix(".unreadable"))
        self.state, self.problem = changed, None
