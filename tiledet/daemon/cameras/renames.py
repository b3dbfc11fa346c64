"""Former names of zones and lines. Events keep the name of their time, and are found by today's."""

from collections.abc import Iterable
from dataclasses import dataclass

MAX_RENAMES = 200  # remembered for a camera: each of its shapes a few times over


@dataclass(frozen=True)
class Rename:
    kind: str
    old: str
    new: str
    timestamp: float


def follow_renames(renames: Iterable[Rename], kind: str, name: str, timestamp: float) -> str:
    """Today's name of the shape that had this one at that time. `renames` are oldest first."""
    for rename in renames:
        if (rename.kind, rename.old) == (kind, name) and timestamp <= rename.timestamp:
            name, timestamp = rename.new, rename.timestamp
    return name
