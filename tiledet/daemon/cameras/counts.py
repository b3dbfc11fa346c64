"""The classes that count at a camera and at each of its zones and lines, and their counts."""

from collections import Counter
from collections.abc import Sequence

from tiledet.daemon.events import Counts, Tally
from tiledet.errors import SettingError
from tiledet.labels import UNUSED, select_classes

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
    """A zone's or a line's part of what its camera looks for."""
    for word in wanted or ():
        if not group_labels(names, [word]).keys() & watched.keys():
            raise SettingError(f"The camera does not look for {word!r}: add it to the camera's classes.")
    own = group_labels(names, wanted) if wanted else watched
    return {label: members for label, members in own.items() if members & watched.keys()}


def count_groups(total: Tally, labels: Counter[str], groups: Groups) -> Counts:
    counts = {total: labels.total()}
    for name, members in groups.items():
        tally = total._replace(label=name, is_group=len(members) > 1 or name not in members)
        counts[tally] = sum(labels[member] for member in members)
    return counts
