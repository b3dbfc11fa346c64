"""Named parts of a camera's picture, and the classes that count in each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiledet.boxes import Size
from tiledet.daemon.events import Box
from tiledet.errors import SettingError
from tiledet.labels import UNUSED, select_classes
from tiledet.settings import Polygon
from tiledet.tiling.masks import locate_feet, measure_depths

GROUPS = ("vehicle", "animal")

Groups = dict[str, frozenset[str]]


def group_labels(names: Sequence[str], wanted: Sequence[str] | None) -> Groups:
    """Each name that gets a count, with the labels that it covers: itself, or the members of `vehicle`."""

    def find_members(word: str) -> frozenset[str]:
        return frozenset(names[index] for index in select_classes(names, [word]))

    chosen = {word.strip().lower(): find_members(word) for word in wanted or ()}
    labels = frozenset().union(*chosen.values()) if chosen else frozenset(names) - {UNUSED}
    groups = {word: found for word, found in chosen.items() if word in GROUPS and found != {word}}
    return {name: frozenset([name]) for name in names if name in labels} | groups


def narrow_groups(names: Sequence[str], watched: Groups, wanted: Sequence[str] | None) -> Groups:
    """A zone's part of what its camera looks for."""
    for word in wanted or ():
        if not group_labels(names, [word]).keys() & watched.keys():
            raise SettingError(f"The camera does not look for {word!r}: add it to the camera's classes.")
    own = group_labels(names, wanted) if wanted else watched
    return {label: members for label, members in own.items() if members & watched.keys()}


@dataclass(frozen=True, eq=False)
class Zone:
    name: str
    points: Polygon  # in fractions of the picture
    groups: Groups

    def measure_depth(self, box: Box, size_wh: Size) -> float:
        """How far inside the object stands, in pixels. Negative outside."""
        return float(measure_depths(self.points, locate_feet(np.array([box]), size_wh), size_wh)[0])
