"""What a run takes over from the record of an earlier one."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tiledet.batch.omissions import Omissions
from tiledet.batch.reading.inputs import Input, make_names_unique, read_checksum, read_state
from tiledet.batch.record import Done, Entry, Record
from tiledet.batch.saving.writer import Writer
from tiledet.batch.searching.local import Found
from tiledet.errors import SourceError
from tiledet.sources.pictures.images import open_picture
from tiledet.sources.pictures.metadata import read_metadata


def match_earlier_inputs(listed: Sequence[Input], record: Record, omissions: Omissions) -> list[Input]:
    """The inputs under their earlier names, with those in their places that were searched and are gone."""
    earlier = dict(record.list_sources())
    listed = _follow_moves(listed, earlier)
    for item in listed:
        if item.key in earlier:
            _accept_copy(item, earlier[item.key], record)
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
    return make_names_unique(inputs, {key: done.names for key, done in earlier.items()})


def _follow_moves(listed: Sequence[Input], earlier: Mapping[str, Done]) -> list[Input]:
    """A file that has turned up at another path, as on a card that is mounted elsewhere, keeps its key.

    Its size, name and time show it, or else its checksum. Where the record has none, size and name must do.
    """
    present = {item.key for item in listed if item.state}
    missing = {key: done for key, done in earlier.items() if key not in present and not read_state(key)}
    old_keys: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for key, done in missing.items():
        old_keys[done.state, Path(key).name].append(key)
        old_keys[done.state[0], Path(key).name if done.checksum is None else done.checksum].append(key)
    sizes = {done.state[0] for done in missing.values()}
    newcomers = [(item, item.state) for item in listed if item.state and item.state[0] in sizes]
    signs: list[Callable[[Input, tuple[int, int]], tuple[object, ...]]] = [
        lambda item, state: (state, Path(item.key).name),
        lambda item, state: (state[0], read_checksum(item)),
        lambda item, state: (state[0], Path(item.key).name),
    ]
    moves: dict[str, str] = {}
    for sign in signs:  # the surest first, so that a doubtful match takes no key from it
        for item, state in newcomers:
            if item.key not in earlier and item.key not in moves:
                candidates = old_keys.get(sign(item, state), ())
                if old := next((each for each in candidates if each in missing), None):
                    moves[item.key] = old
                    del missing[old]
    return [replace(item, key=moves.get(item.key, item.key)) for item in listed]


def _accept_copy(item: Input, done: Done, record: Record) -> None:
    """A copy has the same content, and needs no new search."""
    if not item.state or item.state == done.state or item.state[0] != done.state[0] or done.checksum is None:
        return
    if read_checksum(item) == done.checksum:
        record.amend(item.key, done._replace(state=item.state), record.read_earlier(done))


def recall(inputs: Sequence[Input], record: Record, writer: Writer) -> tuple[set[str], dict[str, set[Path]]]:
    """The keys that are done; and for each that has only lost some files, the others, which must stay."""
    whole, preserved = set(), {}
    for item in inputs:
        if not (done := record.recall(item.key, item.stamp)):
            continue
        is_present = read_state(item.name) == item.state
        if is_present and (lost := writer.find_lost(done.files)):
            preserved[item.key] = set(done.files) - lost
            continue
        whole.add(item.key)
        if is_present and item.is_picture_file:
            _renew_notes(item, done, record, writer)
    return whole, preserved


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
        record.amend(item.key, done, [Entry(result, renewed)])
