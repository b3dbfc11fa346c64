"""What the commands of the model tools share."""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from tiledet.model import catalogue
from tiledet.model.variants import SUFFIX


def _release(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    try:
        major, minor = map(int, text.split(".")[:2])
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a version such as 2.5.") from None
    return major, minor


def machine_options(command: Callable[..., None]) -> Callable[..., None]:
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


def say(*lines: str) -> None:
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


def format_facts(facts: Iterable[tuple[str, str]]) -> list[str]:
    return [f"{name + ':':<14}{value}" for name, value in facts]


def locate(model: str | None) -> tuple[Path, Path]:
    """The file of a path or name, uncompiled if it has one; and where a Coral looks for the compiled one."""
    if model and (model != Path(model).stem or os.path.isfile(model)):  # noqa: PTH113, as Path's raises on long names
        return Path(model), Path(model).parent / f"{Path(model).stem}{SUFFIX}.tflite"
    if model is None or model.lower() == catalogue.BUILTIN_NAME:
        return catalogue.BUILTIN, catalogue.compiled_builtin_path()
    entry = catalogue.find(model)
    return entry.path(entry.plain or entry.files[0]), entry.own_compiled_path
