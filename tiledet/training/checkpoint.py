"""The file from which a stopped run carries on."""

import pickle
from pathlib import Path
from typing import Any

import torch

from tiledet.errors import SettingError
from tiledet.files import replace_file

VERSION = 2
# What version 1 leaves out. Its runs all started from ImageNet, at the full rate.
_SINCE_VERSION_1 = {"rate": 1.0, "false_boxes": torch.zeros(0, 6)}
BY_RECORDING = "held out by recording"  # among the settings


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    try:
        with replace_file(path) as file:
            torch.save({"version": VERSION, **state}, file)
    except (OSError, RuntimeError) as error:  # PyTorch's own writer raises the latter for a full disk
        raise SettingError(
            f"Cannot write {path}: {error}. Make room, and run the same command again."
        ) from None


def read_checkpoint(path: Path, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The saved state, if there is one. It must be from a run with these `settings`."""
    if not path.exists():
        return None
    remedy = "Move it away, or choose another --output."
    try:
        state = torch.load(path, weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError):
        state = None
    if not isinstance(state, dict) or not {"version", "settings"} <= state.keys():
        raise SettingError(f"{path} is damaged, or not a checkpoint of tiledet's. {remedy}")
    if state["version"] not in (1, VERSION):
        raise SettingError(
            f"{path} is from a later tiledet (checkpoint version {state['version']}). Upgrade."
        )
    if differences := [
        f"{key} {state['settings'].get(key)} and not {value}"
        for key, value in settings.items()
        if state["settings"].get(key) != value
    ]:
        raise SettingError(f"{path} is from another run, with {'; '.join(differences)}. {remedy}")
    return _SINCE_VERSION_1 | state


def count_split_by_name(path: Path) -> int | None:
    """The training pictures of a run that split them by name. A new split would score what it learned."""
    settings = (read_checkpoint(path, {}) or {}).get("settings", {})
    return None if settings.get(BY_RECORDING) else settings.get("pictures")
