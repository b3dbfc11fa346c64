"""`tiledet serve`."""

import ctypes
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NoReturn

import click
import platformdirs

from tiledet.daemon.config.variables import Variables
from tiledet.errors import SettingError, TiledetError
from tiledet.files import lock_file, name_cause

log = logging.getLogger(__name__)

STOP_S = 4.0
_TRIM_S = 10.0  # between returns of freed memory. Each takes 10 ms, and some of it is soon needed again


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
    """glibc would keep for each camera's thread the most that it ever used: 300 MB with sixteen at 1080p."""
    libc = ctypes.CDLL(None)

    def trim() -> NoReturn:
        while True:
            time.sleep(_TRIM_S)
            libc.malloc_trim(0)

    if hasattr(libc, "malloc_trim"):
        libc.mallopt(-8, 1)  # M_ARENA_MAX: what one thread frees, the next can use
        libc.mallopt(-1, 2_500_000)  # M_TRIM_THRESHOLD: just under a 720p frame
        libc.mallopt(-3, 400_000)  # M_MMAP_THRESHOLD: over a sheet, and under each plane of a 1080p frame
        threading.Thread(target=trim, name="tiledet-trim", daemon=True).start()


@click.command()
@click.argument("config", type=click.Path(path_type=Path), required=False)
@click.option("--port", type=click.IntRange(0, 65535), help="Serve the page on this port, and not on 8080.")
@click.option("--check", is_flag=True, help="Check the configuration and its model, and start nothing.")
def serve(config: Path | None, port: int | None, check: bool) -> None:
    """Watch cameras: a live page, and events to MQTT and the disk.

    With no TOML file as CONFIG, it starts empty: open http://127.0.0.1:8080/ and add your cameras.
    """
    if not check:
        _give_back_freed_frames()
    stop = None if check else _Stop()
    try:
        from tiledet.daemon import lifecycle, planning
        from tiledet.daemon.config import loading
    except ModuleNotFoundError as error:
        remedy = "install tiledet with its daemon extra, as in pip install '.[daemon]'"
        raise SettingError(f"The daemon needs {error.name}, which is missing: {remedy}.") from None

    variables = Variables(os.environ)
    _log_to_stderr(variables.hide)
    if config is None:
        config, folder = platformdirs.user_config_path("tiledet") / "tiledet.toml", _choose_state_folder()
        settings = loading.load_own_config(config, folder, variables)
    else:
        folder, settings = None, loading.load_config(config, variables)
    if port is not None:
        http = settings.http.model_copy(update={"listen": settings.http.listen._replace(port=port)})
        settings = settings.model_copy(update={"http": http})
    if stop is None:
        names = planning.check(config, settings)
        verdict = "is valid" if config.exists() else "does not exist, so the defaults hold"
        click.echo(f"{config} {verdict}. Cameras: {', '.join(names) or 'none'}.")
        return
    with ExitStack() as stack:
        if folder:
            _take_folder(folder, stack)
            log.info("Cameras and history are kept in %s. Further settings go in %s.", folder, config)
        daemon = stack.enter_context(closing(lifecycle.Daemon(config, settings, variables.hide)))
        daemon.run(lambda: stop.asked)


def _choose_state_folder() -> Path:
    """The one that systemd gives a unit, or else the user's own."""
    return Path(
        os.environ.get("STATE_DIRECTORY", "").split(":")[0] or platformdirs.user_state_path("tiledet")
    )


def _take_folder(folder: Path, stack: ExitStack) -> None:
    """Two daemons on different ports would otherwise write over each other's cameras."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        stack.enter_context(lock_file(folder / "tiledet.lock"))
    except BlockingIOError:
        raise TiledetError(f"Another tiledet is using {folder}: open its page, or stop it.") from None
    except OSError as error:
        remedy = "Mend that, or name another folder in XDG_STATE_HOME"
        raise TiledetError(f"Cannot write to {folder}: {name_cause(error)}. {remedy}.") from None


def _log_to_stderr(hide: Callable[[str], str]) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Discreet(hide))
    logging.basicConfig(handlers=[handler], force=True)
    ours = logging.getLogger("tiledet")
    ours.handlers, ours.propagate = [], True
    ours.setLevel(logging.INFO)
