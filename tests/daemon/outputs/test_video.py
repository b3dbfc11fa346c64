"""What is recorded of a camera's video, and what goes to make room."""

import os
import resource
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

from tests.daemon.conftest import make_event
from tests.daemon.outputs.cinema import Cinema
from tests.writing.packets import CAMERAS, FPS, film, read_number, watch
from tiledet.daemon.outputs import preroll
from tiledet.daemon.outputs.archive import RESERVE_BYTES, Archive


@pytest.fixture
def cinema(tmp_path, monkeypatch):
    return Cinema(tmp_path, monkeypatch)


def seconds(start_s, end_s, padding=0):
    """A camera's packets. `padding` is bytes of filler in each."""
    filler = b"\0\0\1\x0c" + b"\xff" * padding + b"\x80" if padding else b""
    packets = film(count=4000, size_wh=(96, 16))[round(start_s * FPS) : round(end_s * FPS)]
    return [replace(packet, payload=packet.payload + filler) for packet in packets]


def frames(*spans_s):
    return [number for start_s, end_s in spans_s for number in range(start_s * FPS, end_s * FPS)]


def measure(folder):
    return sum(path.stat().st_size for path in folder.glob("*/*"))


@pytest.mark.parametrize("camera", CAMERAS)
def test_every_kind_of_camera_is_recorded_as_it_came_and_joined_without_a_seam(cinema, monkeypatch, camera):
    monkeypatch.setattr("tiledet.daemon.outputs.clips.SEGMENT_S", 1.5)
    packets, needs_encoding = CAMERAS[camera]()
    cinema.arrive()
    cinema.play(packets)
    cinema.stop()
    cinema.restart()
    assert (cinema.clips.problem, len(cinema.archive.footage.find("yard", 0, 1e10)) >= 3) == (None, True)
    assert [each.encoding.codec for each in cinema.read()] == [each.encoding.codec for each in packets]
    _, is_encoded, shown = watch(cinema.join(2.95))
    first = read_number(shown[0])  # a key frame comes before the B-frames that are shown ahead of it
    assert (is_encoded, first in (30, 31)) == (needs_encoding, True)
    assert [*map(read_number, shown)] == list(range(first, 60))
    assert [frame.time for frame in shown] == pytest.approx(np.arange(60 - first) / FPS, abs=0.002)


def test_only_the_times_round_visits_are_recorded(cinema):
    cinema.play(seconds(0, 31))
    visitor = cinema.arrive()
    cinema.play(seconds(31, 41))
    cinema.tell(visitor, "departure")
    assert cinema.clips.is_growing("yard", visitor.object_id)
    cinema.play(seconds(41, 101))
    assert not cinema.clips.is_growing("yard", visitor.object_id)
    cinema.arrive()  # and parks
    cinema.play(seconds(101, 200))
    assert cinema.list_frames() == frames((26, 42), (96, 162))


def test_entering_a_zone_prolongs_a_clip_up_to_a_limit(cinema):
    visitor = cinema.arrive()
    for start_s in range(0, 400, 50):
        cinema.play(seconds(start_s, start_s + 50))
        cinema.tell(visitor, "arrival", "gate")
    assert len(cinema.read()) == FPS * (preroll.LONGEST_S + 2)


def test_a_crowd_shares_one_copy_of_the_video(cinema, tmp_path):
    packets, visitors = seconds(0, 80, padding=2000), []
    for start in range(0, len(packets), FPS):
        cinema.play(packets[start : start + FPS])
        visitors.append(cinema.arrive())
        if start % (3 * FPS) == 0:
            cinema.tell(visitors.pop(0), "departure")
    cinema.stop()
    assert cinema.list_frames() == frames((0, 80))
    assert measure(tmp_path) <= 1.02 * sum(len(packet.payload) for packet in packets)


