"""Child processes that search videos. Threads would share one core for all the tracking, which is Python."""

import pickle
import subprocess
import threading
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from tiledet.batch.searching.videos import Job, Pack
from tiledet.children import start_child
from tiledet.errors import SourceError

_CHILD = "tiledet.batch.searching.child"
_ENVIRONMENT = {"OPENCV_FOR_THREADS_NUM": "1", "OPENCV_LOG_LEVEL": "SILENT"}


class Processes:
    """One for each search that runs at a time. Each loads the model once."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._all: set[subprocess.Popen[bytes]] = set()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._is_closed = False
        self._lock = threading.Lock()

    def search(self, job: Job) -> Generator[Pack, None, None]:
        with self._lock:
            if self._is_closed:
                return
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            child = self._idle.pop() if self._idle else start_child(_CHILD, env=_ENVIRONMENT, **pipes)
            self._all.add(child)
        assert child.stdin and child.stdout
        is_whole = False
        try:
            pickle.dump((self._settings, job), child.stdin)
            child.stdin.flush()
            while pack := pickle.load(child.stdout):  # which `close` interrupts
                yield pack
            is_whole = True
        except (OSError, EOFError, pickle.UnpicklingError):
            raise SourceError(
                f"The process that searched {job.path} has died. If memory is short, give fewer --threads."
            ) from None
        finally:
            with self._lock:
                if is_whole and not self._is_closed:
                    self._idle.append(child)
                else:
                    self._end(child)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for child in self._all:
                child.kill()
            while self._idle:
                self._end(self._idle.pop())

    def _end(self, child: "subprocess.Popen[bytes]") -> None:
        self._all.discard(child)
        with suppress(OSError), child:  # which closes its pipes and reaps it
            child.kill()
