"""The command line: the only part that prints and exits. Each command's module loads when it is used."""

import logging
import os
import sys
import warnings
from importlib import import_module
from typing import NoReturn

import click

from tiledet.cli.catalogue import draw_download
from tiledet.errors import ModelError, SettingError, TiledetError
from tiledet.model import download

# Each command's module, which holds a function of the module's name.
COMMANDS = {name: name for name in ("serve", "doctor", "plan", "bench", "model", "train")} | {
    "eval": "evaluate"
}
INTERRUPTED = 130

# Native libraries read these as they load. The interpreters need the cores more than helper threads do.
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "OPENCV_LOG_LEVEL": "SILENT",
    "LIBCAMERA_LOG_LEVELS": "*:ERROR",
}


def main() -> NoReturn:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logging.basicConfig(format="tiledet: %(message)s")
    download.show_progress = draw_download
    warnings.filterwarnings("ignore", module=r"(PIL|rasterio)\b")  # of odd EXIF, large or unplaced pictures
    warnings.filterwarnings("ignore", "The dataset.s nodata attribute")  # hides alpha from GDAL, not from us
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments, program, name = sys.argv[1:], "tiledet", "detect"
    if arguments and arguments[0] in COMMANDS:
        program, name = f"tiledet {arguments[0]}", COMMANDS[arguments.pop(0)]
    try:
        command = getattr(import_module(f"{__name__}.{name}"), name)
        status = command.main(
            arguments,
            program,
            standalone_mode=False,
            max_content_width=110,
            help_option_names=["-h", "--help"],
        )
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.ClickException as error:
        complain(f"{error.format_message()} See `{program} --help`.")
        status = error.exit_code
    except TiledetError as error:
        complain(error)
        status = 2 if isinstance(error, SettingError | ModelError) else 1
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    sys.exit(status)


def complain(problem: object) -> None:
    click.echo(f"tiledet: {problem}", err=True)
