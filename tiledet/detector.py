"""The library's front door."""

import os
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from tiledet.devices.choose import open_engine
from tiledet.devices.pool import Pool
from tiledet.errors import DeviceError, SettingError
from tiledet.frames import Source
from tiledet.labels import MOVER
from tiledet.life.keeper import Life
from tiledet.model.loading import Anchors, Labels
from tiledet.pipeline.closing import Closable
from tiledet.pipeline.forks import REMEDY, Home
from tiledet.pipeline.runner import FeedSource, OnResult, Runner
from tiledet.pipeline.steps import Search
from tiledet.pipeline.still_planner import StillPlanner
from tiledet.pipeline.worker import Worker, make_batch
from tiledet.result import Result
from tiledet.settings import (
    NO_MOVERS_IN_STILLS,
    FeedKeywords,
    Limit,
    StreamKeywords,
    StreamOptions,
    TileSizes,
    Tiling,
    check_callback,
    check_count,
    check_rotation,
)
from tiledet.sources.opening import open_source
from tiledet.sources.pictures.arrays import check_color
from tiledet.sources.pictures.images import read_frame
from tiledet.stream import Feed, Stream
from tiledet.tiling.masks import Masks
from tiledet.tiling.plan import Plan

if sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack


@dataclass(frozen=True, kw_only=True)
class DeviceHealth:
    """How one device is doing."""

    name: str
    problem: str | None  # why it cannot run now
    restarts: int
    lanes: int  # how many inferences it holds at once: on the CPU, its threads
    inferences_per_s: float  # when kept busy; 0 until it has been timed, and while it has a problem


