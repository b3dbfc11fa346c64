"""The CSV table: a row for each object."""

import csv
import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL.ExifTags import GPS, IFD, Base

from tiledet.batch.record import Entry
from tiledet.sources.pictures.images import read_exif

COLUMNS = (
    *("source", "label", "score", "x1", "y1", "x2", "y2"),
    *("time", "latitude", "longitude", "altitude_m"),
    *("frame", "timestamp", "track_id", "crop"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")  # a spreadsheet may trim the blanks first


def write_csv(path: Path, entries: Iterable[Entry]) -> None:
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for result, notes in entries:
            shared = {"source": _keep_as_text(result.source, "./"), **notes.get("exif", {})}
            if result.track_ids is not None:
                shared |= {"frame": result.frame, "timestamp": round(result.timestamp, 3)}
            for index, found in enumerate(result):
                row = shared | dict(zip(COLUMNS[3:7], (round(side, 1) for side in found.box), strict=True))
                row |= {"label": _keep_as_text(found.label, "'"), "score": round(found.score, 4)}
                if "centres" in notes:
                    row["longitude"], row["latitude"] = notes["centres"][index]
                if "crops" in notes:
                    row["crop"] = _keep_as_text(notes["crops"][index], "./")
                writer.writerow(row | {"track_id": found.track_id})


def _keep_as_text(text: str, guard: str) -> str:
    """A spreadsheet would run `=1+1.jpg`. `./=1+1.jpg` is text to it, and still the path of that file."""
    return guard + text if text.startswith(_FORMULA_STARTS) else text


def read_time_and_place(path: str) -> dict[str, Any]:
    """The columns that a picture's EXIF fills. A broken tag costs only its own."""
    exif, facts = read_exif(Path(path)), dict[str, Any]()
    with suppress(Exception):  # Pillow raises many types for broken EXIF
        taken = exif.get_ifd(IFD.Exif).get(Base.DateTimeOriginal) or exif[Base.DateTime]
        facts["time"] = str(datetime.strptime(taken[:19].replace("-", ":"), "%Y:%m:%d %H:%M:%S"))
    with suppress(Exception):
        gps = exif.get_ifd(IFD.GPSInfo)
        latitude = _to_degrees(gps[GPS.GPSLatitude], gps.get(GPS.GPSLatitudeRef))
        longitude = _to_degrees(gps[GPS.GPSLongitude], gps.get(GPS.GPSLongitudeRef))
        # A camera with no fix writes zeros, or 0/0, which comes as NaN and fails the comparison.
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
            facts |= {"latitude": round(latitude, 7), "longitude": round(longitude, 7)}
            is_below_sea = gps.get(GPS.GPSAltitudeRef) in (1, b"\x01")
            if math.isfinite(altitude_m := float(gps[GPS.GPSAltitude])):
                facts["altitude_m"] = round(-altitude_m if is_below_sea else altitude_m, 2)
    return facts


def _to_degrees(parts: Any, hemisphere: str | None) -> float:
    degrees = sum(float(part) / 60**place for place, part in enumerate(parts))
    return -abs(degrees) if str(hemisphere).upper().startswith(("S", "W")) else degrees
