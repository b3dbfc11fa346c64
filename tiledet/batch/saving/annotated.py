"""Annotated pictures, maps and videos."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tiledet.batch.files import explain_failure, name_companion, replace_output, seal, set_aside, write_output
from tiledet.batch.outputs import PathName
from tiledet.batch.reading.inputs import PICTURE_SUFFIXES, Input
from tiledet.batch.reading.maps import TIFF_SUFFIXES, open_dataset
from tiledet.batch.reading.placement import Placement
from tiledet.batch.saving.overlay import Overlay
from tiledet.batch.saving.pixels import Pixels
from tiledet.batch.searching.local import Found
from tiledet.batch.searching.windows import cut_result
from tiledet.boxes import Flags, Rect
from tiledet.drawing import draw_detections
from tiledet.errors import SettingError
from tiledet.files import is_stream
from tiledet.frames import Image, Source
from tiledet.result import Result
from tiledet.sources.cameras import is_camera
from tiledet.sources.pictures.images import encode_image

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")

_PART_PX = 1536  # a huge map is drawn in parts: whole blocks of the file, and with margins a 1920 px picture
_MARGIN_PX = 192  # drawn and then cut off, so that a caption can run across two parts
_OVERVIEW_PX = 8192  # a huge map's longer side, in a format that must be held in memory whole


class Targets:
    """Where each input's annotated copy goes: `-o` names one file or a folder."""

    def __init__(self, output: PathName, inputs: Sequence[Input], from_folder: bool) -> None:
        self.path = path = Path(output)
        count = len({item.name for item in inputs})
        is_known = path.suffix.lower() in (*PICTURE_SUFFIXES, *VIDEO_SUFFIXES)
        self.is_folder = os.fspath(output).endswith(("/", os.sep)) or os.path.isdir(path) or not path.suffix  # noqa: PTH112
        self.is_folder |= not is_known and (count > 1 or from_folder)
        if self.is_folder or not inputs:
            return
        if count > 1:
            raise SettingError(
                f"{count} sources cannot share the file {output}: name a folder, as in `-o out/`."
            )
        item = inputs[0]
        is_web = item.name.lower().startswith(("http://", "https://"))  # only its answer tells what that is
        if not is_known or item.state or (is_camera(item.name) and not is_web):
            self.choose(
                item, is_still=not item.annotated_name.endswith(".mp4")
            )  # which refuses a wrong suffix

    def choose(self, item: Input, is_still: bool | None = None) -> Path:
        """With `is_still`, for a source that has been opened, which may not be what its name suggested."""
        path = self.path / item.annotated_name if self.is_folder else self.path
        suffixes = PICTURE_SUFFIXES if is_still else VIDEO_SUFFIXES
        if is_still is None or path.suffix.lower() in suffixes:
            return path
        if self.is_folder:
            return path.with_name(path.name + suffixes[0])
        kind = "picture" if is_still else "video"
        raise SettingError(
            f"Cannot write a {kind} named {path}: end it with {', '.join(suffixes)}, or with /."
        )


def write_picture(path: Path, item: Input, found: Found, pixels: Pixels, draw_regions: bool) -> None:
    result, placement = found.result, item.map.placement if item.map else None
    if item.map and path.suffix.lower() in TIFF_SUFFIXES:
        _write_geotiff(path, placement, result, _draw_parts(result, pixels, draw_regions))
        return
    if pixels.is_huge:
        picture = _draw_overview(result, pixels, draw_regions)
    else:
        picture = draw_detections(pixels.whole, result, result.regions if draw_regions else None)
    # Without rasterio a GeoTIFF is an ordinary picture, whose tags can still be carried over.
    tags = found.metadata.geotiff_tags if found.metadata else {}
    keeps_tags = bool(tags) and path.suffix.lower() in TIFF_SUFFIXES and not pixels.rotate
    write_output(path, encode_image(picture, path.suffix, **({"tiffinfo": tags} if keeps_tags else {})))
    if (tags or placement) and not keeps_tags:
        log.warning("%s has lost the georeferencing, which only an unturned .tif can keep.", path)


