import errno
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.conftest import ROOT, json_lines, wait_until
from tests.daemon.conftest import make_event
from tiledet.daemon.config.tables import RecordConfig
from tiledet.daemon.outputs import recorder as recorder_module
from tiledet.daemon.outputs.archive import RESERVE_BYTES, Archive
from tiledet.daemon.outputs.history import History, Query
from tiledet.daemon.outputs.recorder import Recorder
from tiledet.life.visits import Scene, Stay, Visit

DAY_S = 86400


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(recorder_module, "RETRY_S", 0.05)
    monkeypatch.setattr(recorder_module, "SCENES_EVERY_S", 0.05)


@contextmanager
def recording(folder, history=None, **limits):
    recorder = Recorder(RecordConfig(directory=folder, **limits), history or History())
    recorder.recall()
    recorder.start()
    try:
        yield recorder
    finally:
        recorder.close(60)


def lines_in(folder):
    return [line for path in sorted(folder.glob("*/*.jsonl")) for line in json_lines(path.read_text())]


def test_the_format_of_a_recorded_event(tmp_path):
    event = make_event(object_id="20300317T174640Z-yard-0123abcd", label='a "b"\n')
    with recording(tmp_path) as recorder:
        recorder.add_event(event)
    snapshot = "2030-03-17/tiledet-20300317T174640Z-yard-0123abcd.jpg"
    assert lines_in(tmp_path) == [
        {
            "version": 1,
            "event_type": "arrival",
            "object_id": "20300317T174640Z-yard-0123abcd",
            "camera": "yard",
            "zone": None,
            "label": 'a "b"\n',
            "score": 0.8,
            "box": [1, 2, 30, 40],
            "width": 640,
            "height": 480,
            "timestamp": 1_900_000_000,
            "duration_s": 0,
            "snapshot": snapshot,
        }
    ]
    assert (tmp_path / snapshot).read_bytes() == event.snapshot


def test_no_line_names_a_snapshot_that_retention_has_taken(tmp_path):
    event = make_event()
    with recording(tmp_path) as recorder:
        path = recorder.archive.locate_snapshot(event.object_id)
        for _ in range(2):
            recorder.add_event(event)
            wait_until(path.exists)
            path.unlink()
        recorder.add_event(make_event(object_id=event.object_id, snapshot=None))
    assert lines_in(tmp_path)[-1]["snapshot"] is None


def test_a_better_snapshot_replaces_the_first(tmp_path):
    arrival = make_event()
    with recording(tmp_path) as recorder:
        recorder.add_event(arrival)
        recorder.add_event(
            make_event(object_id=arrival.object_id, event_type="departure", snapshot=b"better")
        )
    assert [path.read_bytes() for path in tmp_path.glob("*/*.jpg")] == [b"better"]


def test_a_torn_line_spoils_neither_earlier_nor_later_ones(tmp_path):
    first, second = make_event(), make_event()
    with recording(tmp_path) as recorder:
        recorder.add_event(first)
    (log,) = tmp_path.glob("*/*.jsonl")
    log.write_bytes(torn := log.read_bytes() + b'{"version": 1, "eve\0\0\xff')
    os.utime(log, (0, time.time() - 60))  # or both logs might be written in one tick of the disk's clock
    with recording(tmp_path) as recorder:
        recorder.add_event(second)
    assert log.read_bytes() == torn
    assert [event.to_dict() for event in recorder.archive.read_events()] == [
        first.to_dict(),
        second.to_dict(),
    ]


def test_a_kill_in_mid_flow_leaves_whole_lines_and_whole_pictures(tmp_path):
    program = """if True:
        import sys, time
        from tests.daemon.conftest import make_event
        from tiledet.daemon.outputs.recorder import History, RecordConfig, Recorder
        recorder = Recorder(RecordConfig(directory=sys.argv[1]), History())
        recorder.start()
        for _ in range(5000):
            recorder.add_event(make_event(snapshot_bytes=50_000))
            time.sleep(0.001)"""
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], cwd=ROOT) as writer:
        wait_until(lambda: len(list(tmp_path.glob("*/*.jpg"))) > 30)
        writer.kill()
    assert len(lines_in(tmp_path)) >= 20
    assert all((tmp_path / line["snapshot"]).exists() for line in lines_in(tmp_path))
    assert {path.stat().st_size for path in tmp_path.glob("*/*.jpg")} == {50_000}


