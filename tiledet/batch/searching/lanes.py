"""Several videos at once. Their results wait on the disk, and are taken in order."""

import itertools
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from tiledet.batch.files import explain_failure
from tiledet.batch.searching.videos import Job, Pack
from tiledet.frames import POLL_S

_AHEAD_PER_LANE = 8  # videos: so many short ones keep the other lanes busy behind a long one
_MOST_AHEAD = 512  # each holds a file open, and a process may have 1,024

Search = Callable[[Job], Generator[Pack, None, None]]


class Spool:
    """One video's packs. One thread fills it while another empties it."""

    def __init__(self, job: Job) -> None:
        self.job, self.share = job, 0.0
        self._sizes: deque[int] = deque()
        self._changed = threading.Condition()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def fill(self, search: Search) -> None:
        """Until the video ends, or this is closed."""
        if self._file.closed:
            return
        with closing(search(self.job)) as packs:
            for self.share, outcomes in packs:
                with self._changed, explain_failure(Path(tempfile.gettempdir())):
                    if self._file.closed:
                        return
                    self._file.seek(0, 2)
                    self._sizes.append(self._file.write(outcomes))
                    self._file.flush()
                    self._changed.notify()

    def read(self, filling: Future[None], on_turn: Callable[[], None]) -> Iterator[bytes]:
        """`on_turn` is called often, also while nothing comes."""
        offset = 0
        while not filling.done() or self._sizes:
            with self._changed:
                size = self._sizes.popleft() if self._changed.wait_for(lambda: self._sizes, POLL_S) else 0
                self._file.seek(offset)
                pack, offset = self._file.read(size), offset + size
            on_turn()
            if pack:
                yield pack
        filling.result()

    def close(self) -> None:
        with self._changed, suppress(OSError):  # a full disk, which `fill` has reported
            self._file.close()


class Lanes:
    def __init__(self, jobs: Iterable[Job], search: Search, count: int) -> None:
        self._jobs, self._search = iter(jobs), search
        self._threads = ThreadPoolExecutor(count, "tiledet-lane")
        self._started: deque[tuple[Spool, Future[None]]] = deque()
        self._start(min(count * _AHEAD_PER_LANE, _MOST_AHEAD))

    @property
    def shares(self) -> dict[str, float]:
        """How much has been searched of each video that is under way."""
        return {spool.job.path: spool.share for spool, _ in self._started}

    def read(self, on_turn: Callable[[], None]) -> Iterator[bytes]:
        """The packs of the first video that has not been dropped."""
        spool, filling = self._started[0]
        return spool.read(filling, on_turn)

    def drop(self) -> None:
        self._started.popleft()[0].close()
        self._start(1)

    def close(self) -> None:
        """Each lane stops at its next pack."""
        for spool, _ in self._started:
            spool.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _start(self, count: int) -> None:
        for job in itertools.islice(self._jobs, count):
            with explain_failure(Path(tempfile.gettempdir())):
                spool = Spool(job)
            self._started.append((spool, self._threads.submit(spool.fill, self._search)))
