"""The time of day of a recording."""

import os

import av
import pytest

from tests.batch.answers.road import record, search, travel
from tests.batch.conftest import read_rows
from tiledet.batch.answers.times import find_start_time, format_time

SIX = "2031-05-17 06:00:07"


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("ch01_20310517060007.mp4", SIX),
        ("NVR_ch1_main_20310517060007_20310517070000.dav", SIX),
        ("RecM01_20310517_060007_060112_6732808_2F3C1A.mp4", SIX),
        ("Drive-00-20310517-060007-1.mp4", SIX),
        ("2031_0517_060007_012F.MP4", SIX),
        ("2031-05-17 06.00.07.mov", SIX),
        ("2031-05-17_06-00-07-front.mp4", SIX),
        ("cam 12345678 2031-05-17T06h00m07s.mkv", SIX),
        ("VID_20310517_060007123.mp4", SIX),
        ("yard 2031-05-17 06.00.07 PM.mp4", "2031-05-17 18:00:07"),
        ("2031-05-17_06-00-07_amsterdam.mp4", SIX),
        ("2031-05-17_06-00.mp4", "2031-05-17 06:00:00"),
        ("20310517T060007Z.mp4", f"{SIX}+00:00"),
        ("2031-05-17T06:00:07+02:00.mp4", f"{SIX}+02:00"),
        ("2031-05-17T06:00:07-05:00.mp4", f"{SIX}-05:00"),
        ("PXL_20310517_060007123.mp4", f"{SIX}+00:00"),
        ("2031-05-17/001/dav/06/06.00.07-06.15.00[M][0@0][0].dav", SIX),
        ("clips/cam_20310517_050000_01h00m07s.mp4", SIX),
        ("2031-05-17/DSCF0001.AVI", ""),
        ("20310517_060007/IMG_0001.MP4", ""),
        ("VID-20310517-WA0001.mp4", ""),
        ("20310517_0001.mp4", ""),
        ("20311340_060007.mp4", ""),
        ("19700101_000012.mp4", ""),
        ("1936760407.mp4", ""),
        ("2031-05-17/road_00h01m07s.mp4", ""),
    ],
)
def test_a_recorders_name_is_read_and_a_counter_is_not(name, time):
    start, problem = find_start_time(name, {}, 60)
    assert (format_time(start, 0), problem is None) == (time, bool(time))


@pytest.mark.parametrize(
    ("name", "tags", "time", "is_sure"),
    [
        ("a.mp4", {"creation_time": "2031-05-17T06:00:07.000000Z"}, f"{SIX}+00:00", True),
        ("a.avi", {"creation_time": "2031-05-17 06:00:07"}, SIX, True),
        (
            "a.mov",
            {
                "creation_time": "2031-05-17T04:00:07Z",
                "com.apple.quicktime.creationdate": "2031-05-17T06:00:07+0200",
            },
            f"{SIX}+02:00",
            True,
        ),
        ("a.mp4", {"creation_time": "1970-01-01T00:00:00.000000Z"}, "", False),
        ("a.mp4", {"DATE": "2031"}, "", False),
        ("20310517_060007.mp4", {"creation_time": "2031-05-17T00:30:08Z"}, SIX, True),
        ("20310517_060007.mp4", {"creation_time": "2031-05-17T11:05:07Z"}, SIX, True),
        ("20310517_060007.mp4", {"creation_time": "2031-06-01T12:34:56Z"}, SIX, False),
        ("export_20310601_123456.mp4", {"creation_time": "2031-05-17T06:00:07Z"}, f"{SIX}+00:00", False),
    ],
)
def test_tags_are_read_and_weighed_against_the_name(name, tags, time, is_sure):
    start, problem = find_start_time(name, tags, 300)
    assert (format_time(start, 0), problem is None) == (time, is_sure)


def test_a_files_tag_gives_the_time_and_its_modification_time_never_does():
    plain = record("night/plain.mp4", travel())
    os.utime(plain, (1_900_000_000,) * 2)
    with av.open(plain) as source, av.open("night/tagged.mp4", "w") as tagged:
        tagged.metadata["creation_time"] = "2031-05-17T06:00:07Z"
        stream = tagged.add_stream_from_template(source.streams.video[0])
        for packet in (each for each in source.demux() if each.size):
            packet.stream = stream
            tagged.mux(packet)
    search("night", visits="v.csv")
    assert [row["time"] for row in read_rows("v.csv")] == ["", f"{SIX}+00:00"]
