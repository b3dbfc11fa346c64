"""`tiledet model list` and `tiledet model get`, and the progress bar of every download."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from tiledet.settings import THRESHOLD


@contextmanager
def draw_download(name: str, size: int | None) -> Iterator[Callable[[int], object]]:
    from tqdm import tqdm

    click.echo(f"Downloading {name}", err=True)
    with tqdm(total=size, unit="B", unit_scale=True, disable=None) as bar:  # no bar in a log file
        yield bar.update


@click.command("list")
def list_() -> None:
    """List the models that -m takes by name."""
    from tiledet.model import catalogue
    from tiledet.model.loading import load_model

    builtin = load_model(catalogue.BUILTIN)
    rows = [
        ("NAME", "RUNS ON", "INPUT", "SIZE", "CLASSES", "THRESHOLD", "LICENCE", "HERE"),
        (
            catalogue.BUILTIN_NAME,
            "both" if catalogue.compiled_builtin_path().is_file() else "CPU",
            "{}x{}".format(*builtin.size_wh),
            f"{catalogue.BUILTIN.stat().st_size / 1e6:.1f} MB",
            ", ".join(builtin.names),
            f"{THRESHOLD:g}",
            "non-commercial data",
            "yes",
        ),
    ]
    for entry in catalogue.ENTRIES.values():
        is_compiled = entry.compiled or entry.own_compiled_path.is_file()
        runs_on = ("both" if is_compiled else "CPU") if entry.plain else "Coral"
        classes = f"{sum(name != '???' for name in entry.names)} of COCO"
        here = "yes" if all(remote.is_in(entry.folder) for remote in entry.files) else "no"
        side, size = f"{entry.side}x{entry.side}", f"~{entry.megabytes} MB"
        rows.append((entry.name, runs_on, side, size, classes, f"{entry.threshold:g}", entry.licence, here))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    default = catalogue.ENTRIES[catalogue.CORAL_DEFAULT]
    click.echo(f"\nThe {len(default.names)} classes are: {', '.join(default.names)}.")
    for entry in catalogue.ENTRIES.values():
        if entry.caveat:
            click.echo(f"{entry.name}: {entry.caveat}")
    click.echo(f"Downloads are kept in {catalogue.cache_folder()}")


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def get(names: tuple[str, ...]) -> None:
    """Download models, compiled and uncompiled, and print their paths."""
    from tiledet.model import catalogue

    entries = [None if name.lower() == catalogue.BUILTIN_NAME else catalogue.find(name) for name in names]
    for entry in entries:
        for path in entry.get() if entry else [catalogue.BUILTIN]:
            click.echo(path)
