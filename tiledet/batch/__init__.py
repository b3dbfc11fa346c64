"""From many pictures, maps and videos to tables, crops and data sets: what `tiledet SOURCE...` does."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from tiledet.batch.outputs import Outputs, PathName
from tiledet.batch.run import Run
from tiledet.batch.summary import Listener, Summary
from tiledet.errors import TiledetError
from tiledet.result import Result

__all__ = ["Outputs", "Summary", "search_files"]


def search_files(
    sources: PathName | Iterable[PathName],
    outputs: Outputs | None = None,
    *,
    recursive: bool = False,
    videos: bool = False,
    resume: bool = False,
    dask: str | None = None,
    on_result: Callable[[Result], object] | None = None,
    on_error: Callable[[TiledetError], object] | None = None,
    **settings: Any,
) -> Summary:
    """Search pictures, folders, maps and videos, and write the outputs. A bad source does not end the run.

    Args:
        sources: One path or several.
        outputs: The files to write.
        recursive: Search subfolders too, and keep them in the outputs.
        videos: Search a folder's videos too. Lines, zones and the outputs that are about videos imply it.
        resume: Skip what an earlier run with the same model, settings and outputs has done.
        dask: The address of a Dask scheduler, whose workers then search the pictures and videos.
        on_result: Called for each picture and frame in order, also for those that an earlier run searched.
        on_error: Called for each source that fails. By default the failure is logged.
        settings: Any argument of `Detector`, and these of `Detector.stream`: `rotate`, `budget`,
            `every_tile`, `sweep_s`, `max_fps`, `transport`, `verify_tls`, `idle_decode`, `hardware_decode`,
            `video_track`, `lines`, `zones`.
    """

    class Callbacks(Listener):
        def on_result(self, result: Result, is_recalled: bool) -> None:
            if on_result:
                on_result(result)

        def on_error(self, error: TiledetError) -> None:
            (on_error or super().on_error)(error)

    named = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    run = Run(
        named,
        outputs or Outputs(),
        settings,
        Callbacks(),
        recursive=recursive,
        resume=resume,
        dask=dask,
        videos=videos,
    )
    return run.search()
