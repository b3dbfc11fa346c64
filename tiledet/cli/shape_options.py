"""`--line` and `--zone`, as a run and `tiledet plan` take them."""

from typing import Any

import click

from tiledet.cli.options import group_options

_EXAMPLES = {"lines": "road=0,0.6,1,0.6", "zones": "gate=0.5,0,1,0,1,1"}

Points = list[tuple[float, float]]


def _parse(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, Points] | None:
    """The library checks the points themselves."""
    shapes: dict[str, Points] = {}
    for text in given:
        name, _, numbers = (part.strip() for part in text.rpartition("="))
        try:
            values = list(map(float, numbers.split(",")))
            points = list(zip(values[::2], values[1::2], strict=True))
        except ValueError:
            points = []
        if not (name and name.isprintable() and points):
            raise click.BadParameter(
                f"give a name and each point's x and y, as in {_EXAMPLES[str(option.name)]}, not {text!r}. "
                "They are fractions of the picture, which `tiledet plan VIDEO -o plan.png` shows."
            )
        if name in shapes:
            raise click.BadParameter(f"two are named {name!r}: give each its own name.")
        shapes[name] = points
    return shapes or None


def _shape_option(flag: str, metavar: str, text: str) -> Any:
    return click.option(flag, f"{flag[2:]}s", multiple=True, callback=_parse, metavar=metavar, help=text)


shape_options = group_options(
    "Count visits and traffic",
    _shape_option("--line", "NAME=X,Y,X,Y", "Count what crosses it. Points are fractions from the top left."),
    _shape_option("--zone", "NAME=X,Y,...", "Count and time what enters it. Both may be repeated."),
)
