"""What a run takes over from the record of an earlier one."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tiledet.batch.inputs import Input, read_state, tell_apart
from tiledet.batch.local import Found
from tiledet.batch.omissions import Omissions
from tiledet.batch.record import Done, Entry, Record
from tiledet.batch.writer import Writer
from tiledet.errors import SourceError
from tiledet.sources.pictures.images import open_picture
from tiledet.sources.pictures.metadata import read_metadata


def carry_on(listed: Sequence[Input], record: Record, omissions: Omissions) -> list[Input]:
    """The inputs under their earlier names, with those in their places that were searched and are gone."""
    earlier = dict(record.list_sources())
    listed = _follow_moves(listed, earlier)
    present = {item.key for item in listed if item.state}
    gone: dict[str | None, list[Input]] = defaultdict(list)  # by the key of the input that they follow
    previous = None
    for key, done in earlier.items():
        if key in present:
            previous = key
        elif read_state(key):
            omissions.add("Left out", key, "an earlier run searched it, but this command does not name it")
        else:
            first = next(record.read_earlier(done), None)
            name = first.result.source if first else key
            is_still = first is not None and first.result.track_ids is None
            gone[previous].append(Input(name, key, done.state, is_still, None, *done.names))
            why = "it is gone since it was searched. To drop its results, leave out --resume"
            omissions.add("Kept the results of", name, why)
    inputs = gone.pop(None, [])
    recalled = {item.key for item in inputs}.union(item.key for items in gone.values() for item in items)
    for item in listed:
        if item.key not in recalled:  # as when a file that the command names is gone
            inputs += [item, *gone.pop(item.key, [])]
    return tell_apart(inputs, {key: done.names for key, done in earlier.items()})


def _follow_moves(listed: Sequence[Input], earlier: Mapping[str, Done]) -> list[Input]:
    """A file that has turned up at another path, as on a card that is mounted elsewhere, keeps its key.

    A move or a copy keeps the size and the name. A new name leaves the size and the time, which tell nothing
    where pictures are all of one size.
    """
    sizes, present = (
        Counter(done.state[0] for done in earlier.values()),
        {item.key for item in listed if item.state},
    )
    old_keys: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for key, done in earlier.items():
        if key not in present and not read_state(key):
            for sign in _list_signs(key, done.state):
                old_keys[sign].append(key)
    moves: dict[str, str] = {}
    taken: set[str] = set()
    newcomers = [(item.key, item.state) for item in listed if item.state and item.key not in earlier]
    for strength in range(3):  # the surest matches first, so that a doubtful one takes none of theirs
        for key, state in newcomers:
            if key not in moves and (strength < 2 or sizes[state[0]] == 1):
                candidates = old_keys.get(_list_signs(key, state)[strength], ())
                if old := next((each for each in candidates if each not in taken), None):
                    moves[key] = old
                    taken.add(old)
    return [replace(item, key=moves.get(item.key, item.key)) for item in listed]


def _list_signs(key: str, state: tuple[int, int]) -> list[tuple[object, ...]]:
    return [(*state, Path(key).name), (state[0], Path(key).name), state]


def recall(inputs: Sequence[Input], record: Record, writer: Writer) -> tuple[set[str], dict[str, set[Path]]]:
    """The keys that are done; and for each that has only lost some files, the others, which must stay."""
    whole, settled = set(), {}
    for item in inputs:
        if not (done := record.recall(item.key, item.stamp)):
            continue
        is_present = read_state(item.name) == item.state
        if is_present and (lost := writer.find_lost(done.files)):
            settled[item.key] = set(done.files) - lost
            continue
        whole.add(item.key)
        if is_present and item.is_picture_file:
            _renew_notes(item, done, record, writer)
    return whole, settled


def _renew_notes(item: Input, done: Done, record: Record, writer: Writer) -> None:
    """A map may have been given its .prj since, and 0.2.0 misread some positions. Neither needs a search."""
    ((result, notes),) = record.read(item.key)
    if item.map:
        metadata = item.map.metadata
    elif "exif" in notes and "gaps" not in notes:
        try:
            with open_picture(item.name) as file:
                metadata = read_metadata(file)
        except SourceError:
            return
    else:
        return
    files = {name: notes[name] for name in ("crops", "saved") if name in notes}
    if (renewed := writer.take_notes(item, Found(result, metadata)) | files) != notes:
        record.put(item.key, Entry(result, renewed), item.stamp, done.files)
