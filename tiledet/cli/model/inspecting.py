"""`tiledet model info` and `tiledet model check`"""

import json
from functools import partial
from pathlib import Path

import click

from tiledet.cli.model.common import format_facts, locate, machine_options, say
from tiledet.errors import ModelError
from tiledet.model.graph import reporting_damage
from tiledet.model.loading import load_model
from tiledet.model.onnx_file import is_onnx, read_onnx
from tiledet.model.variants import find_variants
from tiledet.toolkit import describe
from tiledet.toolkit.compiler.check import check as predict
from tiledet.toolkit.compiler.compiled import read_compiled
from tiledet.toolkit.compiler.logs import Log, parse_log
from tiledet.toolkit.graph.reader import read_network
from tiledet.toolkit.graph.subgraph import Subgraph
from tiledet.toolkit.graph.versions import Release, Target
from tiledet.toolkit.reading import Facts, describe_reading

JSON_VERSION = 1
_MOST_LOG_BYTES = 2**21  # all that `compile` can have written


@click.command()
@click.argument("model", required=False)
def info(model: str | None) -> None:
    """Show a model's input, head, layout, classes and quantisation.

    For a compiled one, also what runs where and what it needs. With no MODEL, the built-in one.
    """
    path = locate(model)[0]
    if is_onnx(path):
        return say(
            *format_facts([*describe.end_facts(read_onnx(path)), *_describe_as_detector(model, path, False)])
        )
    network = read_network(path)
    with reporting_damage(path):
        reading = _describe_as_detector(model, path, network.compiled)
        lines = format_facts([*describe.end_facts(network), *reading, *describe.model_facts(network)])
        if network.compiled:
            lines += [*_compiled_table(path, network), *describe.causes(predict(network, Target()).causes)]
    return say(*lines)


def _describe_as_detector(model: str | None, path: Path, is_compiled: bool) -> Facts:
    """As -m would load it, with the names and anchors that the catalogue or the uncompiled file has."""
    try:
        variants = find_variants(model or path)
        load = (variants.compiled if is_compiled else variants.plain) or partial(load_model, path)
        return list(describe_reading(load(None, None)))
    except ModelError as refusal:
        return [("Head", str(refusal))]


@click.command()
@click.argument("model", required=False)
@click.option(
    "--compiler",
    type=click.IntRange(14, 16),
    default=16,
    metavar="VERSION",
    help="The compiler's major version. Default: 16, the last.",
)
@machine_options
@click.option(
    "--max-cpu",
    "max_cpu_percent",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Pass even if ops stay on the CPU, as long as they do at most this share of the arithmetic.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a verdict for every op.")
def check(
    model: str | None,
    compiler: int,
    runtime: int | None,
    interpreter: Release | None,
    max_cpu_percent: float | None,
    as_json: bool,
) -> None:
    """Predict what the Edge TPU compiler will do with a model.

    With no MODEL, the built-in one. Exit status: 0 if all will probably map, 1 if not, 2 for a bad file.
    """
    path = locate(model)[0]
    network = read_network(path)
    with reporting_damage(path):
        report = predict(network, Target(compiler, runtime, interpreter))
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
            say("This model is compiled.", *_compiled_table(path, network), *describe.causes(report.causes))
        else:
            say(*describe.prediction(report), *describe.requirements(report))
            say(*(list(describe.causes(report.causes)) or ["Nothing to repair."]))
    if not passes:
        raise click.exceptions.Exit(1)


def _compiled_table(path: Path, network: Subgraph) -> list[str]:
    compiled, log = read_compiled(network), _log_beside(path)
    agrees = log and log.total - log.mapped == len(compiled.cpu_ops)
    return format_facts(describe.compiled_facts(compiled, log if agrees else None))


def _log_beside(path: Path) -> Log | None:
    try:
        with path.with_suffix(".log").open(errors="replace") as file:
            return parse_log(file.read(_MOST_LOG_BYTES))
    except OSError:
        return None
