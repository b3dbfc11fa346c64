"""`tiledet doctor`."""

import logging

import click

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command()
@click.option(
    "-m", "--model", metavar="FILE|NAME", help="The model to try on each Coral. Default: the usual one."
)
@click.option("--anchors", metavar="W,H ...", help="Its anchors, if it needs them.")
@click.option(
    "--report",
    is_flag=True,
    help="For a bug report: compare each Coral with the CPU, and hide private names.",
)
def doctor(model: str | None, anchors: str | None, report: bool) -> None:
    """Show what is installed and plugged in, try it, and say how to mend it.

    The exit status is 1 if any line says FAIL.
    """
    from tiledet.cli.checkup import examine, hide_private

    def show(level: str, topic: str, text: str) -> None:
        level = click.style(f"{level:4}", fg=_COLOURS.get(level))
        click.echo(f"{level}  {topic:11}  {hide_private(text, model) if report else text}")

    class ShowWarnings(logging.Handler):
        """What the library says of a model, such as that it is out of date, belongs in the report."""

        def emit(self, record: logging.LogRecord) -> None:
            show("warn", "Model", record.getMessage())

    logging.basicConfig(handlers=[ShowWarnings()], force=True)
    failed = False
    for finding in examine(model, anchors, compare=report):
        show(*finding)
        failed |= finding.level == "FAIL"
    if failed:
        raise click.exceptions.Exit(1)
