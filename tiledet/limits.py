"""Thresholds and sizes, which may differ from class to class."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tiledet.errors import SettingError
from tiledet.labels import select_classes
from tiledet.settings import Limit

OTHER_CLASSES = "*"

# For each setting: its name in a message, its highest value, and what a value must be.
_SETTINGS = {
    "threshold": ("threshold", 1.0, "a score from 0 to 1, such as 0.3 or 0.3,person=0.5"),
    "min_size": ("smallest size", math.inf, "a number of pixels, such as 20 or 20,vehicle=40"),
    "max_size": ("largest size", math.inf, "a number of pixels, such as 400 or 400,person=250"),
}


def parse_limit(setting: str, limit: Limit | None) -> dict[str, float]:
    """The values of `threshold`, `min_size` or `max_size` by class name. This needs no model."""
    if limit is None:
        return {}
    if isinstance(limit, str):
        parts = [part.rpartition("=") for part in limit.split(",") if part.strip()] or [("", "", limit)]
        pairs: Any = [(name if equals else OTHER_CLASSES, value) for name, equals, value in parts]
    else:
        pairs = limit.items() if isinstance(limit, Mapping) else [(OTHER_CLASSES, limit)]
    values: dict[str, float] = {}
    for name, value in pairs:
        name = str(name).strip()
        number = _check_value(setting, name, value)
        if name in values:
            raise SettingError(
                f"The {_describe(setting, name)} is given twice in {limit!r}: give it once, "
                "and write decimals with a point."
            )
        values[name] = number
    return values


def apply_limit(
    setting: str, limit: Limit | None, names: Sequence[str], before: Sequence[float]
) -> list[float]:
    """A value for each of the model's classes. Those that `limit` leaves out keep theirs from `before`."""
    by_name = parse_limit(setting, limit)
    others = by_name.pop(OTHER_CLASSES, None)
    values = [value if others is None else others for value in before]
    try:
        chosen = [(select_classes(names, [name]), value) for name, value in by_name.items()]
    except SettingError as error:
        raise SettingError(f"The {_describe(setting)} names a wrong class. {error}") from None
    # Groups first, so that `car` wins over `vehicle` in whatever order they were written.
    for class_ids, value in sorted(chosen, key=lambda choice: -len(choice[0])):
        for class_id in class_ids:
            values[class_id] = value
    return values


def _check_value(setting: str, name: str, value: Any) -> float:
    _, highest, expected = _SETTINGS[setting]
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= float(value) <= highest:
            return float(value)
    raise SettingError(f"The {_describe(setting, name)} must be {expected}, not {value!r}.")


def _describe(setting: str, name: str = OTHER_CLASSES) -> str:
    return _SETTINGS[setting][0] + ("" if name == OTHER_CLASSES else f" for {name!r}")
