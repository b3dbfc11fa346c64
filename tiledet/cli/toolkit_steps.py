"""What `tiledet model info`, `check`, `prepare` and `compile` do and print."""

import hashlib
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import click

from tiledet.errors import ModelError, SettingError, TiledetError
from tiledet.labels import read_labels
from tiledet.model import catalogue
from tiledet.model.attachments import attach
from tiledet.model.graph import reporting_damage
from tiledet.model.loading import load_model
from tiledet.model.onnx_file import is_onnx, read_onnx
from tiledet.model.variants import find_variants
from tiledet.sources.opening import pictures_in
from tiledet.toolkit import describe
from tiledet.toolkit.compiler.check import Report, check_compiled
from tiledet.toolkit.compiler.check import check as predict
from tiledet.toolkit.compiler.compiled import read_compiled
from tiledet.toolkit.compiler.logs import Log, parse_log
from tiledet.toolkit.compiler.running import Attempt, find_compiler, run_compiler
from tiledet.toolkit.graph.reader import read_network, unpack
from tiledet.toolkit.graph.subgraph import Subgraph
from tiledet.toolkit.graph.versions import COMPILER_READS, Release, Target
from tiledet.toolkit.graph.writer import save
from tiledet.toolkit.reading import Facts, describe_reading
from tiledet.toolkit.repairs.activations import LeakyForm
from tiledet.toolkit.repairs.edits import record, record_box_formula
from tiledet.toolkit.repairs.prepare import prepare as repair_and_compare

JSON_VERSION = 1
MOST_PICTURES = 100  # more add minutes to a comparison, and nothing to its verdict
_MOST_LOG_BYTES = 2**21  # all that `compile` can have written


def info(model: str | None) -> None:
    path = _locate(model)
    if is_onnx(path):
        return _say(
            *_table([*describe.end_facts(read_onnx(path)), *_describe_as_detector(model, path, False)])
        )
    network = read_network(path)
    with reporting_damage(path):
        reading = _describe_as_detector(model, path, network.compiled)
        lines = _table([*describe.end_facts(network), *reading, *describe.model_facts(network)])
        if network.compiled:
            lines += [*_compiled_table(path, network), *describe.causes(_report(network, Target()).causes)]
    return _say(*lines)


def _describe_as_detector(model: str | None, path: Path, is_compiled: bool) -> Facts:
    """As -m would load it, with the names and anchors that the catalogue or the uncompiled file has."""
    try:
        variants = find_variants(model or path)
        load = (variants.compiled if is_compiled else variants.plain) or partial(load_model, path)
        return list(describe_reading(load(None, None)))
    except ModelError as refusal:
        return [("Head", str(refusal))]


def check(
    model: str | None,
    compiler: int,
    runtime: int | None,
    interpreter: Release | None,
    max_cpu_percent: float | None,
    as_json: bool,
) -> bool:
    """Whether the model passes."""
    path = _locate(model)
    network = read_network(path)
    with reporting_damage(path):
        report = _report(network, Target(compiler, runtime, interpreter))
        passes = report.passes(None if max_cpu_percent is None else max_cpu_percent / 100)
        if as_json:
            heading = {
                "version": JSON_VERSION,
                "model": str(path),
                "ok": passes,
                "compiled": network.compiled,
            }
            click.echo(json.dumps(heading | report.to_dict()))
        elif network.compiled:
            _say("This model is compiled.", *_compiled_table(path, network), *describe.causes(report.causes))
        else:
            _say(*describe.prediction(report), *describe.requirements(report))
            _say(*(list(describe.causes(report.causes)) or ["Nothing to repair."]))
    return passes


def prepare(
    model: str,
    pictures: Sequence[Path],
    output: Path,
    leaky: LeakyForm,
    labels: Path | None,
    anchors: str | None,
    runtime: int | None,
    interpreter: Release | None,
) -> None:
    path, target = _locate(model), Target(min_runtime=runtime, interpreter=interpreter)
    _require_free(output, path)
    if (network := read_network(path)).compiled:
        with reporting_damage(path):
            _say(*describe.causes(_report(network, target).causes))
        raise SettingError(
            f"{path} is compiled, so its layers are sealed: prepare the file it was made from."
        )
    chosen, names = _pictures(pictures), read_labels(labels) if labels else None
    prepared = repair_and_compare(path, chosen, leaky_form=leaky, labels=names, anchors=anchors)
    if prepared.agreement:
        _say("Repairs:", *(f"  {line}" for line in prepared.repairs))
        _say(*describe.agreement(prepared.agreement, len(chosen)))
        if not prepared.agreement.good:
            raise TiledetError(describe.disagreement(prepared.agreement))
    with reporting_damage(path):
        report = predict(prepared.network, target)
    save(output, prepared.content)
    _say(f"Wrote {output}." if prepared.repairs else f"Nothing to repair: {output} is an exact copy.")
    _say(*describe.prediction(report), *describe.causes(report.causes))


