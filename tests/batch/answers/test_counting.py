"""Visits and counts, as a traffic counter gets them."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import av
import cv2
import pytest

from tests.batch.answers.road import (
    EAST,
    GATE,
    OPTIONS,
    SETTINGS,
    record,
    record_two_trips,
    search,
    show,
    travel,
    wait,
)
from tests.batch.conftest import read_rows, read_tree
from tests.conftest import json_lines, tiledet
from tests.life.yard import WITH_CAR, Yard
from tiledet import SettingError
from tiledet.batch import Outputs, streams
from tiledet.batch.run import Run
from tiledet.batch.saving.overlay import Overlay
from tiledet.batch.searching import processes
from tiledet.cli import report
from tiledet.life.shapes import make_lines
from tiledet.sources.decoding.video_file import VideoFile

SHAPES = {"lines": GATE, "zones": EAST}
EVERYTHING = {
    "visits": "v.csv",
    "counts": "c.csv",
    "clips": "clips",
    "sort": "sorted",
    "megadetector": "md.json",
    "crops": "crops",
}


def test_each_visit_has_its_times_crop_crossing_and_seconds_in_a_zone():
    summary = search(
        record_two_trips(), SHAPES, visits="v.csv", crops="crops", start_time="2031-05-17T23:59:50"
    )
    east, west = rows = read_rows("v.csv")
    assert list(east) == [
        "source",
        "track_id",
        "label",
        "first_s",
        "last_s",
        "time",
        "score",
        "crop",
        "gate",
        "east",
    ]
    times_s = [float(row[column]) for row in rows for column in ("first_s", "last_s")]
    assert times_s == pytest.approx([4, 6, 18, 20], abs=0.6)
    assert [row["time"] for row in rows] == ["2031-05-17 23:59:54", "2031-05-18 00:00:08"]
    assert [row["gate"] for row in rows] == ["right", "left"]
    assert [float(row["east"]) for row in rows] == pytest.approx([1, 1], abs=0.5)
    assert east["crop"] != west["crop"] and all(cv2.imread(row["crop"])[..., 2].mean() > 150 for row in rows)
    assert summary.visits == {"parcel": 2} and summary.totals["gate"] == {
        "left": {"parcel": 1},
        "right": {"parcel": 1},
    }


def list_counts(**wanted):
    return [int(row["count"]) for row in read_rows("c.csv") if wanted.items() <= row.items()]


def test_every_interval_is_counted_and_whole_minutes_go_by_the_clock(monkeypatch):
    road, settings = record_two_trips(), SHAPES | {"resume": True}
    search(road, settings, counts="c.csv", interval=7)
    assert list_counts(line="gate", direction="right") == [1, 0, 0, 0]
    assert list_counts(line="gate", direction="left") == [0, 0, 1, 0]
    assert (
        list_counts(zone="east", direction="in") == list_counts(zone="east", direction="out") == [1, 0, 1, 0]
    )
    assert [read_rows("c.csv")[-1][column] for column in ("start_s", "end_s", "time")] == ["21.0", "24.0", ""]
    monkeypatch.setattr(VideoFile, "frames", None)  # neither option needs another search
    search(road, settings, counts="c.csv", start_time="2031-05-17 06:14:50+02:00")
    rows = [
        (row["time"], row["end_s"], row["count"]) for row in read_rows("c.csv") if row["direction"] == "left"
    ]
    assert rows == [("2031-05-17 06:00:00+02:00", "10.0", "0"), ("2031-05-17 06:15:00+02:00", "24.0", "1")]


def test_without_a_line_the_picture_is_counted_and_a_quiet_recording_has_its_zeros():
    record("night/a.mp4", wait(1), travel())
    record("night/b.mp4", wait(1))
    summary = search("night", counts="c.csv", visits="v.csv")
    assert list_counts(direction="in") == [1, 0] and [row["time"] for row in read_rows("v.csv")] == [""]
    assert ["night/a.mp4", "night/b.mp4"] in summary.passed_over.values()


def test_the_command_ends_with_the_totals_draws_them_and_keeps_names_as_text():
    road = record("=1+1.mp4", wait(1), travel(), wait(1))
    shapes = ("--line", "=gate=0.5,1,0.5,0", "--zone", "@é,x=0.5,0,1,0,1,1,0.5,1")
    run = tiledet(
        road, *shapes, "--visits", "v.csv", "--counts", "c.csv", "-o", "out.mp4", "--json", *OPTIONS
    )
    assert "=gate: 0 left, 1 right (1 parcel)\n@é,x: 1 in (1 parcel), 1 out (1 parcel)" in run.stderr
    (row,) = read_rows("v.csv")
    assert (row["source"], row["'=gate"]) == ("./=1+1.mp4", "right") and float(row["'@é,x"])
    assert list_counts(source="./=1+1.mp4", line="'=gate") == [0, 1]
    events = [event for line in json_lines(run.stdout) for event in line.get("events", ())]
    assert [(each["line"], each["direction"]) for each in events if each["event_type"] == "crossing"] == [
        ("=gate", "right")
    ]
    with av.open("out.mp4") as video:
        frames = [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]
    assert is_yellow(frames[0][50:58, 32]).all() and not is_yellow(frames[0][50:58, 10]).any()


def is_yellow(pixels):
    return (pixels[..., 1:].min(axis=-1) > 200) & (pixels[..., 0] < 150)


def test_the_counts_that_are_drawn_rise():
    overlay, yard = Overlay(make_lines(GATE, None), []), Yard()
    yard.life.revise(zones=[], lines=make_lines(GATE, None))
    drawn = []
    for start, end in ((200, 250), (250, 300), (300, 400)):
        yard.walk(start, end)
        drawn.append(overlay.draw(WITH_CAR.copy(), replace(yard.result, events=yard.life.take_events())))
    changed_xs = (drawn[1] != drawn[2]).any(axis=(0, 2)).nonzero()[0]
    assert (drawn[0] == drawn[1]).all() and changed_xs.min() > 320


def test_plan_draws_a_line_where_its_fractions_say():
    road = record("road.mp4", wait(1))
    assert tiledet("plan", road, "--line", "a=0.25,0,0.25,1", "-o", "plan.png").returncode == 0
    row = cv2.imread("plan.png")[150]
    assert is_yellow(row).nonzero()[0].mean() / len(row) == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--line road=0,360,1280,360", "Divide pixels"),
        ("--line road=0.5,0.5,0.5,0.5", "no length"),
        ("--line 0,0.5,1,0.5", "as in road=0,0.6,1,0.6"),
        ("--line a=0,0,1", "each point's x and y"),
        ("--line a=0,0,1,1 --line a=0,1,1,0", "two are named 'a'"),
    ],
)
def test_a_wrong_line_is_refused_before_any_work(arguments, words):
    run = tiledet("absent.mp4", "-m", "absent.tflite", "--counts", "c.csv", *arguments.split())
    assert run.returncode == 2 and words in run.stderr and not read_tree(".")


@pytest.mark.parametrize(
    ("sources", "settings", "outputs", "words"),
    [
        ("a.mp4", {"lines": GATE, "zones": {"gate": EAST["east"]}}, {}, "both named"),
        ("a.mp4", {"lines": {"time": GATE["gate"]}}, {"visits": "v.csv"}, "own column"),
        ("a.mp4", {"lines": {"a": {"points": GATE["gate"], "classes": "cow"}}}, {}, "no class 'cow'"),
        ("a.mp4", {}, {"interval": 5}, "add --counts"),
        ("a.mp4", {}, {"counts": "c.csv", "interval": 0}, "or more"),
        ("a.mp4", {}, {"counts": "c.csv", "interval": float("nan")}, "or more"),
        ("a.mp4", {}, {"visits": "v.csv", "start_time": "06:00"}, "a date and a time"),
        ("a.mp4", {}, {"visits": "v.csv", "start_time": "2031-02-30T06:00"}, "a date and a time"),
        ("a.mp4", {}, {"start_time": "2031-05-17T06:00"}, "add --visits"),
        (["a.mp4", "b.mp4"], {}, {"visits": "v.csv", "start_time": "2031-05-17T06:00"}, "one recording"),
        ("a.mp4", {}, {"visits": "a.mp4"}, "overwrite an input"),
        ("a.mp4", {"rotate": 90}, {"megadetector": "md.json"}, "not both"),
        ("a.png", {"lines": GATE}, {}, "still picture"),
        ("a.png", {}, {"visits": "v.csv"}, "still picture"),
        ("rtsp://user:secret@127.0.0.1:9/a", {}, {"clips": "clips"}, "needs files(?!.*secret)"),
        (".", {}, {"sort": "."}, "name a new folder"),
    ],
)
def test_what_cannot_work_is_refused(sources, settings, outputs, words):
    Path("a.mp4").write_text("never opened")
    cv2.imwrite("a.png", show())
    with pytest.raises(SettingError, match=words):
        search(sources, settings, **outputs)
    assert set(read_tree(".")) == {"a.mp4", "a.png"}


def record_night():
    for number, name in enumerate(("1/cam_20310517_060000.mp4", "1/cam_20310517_060010.mp4", "2/a.avi")):
        record(f"night/{name}", wait(1 + number), travel())
    Path("night/1/broken.mp4").write_text("no video")
    cv2.imwrite("night/1/still.png", show(20))


def search_in(folder, monkeypatch, settings, **outputs):
    Path(folder).mkdir(exist_ok=True)
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        return search("../night", SHAPES | {"recursive": True} | settings, **EVERYTHING, **outputs)


def test_a_run_that_is_resumed_on_a_copy_of_the_card_equals_a_whole_one(monkeypatch):
    def interrupt(result):
        if "060010" in result.source and result.events:
            raise KeyboardInterrupt

    record_night()
    whole = search_in("whole", monkeypatch, {})
    with pytest.raises(KeyboardInterrupt):
        search_in("resumed", monkeypatch, {"on_result": interrupt})
    os.utime("night/1/cam_20310517_060000.mp4", (1e9, 1e9))
    with pytest.raises(SettingError, match="lines was"):
        search_in("resumed", monkeypatch, {"resume": True, "lines": {"gate": [(0, 0), (1, 1)]}})
    resumed = search_in("resumed", monkeypatch, {"resume": True})
    assert {name: each for name, each in read_tree("resumed").items() if ".bak" not in name} == read_tree(
        "whole"
    )
    for field in ("visits", "totals", "clips_s", "sorted"):
        assert getattr(resumed, field) == getattr(whole, field)
    assert whole.visits == {"parcel": 3} and len(whole.errors) == 1


@pytest.mark.parametrize("devices", [{"cpu"}, set()], ids=["processes", "threads, as on a Coral"])
def test_videos_that_are_searched_side_by_side_give_the_same_files(monkeypatch, devices):
    children, start_child = [], processes.start_child
    monkeypatch.setattr(
        processes, "start_child", lambda *a, **k: children.append(start_child(*a, **k)) or children[-1]
    )
    monkeypatch.setattr(streams, "_PROCESSOR_DEVICES", devices)
    record_night()
    search_in("one", monkeypatch, {}, annotated="out/", csv="a.csv")
    summary = search_in("two", monkeypatch, {"threads": 2}, annotated="out/", csv="a.csv")
    assert read_tree("two") == read_tree("one") and "broken.mp4" in str(*summary.errors)
    assert (len(children) >= 2) == bool(devices) and all(child.wait(30) for child in children)


def test_a_searching_process_that_dies_costs_only_its_video(monkeypatch):
    children, start_child = [], processes.start_child

    def start_and_kill_the_first(*arguments, **options):
        children.append(child := start_child(*arguments, **options))
        children[0].kill()
        return child

    monkeypatch.setattr(processes, "start_child", start_and_kill_the_first)
    road = record("night/0.mp4", wait(1), travel())
    for number in (1, 2):
        shutil.copy(road, f"night/{number}.mp4")
    summary = search("night", {"threads": 2}, sort="sorted")
    assert "has died" in str(*summary.errors) and summary.sorted == {"parcel": 2}


def test_progress_rises_through_all_the_videos_and_tells_the_time_left(monkeypatch, capsys):

    monkeypatch.setattr(report, "_LOG_EVERY_S", 0)
    shutil.copy(record("night/a.mp4", wait(1)), "night/b.mp4")
    manner = {"recursive": False, "videos": True, "resume": False, "dask": None}
    Run(["night"], Outputs(), SETTINGS, report.Report(False), **manner).search()
    lines = [line for line in capsys.readouterr().err.splitlines() if line.endswith(" left")]
    assert [int(line.partition("%")[0]) for line in lines] == list(range(5, 100, 5))


def test_a_skimmed_recording_has_its_visit_and_all_its_intervals():
    road = record("road.mp4", wait(5), travel(), wait(13), options={"g": "30", "sc_threshold": "0"})
    search(road, {"lines": GATE, "idle_decode": "keyframes"}, counts="c.csv", interval=1, clips="clips")
    assert len(counts := list_counts(direction="right")) == 20 and counts.index(1) == 6 and sum(counts) == 1
