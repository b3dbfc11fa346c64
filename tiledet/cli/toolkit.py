"""The options of `tiledet model info`, `check`, `prepare` and `compile`.

Their work is imported only when one runs, since it needs a package that 32-bit machines lack.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(dir_okay=False, path_type=Path)


def _release(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    try:
        major, minor = map(int, text.split(".")[:2])
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a version such as 2.5.") from None
    return major, minor


def _machine_options(command: Callable[..., None]) -> Callable[..., None]:
    runtime = click.option(
        "--runtime",
        type=click.IntRange(13, 14),
        metavar="VERSION",
        help="libedgetpu's runtime version on the machine with the Coral. Default: the one installed here.",
    )
    interpreter = click.option(
        "--interpreter",
        callback=_release,
        metavar="VERSION",
        help="tflite-runtime's version on that machine, such as 2.5. ai-edge-litert is always new enough.",
    )
    return runtime(interpreter(command))


@click.command()
@click.argument("model", required=False)
def info(model: str | None) -> None:
    """Show a model's input, head, layout, classes and quantisation.

    For a compiled one, also what runs where and what it needs. With no MODEL, the built-in one.
    """
    from tiledet.cli import toolkit_steps

    toolkit_steps.info(model)


@click.command()
@click.argument("model", required=False)
@click.option(
    "--compiler",
    type=click.IntRange(14, 16),
    default=16,
    metavar="VERSION",
    help="The compiler's major version. Default: 16, the last.",
)
@_machine_options
@click.option(
    "--max-cpu",
    "max_cpu_percent",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Pass even if ops stay on the CPU, as long as they do at most this share of the arithmetic.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a verdict for every op.")
def check(**options: Any) -> None:
    """Predict what the Edge TPU compiler will do with a model.

    With no MODEL, the built-in one. Exit status: 0 if all will probably map, 1 if not, 2 for a bad file.
    """
    from tiledet.cli import toolkit_steps

    if not toolkit_steps.check(**options):
        raise click.exceptions.Exit(1)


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
@_machine_options
def prepare(**options: Any) -> None:
    """Repair a model for the Edge TPU compiler.

    The old and new files are compared on the CPU, on PICTURES (files or folders) if you give any.
    If they disagree nothing is written, and the exit status is 1.
    """
    from tiledet.cli import toolkit_steps

    toolkit_steps.prepare(**options)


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
@_machine_options
def compile_(**options: Any) -> None:
    """Run edgetpu_compiler, and say what came of it.

    Crashes are retried, and failures fall back to the compiler's search flags.
    MODEL is a file, a name from `tiledet model list`, or by default the built-in model.
    A Coral then uses the result whenever that model is asked for.
    """
    from tiledet.cli import toolkit_steps

    toolkit_steps.compile_(**options)
