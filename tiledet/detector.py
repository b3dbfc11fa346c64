"""The library's front door."""

import os
import weakref
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

from tiledet.devices.choose import open_engine
from tiledet.devices.pool import Pool
from tiledet.errors import DeviceError
from tiledet.frames import Frame, Source
from tiledet.model.loading import Anchors, Labels
from tiledet.pipeline.channel import POLL_S
from tiledet.pipeline.runner import Pipeline, Planner, batch_of
from tiledet.pipeline.steps import Search
from tiledet.pipeline.still_planner import FullScan
from tiledet.pipeline.video_planner import Watch
from tiledet.result import Result
from tiledet.settings import THRESHOLD, StreamOptions, check_count
from tiledet.sources.arrays import check_color
from tiledet.sources.images import read_image
from tiledet.sources.opening import open_source
from tiledet.stream import Feed, OnResult, Pushed, Stream
from tiledet.tiling.masks import Masks
from tiledet.tiling.plan import TileSizes, Tiling


class Detector:
    """A model on its devices. It is safe to use from several threads, and should be closed.

    Args:
        model: A `.tflite` file or a catalogue name. By default, the best one for the hardware.
        labels: A label file or a list of names, for a model that does not hold its own.
        anchors: For Darknet-style grids, as in `"10,14 23,27 ..."`.
        device: `"auto"`, `"cpu"`, `"edgetpu"`, or Corals such as `"usb:0,pci"`.
        threshold: The least final score.
        classes: The labels to keep; `"vehicle"` and `"animal"` also select the members of those groups.
        tile: Sizes in frame pixels, as in `320` or `"1352x900,500x500"`, or `"none"`. By default, planned.
        overlap: Of neighbouring tiles, in pixels or as in `"20%"`.
        min_object: The smallest object to find, in pixels, from which the tiles are planned.
        merge: `"seam"`, `"nms"`, `"soft-nms"` or `"wbf"`.
        threads: The most CPU interpreters to run at once. By default, one for each core.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        labels: Labels | None = None,
        anchors: Anchors | None = None,
        device: str = "auto",
        threshold: float = THRESHOLD,
        classes: Iterable[str] | None = None,
        tile: TileSizes | None = None,
        overlap: str | float | None = None,
        min_object: float | None = None,
        merge: str = "seam",
        threads: int | None = None,
    ) -> None:
        tiling = Tiling.parse(tile, overlap, min_object)
        check_count("number of threads", threads)
        named = model if model is None or isinstance(model, str) else Path(model)
        self._model, self._pool = open_engine(named, device, threads, labels, anchors)
        self._streams: set[Stream] = set()
        # Also at exit: a thread still inside the interpreter would crash a process that is shutting down.
        self._release = weakref.finalize(self, _release, self._streams, self._pool)
        with ExitStack() as on_error:
            on_error.callback(self._release)
            self._search = Search.of(self._model, tiling, merge, threshold, classes)
            on_error.pop_all()

    @property
    def names(self) -> tuple[str, ...]:
        """The model's classes, by class id."""
        return self._model.names

    @property
    def model_path(self) -> Path:
        return self._model.path

    @property
    def devices(self) -> tuple[str, ...]:
        return tuple(device.name for device in self._pool.devices)

    def detect(self, image: Any, *, color: str = "bgr") -> Result:
        """Search a path, encoded bytes, a PIL image, or an array whose channels are in the order `color`."""
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else "image"
        frame, scan = Frame(read_image(image, color), name), FullScan(self._search, Masks())
        batch = self._pool.submit(batch_of(self._search, frame, scan.plan(frame)), frame)
        try:
            while not self._pool.wait(batch, POLL_S):
                pass
        finally:
            self._pool.withdraw(frame)
        return scan.finish(frame, batch.outcome())

    def stream(self, source: Any, on_result: OnResult | None = None, **options: Any) -> Stream:
        """Search a picture, folder, video, camera, URL, or an iterable of paths or arrays.

        With `on_result` it runs in the background until its `with` block ends.
        `tiledet.settings.StreamOptions` lists the options.
        """
        chosen = StreamOptions(**options)
        opened = open_source(
            source,
            color=chosen.color,
            transport=chosen.transport,
            loop=chosen.loop,
            max_fps=chosen.max_fps,
            wait=chosen.wait,
        )
        return Stream(self._pipeline(opened, chosen), on_result, self._streams)

    def feed(self, on_result: OnResult | None = None, **options: Any) -> Feed:
        """A stream for a caller that owns the camera and `put`s its frames."""
        chosen = StreamOptions(**options)
        check_color(chosen.color)
        return Feed(self._pipeline(Pushed(), chosen), on_result, self._streams)

    def close(self) -> None:
        """End every stream, thread and child process. Raises a stream's error if nobody has seen it."""
        with ExitStack() as closing:
            closing.callback(self._release)
            for stream in list(self._streams):
                closing.callback(stream.close)

    def __enter__(self) -> "Detector":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error:
            self._release()
        else:
            self.close()

    def _pipeline(self, source: Source, options: StreamOptions) -> Pipeline:
        if not self._release.alive:
            raise DeviceError("This detector is closed: make a new one.")
        search, masks = self._search.narrowed(options.threshold, options.classes), Masks(options.masks)
        planner: Planner = (
            FullScan(search, masks) if source.kind == "stills" else Watch(search, masks, options)
        )
        return Pipeline(source, planner, search, options, self._pool, self._share)

    def _share(self) -> float:
        """The part of the devices' time that each busy stream gets."""
        return 1 / max(sum(stream._pipeline.busy for stream in list(self._streams)), 1)


def _release(streams: set[Stream], pool: Pool) -> None:
    for stream in list(streams):
        stream._halt()
    for stream in list(streams):
        with suppress(Exception):
            stream.close()
    pool.close()
