"""The cameras in force: those of the TOML, with what the owner has since added, changed and removed."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from tiledet.daemon.cameras.counts import Groups
from tiledet.daemon.cameras.state import KINDS, Setup, StateFile
from tiledet.daemon.checks import check_alert_cameras, check_camera
from tiledet.daemon.config.loading import blame, explain_mistakes
from tiledet.daemon.config.tables import CameraConfig, Config
from tiledet.daemon.names import slug
from tiledet.errors import TiledetError
from tiledet.sources.urls import redact

log = logging.getLogger(__name__)

_CONNECTION = ("source", "transport", "verify_tls", "rotate")


class Plan(NamedTuple):
    """A camera that is ready to be made."""

    table: CameraConfig
    groups: Groups
    problem: str | None = None


def list_keys(table: CameraConfig) -> dict[str, Any]:
    """All but its source and its shapes, ready for JSON."""
    return {key: value for key, value in table if key not in ("source", *KINDS)}


def summarise(table: CameraConfig | None) -> dict[str, Any] | None:
    """Enough to tell later whether the TOML has changed. A new password, key or default is no change."""
    if table is None:
        return None
    keys = {key: value for key, value in list_keys(table).items() if key in table.model_fields_set}
    # Without the hashes of what is hidden, which differ on the machine that the file may be moved to.
    return keys | {"source": re.sub(r"~[0-9a-f]+", "", redact(table.source.get_secret_value()))}


def drop_overtaken_setups(config: Config, setups: dict[str, Setup]) -> dict[str, Setup]:
    """The later change wins: a setup lapses once the TOML has something else under its name."""
    topics = {slug(name).lower() for name in config.cameras.keys() - setups.keys()}
    return {
        name: setup
        for name, setup in setups.items()
        if setup.replaces == summarise(config.cameras.get(name)) and slug(name).lower() not in topics
    }


def list_names(config: Config, setups: dict[str, Setup]) -> list[str]:
    return [name for name in config.cameras | setups if name not in setups or setups[name].keys is not None]


def plan_cameras(path: Path, config: Config, names: Sequence[str], file: StateFile) -> dict[str, Plan]:
    """At the start, for a model with these classes. A mistake in the TOML is a `SettingError`."""
    plans = {
        name: Plan(table, check_camera(config, table, names, partial(blame, path, "cameras", name)))
        for name, table in config.cameras.items()
    }
    if not file.problem:
        check_alert_cameras(path, config, file.state.setups)
    setups = drop_overtaken_setups(config, file.state.setups)
    if lapsed := file.state.setups.keys() - setups.keys():  # or they would return with the TOML's next change
        with suppress(OSError):
            file.save_setups({name: (None, file.state.cameras.get(name)) for name in lapsed})
    for name, setup in setups.items():
        if name in plans:
            verb = "removed" if setup.keys is None else "changed"
            log.info("Camera %s was %s on the page, which holds until %s changes it.", name, verb, path)
        if setup.keys is None:
            plans.pop(name, None)
        elif plan := _plan_stored_camera(config, name, setup.keys, names):
            plans[name] = plan
    return plans


def plan_camera(config: Config, name: str, keys: dict[str, Any], names: Sequence[str]) -> Plan:
    """The TOML's shapes stay, and its source unless `keys` has one. Raises `ValueError` or `TiledetError`."""
    configured = config.cameras.get(name)
    source = {"source": configured.source.get_secret_value()} if configured else {}
    table = CameraConfig.model_validate(source | keys)
    shapes: dict[str, Any] = {kind: getattr(configured, kind) for kind in KINDS if configured}
    return Plan(table.model_copy(update=shapes), check_camera(config, table, names))


def _plan_stored_camera(config: Config, name: str, keys: dict[str, Any], names: Sequence[str]) -> Plan | None:
    """Settings that no longer fit, as after a change of model, stop neither the daemon nor the camera."""
    try:
        return plan_camera(config, name, keys, names)
    except ValidationError as error:
        cause = " ".join(explain_mistakes(error, CameraConfig))
    except TiledetError as error:
        cause = str(error)
    problem = (
        f"The settings of camera {name} no longer fit, so it has the usual ones: save them again. {cause}"
    )
    log.warning("%s", problem)
    try:
        plan = plan_camera(config, name, {key: keys[key] for key in _CONNECTION if key in keys}, names)
    except (ValidationError, TiledetError):
        return None  # the state file was edited by hand
    return plan._replace(problem=problem)
