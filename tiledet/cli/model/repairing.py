"""`tiledet model prepare` and `tiledet model compile`"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from tiledet.cli.model.common import format_facts, locate, machine_options, say
from tiledet.errors import SettingError, TiledetError
from tiledet.files import check_writable, refuse_inputs
from tiledet.labels import read_labels
from tiledet.model.attachments import attach
from tiledet.model.graph import reporting_damage
from tiledet.sources.opening import pictures_in
from tiledet.toolkit import describe
from tiledet.toolkit.compiler.check import check
from tiledet.toolkit.compiler.compiled import read_compiled
from tiledet.toolkit.compiler.running import find_compiler, run_compiler
from tiledet.toolkit.graph.reader import read_network, unpack
from tiledet.toolkit.graph.versions import COMPILER_READS, Release, Target
from tiledet.toolkit.graph.writer import save
from tiledet.toolkit.repairs.activations import LeakyForm
from tiledet.toolkit.repairs.edits import record, record_box_formula
from tiledet.toolkit.repairs.prepare import prepare as repair_and_compare

MOST_PICTURES = 100  # more add minutes to a comparison, and nothing to its verdict
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("model")
@click.argument("pictures", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=_FILE, required=True, help="The repaired model.")
@click.option(
    "--leaky",
    type=click.Choice(["prelu", "maximum"]),
    default="prelu",
    help="What LEAKY_RELU becomes: PRELU (the default), or MUL and MAXIMUM.",
)
@click.option("--labels", type=_FILE, help="A file of class names, to record in the model.")
@click.option("--anchors", help="Anchors to record in a model that lacks them, as in '10,14 23,27 37,58'.")
@machine_options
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
    """Repair a model for the Edge TPU compiler.

    The old and new files are compared on the CPU, on PICTURES (files or folders) if you give any.
    If they disagree nothing is written, and the exit status is 1.
    """
    path, target = locate(model)[0], Target(min_runtime=runtime, interpreter=interpreter)
    _require_free(output, path)
    if (network := read_network(path)).compiled:
        with reporting_damage(path):
            say(*describe.causes(check(network, target).causes))
        raise SettingError(
            f"{path} is compiled, so its layers are sealed: prepare the file it was made from."
        )
    chosen, names = _pictures(pictures), read_labels(labels) if labels else None
    prepared = repair_and_compare(path, chosen, leaky_form=leaky, labels=names, anchors=anchors)
    if prepared.agreement:
        say("Repairs:", *(f"  {line}" for line in prepared.repairs))
        say(*describe.agreement(prepared.agreement, len(chosen)))
        if not prepared.agreement.good:
            raise TiledetError(describe.disagreement(prepared.agreement))
    with reporting_damage(path):
        report = check(prepared.network, target)
    save(output, prepared.content)
    say(f"Wrote {output}." if prepared.repairs else f"Nothing to repair: {output} is an exact copy.")
    say(*describe.prediction(report), *describe.causes(report.causes))


@click.command("compile")
@click.argument("model", required=False)
@click.option("-o", "--output", type=_FILE, help="Default: beside a file, or in the cache for a name.")
@click.option(
    "--timeout",
    "timeout_s",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=1200,
    metavar="SECONDS",
    help="The limit on all attempts together. Default: 1200.",
)
@machine_options
def compile_(
    model: str | None,
    output: Path | None,
    timeout_s: float,
    runtime: int | None,
    interpreter: Release | None,
) -> None:
    """Run edgetpu_compiler, and say what came of it.

    Crashes are retried, and failures fall back to the compiler's search flags.
    MODEL is a file, a name from `tiledet model list`, or by default the built-in model.
    A Coral then uses the result whenever that model is asked for.
    """
    path, usual = locate(model)
    network = read_network(path)
    if network.compiled:
        raise SettingError(f"{model} is compiled already: `tiledet model info` describes it.")
    source_sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    output = output or usual
    _require_free(output, path)
    run = run_compiler(
        find_compiler(output),
        path,
        len(network.ops),
        timeout_s,
        runtime,
        lambda run: say(describe.attempt(run)),
    )
    target = Target(run.log.major if run.log.major in COMPILER_READS else 16, runtime, interpreter)
    with reporting_damage(path):
        suspects = [cause for cause in check(network, target).causes if cause.severity != "note"]
        if run.ending != "compiled":
            say(*describe.statuses(run.log), *describe.causes(suspects))
            raise TiledetError(describe.failure(run, timeout_s))
        compiled = read_compiled(result := unpack(run.content))
        record_box_formula(network, network)
        record(network, {"source_sha256": source_sha256})  # so that a retrained source is noticed
        save(output, attach(run.content, network.attachments))
    if output.suffix == ".tflite":
        save(output.with_suffix(".log"), run.text.encode())
    in_use = " A Coral will now use it." if output == usual else ""
    say(f"Wrote {output}.{in_use}", *describe.outcome(network, compiled, run.log))
    say(*format_facts(describe.compiled_facts(compiled, run.log)))
    explaining = [cause for cause in suspects if cause.ops and compiled.cpu_ops]
    say(*describe.causes([*explaining, *check(result, target).causes]))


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
    check_writable(output, is_folder=False)
    refuse_inputs([output], [model])
    if output.exists() and not output.is_file():
        raise SettingError(f"Cannot write a model to {output}: name another place with -o.")
