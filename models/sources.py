"""The list of sources in sources.toml."""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

NAMES = ("person", "vehicle", "animal")


@dataclass(frozen=True, kw_only=True)
class Source:
    """A set of pictures. sources.toml explains the fields."""

    name: str
    share: float
    side_px: int = 0
    repository: str | None = None
    commit: str = ""
    pictures: str = ""
    most: int = 0
    aspect: float | None = None
    labels: str | None = None
    classes: list[str] = field(default_factory=list)
    widest: float = math.inf
    ignored: list[str] = field(default_factory=list)
    unlabelled: dict[str, float] = field(default_factory=dict)
    teacher: str = "labels"
    calibrates: bool = True


def read_sources(path: Path) -> list[Source]:
    return [Source(name=name, **table) for name, table in tomllib.loads(path.read_text()).items()]
