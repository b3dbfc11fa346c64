"""`tiledet bench [SOURCE]`"""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

import click
import cv2
import numpy as np

from tiledet.cli.options import detector_options, take_video_options, video_options
from tiledet.cli.plan import CORAL_S_A_PIXEL, PROJECTION
from tiledet.cli.report import counted, engine_line, open_detector
from tiledet.detector import Detector
from tiledet.devices.pool import Batch
from tiledet.errors import SourceError
from tiledet.frames import Frame, Source
from tiledet.pipeline.channel import POLL_S
from tiledet.pipeline.runner import Planner
from tiledet.pipeline.still_planner import FullScan
from tiledet.pipeline.video_planner import VideoPlanner
from tiledet.settings import StreamOptions
from tiledet.sources.opening import Stills, open_source
from tiledet.tiling.masks import Masks
from tiledet.tiling.sheets import Sheet
from tiledet.tiling.sightings import Sightings

T = TypeVar("T")

_STILLS, _VIDEO_FRAMES = 4, 150


@click.command()
@click.argument("source", required=False)
@detector_options
@video_options
@click.option(
    "--frames", type=click.IntRange(1), help=f"Most to time. Default: {_STILLS} stills, or {_VIDEO_FRAMES}."
)
def bench(source: str | None, frames: int | None, **options: Any) -> None:
    """Time each stage by itself, then the whole pipeline. With no SOURCE, on a made-up 1080p picture."""
    video = take_video_options(options)
    chosen = StreamOptions(**video)
    opened = _open(source, frames, chosen)
    count = frames or (_STILLS if opened.kind == "stills" else _VIDEO_FRAMES)
    with open_detector(options) as detector:
        click.echo(engine_line(detector))
        detector.detect(np.zeros((32, 32, 3), np.uint8))  # the first invoke is the slowest
        seconds, done, sheets = _stage_by_stage(detector, opened, chosen, count)
        click.echo(f"{opened.name}: {counted(done, 'frame')}, {sheets / done:.2f} inferences a frame\n")
        click.echo("Stage       ms a frame  ms an inference")
        for stage in ("read", "plan", "prepare", "invoke", "decode", "merge"):
            each = f"{1000 * seconds[stage] / max(sheets, 1):17.2f}" * (
                stage in ("prepare", "invoke", "decode")
            )
            click.echo(f"{stage:10}{1000 * seconds[stage] / done:12.2f}{each}")

        started_s = time.perf_counter()
        with detector.stream(_open(source, frames, chosen), **video) as stream:
            inferences = [result.inferences for result in itertools.islice(stream, count)]
            took_s = time.perf_counter() - started_s
    click.echo(f"\nIn turn:    {done / seconds.total():.2f} frames a second")
    click.echo(
        f"Pipelined:  {len(inferences) / took_s:.2f} frames a second "
        f"({sum(inferences) / took_s:.0f} inferences a second)"
    )
    coral_s = CORAL_S_A_PIXEL * np.prod(detector._model.size_wh) * max(sheets, 1) / done
    click.echo(f"One Coral:  {1 / coral_s:.2f} frames a second ({PROJECTION})")


def _open(source: str | None, frames: int | None, options: StreamOptions) -> Source:
    count = frames or _STILLS
    if source is None:
        blotches = np.random.default_rng(0).integers(0, 256, (27, 48, 3), np.uint8)
        return Stills("A made-up 1920 x 1080 picture", [cv2.resize(blotches, (1920, 1080))] * count, count)
    opened = open_source(source, transport=options.transport, max_fps=options.max_fps)
    return (
        Stills(source, [source] * count, count) if opened.kind == "stills" and opened.length == 1 else opened
    )


def _stage_by_stage(
    detector: Detector, source: Source, options: StreamOptions, count: int
) -> tuple[Counter[str], int, int]:
    """The seconds in each stage when nothing overlaps, the frames, and the inferences."""
    seconds: Any = Counter()
    search = detector._search

    def timed(stage: str, step: Callable[..., T], *arguments: Any) -> T:
        started_s = time.perf_counter()
        outcome = step(*arguments)
        seconds[stage] += time.perf_counter() - started_s
        return outcome

    def look(frame: Frame, sheet: Sheet) -> Sightings:
        tensor = timed("prepare", search.prepare, frame.image, sheet)
        return timed("decode", search.decode, timed("invoke", _invoke, detector, tensor), sheet)

    planner: Planner = (
        FullScan(search, Masks()) if source.kind == "stills" else VideoPlanner(search, Masks(), options)
    )
    done = sheets = 0
    frames: Iterator[Frame | SourceError] = source.frames(threading.Event())
    with closing(frames):  # type: ignore[type-var]
        while done < count and (frame := timed("read", next, frames, None)):
            if isinstance(frame, SourceError):
                raise frame
            looks = [look(frame, sheet) for sheet in timed("plan", planner.plan, frame, None)]
            timed("merge", planner.finish, frame, looks)
            done, sheets = done + 1, sheets + len(looks)
    return seconds, done, sheets


def _invoke(detector: Detector, tensor: Any) -> Sequence[Any]:
    batch = Batch(1, lambda _: tensor, lambda _, outputs: [output.copy() for output in outputs])
    detector._pool.submit(batch, batch)
    while not detector._pool.wait(batch, POLL_S):
        pass
    return batch.outcome()[0]