def test_a_visit_just_after_another_takes_its_lead_from_the_disk(cinema):
    for start_s in (0, 5, 10):
        visitor = cinema.arrive()
        cinema.play(seconds(start_s, start_s + 1))
        cinema.tell(visitor, "departure")
        cinema.play(seconds(start_s + 1, start_s + 5))
    assert cinema.list_frames() == frames((0, 12))


def test_the_lead_is_there_for_an_arrival_that_waited_and_came_late(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path, monkeypatch, arrive_after_s=20)
    cinema.play(seconds(0, 61))
    cinema.arrive(late_s=6)
    cinema.stop()
    assert cinema.list_frames() == frames((30, 61))


def test_a_silent_camera_ends_its_clips_and_gives_no_lead_to_the_next(cinema):
    cinema.play(seconds(0, 10))
    cinema.wait(100)
    cinema.play(seconds(111, 113))
    visitor = cinema.arrive()
    cinema.play(seconds(113, 115))
    cinema.wait(6)
    assert not cinema.clips.is_growing("yard", visitor.object_id)
    assert cinema.list_frames() == frames((112, 115))


def test_a_camera_that_is_slow_to_replay_its_rest_keeps_the_lead(cinema):
    cinema.play(seconds(0, 21))
    cinema.wait(8)
    visitor = cinema.arrive(late_s=10)
    for packet in seconds(21, 29):  # they have queued meanwhile
        cinema.take["yard"](packet)
        cinema.clips.write()
    assert cinema.clips.is_growing("yard", visitor.object_id)
    cinema.stop()
    assert cinema.list_frames() == frames((14, 29))


def test_a_clock_that_is_set_moves_the_video_with_the_events(cinema):
    cinema.arrive()
    cinema.play(seconds(0, 5))
    cinema.epoch_s += 86400
    cinema.play(seconds(5, 12))
    cinema.stop()
    assert [*map(read_number, watch(cinema.join(7.95, 9.95))[2])] == frames((8, 10))


@pytest.mark.parametrize("torn_bytes", [0, 50])
def test_a_kill_loses_under_a_second_and_the_next_start_finishes_the_segment(cinema, tmp_path, torn_bytes):
    cinema.arrive()
    cinema.play(seconds(0, 17))
    shutil.copytree(tmp_path, killed := tmp_path / "killed", ignore=shutil.ignore_patterns("killed"))
    cinema.stop()
    newest = max(killed.glob("*/*"))
    os.truncate(newest, newest.stat().st_size - torn_bytes)
    newest.with_name("tiledet-20300317T174700Z-yard-00000000.1900000020000.mkv").touch()
    cinema.archive.directory = killed
    for _ in range(2):
        cinema.restart()
        numbers = cinema.list_frames()
        assert numbers == list(range(len(numbers))) and len(numbers) > 16 * FPS
    assert not newest.exists() and len(list(killed.glob("*/*"))) == 2


def test_memory_is_bounded_without_key_frames_and_while_the_disk_hangs(cinema, monkeypatch):
    monkeypatch.setattr(preroll, "MAX_HELD_BYTES", 100_000)
    cinema.play([each for each in seconds(0, 100, padding=1000) if each.clock_s == 0 or not each.is_key])
    assert cinema.clips.problem is None
    cinema.arrive()
    cinema.play(seconds(100, 140, padding=1000), writing=False)
    cinema.stop()
    assert cinema.list_frames() == frames((132, 140))
    assert ("the disk is too slow" in cinema.clips.problem, cinema.clips.lost_events) == (True, 1)


