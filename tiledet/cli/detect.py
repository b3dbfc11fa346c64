"""`tiledet SOURCE...`"""

import gc
import logging
import os
import signal
import sys
from contextlib import closing
from dataclasses import fields
from typing import Any

import click

from tiledet import __version__
from tiledet.cli.options import (
    GroupedCommand,
    detector_options,
    drop_unset,
    group_options,
    rotate_option,
    video_options,
)
from tiledet.cli.shape_options import shape_options
from tiledet.errors import SettingError, TiledetError

_EPILOG = """\b
Other commands, each with its own --help:
  tiledet serve [CONFIG]   the camera daemon
  tiledet eval LABELS      score the model and settings on labelled pictures
  tiledet train LABELS     train a model of your own
  tiledet plan SOURCE|WxH  the tiles and their cost; a grid for placing lines
  tiledet bench [SOURCE]   speed on this machine, stage by stage
  tiledet doctor           what is installed and plugged in, and how to mend it
  tiledet model ...        list, get, info, check, prepare, compile
"""

_seeing_options = group_options(
    "See what is found",
    click.option(
        "-o",
        "--output",
        "annotated",
        metavar="PATH",
        help="An annotated picture or video, or a folder for them.",
    ),
    click.option("--csv", metavar="FILE", help="A table with a row for each object."),
    click.option("--crops", metavar="FOLDER", help="A .jpg of each object."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON line for each picture or frame."),
)
_counting_options = group_options(
    "Count visits and traffic",
    click.option("--visits", metavar="FILE", help="A table with a row for each visit."),
    shape_options,
    click.option("--counts", metavar="FILE", help="A table of counts for each interval."),
    click.option("--interval", type=float, metavar="SECONDS", help="With --counts. Default: 900."),
    click.option("--start-time", metavar="TIME", help="When the recording began: 2031-05-17T06:00:00."),
)
_sorting_options = group_options(
    "Cut recordings and sort cards",
    click.option("--clips", metavar="FOLDER", help="The stretches in which something happens."),
    click.option("--sort", metavar="FOLDER", help="Copies under animal, person, vehicle and empty."),
    click.option("--megadetector", metavar="FILE", help="Results for Timelapse and AddaxAI."),
)
_run_options = group_options(
    "Many files",
    click.option("--recursive", is_flag=True, help="Search subfolders too."),
    click.option(
        "--videos", is_flag=True, help="Search a folder's videos too. The two groups above imply it."
    ),
    click.option("--resume", is_flag=True, help="Skip what the same command has already done."),
    click.option("--dask", metavar="ADDRESS", help="Spread the files over this scheduler's workers."),
)
_export_options = group_options(
    "Maps and data sets",
    click.option("--geojson", metavar="FILE", help="A polygon for each object of a georeferenced picture."),
    click.option("--save-labels", metavar="FOLDER", help="A data set for a labelling tool or a trainer."),
    click.option("--label-format", metavar="NAME", help="With --save-labels: yolo (default), voc or coco."),
    click.option("--coco", metavar="FILE", help="A COCO results file."),
    click.option("--coco-ids", metavar="FILE", help="With --coco: take its ids from these annotations."),
)
_regions_option = group_options(
    "How closely to look",
    click.option("--draw-regions", is_flag=True, help="With -o: show where the inferences went."),
)
_source_options = group_options(
    "Reading the source",
    rotate_option,
    click.option("--video-track", type=int, metavar="N", help="Of a file that has several, counted from 1."),
    click.option(
        "--hardware-decode", metavar="NAME", help="Decode video with vaapi, v4l2m2m, cuda or another."
    ),
    click.option(
        "--idle-decode",
        type=click.Choice(["all", "auto", "keyframes"]),
        default="all",
        metavar="MODE",
        help="What to decode while nothing moves: all (default), keyframes or auto.",
    ),
    click.option(
        "--no-verify-tls",
        "verify_tls",
        flag_value=False,
        default=True,
        help="Trust any certificate. An impostor can then get the password.",
    ),
)


@click.command(cls=GroupedCommand, epilog=_EPILOG, no_args_is_help=True)
@click.argument("sources", nargs=-1, required=True)
@_seeing_options
@_counting_options
@_sorting_options
@_run_options
@_export_options
@detector_options
@_regions_option
@video_options
@_source_options
@click.version_option(__version__, message="tiledet %(version)s")
def detect(sources: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Find people, vehicles and animals, small or large, in pictures, folders, maps, videos and cameras.

    \b
    Examples:
      tiledet image.jpg -o found.jpg                  see what is in a picture
      tiledet photos/ --csv objects.csv               a row for each object
      tiledet road.mp4 --line road=0,0.6,1,0.6        count traffic
      tiledet night/ --visits v.csv --clips clips/    what happened, and when
      tiledet card/ --recursive --sort sorted/        sort a trail camera's card
      tiledet rtsp://camera.example/stream            or 0, /dev/video0, picamera2
      tiledet serve                                   watch cameras, with a page

    The other commands are doctor, plan, bench, eval, train and model.
    """
    gc.disable()  # what imports make stays to the end, so searching it for garbage only delays start and exit
    # These load OpenCV and the interpreter, which --help and --version do without.
    from tiledet.batch.outputs import Outputs
    from tiledet.batch.run import Run
    from tiledet.cli.report import Report

    gc.freeze()
    gc.enable()
    options = drop_unset(options)
    outputs = Outputs(
        **{each.name: options.pop(each.name) for each in fields(Outputs) if each.name in options}
    )
    manner = {name: options.pop(name, None) for name in ("recursive", "videos", "resume", "dask")}
    for library in ("rasterio", "distributed"):  # what matters of their logs reaches us as an error
        logging.getLogger(library).addHandler(logging.NullHandler())
        logging.getLogger(library).propagate = False
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinding closes the files well
    try:
        with closing(Report(as_json)) as report:
            run = Run(sources, outputs, options, report, **manner)
            try:
                summary = run.search()
            except (KeyboardInterrupt, SystemExit):  # which is how a camera's count ends
                report.tell_answers(run.summary)
                raise
        report.summarise(summary)
    except OSError as error:  # of standard output: those of sources, models and files have become our own
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        if isinstance(error, BrokenPipeError):  # which is no fault, after `| head`
            return 0
        raise TiledetError(f"Cannot write the results: {error.strerror}.") from None
    if summary.errors and not (summary.pictures or summary.frames):
        return 2 if all(isinstance(error, SettingError) for error in summary.errors) else 1
    return 1 if summary.errors else 0
