"""Searching on a Dask cluster. Workers read sources and send back boxes; this machine writes every file."""

import logging
import os
import pkgutil
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiledet import __version__
from tiledet.batch.searching.local import (
    Engine,
    Found,
    Outcome,
    Piece,
    describe_engine,
    hash_file,
    open_detector,
    search_pieces,
)
from tiledet.batch.searching.videos import Job, Pack, search_video
from tiledet.detector import Detector
from tiledet.errors import DeviceError, ModelError, SettingError, SourceError, TiledetError
from tiledet.sources.urls import redact
from tiledet.wording import format_count

log = logging.getLogger(__name__)

CONNECT_S = 10.0  # a running scheduler answers at once, and Dask would try for 30 s
NO_WORKERS_S = 60.0  # long enough for a killed worker to be started again
_ANSWER_S = 60.0  # a scheduler that is silent for this long is gone
_CHECK_S = 2.0  # how often the scheduler is asked who is there
_QUEUED_PER_THREAD = 8  # results are taken in order, so this many keep the others busy behind a slow piece
_DETECTORS_KEPT = 2  # on a worker: two runs may share it, and a killed run never asks for its own to go
_PENDING = object()


class Cluster:
    """A connection to a scheduler, and the same model on each of its workers."""

    def __init__(self, address: str, settings: dict[str, Any]) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise SettingError(
                "--dask needs tiledet's `dask` extra: run `pip install distributed`."
            ) from None
        self._address, self._checked_at, self.threads = redact(address), 0.0, 0
        # A worker's working folder is not ours.
        files = {name: settings.get(name) for name in ("model", "labels")}
        self._settings = settings | {
            name: str(Path(path).absolute())
            for name, path in files.items()
            if isinstance(path, str | os.PathLike) and Path(path).is_file()
        }
        self._run_id = uuid.uuid4().hex
        self._shares: dict[str, float] = {}  # of the videos that are under way, as their workers tell
        try:
            self._client = Client(address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise SettingError(
                f"No Dask scheduler answers at {self._address} ({error}). "
                "Give the address that `dask scheduler` prints, as in tcp://host:8786."
            ) from None

    def load_model(self) -> Engine:
        """Have every worker load the model, all at once, and see that it is one and the same."""
        workers = self._wait_for_workers()
        self._check_versions()
        futures = [
            self._client.submit(
                _describe, self._run_id, self._settings, workers=[name], allow_other_workers=True, pure=False
            )
            for name in workers
        ]
        engines: list[Engine] = list(filter(None, map(self._wait_for, futures)))
        if not engines:
            raise DeviceError("The Dask workers die as they load the model: see their logs.")
        path, self._digest = engines[0].model_path, engines[0].digest
        ours = [hash_file(path)] if "model" in self._settings and path.is_file() else []
        if {*ours, *(engine.digest for engine in engines)} != {self._digest}:
            raise ModelError(_explain_other_model(path))
        self._client.subscribe_topic(self._run_id, lambda event: self._shares.update(event[1]))
        count = format_count(len(workers), "Dask worker")
        return engines[0]._replace(devices=f"{count} at {self._address}")

    def search(self, pieces: Iterable[Piece], rotate: int) -> Generator[Outcome, None, None]:
        """One outcome for each piece, in order. The scheduler gives a dead worker's pieces to another."""
        queued: deque[tuple[Piece, Any]] = deque()
        for position, piece in enumerate(pieces):
            queued.append((piece, self._submit(_search, -position, _share(piece), rotate)))
            while len(queued) >= _QUEUED_PER_THREAD * self.threads:
                yield self._take(*queued.popleft(), rotate)
        while queued:
            yield self._take(*queued.popleft(), rotate)

    def search_video(self, job: Job) -> Generator[Pack, None, None]:
        """For any thread. Results come all at once, as a dead worker's video starts again on another."""
        shared = job._replace(path=str(Path(job.path).absolute()))
        for _ in range(2):  # a second chance, as for a piece
            future = self._submit(_search_video, 0, shared)
            while (packs := self._poll(future)) is _PENDING:
                yield Pack(self._shares.get(shared.path, 0.0))
            if isinstance(packs, SourceError):
                raise SourceError(f"On a Dask worker: {packs}")
            if packs is not None:
                yield from (Pack(1.0, outcomes) for outcomes in packs)
                return
        raise _explain_deaths(job.path)

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, or a worker hung, and the results stand
            self._client.sync(
                self._client.run, _release, self._run_id, on_error="ignore", callback_timeout=_CHECK_S
            )
        with suppress(Exception):
            self._client.close(CONNECT_S)

    def _check_versions(self) -> None:
        """With a function of Python's own, since a worker dies of a task that it cannot unpickle."""
        client, question = self._client, (pkgutil.resolve_name, "tiledet:__version__")
        try:
            answers = client.sync(client.run, *question, on_error="return", callback_timeout=_ANSWER_S)
        except Exception:
            raise self._explain_loss() from None
        for worker, answer in answers.items():
            if answer != __version__ and not isinstance(answer, OSError):  # which one that has died gives
                has = f"tiledet {answer}" if isinstance(answer, str) else "no tiledet"
                raise SettingError(f"The Dask worker {worker} has {has}: install {__version__} for each.")

    def _submit(self, search: Callable[..., Any], priority: int, *arguments: Any) -> Any:
        task = (search, self._run_id, self._settings, self._digest, *arguments)
        try:
            return self._client.submit(*task, pure=False, priority=priority)
        except Exception:  # a closed client raises the base class
            raise self._explain_loss() from None

    def _take(self, piece: Piece, future: Any, rotate: int) -> Outcome:
        # Dask gives up on all the pieces that were waiting at workers that died, so each has a second chance.
        if (outcome := self._wait_for(future)) is None:
            outcome = self._wait_for(self._submit(_search, 1, _share(piece), rotate))
        if outcome is None:
            return _explain_deaths(piece.path)
        if isinstance(outcome, Found):
            return outcome._replace(result=replace(outcome.result, source=piece.path))
        return type(outcome)(f"On a Dask worker: {outcome}")

    def _wait_for(self, future: Any) -> Any:
        """Wait for as long as the cluster has workers. None if too many of them have died with this task."""
        while (outcome := self._poll(future)) is _PENDING:
            pass
        return outcome

    def _poll(self, future: Any) -> Any:
        from distributed import KilledWorker

        if time.monotonic() - self._checked_at > _CHECK_S:
            self._wait_for_workers()
        try:
            return future.result(_CHECK_S)
        except _timeout_errors():
            return _PENDING
        except KilledWorker:
            return None
        except (CancelledError, OSError):
            raise self._explain_loss() from None
        except TiledetError as error:
            raise type(error)(f"On a Dask worker: {error}") from None
        except Exception as error:  # as when the scheduler cannot unpickle our task
            raise SettingError(
                f"The Dask cluster cannot run the search ({error.__cause__ or error!r}): "
                f"install tiledet {__version__} for the scheduler and for each worker."
            ) from None

    def _wait_for_workers(self) -> list[str]:
        try:
            if not self._count_threads():
                log.warning("The Dask cluster has no workers. Waiting %g s for one.", NO_WORKERS_S)
                with suppress(*_timeout_errors()):
                    self._client.wait_for_workers(1, NO_WORKERS_S)
            threads = self._count_threads()
        except Exception:  # a timeout, a broken connection, or a closed client that has no scheduler
            raise self._explain_loss() from None
        if not threads:
            raise DeviceError(
                f"The Dask cluster has had no workers for {NO_WORKERS_S:g} s: "
                f"start one with `dask worker {self._address}`, then add --resume."
            )
        self.threads, self._checked_at = sum(threads.values()), time.monotonic()
        return list(threads)

    def _count_threads(self) -> dict[str, int]:
        return self._client.sync(self._client.scheduler.ncores, callback_timeout=_ANSWER_S)

    def _explain_loss(self) -> DeviceError:
        return DeviceError(
            f"The Dask scheduler at {self._address} is gone: start it again, then add --resume."
        )


def _timeout_errors() -> tuple[type[Exception], ...]:
    import asyncio

    return TimeoutError, asyncio.TimeoutError  # one class from Python 3.11 on


def _share(piece: Piece) -> Piece:
    return piece._replace(path=str(Path(piece.path).absolute()))


def _explain_deaths(path: str) -> SourceError:
    return SourceError(f"Workers keep dying while they search {path}: they may lack memory.")


def _explain_other_model(path: Path) -> str:
    return (
        f"The machines do not all run the same {path.name}: give each the same file, and name one --device."
    )


# What follows runs on the workers.

# By run. One that is dropped closes when its last task ends.
_detectors: dict[str, tuple[Detector, Engine]] = {}
_loading = threading.Lock()


def _load_once(run_id: str, settings: dict[str, Any]) -> tuple[Detector, Engine]:
    from distributed import get_worker

    with _loading:
        if run_id not in _detectors:
            for old in list(_detectors)[: 1 - _DETECTORS_KEPT]:
                _release(old)
            detector = open_detector({"threads": get_worker().state.nthreads} | settings)
            _detectors[run_id] = detector, describe_engine(detector)
            log.info("Loaded %s.", detector.model_path)
        return _detectors[run_id]


def _describe(run_id: str, settings: dict[str, Any]) -> Engine:
    return _load_once(run_id, settings)[1]


def _get_ready(run_id: str, settings: dict[str, Any], digest: str, path: str) -> Detector | SourceError:
    detector, engine = _load_once(run_id, settings)
    if engine.digest != digest:  # a worker that joined late
        raise ModelError(_explain_other_model(engine.model_path))
    if not Path(path).exists():
        return SourceError(f"There is no {path}. Workers need the files at the same paths as you.")
    return detector


def _search(run_id: str, settings: dict[str, Any], digest: str, piece: Piece, rotate: int) -> Outcome:
    if isinstance(detector := _get_ready(run_id, settings, digest, piece.path), SourceError):
        return detector
    (outcome,) = search_pieces(detector, [piece], rotate)
    return outcome


def _search_video(run_id: str, settings: dict[str, Any], digest: str, job: Job) -> list[bytes] | SourceError:
    from distributed import get_worker

    if isinstance(detector := _get_ready(run_id, settings, digest, job.path), SourceError):
        return detector
    worker, packs = get_worker(), []
    task = worker.state.tasks[worker.get_current_task()]
    with closing(search_video(detector, job)) as searched:
        for share, outcomes in searched:
            if task.state == "cancelled":  # Dask cannot stop a task, and this one may take hours
                raise CancelledError
            packs.append(outcomes)
            worker.log_event(run_id, {job.path: share})
    return packs


def _release(run_id: str) -> None:
    _detectors.pop(run_id, None)
