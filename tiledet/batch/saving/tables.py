"""The outputs that speak of the whole run. They are written at its end, from the record alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tiledet.batch.files import replace_output
from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import Outputs, PathName, wants_answers
from tiledet.batch.reading.inputs import Input
from tiledet.batch.record import Entry, Record
from tiledet.batch.saving import coco, geojson, label_index, table
from tiledet.batch.saving.answer_tables import AnswerTables
from tiledet.batch.saving.dataset import Dataset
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
        self._outputs, self._record, self._names, self._top = outputs, record, engine.names, top
        self._dataset, self._omissions = dataset, omissions
        self._inputs = {item.key: item for item in inputs}
        self._answers = AnswerTables(
            outputs, list(self._inputs.values()), record, settings, engine, omissions
        )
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
        outputs, write_table = self._outputs, partial(self._write_table, replace=replace, keep_old=keep_old)
        write_table(outputs.csv, lambda path: table.write_csv(path, self._read()))
        write_table(outputs.visits, self._answers.write_visits)
        write_table(outputs.counts, self._answers.write_counts)
        write_table(
            outputs.megadetector,
            partial(self._answers.write_megadetector, top=self._top, failures=self.failures),
        )
        if outputs.geojson and next(self._read_placed(), None):
            write_table(outputs.geojson, lambda path: geojson.write_geojson(path, self._read_placed()))
        index, dataset = None, self._dataset
        if dataset and dataset.index and dataset.format == "yolo":
            label_index.write_yolo_index(dataset.index, dataset.images, dataset.yolo_names)
        elif dataset and (index := dataset.index) and (replace or not index.exists()):
            keys = [key for key, item in self._inputs.items() if not self._record.is_indexed(key, item.stamp)]
            new = partial(self._read_saved, keys)
            label_index.write_coco_index(index, dataset.images, self._read_saved, new, self._names)
            self._record.mark_indexed()
        if outputs.coco and (not self._ids or next(self._read_matched(self._ids), None)):
            write_table(outputs.coco, lambda path: coco.write_results(path, *self._number_results(index)))

    def _write_table(
        self, name: PathName | None, write: Callable[[Path], None], *, replace: bool, keep_old: bool
    ) -> None:
        if name and (replace or not Path(name).is_file()):
            with replace_output(path := Path(name), keep_old=keep_old) as draft:
                write(draft)
            self.written.add(path)

    def _number_results(
        self, index: Path | None
    ) -> tuple[Iterator[tuple[Any, Result]], dict[str, int] | None]:
        """By the annotations that the user gave, or else by those that the run saved, or else by name."""
        if self._ids:
            return self._read_matched(self._ids), self._ids.category_ids
        if index:
            return label_index.number_like_index(index, self._read_saved, self._names)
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
