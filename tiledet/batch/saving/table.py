"""The CSV table: a row for each object."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tiledet.batch.record import Entry
from tiledet.batch.text import open_csv
from tiledet.sources.pictures.metadata import Metadata
from tiledet.wording import keep_as_text

COLUMNS = (
    *("source", "label", "score", "x1", "y1", "x2", "y2"),
    *("time", "latitude", "longitude", "altitude_m"),
    *("frame", "timestamp", "track_id", "crop"),
)
_MAP_AS_PICTURE = (
    "a map is placed only without --rotate, and with the `geo` extra: run `pip install rasterio`"
)


def write_csv(path: Path, entries: Iterable[Entry]) -> None:
    with open_csv(path) as write_row:
        write_row(COLUMNS)
        for result, notes in entries:
            shared = {"source": keep_as_text(result.source, "./"), **notes.get("exif", {})}
            if result.track_ids is not None:
                shared |= {"frame": result.frame, "timestamp": round(result.timestamp, 3)}
            for index, found in enumerate(result):
                row = shared | dict(zip(COLUMNS[3:7], (round(side, 1) for side in found.box), strict=True))
                row |= {"label": keep_as_text(found.label, "'"), "score": round(found.score, 4)}
                if "centres" in notes:
                    row["longitude"], row["latitude"] = notes["centres"][index]
                if "crops" in notes:
                    row["crop"] = keep_as_text(notes["crops"][index], "./")
                write_row(map((row | {"track_id": found.track_id}).get, COLUMNS))


def note_time_and_place(metadata: Metadata | None, places: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that a picture's metadata fills, and the `gaps` in them. `places` are a map's notes."""
    if metadata is None:
        return {"gaps": [["The table has no time or position for", "they are read only from files"]]}
    facts, gaps = dict[str, Any](), []
    if metadata.time:
        facts["time"] = str(metadata.time)
    elif not places:  # a mosaic has no one time
        gaps.append(["The table has no time for", metadata.time_problem])
    if position := metadata.position:
        facts |= {"latitude": round(position.latitude, 7), "longitude": round(position.longitude, 7)}
        if position.altitude_m is not None:
            facts["altitude_m"] = round(position.altitude_m, 2)
    problem = places.get("no_place") or (
        _MAP_AS_PICTURE if metadata.geotiff_tags else metadata.position_problem
    )
    if problem and "centres" not in places:
        gaps.append(["Check the position of" if position else "The table has no position for", problem])
    return {"exif": facts, "gaps": gaps}
