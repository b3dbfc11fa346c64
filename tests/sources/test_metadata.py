"""Times and positions, in the forms that cameras and editors write."""

import io
import struct

import PIL.Image
import PIL.PngImagePlugin
import pytest
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from tiledet.sources.pictures.metadata import read_metadata

NOTHING = IFDRational(0, 0)
UNSIDED = {GPS.GPSLatitude: (20.0, 30.0, 0.0), GPS.GPSLongitude: (130.0, 15.0, 0.0)}
SOUTH = UNSIDED | {GPS.GPSLatitudeRef: "S", GPS.GPSLongitudeRef: "E"}
DRONE = 'd:GpsLatitude="-20.5" d:GpsLongitude="+130.25">'


def read(gps=None, camera=None, xmp=None, kind="JPEG"):
    exif = PIL.Image.Exif()
    exif.get_ifd(IFD.GPSInfo).update(gps or {})
    exif.get_ifd(IFD.Exif).update(camera or {})
    options = {"exif": exif.tobytes()}
    if xmp:
        packet = (
            '<?xpacket begin="\ufeff"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
            '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
            f'<rdf:Description xmlns:d="d" {xmp}</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
        )
        (text := PIL.PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", packet)
        options |= {"xmp": packet.encode() + b"\0", "pnginfo": text}
        options |= {"exif": b"", "tiffinfo": {700: packet.encode()}} if kind == "TIFF" else {}
    PIL.Image.new("RGB", (8, 8)).save(file := io.BytesIO(), kind, **options)
    return read_metadata(file)


@pytest.mark.parametrize(
    ("gps", "xmp"),
    [
        (SOUTH, None),
        (SOUTH | {GPS.GPSLatitudeRef: "south"}, None),
        (SOUTH | {GPS.GPSLatitude: (20.0, 30.0, NOTHING)}, None),
        (SOUTH | {GPS.GPSLatitude: (20.5, NOTHING, NOTHING)}, None),
        (SOUTH | {GPS.GPSLatitude: 20.5}, None),
        (UNSIDED, DRONE),
        (SOUTH | {GPS.GPSLatitude: (NOTHING,) * 3}, DRONE),
        ({}, DRONE.replace("Longitude", "Longtitude")),
        ({}, "><d:GPSLatitude>20,30.0S</d:GPSLatitude><d:GPSLongitude>130,15,0E</d:GPSLongitude>"),
        ({}, 'd:GPSLatitude="20.5" d:GPSLatitudeRef="S" d:GPSLongitude="130,15" d:GPSLongitudeRef="East">'),
    ],
)
def test_a_position_in_any_form(gps, xmp):
    metadata = read(gps, xmp=xmp)
    assert (metadata.position, metadata.position_problem) == ((-20.5, 130.25, None), None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_xmp_in_any_format(kind):
    metadata = read(
        xmp=f'd:AbsoluteAltitude="+12.5" d:CreateDate="2021-06-15T10:20:30+02:00" {DRONE}', kind=kind
    )
    assert (metadata.position, str(metadata.time)) == ((-20.5, 130.25, 12.5), "2021-06-15 10:20:30")


@pytest.mark.parametrize(
    ("gps", "xmp", "cause"),
    [
        ({}, None, "none is recorded"),
        (UNSIDED, None, "hemisphere"),
        (UNSIDED | {GPS.GPSLatitudeRef: "S"}, None, "hemisphere"),
        (SOUTH | {GPS.GPSLatitude: (NOTHING,) * 3}, None, "no GPS fix"),
        (dict.fromkeys(UNSIDED, (0.0,) * 3), None, "no GPS fix"),
        (SOUTH | {GPS.GPSLatitude: (120.0, 0.0, 0.0)}, None, "damaged"),
        ({}, 'd:GpsLatitude="-20.5">', "damaged"),
        ({}, f"><d:LocationShown><rdf:Description {DRONE}</rdf:Description></d:LocationShown>", "none"),
    ],
)
def test_a_position_is_never_guessed(gps, xmp, cause):
    metadata = read(gps, xmp=xmp)
    assert metadata.position is None and cause in metadata.position_problem


def test_a_position_that_is_marked_void_comes_with_its_doubt():
    metadata = read(SOUTH | {GPS.GPSStatus: "V"})
    assert metadata.position and "lost" in metadata.position_problem


@pytest.mark.parametrize("datum", ["WGS-84", "NAD83", "----", "TOKYO", "NAD27"])
def test_a_position_in_a_datum_far_from_wgs_84_is_left_out(datum):
    metadata, is_far = read(SOUTH | {GPS.GPSMapDatum: datum}), datum in ("TOKYO", "NAD27")
    assert (metadata.position is None, datum in (metadata.position_problem or "")) == (is_far, is_far)


def note(start, offset, form, *numbers):
    return {Base.MakerNote: (start.ljust(offset, b"\0") + struct.pack(form, *numbers)).ljust(200, b"\0")}


@pytest.mark.parametrize(
    "camera",
    [
        {Base.DateTimeOriginal: "2021-06-05 15:20:30\0"},
        {Base.DateTimeOriginal: "2021/6/5 3:20:30 PM"},
        {Base.DateTimeOriginal: "0000:00:00 00:00:00", Base.DateTimeDigitized: "2021:06:05 15:20:30"},
        note(b"\x01\xf1\x03\0", 22, "<6H", 30, 20, 15, 6, 5, 2021),
        note(b"\x01\xf1\x03\0", 22, ">6H", 30, 20, 15, 6, 5, 2021),
        note(b"RECONYXUF\0", 59, "<5BH", 30, 20, 15, 5, 6, 2021),
        note(b"RECONYXH2\0", 62, "<6H", 30, 20, 15, 5, 6, 2021),
    ],
)
def test_a_time_in_any_form(camera):
    assert str(read(camera=camera).time) == "2021-06-05 15:20:30"


def test_a_clock_that_was_never_set_gives_no_time_but_costs_no_position():
    metadata = read(SOUTH, {Base.DateTimeOriginal: "    :  :     :  :  "})
    assert metadata.position and metadata.time is None and "no date" in metadata.time_problem