def _draw_parts(result: Result, pixels: Pixels, draw_regions: bool) -> Iterator[tuple[Rect, Image, Flags]]:
    """Each part's place, its annotated pixels, and where it holds data. Empty ones are left out."""
    side_px = _PART_PX if pixels.is_huge else max(result.width, result.height)
    for x1, y1, x2, y2 in _list_parts(result, side_px):
        left, top = max(x1 - _MARGIN_PX, 0), max(y1 - _MARGIN_PX, 0)
        window = left, top, min(x2 + _MARGIN_PX, result.width), min(y2 + _MARGIN_PX, result.height)
        image, opaque = pixels.read_window(window)
        if opaque.any():
            found, inner = cut_result(result, window), np.s_[y1 - top : y2 - top, x1 - left : x2 - left]
            regions = found.regions if draw_regions else None
            drawn = draw_detections(image, found, regions, legend=not pixels.is_huge)
            yield (x1, y1, x2, y2), drawn[inner], opaque[inner]


def _list_parts(result: Result, side_px: int) -> Iterator[Rect]:
    for top in range(0, result.height, side_px):
        for left in range(0, result.width, side_px):
            yield left, top, min(left + side_px, result.width), min(top + side_px, result.height)


def _write_geotiff(
    path: Path, placement: Placement | None, result: Result, parts: Iterator[tuple[Rect, Image, Flags]]
) -> None:
    profile: dict[str, Any] = {"width": result.width, "height": result.height, "count": 3, "dtype": "uint8"}
    profile |= {"tiled": True, "compress": "deflate", "zlevel": 1, "predictor": 2, "bigtiff": "if_safer"}
    profile |= placement.profile if placement else {}
    with (
        replace_output(path) as draft,
        open_dataset(draft, "w", driver="GTiff", photometric="rgb", **profile) as dataset,
    ):
        for (x1, y1, x2, y2), image, opaque in parts:
            dataset.write(image.transpose(2, 0, 1)[::-1], window=((y1, y2), (x1, x2)))
            dataset.write_mask(opaque, window=((y1, y2), (x1, x2)))


def _draw_overview(result: Result, pixels: Pixels, draw_regions: bool) -> Image:
    scale = min(_OVERVIEW_PX / max(result.width, result.height), 1)
    canvas = np.zeros(
        (max(round(result.height * scale), 1), max(round(result.width * scale), 1), 3), np.uint8
    )
    for part in _list_parts(result, _PART_PX):
        x1, y1, x2, y2 = (round(side * scale) for side in part)
        if x1 < x2 and y1 < y2:
            image = pixels.read_window(part)[0]
            canvas[y1:y2, x1:x2] = cv2.resize(image, (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
    regions = result.regions * scale if draw_regions else None
    return draw_detections(canvas, replace(result, xyxy=result.xyxy * scale), regions)


@contextmanager
def write_video(
    path: Path, source: Source, draw_regions: bool, overlay: Overlay
) -> Iterator[Callable[[Result], None]]:
    """A new file is written in place, and plays even after a kill. An old one stays until this is whole."""
    from tiledet.writing.video_writer import VideoWriter  # stills do without PyAV's start-up time

    writer = None

    def write(result: Result) -> None:
        nonlocal writer
        if writer is None:
            place = stack.enter_context(_place_video(path, is_live=source.kind == "live"))
            writer = stack.enter_context(VideoWriter(place, source.fps, source))
        writer.write(overlay.draw(result.draw(regions=draw_regions), result), result.timestamp)

    with ExitStack() as stack:
        yield write


@contextmanager
def _place_video(path: Path, *, is_live: bool) -> Iterator[Path]:
    mark = name_companion(path, ".tiledet-unfinished", is_folder=False)  # a kill leaves this, and no seal
    with explain_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and is_live:  # neither recording can be made again
            set_aside(path)
        needs_draft = is_stream(path) or (path.is_file() and not mark.exists())
        if not needs_draft:
            mark.touch()
    if needs_draft:
        with replace_output(path) as draft:
            yield draft
        return
    try:
        yield path
    finally:
        with suppress(OSError):  # the writer has told of a failed disk
            mark.unlink()
            if not is_live:
                seal(path)
