"""Options that several commands share. Their values are the library's keyword arguments."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tiledet.settings import FINDABLE_PX, MERGES, ROTATIONS, SWEEP_S, THRESHOLD

_Command = TypeVar("_Command", bound=Callable[..., Any])


class GroupedCommand(click.Command):
    """A command whose --help lists its options under the headings that `group_options` gave them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "heading", "Other options"), []).append(row)
        for heading, rows in groups.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def group_options(heading: str, *options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    """One decorator for several options. Those that have no heading yet get this one."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
            vars(command.__click_params__[-1]).setdefault("heading", heading)
        return command

    return decorate


def _split_names(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()] or None


def _limit_option(name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    """A number, or text such as 0.3,person=0.5, which the library parses."""

    def join(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> float | str | None:
        """Given again, it adds to what it said before, and replaces the value of a class that it repeats."""
        parts: list[str] = []
        for later in (each.split(",") for each in given):
            parts = [part for part in parts if _name_class(part) not in map(_name_class, later)] + later
        try:
            return float(",".join(parts)) if given else None
        except ValueError:
            return ",".join(parts)

    return click.option(name, multiple=True, callback=join, metavar=metavar, help=text)


def _name_class(limit: str) -> str:
    return limit.rpartition("=")[0].strip()


model_options = group_options(
    "The model",
    click.option(
        "-m", "--model", metavar="FILE|NAME", help="A model file, or a name from `tiledet model list`."
    ),
    click.option("--labels", metavar="FILE", help="Class names, for a model that holds none."),
    click.option("--anchors", metavar="'W,H ...'", help="Anchors, for Darknet-style grids."),
    click.option(
        "--device",
        default="auto",
        metavar="LIST",
        help="auto (default), cpu, openvino, edgetpu, or Corals as in usb:0,pci.",
    ),
)
tile_options = group_options(
    "How closely to look",
    click.option(
        "--min-object", type=float, metavar="PX", help=f"Find objects this small. Default: {FINDABLE_PX}."
    ),
    click.option(
        "--tile", metavar="SIZES", help="In frame pixels: 320, 1352x900,500x500 or none. Default: planned."
    ),
    click.option("--overlap", metavar="PX|%", help="Of neighbouring tiles. Default: 10%."),
)
_limit_options = group_options(
    "What to report",
    click.option(
        "--classes",
        multiple=True,
        callback=_split_names,
        metavar="LIST",
        help="Labels to keep: person,vehicle.",
    ),
    _limit_option(
        "--threshold", "SCORE", f"Least score: 0.4, or 0.3,person=0.5. Default: the model's, or {THRESHOLD}."
    ),
    _limit_option("--min-size", "PX", "Least length of an object's longer side: 12, or 12,vehicle=30."),
    _limit_option("--max-size", "PX", "Greatest length of an object's longer side, likewise."),
)
detector_options = group_options(
    "How closely to look",
    _limit_options,
    model_options,
    group_options(
        "The model",
        click.option(
            "--input-range", metavar="BLACK,WHITE", help="The pixel values that it takes: 0,255 or -1,1."
        ),
        click.option("--threads", type=int, metavar="N", help="Most CPU interpreters. Default: one a core."),
    ),
    tile_options,
    click.option(
        "--quick", is_flag=True, default=None, help="Stills: faster, but it can miss faint objects."
    ),
    click.option(
        "--merge",
        type=click.Choice(MERGES),
        default=MERGES[0],
        metavar="NAME",
        help="How tiles' boxes become one set: seam (default), nms, soft-nms or wbf.",
    ),
)
rotate_option = click.option(
    "--rotate", type=click.Choice(ROTATIONS), metavar="DEGREES", help="Turn it clockwise by 90, 180 or 270."
)
video_options = group_options(
    "Videos and cameras",
    click.option(
        "--no-confirm",
        "confirm",
        is_flag=True,
        callback=lambda context, option, given: False if given else None,
        help="Report objects without waiting for evidence.",
    ),
    click.option(
        "--movers",
        is_flag=True,
        default=None,
        help="Fixed camera: also report what travels but cannot be named, as a mover.",
    ),
    click.option("--budget", type=int, metavar="N", help="Most inferences a frame."),
    click.option("--every-tile", is_flag=True, help="Run the full grid on every frame."),
    click.option(
        "--sweep",
        "sweep_s",
        default=SWEEP_S,
        metavar="SECONDS",
        help=f"The longest that any part goes unseen. Default: {SWEEP_S:g}.",
    ),
    click.option("--max-fps", type=float, metavar="RATE", help="Skip frames above this rate."),
    click.option(
        "--transport", type=click.Choice(["tcp", "udp"]), default="tcp", help="Of RTSP. Default: tcp."
    ),
)


def drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    """An option that was not given is None, and leaves the default to the library."""
    return {name: value for name, value in options.items() if value is not None}