def compile_(
    model: str | None,
    output: Path | None,
    timeout_s: float,
    runtime: int | None,
    interpreter: Release | None,
) -> None:
    path = _locate(model)
    network = read_network(path)
    if network.compiled:
        raise SettingError(f"{model} is compiled already: `tiledet model info` describes it.")
    source_sha256, usual = hashlib.sha256(path.read_bytes()).hexdigest(), _find_compiled_path(model)
    output = output or usual
    _require_free(output, path)
    run = run_compiler(find_compiler(output), path, len(network.ops), timeout_s, runtime, _say_attempt)
    target = Target(run.log.major if run.log.major in COMPILER_READS else 16, runtime, interpreter)
    with reporting_damage(path):
        suspects = [cause for cause in predict(network, target).causes if cause.severity != "note"]
        if run.ending != "compiled":
            _say(*describe.statuses(run.log), *describe.causes(suspects))
            raise TiledetError(describe.failure(run, timeout_s))
        compiled = read_compiled(unpack(run.content))
        record_box_formula(network, network)
        record(network, {"source_sha256": source_sha256})  # so that a retrained source is noticed
        save(output, attach(run.content, network.attachments))
    if output.suffix == ".tflite":
        save(output.with_suffix(".log"), run.text.encode())
    in_use = " A Coral will now use it." if output == usual else ""
    _say(f"Wrote {output}.{in_use}", *describe.outcome(network, compiled, run.log))
    _say(*_table(describe.compiled_facts(compiled, run.log)))
    explaining = [cause for cause in suspects if cause.ops and compiled.cpu_ops]
    _say(*describe.causes([*explaining, *check_compiled(compiled, target).causes]))


def _say(*lines: str) -> None:
    """Wrapped for a terminal, and one line a statement for a pipe."""
    for line in lines:
        text = "".join(letter if letter.isprintable() else "?" for letter in line)  # names come from the file
        if sys.stdout.isatty():
            indent = " " * (len(text) - len(text.lstrip()) + 2)
            width = shutil.get_terminal_size().columns
            text = textwrap.fill(
                text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
        click.echo(text)


def _say_attempt(run: Attempt) -> None:
    _say(describe.attempt(run))


def _table(facts: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{name + ':':<14}{value}" for name, value in facts]


def _compiled_table(path: Path, network: Subgraph) -> list[str]:
    compiled, log = read_compiled(network), _log_beside(path)
    agrees = log and log.total - log.mapped == len(compiled.cpu_ops)
    return _table(describe.compiled_facts(compiled, log if agrees else None))


def _log_beside(path: Path) -> Log | None:
    try:
        with path.with_suffix(".log").open(errors="replace") as file:
            return parse_log(file.read(_MOST_LOG_BYTES))
    except OSError:
        return None


def _report(network: Subgraph, target: Target) -> Report:
    return check_compiled(read_compiled(network), target) if network.compiled else predict(network, target)


def _is_file(model: str) -> bool:
    return model != Path(model).stem or os.path.isfile(model)  # noqa: PTH113, as Path's raises on long names


def _locate(model: str | None) -> Path:
    """A file, or the file of a name from the catalogue: the uncompiled one, if it has one."""
    if model and _is_file(model):
        return Path(model)
    if model is None or model.lower() == catalogue.BUILTIN_NAME:
        return catalogue.BUILTIN
    entry = catalogue.find(model)
    return entry.path(entry.plain or entry.files[0])


def _find_compiled_path(model: str | None) -> Path:
    """Where a Coral looks for this model's compiled file."""
    if model and _is_file(model):
        return Path(model).with_name(f"{Path(model).stem}_edgetpu.tflite")
    if model is None or model.lower() == catalogue.BUILTIN_NAME:
        return catalogue.compiled_builtin_path()
    return catalogue.find(model).own_compiled_path


def _pictures(sources: Iterable[Path]) -> list[Path]:
    """The pictures named and those in the folders named, thinned out evenly if they are many."""
    found = []
    for source in sources:
        if not (pictures := pictures_in(source) if source.is_dir() else [source]):
            raise SettingError(f"There are no pictures in {source}: name pictures, or a folder with some.")
        found += pictures
    count = min(len(found), MOST_PICTURES)
    return [found[index * len(found) // count] for index in range(count)]


def _require_free(output: Path, model: Path) -> None:
    """Refuse before the work, not after it."""
    try:
        exists = output.exists()
    except OSError as error:
        raise SettingError(f"Cannot write {output}: {error.strerror}. Name another place with -o.") from None
    if exists and os.path.exists(model) and output.samefile(model):  # noqa: PTH110, as Path's raises
        raise SettingError(f"{output} is the model itself, which is never overwritten: give -o another name.")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if (exists and not output.is_file()) or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise SettingError(f"Cannot write a model to {output}: name another place with -o.")
