"""`tiledet serve`."""

import ctypes
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from tiledet.cli.catalogue import show_downloads
from tiledet.daemon.config.variables import Variables
from tiledet.errors import SettingError

EXTRA_MODULES = {"aiohttp", "paho", "prometheus_client", "pydantic", "pydantic_core", "tomli"}
STOP_S = 4.0


class _Discreet(logging.Formatter):
    """Hides the secrets from the environment, in tracebacks and in libraries' messages too."""

    def __init__(self, hide: Callable[[str], str]) -> None:
        # The journal adds its own time.
        super().__init__(
            "%(message)s" if "JOURNAL_STREAM" in os.environ else "%(asctime)s %(message)s", "%F %T"
        )
        self._hide = hide

    def format(self, record: logging.LogRecord) -> str:
        return self._hide(super().format(record))


class _Stop:
    """SIGTERM or Ctrl-C ends the process with status 0 within `STOP_S`, whatever is hanging."""

    def __init__(self) -> None:
        self.asked = False
        # Python runs handlers only in the main thread, which may be the one that hangs. This wakes another.
        self._heard, tell = os.pipe()
        os.set_blocking(tell, False)
        signal.set_wakeup_fd(tell)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        threading.Thread(target=self._enforce, name="tiledet-stop", daemon=True).start()

    def _enforce(self) -> NoReturn:
        os.read(self._heard, 1)
        self.asked = True
        time.sleep(STOP_S)
        os._exit(0)


def _give_back_freed_frames() -> None:
    """glibc would keep several for each camera's thread: 170 MB with sixteen 1080p cameras."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        for option in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
            set_option(option, 2_500_000)  # just under a 720p frame


@click.command()
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--check", is_flag=True, help="Check the configuration and its model, and start nothing.")
def serve(config: Path, check: bool) -> None:
    """Watch the cameras of a TOML file: events to MQTT and the disk, and a live page."""
    stop = None if check else _Stop()
    _give_back_freed_frames()
    try:
        from tiledet.daemon import checks, lifecycle
        from tiledet.daemon.config import loading
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in EXTRA_MODULES:
            raise
        remedy = "install tiledet with its daemon extra, as in pip install '.[daemon]'"
        raise SettingError(f"The daemon needs {error.name}, which is missing: {remedy}.") from None

    variables = Variables(os.environ)
    _log_to_stderr(variables.hide)
    show_downloads()
    settings = loading.load_config(config, variables)
    if stop is None:
        checks.check(config, settings)
        click.echo(f"{config} is valid. Cameras: {', '.join(settings.cameras) or 'none'}.")
        return
    daemon = lifecycle.Daemon(config, settings, variables.hide)
    try:
        daemon.run(lambda: stop.asked)
    finally:
        daemon.close()


def _log_to_stderr(hide: Callable[[str], str]) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Discreet(hide))
    logging.basicConfig(handlers=[handler], force=True)
    ours = logging.getLogger("tiledet")
    ours.handlers, ours.propagate = [], True
    ours.setLevel(logging.INFO)
