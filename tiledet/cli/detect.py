"""`tiledet SOURCE...`"""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tiledet import __version__
from tiledet.cli import complain
from tiledet.cli.options import GroupedCommand, detector_options, take_video_options, video_options
from tiledet.errors import SettingError, SourceError, TiledetError
from tiledet.settings import StreamOptions

if TYPE_CHECKING:
    from tiledet.cli.outputs import Output
    from tiledet.detector import Detector

_EPILOG = """\b
Examples:
  tiledet image.jpg -o found.jpg
  tiledet photos/ -o out/ --classes person --min-object 12
  tiledet yard.mp4 -o found.mp4 --draw-regions
  tiledet rtsp://camera.example/stream --json

\b
Other commands, each with its own --help:
  tiledet serve CONFIG     the camera daemon
  tiledet doctor           what is installed and plugged in, and how to mend it
  tiledet plan SOURCE|WxH  the tiles, drawn, and what they cost
  tiledet bench [SOURCE]   speed on this machine, stage by stage
  tiledet model ...        list, get, info, check, prepare, compile
"""
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(
    cls=GroupedCommand, epilog=_EPILOG, no_args_is_help=True, context_settings={"max_content_width": 110}
)
@click.argument("sources", nargs=-1, required=True)
@detector_options
@video_options
@click.option("--json", "as_json", is_flag=True, help="One JSON line for each picture or frame.")
@click.option("-o", "--output", metavar="PATH", help="An annotated picture or video, or a folder for them.")
@click.option("--draw-regions", is_flag=True, help="With -o: show where the inferences went.")
@click.option("--coco", type=_FILE, help="Write a COCO results file.")
@click.option(
    "--coco-ids", type=_FILE, help="With --coco: take image and category ids from these annotations."
)
@click.version_option(__version__, message="tiledet %(version)s")
def detect(
    sources: tuple[str, ...], as_json: bool, output: str | None, draw_regions: bool, **options: Any
) -> int:
    """Find small and large objects in pictures, folders, videos and cameras.

    A camera is a number, /dev/video0, an rtsp:// or http:// URL, or picamera2.
    """
    # These load OpenCV and the interpreter, which --help and --version do without.
    from tiledet.cli.coco import CocoFile
    from tiledet.cli.outputs import Annotations, refuse_inputs
    from tiledet.cli.report import Report, open_detector
    from tiledet.sources.opening import without_file_scheme

    coco, coco_ids, video = options.pop("coco"), options.pop("coco_ids"), take_video_options(options)
    StreamOptions(**video)
    if draw_regions and not output:
        raise SettingError("--draw-regions draws on the annotated output: add -o.")
    if coco_ids and not coco:
        raise SettingError("--coco-ids numbers a COCO results file: add --coco FILE.")
    failures: list[SourceError] = []

    def fail(error: SourceError) -> None:
        complain(error)
        failures.append(error)

    named = _expanded(list(map(without_file_scheme, sources)), fail)
    annotations = (
        Annotations(output, named, draw_regions, any(map(os.path.isdir, sources))) if output else None
    )
    if coco:
        refuse_inputs([coco], [*named, *filter(None, (coco_ids, options["labels"], options["model"]))])
        if annotations and annotations.writes(coco):
            raise SettingError(f"-o and --coco would both write {coco}: give each its own name.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinding ends the video well
    try:
        with ExitStack() as stack:
            detector = stack.enter_context(open_detector(options))
            outputs: list[Output] = [annotations] if annotations else []
            if coco:
                outputs.append(stack.enter_context(CocoFile(coco, coco_ids, detector.names, fail)))
            outputs.append(Report(detector, as_json, output))
            for source in _batched(named):
                try:
                    _search(
                        detector, source, outputs, video | {"on_error": fail, "with_images": bool(output)}
                    )
                except SourceError as error:
                    fail(error)
    except OSError as error:  # of the outputs: a source's and a model's have become our own errors
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        if not isinstance(error, BrokenPipeError):  # which is no fault, after `| head`
            raise TiledetError(f"Cannot write the results: {error.strerror}.") from None
    return 1 if failures else 0


def _expanded(sources: Sequence[str], fail: Callable[[SourceError], None]) -> list[str]:
    """The sources, with each folder's pictures in its place."""
    from tiledet.sources.opening import pictures_in

    named = []
    for source in sources:
        try:
            pictures = list(map(str, pictures_in(source))) if os.path.isdir(source) else []  # noqa: PTH112
            named += pictures or [source]  # an empty folder gets its message when it is opened
        except SourceError as error:
            fail(error)
    return named


def _batched(named: Sequence[str]) -> list[str | list[str]]:
    """Pictures in a row share a stream, so that one is read while the last is on the devices."""
    from tiledet.sources.opening import is_picture

    batches: list[str | list[str]] = []
    for are_pictures, group in groupby(named, is_picture):
        names = list(group)
        batches += [names] if are_pictures else names
    return batches


def _search(
    detector: "Detector", named: str | list[str], outputs: Sequence["Output"], options: dict[str, Any]
) -> None:
    from tiledet.sources.opening import open_source

    source = open_source(named, transport=options["transport"], max_fps=options["max_fps"])
    with ExitStack() as stack:
        stream = stack.enter_context(detector.stream(source, **options))
        takers = [stack.enter_context(output.session(named, source, stream)) for output in outputs]
        for result in stream:
            for take in takers:
                take(result)
