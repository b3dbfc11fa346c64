"""`tiledet bench [SOURCE]`"""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import click
import cv2
import numpy as np

from tiledet.batch.searching.local import describe_engine, open_detector
from tiledet.cli.checkup import try_openvino
from tiledet.cli.options import GroupedCommand, detector_options, drop_unset, video_options
from tiledet.cli.plan import CORAL_S_A_PIXEL, PROJECTION
from tiledet.cli.report import format_engine
from tiledet.devices.pool import Batch, Pool
from tiledet.errors import SourceError
from tiledet.frames import Frame, Source
from tiledet.pipeline.steps import Search
from tiledet.pipeline.still_planner import StillPlanner
from tiledet.pipeline.worker import make_planner
from tiledet.settings import StreamOptions
from tiledet.sources.opening import Stills, open_source
from tiledet.tiling.sheets import Sheet
from tiledet.tiling.sightings import Sightings
from tiledet.wording import format_count

T = TypeVar("T")

_STILLS, _VIDEO_FRAMES = 4, 150  # a few seconds of each, on a desktop CPU
_STREAM_OPTIONS = ("budget", "every_tile", "sweep_s", "max_fps", "transport", "confirm")
_SHEET_STAGES = ("prepare", "invoke", "decode")


@dataclass
class _Timing:
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    frames: int = 0
    inferences: int = 0

    def time(self, stage: str, step: Callable[..., T], *arguments: Any) -> T:
        started_s = time.perf_counter()
        outcome = step(*arguments)
        self.seconds[stage] += time.perf_counter() - started_s
        return outcome


@click.command(cls=GroupedCommand)
@click.argument("source", required=False)
@detector_options
@video_options
@click.option(
    "--frames", type=click.IntRange(1), help=f"Most to time. Default: {_STILLS} stills, or {_VIDEO_FRAMES}."
)
def bench(source: str | None, frames: int | None, **options: Any) -> None:
    """Time each stage by itself, then the whole pipeline. With no SOURCE, on a made-up 1080p picture."""
    video = drop_unset({name: options.pop(name) for name in _STREAM_OPTIONS})
    chosen = StreamOptions(**video, quick=bool(options["quick"]), movers=bool(options["movers"]))
    opened = _open(source, frames, chosen)
    count = frames or (_STILLS if opened.kind == "stills" else _VIDEO_FRAMES)
    with open_detector(drop_unset(options)) as detector:
        click.echo(format_engine(describe_engine(detector)))
        list(detector.stream(np.zeros((32, 32, 3), np.uint8), movers=False))  # the first invoke is slowest
        started_s = time.perf_counter()
        with detector.stream(opened, **video) as stream:
            inferences = [result.inferences for result in itertools.islice(stream, count)]
            took_s = time.perf_counter() - started_s
        pool, search = detector._pool, detector._search  # noqa: SLF001, as this takes the pipeline apart
        timing = _time_stages(pool, search, _open(source, frames, chosen), chosen, count)

    sheets = timing.inferences / timing.frames
    click.echo(f"{opened.name}: {format_count(timing.frames, 'frame')}, {sheets:.2f} inferences a frame\n")
    click.echo("Stage       ms a frame  ms an inference")
    for stage in ("read", "plan", *_SHEET_STAGES, "merge"):
        total_ms = 1000 * timing.seconds[stage]
        each = f"{total_ms / max(timing.inferences, 1):17.2f}" if stage in _SHEET_STAGES else ""
        click.echo(f"{stage:10}{total_ms / timing.frames:12.2f}{each}")
    click.echo(f"\nIn turn:    {timing.frames / sum(timing.seconds.values()):.2f} frames a second")
    click.echo(
        f"Pipelined:  {len(inferences) / took_s:.2f} frames a second "
        f"({sum(inferences) / took_s:.0f} inferences a second)"
    )
    coral_s = CORAL_S_A_PIXEL * np.prod(detector.input_size) * max(timing.inferences, 1) / timing.frames
    click.echo(f"One Coral:  {1 / coral_s:.2f} frames a second ({PROJECTION})")
    if detector.devices == ("cpu",) and (finding := try_openvino(search.model)):
        click.echo(f"OpenVINO:   {finding.text}")


def _open(source: str | None, frames: int | None, options: StreamOptions) -> Source:
    count = frames or _STILLS
    if source is None:
        blotches = np.random.default_rng(0).integers(0, 256, (27, 48, 3), np.uint8)
        return Stills("A made-up 1920 x 1080 picture", [cv2.resize(blotches, (1920, 1080))] * count, count)
    opened = open_source(source, transport=options.transport, max_fps=options.max_fps)
    is_one_picture = opened.kind == "stills" and opened.length == 1
    return Stills(source, [source] * count, count) if is_one_picture else opened


def _time_stages(pool: Pool, search: Search, source: Source, options: StreamOptions, count: int) -> _Timing:
    """Take `count` frames through the stages one at a time, so that nothing overlaps."""
    timing = _Timing()

    def invoke(tensor: Any) -> list[Any]:
        return pool.run(Batch(1, lambda _: tensor, lambda _, outputs: [each.copy() for each in outputs]))[0]

    def run(frame: Frame, sheets: Sequence[Sheet]) -> list[Sightings]:
        tensors = (timing.time("prepare", search.prepare, frame.image, sheet) for sheet in sheets)
        outputs = (timing.time("invoke", invoke, tensor) for tensor in tensors)
        return [timing.time("decode", search.decode, *pair) for pair in zip(outputs, sheets, strict=True)]

    planner, search = make_planner(source, search, options)
    frames: Any = source.frames(threading.Event())
    with closing(frames):
        while timing.frames < count and (frame := timing.time("read", next, frames, None)):
            if isinstance(frame, SourceError):
                raise frame
            sightings = run(frame, timing.time("plan", planner.plan, frame, None))
            if isinstance(planner, StillPlanner):
                sightings += run(frame, timing.time("plan", planner.plan_closer_look, frame, sightings))
            timing.time("merge", planner.finish, frame, sightings)
            timing.frames += 1
            timing.inferences += len(sightings)
    return timing
