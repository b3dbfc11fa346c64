"""What a camera noted in a picture: when and where it was taken, and which way is up."""

import math
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import PIL.Image
from PIL.ExifTags import GPS, IFD, Base

from tiledet.sources.pictures.decoders import identify

_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # scale, tie points, matrix, keys, RPCs
_PNG_TAIL_BYTES = 2**17  # EXIF has at most 64 KiB, and twice that as text
_TIME = re.compile(r"\s*(\d{4})\D(\d\d?)\D(\d\d?)[ T]+(\d\d?)\D(\d\d)(?:[:.-](\d\d))?\s*([AP]M)?", re.I)
# These lie within two metres of it. A datum that is not stated is taken for it.
_LIKE_WGS_84 = re.compile(r"84|NAD.?83|ETRS|ITRF|GRS|GDA|JGD|CGCS|unknown|^\W*$", re.I)
# Such a position is still given: some DJI drones mark a good one so, and geotagging tools leave the mark.
_VOID = "the camera had lost its GPS fix, and may have written an earlier one"
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
# Reconyx's maker notes by how they start: the time's offset, its form, and the order of its numbers, where
# m is the month and M the minute. The facts are from ExifTool's tables.
_RECONYX_TIMES = [
    (b"\x01\xf1", 0x16, "<6H", "SMHmdY"),  # HyperFire
    (b"\x01\xf1", 0x16, ">6H", "SMHmdY"),  # some of which turn the time's bytes round
    (b"RECONYXUF", 0x3B, "<5BH", "SMHdmY"),  # UltraFire
    (b"RECONYXH2", 0x3E, "<6H", "SMHdmY"),  # HyperFire 2
]


class Position(NamedTuple):
    latitude: float
    longitude: float
    altitude_m: float | None


@dataclass(frozen=True)
class Metadata:
    time: datetime | None = None  # by the camera's clock, in no zone
    position: Position | None = None
    time_problem: str | None = "none is recorded in a form that tiledet knows"
    position_problem: str | None = "none is recorded"  # or, beside a position, a reason to doubt it
    is_upright: bool = True  # as stored, so that a tool which ignores EXIF sees the same
    geotiff_tags: dict[int, Any] = field(default_factory=dict)


def read_metadata(file: IO[bytes]) -> Metadata:
    """Never fails. A broken tag costs only its own fact."""
    main, camera, gps, xmp = _read_tags(file)
    time, time_problem = _find_time({**main, **camera}, xmp)
    position, position_problem = _find_position(gps, xmp)
    geotiff_tags = {tag: main[tag] for tag in _GEOTIFF_TAGS if tag in main}
    is_upright = main.get(Base.Orientation, 1) == 1
    return Metadata(time, position, time_problem, position_problem, is_upright, geotiff_tags)


def _read_tags(file: IO[bytes]) -> tuple[dict[int, Any], dict[int, Any], dict[int, Any], dict[str, str]]:
    main, camera, gps, xmp = dict[int, Any](), dict[int, Any](), dict[int, Any](), dict[str, str]()
    with suppress(Exception):  # Pillow raises many types for a broken header
        picture = identify(file, "")
        exif = _read_exif(picture, file)
        main.update(exif)
        for tags, directory in ((camera, IFD.Exif), (gps, IFD.GPSInfo)):
            with suppress(Exception):
                tags.update(exif.get_ifd(directory))
        xmp.update(_parse_xmp(picture.info["xmp"]))
    return main, camera, gps, xmp


def _read_exif(picture: PIL.Image.Image, file: IO[bytes]) -> PIL.Image.Exif:
    """Pillow decodes all of a PNG's pixels, in case notes follow them. A look at its end is quicker."""
    if picture.format == "PNG":
        file.seek(max(file.seek(0, 2) - _PNG_TAIL_BYTES, 0))
        if not re.search(b"eXIf|Raw profile type|XML:com.adobe.xmp", file.read()):
            return PIL.Image.Image.getexif(picture)
        picture.load()
    return picture.getexif()


def _parse_xmp(packet: bytes) -> Iterator[tuple[str, str]]:
    """The picture's own properties, by lower-case name. Nested ones, such as a place shown, are left out."""
    root = ElementTree.fromstring(packet[packet.index(b"<") : packet.rindex(b">") + 1])
    for description in next(root.iter(f"{_RDF}RDF")):
        for name, text in (*description.items(), *((child.tag, child.text) for child in description)):
            if text and text.strip():
                yield name.rpartition("}")[2].lower(), text.strip()


def _find_time(exif: Mapping[int, Any], xmp: Mapping[str, str]) -> tuple[datetime | None, str | None]:
    """The moment of capture before that of saving, which an editor moves."""
    stamps = [
        exif.get(Base.DateTimeOriginal),
        *_list_reconyx_times(exif.get(Base.MakerNote)),
        *map(xmp.get, ("datetimeoriginal", "datecreated")),
        exif.get(Base.DateTimeDigitized),
        xmp.get("createdate"),
        exif.get(Base.DateTime),
    ]
    for stamp in filter(None, stamps):
        if match := _TIME.match(_to_text(stamp)):
            year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
            hour = hour % 12 + 12 * (match[7].upper() == "PM") if match[7] else hour
            with suppress(ValueError):
                return datetime(year, month, day, hour, minute, second), None
    return None, "what is recorded is no date and time" if any(stamps) else Metadata.time_problem


