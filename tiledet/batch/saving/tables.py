"""The outputs that speak of the whole run. They are written at its end, from the record alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tiledet.batch.files import replace_output
from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import INTERVAL_S, Outputs, PathName, wants_answers
from tiledet.batch.reading.inputs import Input
from tiledet.batch.record import Entry, Record
from tiledet.batch.saving import answer_tables, coco, geojson, label_index, table
from tiledet.batch.saving.dataset import Dataset
from tiledet.batch.saving.megadetector import write_megadetector
from tiledet.batch.searching.local import Engine
from tiledet.batch.searching.windows import cut_labels
from tiledet.batch.settings import Settings
from tiledet.errors import SourceError
from tiledet.result import Result


class Tables:
    def __init__(
        self,
        outputs: Outputs,
        inputs: Sequence[Input],
        record: Record,
        settings: Settings,
        engine: Engine,
        dataset: Dataset | None,
        omissions: Omissions,
        top: str,
    ) -> None:
        """`top` is the folder that holds all the inputs."""
        self._outputs, self._record, self._settings, self._top = outputs, record, settings, top
        self._dataset, self._omissions, self._model = dataset, omissions, engine.model_path.name
        self._inputs = {item.key: item for item in inputs}
        self.need_results = bool(
            outputs.csv or outputs.geojson or outputs.coco or outputs.megadetector or dataset
        )
        self.are_wanted = self.need_results or bool(outputs.visits or outputs.counts)
        self.has_answers = wants_answers(outputs) or bool(settings.lines or settings.zones)
        self.failures: dict[str, str] = {}  # why each source failed, by key
        self.written: set[Path] = set()
        self._ids = None
        if outputs.coco_ids:
            self._ids = coco.GivenIds(outputs.coco_ids, (item.name for item in inputs), engine.names)
            for name in self._ids.unmatched:
                omissions.add("No results for", name, f"{outputs.coco_ids} has it, but no source matches it")

    def find_problems(self, entry: Entry) -> Iterator[SourceError]:
        """Why a result will be missing from a table, though it is in the other outputs."""
        for what, why in entry.notes.get("gaps", ()):
            self._omissions.add(what, entry.result.source, why)
        if self._outputs.geojson and "corners" not in entry.notes:
            reason = entry.notes.get("no_place", geojson.NOT_GEOREFERENCED)
            yield SourceError(f"Cannot put {entry.result.source} on the map: {reason}.")
        try:
            if self._ids:
                self._ids.find(entry.result)
        except SourceError as error:
            yield error

    def write(self, *, replace: bool, keep_old: bool) -> None:
        """Write each table that has a source. Without `replace`, one that exists is left as it is."""
        if not (self.are_wanted and any(map(self._record.has, self._inputs))):
            return
        outputs, record, inputs = self._outputs, self._record, self._inputs.values()

        def write_table(name: PathName | None, write: Callable[..., None], *arguments: Any) -> None:
            if name and (replace or not Path(name).is_file()):
                with replace_output(path := Path(name), keep_old=keep_old) as draft:
                    write(draft, *arguments)
                self.written.add(path)

        write_table(outputs.csv, table.write_csv, self._read())
        if outputs.visits or outputs.counts:
            timed = list(answer_tables.time_recordings(inputs, record, outputs.start_time, self._omissions))
            facts, interval_s = (timed, record, self._settings), outputs.interval or INTERVAL_S
            write_table(outputs.visits, answer_tables.write_visits, *facts)
            write_table(outputs.counts, answer_tables.write_counts, *facts, interval_s)
        write_table(
            outputs.megadetector, write_megadetector, inputs, record, self.failures, self._top, self._model
        )
        if outputs.geojson and next(self._read_placed(), None):
            write_table(outputs.geojson, geojson.write_geojson, self._read_placed())
        index, dataset = None, self._dataset
        if dataset and dataset.index and dataset.format == "yolo":
            label_index.write_yolo_index(dataset.index, dataset.images, dataset.yolo_names)
        elif dataset and (index := dataset.index) and (replace or not index.exists()):
            keys = [key for key, item in self._inputs.items() if not self._record.is_indexed(key, item.stamp)]
            new = partial(self._read_saved, keys)
            label_index.write_coco_index(index, dataset.images, self._read_saved, new, self._record.names)
            self._record.mark_indexed()
        if outputs.coco and (not self._ids or next(self._read_matched(self._ids), None)):
            write_table(outputs.coco, coco.write_results, *self._number_results(index))

    def _number_results(
        self, index: Path | None
    ) -> tuple[Iterator[tuple[Any, Result]], dict[str, int] | None]:
        """By the annotations that the user gave, or else by those that the run saved, or else by name."""
        if self._ids:
            return self._read_matched(self._ids), self._ids.category_ids
        if index:
            return label_index.number_like_index(index, self._read_saved, self._record.names)
        return coco.number_results(lambda: (entry.result for entry in self._read())), None

    def _read(self, keys: Sequence[str] | None = None) -> Iterator[Entry]:
        for key in self._inputs if keys is None else keys:
            yield from self._record.read(key, self._inputs[key].name if self._inputs[key].state else None)

    def _read_placed(self) -> Iterator[Entry]:
        return (entry for entry in self._read() if "corners" in entry.notes)

    def _read_matched(self, ids: coco.GivenIds) -> Iterator[tuple[Any, Result]]:
        for result, _ in self._read():
            with suppress(SourceError):  # which `find_problems` has told
                yield ids.find(result), result

    def _read_saved(self, keys: Sequence[str] | None = None) -> Iterator[tuple[str, Result]]:
        """The data set's pictures that are still in it."""
        for result, notes in self._read(keys):
            for name, rect in notes.get("saved", ()):
                if self._dataset and (self._dataset.images / name).exists():
                    yield name, cut_labels(result, rect)