class Detector(Closable):
    """A model on its devices. It is safe to use from several threads, and should be closed.

    Args:
        model: A model file or a catalogue name. By default, the best one for the hardware.
        labels: A label file or a list of names, for a model that does not hold its own.
        anchors: For Darknet-style grids, as in `"10,14 23,27 ..."`.
        input_range: The values that the model takes for black and white, as in `(0, 255)`. By default, tried.
        device: `"auto"`, `"cpu"`, `"openvino"`, `"edgetpu"`, or Corals such as `"usb:0,pci"`.
        threshold: The least final score, as in `0.3` or `{"*": 0.3, "person": 0.5}`. By default, the model's.
        classes: The labels to keep; `"vehicle"` and `"animal"` also select the members of those groups.
        tile: Sizes in frame pixels, as in `320` or `"1352x900,500x500"`, or `"none"`. By default, planned.
        overlap: Of neighbouring tiles, in pixels or as in `"20%"`.
        min_object: The smallest object to find, in pixels, from which the tiles are planned.
        merge: `"seam"`, `"nms"`, `"soft-nms"` or `"wbf"`.
        threads: The most CPU interpreters to run at once. By default, one for each core.
        min_size: Leave out objects whose longer side has fewer pixels. Like `threshold`, also by class.
        max_size: Leave out objects whose longer side has more.
        quick: In stills, look closely only where the coarse tiles saw a sign.
        confirm: In video, report an object only once there is evidence that it is real.
        movers: On a fixed camera, also report what travels but cannot be named, with the label `"mover"`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        labels: Labels | None = None,
        anchors: Anchors | None = None,
        input_range: str | Sequence[float] | None = None,
        device: str = "auto",
        threshold: Limit | None = None,
        classes: Iterable[str] | None = None,
        tile: TileSizes | None = None,
        overlap: str | float | None = None,
        min_object: float | None = None,
        merge: str = "seam",
        threads: int | None = None,
        min_size: Limit | None = None,
        max_size: Limit | None = None,
        quick: bool = False,
        confirm: bool = True,
        movers: bool = False,
    ) -> None:
        tiling = Tiling.parse(tile, overlap, min_object)
        self._defaults = StreamOptions(classes=classes, quick=quick, confirm=confirm, movers=movers)
        check_count("number of threads", threads)
        named = model if model is None or isinstance(model, str) else Path(model)
        self._model, self._pool = open_engine(named, device, threads, labels, anchors, input_range)
        self._runners: set[Runner] = set()
        self._home = Home()
        # Also at exit: a thread still inside the interpreter would crash a process that is shutting down.
        self._release = weakref.finalize(self, _release, self._home, self._runners, self._pool)
        with ExitStack() as on_error:
            on_error.callback(self._release)
            search = Search.of(self._model, tiling, merge, self._model.threshold, None)
            wanted, sizes = self._defaults.classes, (min_size, max_size)
            # A stream that asks for movers by itself gets them, whichever classes were chosen here.
            with_mover = wanted if movers or wanted is None else [*wanted, MOVER]
            self._search_with_movers = search.with_movers().narrow(threshold, with_mover, *sizes)
            self._search = self._search_with_movers if movers else search.narrow(threshold, wanted, *sizes)
            on_error.pop_all()

    @property
    def names(self) -> tuple[str, ...]:
        """The model's classes, by class id. With `movers`, the last is `"mover"`."""
        return self._search.names

    @property
    def model_path(self) -> Path:
        return self._model.path

    @property
    def input_size(self) -> tuple[int, int]:
        """The width and height of the model's input."""
        return self._model.size_wh

    @property
    def thresholds(self) -> dict[str, float]:
        """The least score of each class: the one that was asked for, or else the model's own."""
        return dict(zip(self.names, self._search.thresholds.tolist(), strict=True))

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(device.name for device in self._pool.devices)

    @property
    def health(self) -> tuple[DeviceHealth, ...]:
        """How each device is doing now. Nothing can run while all of them have a problem."""
        return tuple(
            DeviceHealth(
                name=device.name,
                problem=device.problem,
                restarts=device.restarts,
                lanes=device.lanes,
                inferences_per_s=1 / device.sheet_s if device.sheet_s and not device.problem else 0.0,
            )
            for device in self._pool.devices
        )

    def plan(self, width: int, height: int) -> Plan:
        """The tiles for a picture of this size. A full search runs one inference for each of its `sheets`."""
        check_count("width", width)
        check_count("height", height)
        return self._search.plan((int(width), int(height)))

    def detect(self, image: Any, *, color: str = "bgr", rotate: int = 0) -> Result:
        """Search a path, encoded bytes, a PIL image, or an array whose channels are in the order `color`.

        `rotate` turns it clockwise first, and the boxes are then in the turned picture.
        """
        self._check_usable()
        check_rotation(rotate)
        if self._defaults.movers:
            raise SettingError(NO_MOVERS_IN_STILLS)
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else "image"
        frame = read_frame(image, name, color).rotate(rotate)
        planner = StillPlanner(self._search, Masks(), self._defaults.quick)
        sightings = self._pool.run(make_batch(planner.search, frame, planner.plan(frame)))
        closer = planner.plan_closer_look(frame, sightings)
        sightings += self._pool.run(make_batch(planner.search, frame, closer))
        return planner.finish(frame, sightings)

    def stream(
        self,
        source: Any,
        on_result: OnResult | None = None,
        *,
        _life: Life | None = None,
        **options: Unpack[StreamKeywords],
    ) -> Stream:
        """Search a picture, folder, video, camera, URL, or an iterable of paths or arrays.

        With `on_result` it runs in the background until its `with` block ends.
        `tiledet.settings.StreamOptions` explains the options. `_life` is the daemon's, whose objects outlast
        its streams.
        """
        chosen = self._parse_options(options)
        return Stream(self._start(open_source(source, chosen), on_result, chosen, _life))

    def feed(self, on_result: OnResult | None = None, **options: Unpack[FeedKeywords]) -> Feed:
        """A stream for a caller that owns the camera and `put`s its frames."""
        return Feed(self._start(FeedSource(), on_result, self._parse_options(options)))

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"A Detector holds threads and devices, so it cannot be pickled or copied. {REMEDY}")

    def _close_quietly(self) -> BaseException | None:
        return self._release()

    def _check_usable(self) -> None:
        self._home.check()
        if not self._release.alive:
            raise DeviceError("This detector is closed: make a new one.")

    def _parse_options(self, keywords: Mapping[str, Any]) -> StreamOptions:
        self._check_usable()
        own = {name: getattr(self._defaults, name) for name in ("quick", "confirm", "movers")}
        options = StreamOptions.parse({**own, **keywords})
        check_color(options.color)
        return options

    def _start(
        self, source: Source, on_result: OnResult | None, options: StreamOptions, life: Life | None = None
    ) -> Runner:
        check_callback("on_result", on_result)
        search = self._search_with_movers if options.movers else self._search
        search = search.narrow(options.threshold, options.classes, options.min_size, options.max_size)
        return Runner(
            Worker(source, search, options, self._pool, self._share, life), on_result, self._runners
        )

    def _share(self) -> float:
        """The part of the devices' time that each busy stream gets."""
        return 1 / max(sum(runner.worker.busy for runner in list(self._runners)), 1)


def _release(home: Home, runners: set[Runner], pool: Pool) -> BaseException | None:
    """Gives the first error of a stream that nobody has seen. A forked process leaves its parent's alone."""
    if not home.is_here:
        return None
    for runner in list(runners):
        runner.worker.results.abandon()  # so that they all stop side by side
    errors = [runner.close() for runner in list(runners)]
    pool.close()
    return next(filter(None, errors), None)
