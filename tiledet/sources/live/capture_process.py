"""The parent's handle on a child process that waits on cameras.

Neither FFmpeg's nor OpenCV's blocking calls can be interrupted from Python, and both print the camera's
address. A child can be left or killed in mid-hang, and its standard error goes nowhere. Network cameras share
one, since each costs 50 MB. It only receives: packets are small, so the parent decodes them.
"""

import multiprocessing
import socket
import subprocess
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from tiledet.children import start_child
from tiledet.errors import SourceError
from tiledet.frames import POLL_S
from tiledet.sources import deadlines, reasons

_START_TIMEOUT_S = 60.0  # for the imports, on a busy Raspberry Pi
_REAP_S = 2.0  # a child that is stuck in a driver outlives even SIGKILL; subprocess reaps it later

Message = tuple[Any, ...]
Messages = Generator[Message, None, None]


class CaptureProcess:
    """Starts when it is first needed, starts again if it dies, and ends when its last user leaves."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._has_answered = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self.kill()

    def run(self, reader: str, arguments: tuple[Any, ...], backlog: int, stop: threading.Event) -> Messages:
        """The reader's messages, until it ends or `stop` is set. Its failure or silence is a SourceError.

        Up to `backlog` of them wait in the child. The arguments go through a pipe, unseen by `ps`.
        The reader is named as "module:function", and imported by the child alone.
        """
        try:
            with self._connect(stop) as pipe:
                pipe.send((reader, arguments, backlog))
                timeout_s = _START_TIMEOUT_S
                while (message := _receive(pipe, timeout_s, stop)) is not None:
                    if message[0] == "end":
                        if message[1]:
                            raise SourceError(message[1])
                        return
                    is_opening = message[0] in ("opening", "opened")
                    timeout_s = deadlines.OPEN_TIMEOUT_S if is_opening else deadlines.READ_TIMEOUT_S
                    if message[0] != "opening":
                        yield message
        except (EOFError, OSError):
            raise SourceError("the process that reads it died or could not start") from None

    def kill(self) -> None:
        with self._lock:
            if self._child is not None:
                (process, control), self._child = self._child, None
                process.kill()
                control.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_REAP_S)

    def _connect(self, stop: threading.Event) -> Connection:
        ours, theirs = multiprocessing.Pipe()
        with self._lock, theirs:
            if self._child is None or self._child[0].poll() is not None:
                self.kill()
                self._child, self._has_answered = _start(), False
            child = self._child
            timeout_s = deadlines.OPEN_TIMEOUT_S if self._has_answered else _START_TIMEOUT_S
            socket.send_fds(child[1], [b"."], [theirs.fileno()])
        try:
            _receive(ours, timeout_s, stop)
        except SourceError:  # the whole process hangs, and not just one camera
            with self._lock:
                if self._child is child:
                    self.kill()
            raise
        self._has_answered |= not stop.is_set()
        return ours


def _start() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        nowhere = subprocess.DEVNULL
        return start_child(
            "tiledet.sources.live.capture_child", stdin=theirs, stdout=nowhere, stderr=nowhere
        ), ours


def _receive(pipe: Connection, timeout_s: float, stop: threading.Event) -> Message | None:
    deadline_s = time.monotonic() + timeout_s
    while not stop.is_set():
        if pipe.poll(POLL_S):
            message: Message = pipe.recv()
            return message
        if time.monotonic() > deadline_s:
            raise SourceError(f"{reasons.SILENT} for {timeout_s:g} s")
    return None