def test_a_write_that_fails_half_way_is_taken_back(tmp_path):
    archive = Archive(tmp_path, DAY_S, 1e6)
    archive.append([{"n": 1}])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as caught:
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            archive.append([{"n": "x" * 200}])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    archive.append([{"n": 2}])
    assert sorted(line["n"] for line in lines_in(tmp_path)) == [1, 2]


def test_a_full_disk_stops_recording_says_so_once_and_loses_no_event(tmp_path, monkeypatch, caplog):
    disk, asked = shutil.disk_usage(tmp_path), []
    with recording(tmp_path) as recorder:
        monkeypatch.setattr(shutil, "disk_usage", lambda path: disk._replace(free=1000))
        wait_until(lambda: recorder.problem)
        assert "the disk is full" in recorder.problem
        for _ in range(30):
            recorder.add_event(make_event())
        barely = disk._replace(total=10**10, free=RESERVE_BYTES + 1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: asked.append(path) or barely)
        wait_until(lambda: len(asked) > 1)
        assert recorder.problem and not lines_in(tmp_path)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
        wait_until(lambda: recorder.problem is None)
    assert len(lines_in(tmp_path)) == len(list(tmp_path.glob("*/*.jpg"))) == 30
    assert caplog.text.count("the disk is full") == 1


def test_recording_has_not_resumed_while_todays_folder_cannot_be_written(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)  # so that midnight never comes
    (today := tmp_path / time.strftime("%F", time.gmtime(now))).touch()  # which stops even root
    disk, turns = shutil.disk_usage(tmp_path), []
    monkeypatch.setattr(shutil, "disk_usage", lambda path: turns.append(path) or disk)
    with recording(tmp_path) as recorder:
        recorder.add_event(make_event(time.time()))
        wait_until(lambda: "has stopped" in (recorder.problem or ""))
        turns.clear()
        wait_until(lambda: len(turns) > 4)
        assert "has stopped" in recorder.problem and "has resumed" not in caplog.text
        today.unlink()
        wait_until(lambda: "has resumed" in caplog.text)
    assert len(lines_in(tmp_path)) == 1


def test_an_arrival_in_a_zone_keeps_its_own_picture(tmp_path):
    arrival = make_event()
    with recording(tmp_path) as recorder:
        for fields in (
            {"zone": "gate", "snapshot": b"at the gate"},
            {"event_type": "departure", "snapshot": b"best"},
        ):
            recorder.add_event(make_event(object_id=arrival.object_id, **fields))
    assert [(tmp_path / line["snapshot"]).read_bytes() for line in lines_in(tmp_path)] == [
        b"at the gate",
        b"best",
    ]


def test_starts_with_the_clock_far_ahead_delete_nothing_at_once_but_in_time(tmp_path, monkeypatch, caplog):
    with recording(tmp_path) as recorder:
        recorder.add_event(first := make_event(time.time()))
    path, ahead = recorder.archive.locate_snapshot(first.object_id), time.time() + 40 * DAY_S
    monkeypatch.setattr(time, "time", lambda: ahead)
    for _ in range(2):
        with recording(tmp_path) as recorder:
            recorder.add_event(event := make_event(ahead))
        os.utime(recorder.archive.locate_snapshot(event.object_id), (ahead, ahead))
        assert path.exists()
    assert "The clock is 40 days ahead" in caplog.text
    later = time.monotonic() + 2 * DAY_S
    monkeypatch.setattr(time, "monotonic", lambda: later)
    recorder.archive.prune()
    assert not path.exists()


def test_the_history_forgets_what_retention_deletes(tmp_path):
    history, events = History(), [make_event(time.time() + n, 0, label="x" * 3000) for n in range(400)]
    with recording(tmp_path, history, max_size_mb=1) as recorder:
        for event in events:
            history.add(event)
            recorder.add_event(event)
            wait_until(lambda: len(recorder._events) < 100)
    kept = {event.object_id for event in history.find_events(Query())[0]}
    assert kept == {line["object_id"] for line in lines_in(tmp_path)}
    assert events[0].object_id not in kept


def test_the_queue_is_bounded_while_the_disk_hangs(tmp_path):
    recorder, event = Recorder(RecordConfig(directory=tmp_path), History()), make_event()
    for _ in range(recorder_module.MAX_WAITING + 7):
        recorder.add_event(event)
    assert recorder.lost_events == 7


