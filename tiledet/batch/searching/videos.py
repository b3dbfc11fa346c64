"""A video that is searched elsewhere: by another process, or on a cluster. Its results travel in packs."""

import pickle
import threading
import time
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from tiledet.batch.searching.local import Found, Outcome, blame_source, frame_crop
from tiledet.detector import Detector
from tiledet.errors import SourceError, TiledetError
from tiledet.frames import Image, Source
from tiledet.sources.opening import open_source
from tiledet.sources.pictures.images import encode_image
from tiledet.stream import Stream

_PACK_S = 0.5  # of work in one pack: progress shows at once, and a searcher soon notices that its run is gone


class Job(NamedTuple):
    path: str
    source_options: dict[str, Any]
    stream_options: dict[str, Any]
    with_crops: bool  # they are cut where the pixels are, which spares decoding the video again
    with_still: bool


class Pack(NamedTuple):
    share: float  # of the video that has been searched, or 0 if its length is unknown
    outcomes: bytes = b""


def read_stream(stream: Stream, detector: Detector, job: Job) -> Iterator[Found]:
    """A video needs more evidence than a picture, and an animal that stands from the start gives none."""
    with blame_source(job.path):
        for number, result in enumerate(stream):
            still = None
            if job.with_still and not number:
                source = open_source(job.path, **job.source_options | dict[str, Any](idle_decode="all"))
                with detector.stream(read_first_image(source), movers=False) as picture:
                    still = next(picture)
            yield Found(result, still=still)


def read_first_image(source: Source) -> Image:
    with closing(source.frames(threading.Event())) as frames:  # type: ignore[type-var]
        first = next(frames, SourceError(f"{source.name} holds no frames."))
    if isinstance(first, SourceError):
        raise first
    return first.image


def measure_share(source: Source, time_s: float) -> float:
    """By time, since frames may be skipped."""
    return min(time_s * source.fps / source.length, 1.0) if source.fps and source.length else 0.0


def search_video(detector: Detector, job: Job) -> Generator[Pack, None, None]:
    """An error is the last outcome."""
    outcomes: list[Outcome] = []
    packed_at = time.monotonic()
    try:
        with blame_source(job.path):
            source = open_source(job.path, **job.source_options)
        with detector.stream(source, with_images=job.with_crops, **job.stream_options) as stream:
            for result, *_, still in read_stream(stream, detector, job):
                crops = {}
                for index, found in enumerate(result if result.best_views else ()):
                    if found.track_id in result.best_views and result.image is not None:
                        x1, y1, x2, y2 = frame_crop(found, result)
                        crops[index] = encode_image(result.image[y1:y2, x1:x2], ".jpg")
                outcomes.append(Found(replace(result, image=None), crops=crops, still=still))
                if time.monotonic() - packed_at >= _PACK_S:
                    yield Pack(measure_share(source, result.timestamp), _pack(outcomes))
                    outcomes, packed_at = [], time.monotonic()
    except TiledetError as error:
        outcomes.append(type(error)(str(error)))
    yield Pack(1.0, _pack(outcomes))


def unpack(packs: Iterable[bytes], name: str) -> Iterator[Found]:
    """Under the name that this run has for the video."""
    for pack in packs:
        for outcome in pickle.loads(zlib.decompress(pack)):
            if isinstance(outcome, TiledetError):
                raise outcome
            yield outcome._replace(result=replace(outcome.result, source=name))


def add_images(results: Iterable[Found], source: Source) -> Generator[Found, None, None]:
    """Decode the video again, for the outputs that show whole frames."""
    with closing(source.frames(threading.Event())) as frames:  # type: ignore[type-var]
        for found in results:
            with blame_source(source.name):
                frame: Any = next(
                    (each for each in frames if getattr(each, "index", -1) == found.result.frame), None
                )
            if frame is None:
                raise SourceError(f"{source.name} changed during the run. Repeat the command with --resume.")
            yield found._replace(result=replace(found.result, image=frame.picture.stored))


def _pack(outcomes: list[Outcome]) -> bytes:
    return zlib.compress(pickle.dumps(outcomes), 1)
