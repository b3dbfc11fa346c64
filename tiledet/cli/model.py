"""`tiledet model ...`"""

import click

from tiledet.cli.catalogue import get, list_
from tiledet.cli.toolkit import check, compile_, info, prepare

model = click.Group(
    "model",
    [list_, get, info, check, prepare, compile_],
    help="Find, fetch, inspect, repair and compile models. For a Coral, run prepare and then compile.",
)