def test_the_size_limit_keeps_the_newest(tmp_path):
    events = [make_event(time.time() + second, snapshot_bytes=100_000) for second in range(25)]
    with recording(tmp_path, max_size_mb=1) as recorder:
        for event in events:
            recorder.add_event(event)
    assert 500_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 1_000_000
    kept = [recorder.archive.locate_snapshot(event.object_id).exists() for event in events]
    assert kept == sorted(kept)
    assert kept[-1]


def test_retention_deletes_only_its_own_old_files(tmp_path):
    folder, elsewhere = tmp_path / "recorded", tmp_path / "elsewhere"
    own = "tiledet-20200101T000000Z-yard-0123abcd.jpg"
    ours = [folder / "2020-01-01" / own, folder / "2020-01-02" / own.replace("jpg", "jsonl")]
    theirs = [folder / own, folder / "keep" / own, elsewhere / own]
    theirs += [folder / "2020-01-01" / name for name in ("holiday.jpg", "events.jsonl", f"copy of {own}")]
    for path in ours + theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 2_000_000)
        os.utime(path, (0, time.time() - 3 * DAY_S))
    (folder / "2020-01-03").symlink_to(elsewhere)
    theirs.append(folder / "2020-01-01" / own.replace("yard", "link"))
    theirs[-1].symlink_to(elsewhere / own)

    Archive(folder, 4 * DAY_S, 5e6).prune()
    assert all(path.exists() for path in ours + theirs)
    (fresh := folder / "2020-01-01" / own.replace("yard", "fresh")).touch()  # so the clock is believed
    Archive(folder, 2 * DAY_S, 5e6).prune()
    assert fresh.exists()
    assert [path.exists() for path in ours] == [False, False]
    assert not ours[1].parent.exists()
    Archive(folder, 1, 1).prune()
    assert all(path.exists() for path in theirs)


@pytest.mark.parametrize("suffix", [".jpg", ".mp4"])
def test_what_cannot_be_deleted_is_a_problem_that_is_logged_once(tmp_path, monkeypatch, caplog, suffix):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    recorder = Recorder(RecordConfig(directory=tmp_path, max_size_mb=1), History())
    path = recorder.archive.locate_snapshot(make_event().object_id).with_suffix(suffix)
    path.parent.mkdir()
    path.write_bytes(bytes(2_000_000))
    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "unlink", refuse)
        recorder.archive.prune()
        recorder.archive.prune()
    assert caplog.text.count("Cannot delete") == recorder.problem.count("Cannot delete") == 1
    recorder.archive.prune()
    assert recorder.problem is None


def test_what_is_present_is_kept_with_a_version_and_a_damaged_file_is_only_a_warning(tmp_path, caplog):
    box = (1, 2, 3, 4)
    visit = Visit("car", 0.5, box, box, 1, 2, make_event().object_id, likeness=bytes(range(256)))
    visit.stays["gate"] = Stay(1, announced=True)
    with recording(tmp_path) as recorder:
        recorder.set_scene("yard", Scene((640, 480), [visit]))
    assert vars(recorder.recall()["yard"].visits[0]) == vars(visit)
    path = tmp_path / "tiledet-present.json"
    assert json.loads(path.read_text())["version"] == 1
    path.write_text(path.read_text()[:50])
    assert recorder.recall() == {}
    assert "may arrive again" in caplog.text


def test_version_1_of_what_is_present_still_loads(tmp_path):
    (tmp_path / "tiledet-present.json").write_text("""{"version": 1, "cameras": {"yard": {
        "size_wh": [640, 480], "visits": [{
            "label": "car", "score": 0.5, "box": [1, 2, 3, 4], "place": [1, 2, 3, 5], "since": 10,
            "last_seen": 20, "object_id": "20300317T174640Z-yard-0123abcd", "sightings": 3, "seen_s": 10,
            "parked_s": 9, "unseen_s": 0, "gone_s": 0, "likeness": "_wA=", "merit": 7, "snapshot": null,
            "stays": {"gate": {"since": 11, "inside_s": 1, "outside_s": 0, "announced": true}}}]}}}""")
    (visit,) = Recorder(RecordConfig(directory=tmp_path), History()).recall()["yard"].visits
    assert (visit.label, visit.parked_s, visit.likeness) == ("car", 9, b"\xff\0")
    assert visit.stays == {"gate": Stay(11, 1, 0, True)}
