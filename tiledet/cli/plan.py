"""`tiledet plan SOURCE|WxH`"""

from pathlib import Path
from typing import Any

import click
import numpy as np

from tiledet.batch.files import write_output
from tiledet.batch.reading.maps import read_map, read_window
from tiledet.batch.searching.videos import read_first_image
from tiledet.batch.searching.windows import plan_windows
from tiledet.cli.options import GroupedCommand, model_options, rotate_option, tile_options
from tiledet.cli.plan_picture import draw_plan, draw_shapes
from tiledet.cli.shape_options import shape_options
from tiledet.devices.choose import find_model
from tiledet.files import check_writable, refuse_inputs
from tiledet.frames import rotate_image
from tiledet.life.shapes import make_lines, make_zones
from tiledet.settings import Tiling, parse_size
from tiledet.sources.opening import open_source
from tiledet.sources.pictures.images import encode_image
from tiledet.tiling.plan import plan_tiles
from tiledet.wording import format_count

CORAL_S_A_PIXEL = 0.0222 / 320**2  # YOLOv8n on a USB Coral and a Raspberry Pi 5, as Ultralytics publishes it
PROJECTION = "a projection from a published figure for YOLOv8n on a Raspberry Pi 5, not a measurement"


@click.command(cls=GroupedCommand)
@click.argument("source", metavar="SOURCE|WxH")
@shape_options
@model_options
@tile_options
@rotate_option
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Draw to this picture.")
def plan(source: str, output: Path | None, rotate: int | None, **options: Any) -> None:
    """Show the tiles for a picture, video or camera, or for a size such as 1920x1080, and what they cost.

    With -o, it draws them under a grid of fractions. With --line or --zone, it draws those instead.

    \b
    Examples:
      tiledet plan 1920x1080 --min-object 10
      tiledet plan road.mp4 --line road=0,0.6,1,0.6 -o plan.png
    """
    lines, zones = make_lines(options.pop("lines"), None), make_zones(options.pop("zones"), None)
    if output:
        check_writable(output, is_folder=False)
        refuse_inputs([output], [source])
    frame_wh = parse_size(source) if "x" in source.lower() else None
    if frame_wh and not min(frame_wh):
        raise click.BadParameter(f"a frame cannot be {source}.")
    map_ = None if rotate else read_map(source, with_sidecars=False)
    windows = plan_windows(map_.size_wh) if map_ else []
    if windows:
        image = read_window(source, windows[len(windows) // 2])[0]  # a map's corners are often empty
    else:
        image = np.full((1, 1, 3), 90, np.uint8) if frame_wh else read_first_image(open_source(source))
    if rotate:
        image = rotate_image(image, rotate)
        frame_wh = frame_wh[::-1] if frame_wh and rotate % 180 else frame_wh
    tiling = Tiling.parse(options.pop("tile"), options.pop("overlap"), options.pop("min_object"))
    model = find_model(**options)
    tiles = plan_tiles(frame_wh or (image.shape[1], image.shape[0]), model.size_wh, tiling)
    (width, height), (sheet_width, sheet_height) = tiles.frame_wh, tiles.sheet_wh
    click.echo(f"{width} x {height} with {model.path.name} ({sheet_width} x {sheet_height}):")
    for number, level in enumerate(tiles.levels):
        what = f"tiles of {level.tile_wh[0]} x {level.tile_wh[1]}" if number else "whole frame"
        click.echo(f"  {len(level.sheets):5,}  {what:22} at {level.scale:.0%}")
    count = len(tiles.sheets) * max(len(windows), 1)
    if len(windows) > 1:
        click.echo(f"That is one of the map's {len(windows):,} windows. Tiles with no data are skipped.")
    inferences = format_count(count, "inference")
    click.echo(f"{inferences} a picture, for objects from about {tiles.smallest_object_px:.0f} px.")
    click.echo(f"On a Coral: {count * CORAL_S_A_PIXEL * sheet_width * sheet_height:.2f} s ({PROJECTION}).")
    if output:
        picture = draw_shapes(tiles, image, lines, zones) if lines or zones else draw_plan(tiles, image)
        write_output(output, encode_image(picture, output.suffix))
    what = "lines and zones" if lines or zones else "tiles"
    click.echo(f"Wrote {output}" if output else f"Add `-o plan.png` to draw the {what}.")
