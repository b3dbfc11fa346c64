"""`tiledet doctor`."""

import click

from tiledet.cli.catalogue import show_downloads

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command()
@click.option(
    "-m", "--model", metavar="FILE|NAME", help="The model to try on each Coral. Default: the usual one."
)
@click.option("--anchors", metavar="W,H ...", help="Its anchors, if it needs them.")
def doctor(model: str | None, anchors: str | None) -> None:
    """Show what is installed and plugged in, try it, and say how to mend it.

    The exit status is 1 if any line says FAIL.
    """
    from tiledet.cli.checkup import examine

    show_downloads()
    failed = False
    for finding in examine(model, anchors):
        level = click.style(f"{finding.level:4}", fg=_COLOURS.get(finding.level))
        click.echo(f"{level}  {finding.topic:11}  {finding.text}")
        failed |= finding.level == "FAIL"
    if failed:
        raise click.exceptions.Exit(1)