def test_a_write_that_fails_is_told_and_recording_goes_on_after_it(cinema):
    cinema.arrive()
    cinema.play(seconds(0, 3, padding=1000))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        cinema.play(seconds(3, 7, padding=1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    cinema.play(seconds(7, 10, padding=1000))
    cinema.stop()
    assert cinema.clips.problem == "Video of camera yard was not recorded: file too large."
    assert set(frames((0, 2), (8, 10))) <= set(cinema.list_frames())
    assert cinema.clips.lost_events == 1


@pytest.mark.parametrize("codec", ["h264", "mjpeg"])
def test_a_damaged_key_frame_is_told_and_costs_only_its_own_frames(cinema, codec):
    first, *rest = film(codec)
    cinema.arrive()
    cinema.play([replace(first, payload=first.payload[:12]), *rest], writing=False)
    cinema.stop()
    assert "key frame could not be decoded" in cinema.clips.problem
    assert cinema.list_frames() == list(range(20 if codec == "h264" else 1, 60))


def test_on_a_disk_that_fills_video_stops_while_events_still_have_room(cinema, tmp_path, monkeypatch):
    disk = shutil.disk_usage(tmp_path)._replace(total=10**11, free=1.5 * RESERVE_BYTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    cinema.arrive()
    cinema.play(seconds(0, 3))
    cinema.archive.check_room()
    assert (cinema.read(), "the disk is full" in cinema.clips.problem) == ([], True)


def test_a_busy_camera_makes_room_from_its_own_video(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path, monkeypatch, max_bytes=1e6)
    archive, pictures = cinema.archive, []
    visitor = cinema.arrive("gate")
    cinema.play(seconds(0, 10, padding=2000), "gate")
    cinema.tell(visitor, "departure")
    for start_s in range(10, 200, 10):
        arrival = cinema.arrive()
        pictures.append(archive.locate_snapshot(arrival.object_id))
        archive.save_snapshot(pictures[-1], bytes(8000))
        archive.append([arrival.to_dict()])
        cinema.play(seconds(start_s, start_s + 10, padding=2000))
        archive.prune()
        assert measure(tmp_path) <= archive.used_bytes <= 1e6
    assert all(path.exists() for path in pictures) and len(list(archive.read_events())) == len(pictures)
    assert (len(cinema.read("gate")), cinema.clips.problem) == (10 * FPS, None)
    assert archive.find_reach("gate")["video_since"] == cinema.epoch_s
    assert 165 < archive.find_reach("yard")["video_since"] - cinema.epoch_s < 180


def test_pictures_go_only_after_all_video_and_from_the_camera_that_has_most(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path, monkeypatch, max_bytes=1e6, epoch_s=time.time() + 3600)  # so it stays new
    archive, pictures = cinema.archive, []
    cinema.arrive()
    cinema.play(seconds(0, 20, padding=2000))
    cinema.stop()
    for number, camera in enumerate(["gate"] * 2 + ["yard"] * 30):
        pictures.append(archive.locate_snapshot(f"20300317T174640Z-{camera}-{number:08x}"))
        archive.save_snapshot(pictures[-1], bytes(49_000))
        archive.prune()
        assert all(path.exists() for path in pictures) or not any(tmp_path.glob("*/*.mkv"))
    assert "so new video is deleted at once" in cinema.clips.problem
    kept = [path.exists() for path in pictures]
    assert kept[:2] == [True, True] and kept[2:] == sorted(kept[2:]) and 18 <= sum(kept) <= 20


def test_video_expires_and_the_whole_clips_of_version_0_2_count_as_video(cinema, tmp_path):
    cinema.epoch_s = 1.6e9
    cinema.arrive()
    cinema.play(seconds(0, 5))
    cinema.stop()
    archive = Archive(tmp_path, 86400, 1e6)
    archive.save_snapshot(picture := archive.locate_snapshot(make_event().object_id), bytes(500_000))
    picture.with_suffix(".link").write_bytes(b"20300317T174640Z-yard-0123abcd")
    archive.prune()
    assert {path.suffix for path in tmp_path.glob("*/*")} == {".jpg", ".link"}
    picture.with_suffix(".mp4").write_bytes(bytes(600_000))
    archive.prune()
    assert list(tmp_path.glob("*/*")) == [picture]