def _list_reconyx_times(note: object) -> Iterator[str]:
    for start, offset, form, order in _RECONYX_TIMES:
        if isinstance(note, bytes) and note.startswith(start) and len(note) >= offset + struct.calcsize(form):
            numbers = dict(zip(order, struct.unpack_from(form, note, offset), strict=True))
            yield "{Y}:{m}:{d} {H}:{M:02}:{S:02}".format_map(numbers)


def _find_position(gps: Mapping[int, Any], xmp: Mapping[str, str]) -> tuple[Position | None, str | None]:
    """EXIF's, or else XMP's. If neither is whole, the first cause."""
    if not _LIKE_WGS_84.search(datum := _to_text(gps.get(GPS.GPSMapDatum, ""))):
        return None, f"its datum is {datum!r}, which may lie hundreds of metres from WGS 84"
    problems = []
    for read in (partial(_from_exif, gps), partial(_from_xmp, xmp)):
        try:
            if not (degrees := read()):
                continue
        except _NoPosition as problem:
            problems.append(str(problem))
        except (ValueError, TypeError, ArithmeticError):
            problems.append("its GPS tags are damaged")
        else:
            doubt = _VOID if _to_text(gps.get(GPS.GPSStatus)) == "V" else None
            return Position(*degrees, _find_altitude(gps, xmp)), doubt
    return None, problems[0] if problems else Metadata.position_problem


class _NoPosition(Exception):
    pass


def _from_exif(gps: Mapping[int, Any]) -> tuple[float, float] | None:
    if GPS.GPSLatitude not in gps and GPS.GPSLongitude not in gps:
        return None
    latitude, longitude = _check(*(_to_degrees(gps.get(tag)) for tag in (GPS.GPSLatitude, GPS.GPSLongitude)))
    sides = [_to_text(gps.get(tag, ""))[:1].upper() for tag in (GPS.GPSLatitudeRef, GPS.GPSLongitudeRef)]
    if not any(sides) and min(latitude, longitude) < 0:  # a writer that uses signs in their place
        return latitude, longitude
    return _put_on_side(latitude, sides[0], "NS"), _put_on_side(longitude, sides[1], "EW")


def _from_xmp(xmp: Mapping[str, str]) -> tuple[float, float] | None:
    """Drones write signed degrees, and the standard has `20,30.5S`. Some of DJI's misspell the longitude."""
    names = ("gpslatitude", "latitude"), ("gpslongitude", "gpslongtitude", "longitude")
    texts = [next(filter(None, map(xmp.get, each)), "").upper() for each in names]
    if not any(texts):
        return None
    for index, name in enumerate(("gpslatituderef", "gpslongituderef")):  # as tools copy them from EXIF
        texts[index] += "" if texts[index][-1:].isalpha() else xmp.get(name, "")[:1].upper()
    latitude, longitude = (
        _put_on_side(_to_degrees(text[:-1].split(",")), text[-1], sides)
        if text[-1:].isalpha()
        else float(text)
        for text, sides in zip(texts, ("NS", "EW"), strict=True)
    )
    return _check(latitude, longitude)


def _to_degrees(parts: Any) -> float:
    """From degrees, minutes and seconds. Those who write decimal degrees or minutes put 0/0 for the rest."""
    degrees, *rest = parts if isinstance(parts, tuple | list) else [parts]
    rest = [0 if getattr(part, "numerator", None) == 0 else part for part in rest]
    size = sum(abs(float(part)) / 60**place for place, part in enumerate([degrees, *rest]))
    return -size if any(float(part) < 0 for part in [degrees, *rest]) else size


def _put_on_side(degrees: float, side: str, sides: str) -> float:
    if side == sides[1]:
        return -abs(degrees)
    if side != sides[0] or degrees < 0:
        raise _NoPosition("its GPS tags do not say which hemisphere")
    return degrees


def _check(latitude: float, longitude: float) -> tuple[float, float]:
    if math.isnan(latitude + longitude) or not (latitude or longitude):  # 0/0 comes as NaN
        raise _NoPosition("the camera had no GPS fix")
    if abs(latitude) > 90 or abs(longitude) > 180:
        raise ValueError
    return latitude, longitude


def _find_altitude(gps: Mapping[int, Any], xmp: Mapping[str, str]) -> float | None:
    for height, reference in (
        (gps.get(GPS.GPSAltitude), gps.get(GPS.GPSAltitudeRef)),
        (xmp.get("gpsaltitude"), xmp.get("gpsaltituderef")),
        (xmp.get("absolutealtitude"), None),
    ):
        with suppress(ValueError, ArithmeticError):
            above, _, below = str(height).partition("/")
            if math.isfinite(altitude_m := float(above) / float(below or 1)):
                return -abs(altitude_m) if _to_text(reference) in ("1", "3", "\x01", "\x03") else altitude_m
    return None


def _to_text(value: object) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("\0 ")
