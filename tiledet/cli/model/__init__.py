"""`tiledet model ...`"""

import click

from tiledet.cli.catalogue import get, list_
from tiledet.errors import SettingError

model = click.Group("model", [list_, get], help="Find, fetch, inspect, repair and compile models.")

try:
    from tiledet.cli.model.inspecting import check, info
    from tiledet.cli.model.repairing import compile_, prepare
except SettingError as error:  # they need a package that 32-bit machines lack
    reason = str(error)

    def refuse() -> None:
        raise SettingError(reason)

    lax = {"ignore_unknown_options": True, "allow_extra_args": True}
    info, check, prepare, compile_ = (
        click.Command(name, lax, refuse, help=reason) for name in ("info", "check", "prepare", "compile")
    )
for command in (info, check, prepare, compile_):
    model.add_command(command)
