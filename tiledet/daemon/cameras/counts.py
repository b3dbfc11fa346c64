"""The classes that count at a camera and at each of its zones and lines, and their counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import get_args

from tiledet.daemon.events import Counts, Tally
from tiledet.errors import SettingError
from tiledet.labels import UNUSED, select_classes
from tiledet.life.visits import Scene
from tiledet.result import Direction

GROUPS = ("vehicle", "animal")

Groups = dict[str, frozenset[str]]
Crossed = dict[tuple[str, Direction], Counter[str]]  # the labels that have crossed each line, each way


def group_labels(names: Sequence[str], wanted: Sequence[str] | None) -> Groups:
    """Each name that gets a count, with the labels that it covers: itself, or the members of `vehicle`."""

    def find_members(word: str) -> frozenset[str]:
        return frozenset(names[index] for index in select_classes(names, [word]))

    chosen = {word.strip().lower(): find_members(word) for word in wanted or ()}
    labels = frozenset().union(*chosen.values()) if chosen else frozenset(names) - {UNUSED}
    groups = {word: found for word, found in chosen.items() if word in GROUPS and found != {word}}
    return {name: frozenset([name]) for name in names if name in labels} | groups


def narrow_groups(names: Sequence[str], watched: Groups, wanted: Sequence[str] | None) -> Groups:
    """A zone's or a line's part of what its camera looks for."""
    for word in wanted or ():
        if not group_labels(names, [word]).keys() & watched.keys():
            raise SettingError(f"The camera does not look for {word!r}: add it to the camera's classes.")
    own = group_labels(names, wanted) if wanted else watched
    return {label: members for label, members in own.items() if members & watched.keys()}


def count(scene: Scene, groups_by_zone: Mapping[str | None, Groups]) -> Counts:
    """Every tally, zeros included. A total is always its arrivals less its departures."""
    counts = Counts()
    for zone, groups in groups_by_zone.items():
        labels = Counter(visit.label for visit in scene.visits if zone is None or zone in visit.zones)
        counts |= _count_groups(Tally(zone, None), labels, groups)
    return counts


def count_crossings(crossed: Crossed, groups_by_line: Mapping[str, Groups]) -> Counts:
    counts = Counts()
    for (line, groups), way in product(groups_by_line.items(), get_args(Direction)):
        total = Tally(None, None, line=line, direction=way)
        counts |= _count_groups(total, crossed.get((line, way), Counter()), groups)
    return counts


def _count_groups(total: Tally, labels: Counter[str], groups: Groups) -> Counts:
    counts = {total: labels.total()}
    for name, members in groups.items():
        tally = total._replace(label=name, is_group=len(members) > 1 or name not in members)
        counts[tally] = sum(labels[member] for member in members)
    return counts
