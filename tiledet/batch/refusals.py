"""Settings, outputs and sources that cannot work together are refused before any work."""

import logging
from collections.abc import Sequence

from tiledet.batch.omissions import Omissions
from tiledet.batch.outputs import Outputs, list_paths
from tiledet.batch.reading.inputs import Input
from tiledet.batch.reading.maps import INSTALL, has_rasterio
from tiledet.batch.saving.answer_tables import VISIT_COLUMNS
from tiledet.batch.settings import Settings
from tiledet.errors import SettingError
from tiledet.settings import NO_MOVERS_IN_STILLS
from tiledet.sources.cameras import is_camera

log = logging.getLogger(__name__)

_FOR_VIDEO = ("--visits", "--counts", "--clips")
_FOR_FILES = ("--clips", "--sort", "--megadetector")


def check_settings(outputs: Outputs, settings: Settings) -> None:
    if outputs.geojson and not has_rasterio():
        raise SettingError(f"--geojson needs a library that reads a map's coordinates: {INSTALL}.")
    if outputs.geojson and settings.rotate:
        raise SettingError("A map is searched as it lies: give --geojson or --rotate, not both.")
    if outputs.megadetector and settings.rotate:
        raise SettingError(
            "Other programs show each file as it lies: give --megadetector or --rotate, not both."
        )
    for name in (*settings.lines, *settings.zones) if outputs.visits else ():
        if name in VISIT_COLUMNS:
            raise SettingError(f"The table of visits has its own column {name!r}: choose another name.")


def check_inputs(inputs: Sequence[Input], outputs: Outputs, settings: Settings, omissions: Omissions) -> None:
    asked, stills = list(list_paths(outputs)), [item for item in inputs if item.is_picture_file]
    are_all_stills = len(stills) == len(inputs)
    if settings.detector.get("movers") and stills:
        if are_all_stills:
            raise SettingError(NO_MOVERS_IN_STILLS)
        log.warning("Nothing moves in a still picture, so only the videos are searched for movers.")
    shapes = ["--line"] * bool(settings.lines) + ["--zone"] * bool(settings.zones)
    if (for_video := [option for option in asked if option in _FOR_VIDEO] + shapes) and stills:
        if are_all_stills and (shapes or len(for_video) == len(asked)):
            raise SettingError(
                f"Nothing comes or goes in a still picture: give {for_video[0]} a video, or use --csv."
            )
        for item in stills:
            omissions.add("No visits or counts for", item.name, "nothing comes or goes in a still picture")
    cameras = [item.key for item in inputs if not item.state and is_camera(item.name)]
    if cameras and (for_files := [option for option in asked if option in _FOR_FILES]):
        raise SettingError(
            f"{for_files[0]} needs files, and {cameras[0]} is a camera or a link. "
            "Download a recording first. For a camera's clips, use `tiledet serve`."
        )
    if outputs.start_time and (count := len({item.key for item in inputs if not item.is_picture_file})) > 1:
        raise SettingError(
            f"--start-time is when one recording began, and there are {count}. Search each alone, "
            "or put the time in each name, as in yard-20310517-060000.mp4."
        )
