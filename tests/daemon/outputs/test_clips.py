import io
import time

import av
import pytest

from tests.conftest import wait_until
from tests.daemon.conftest import make_event
from tests.daemon.door import DOOR, FPS, InProcess, configure, draw, film, wait_for_story
from tests.support.daemon import Daemon
from tests.support.servers import RtspCamera
from tiledet.daemon.outputs import clips as clips_module
from tiledet.daemon.outputs.archive import Archive
from tiledet.daemon.outputs.clips import LEAD_S, MAX_CLIP_S, Clips
from tiledet.sources.packets import Encoding, Packet

RECORD = 'record = { directory = "recorded", clips = true }'
VISIT = [(1.5, draw()), (1, draw("across")), (3, draw())]


@pytest.fixture(scope="module")
def visit_clip(tmp_path_factory):
    return film(tmp_path_factory.mktemp("visit") / "visit.mp4", *VISIT)


def fetch_clip(daemon, object_id):
    path = f"/api/objects/{object_id}/clip.mp4"
    return wait_until(lambda: (answer := daemon.ask(path)).status == 200 and answer)


def watch(clip):
    """Its codec, and for each frame its time and whether the parcel is there."""
    with av.open(io.BytesIO(clip)) as video:
        frames = [(f.time, f.to_ndarray(format="bgr24")[40, 24, 2] > 150) for f in video.decode(video=0)]
        return video.streams.video[0].codec_context.name, frames


def list_packets(file):
    with av.open(file) as video:
        return [bytes(packet) for packet in video.demux(video=0) if packet.size]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_visit_gets_a_clip_that_starts_before_it_and_that_a_browser_plays(tmp_path, codec):
    source = film(tmp_path / "visit.mp4", *VISIT, codec=codec)
    with InProcess(tmp_path, configure(source, RECORD)) as daemon:
        object_id = wait_for_story(daemon, "arrival")[0]["object_id"]
        clip = fetch_clip(daemon, object_id)
        part = daemon.ask(f"/api/objects/{object_id}/clip.mp4", headers={"Range": "bytes=4-7"})
        assert (clip.headers["Content-Type"], part.status, part.body) == ("video/mp4", 206, b"ftyp")
        assert daemon.ask(f"/api/objects/{object_id}").json["clip"]
        assert daemon.ask(f"/api/objects/{object_id}/snapshot.jpg").body.startswith(b"\xff\xd8")
    name, frames = watch(clip.body)
    shown = [time_s for time_s, has_parcel in frames if has_parcel]
    assert (name, shown[0], len(shown) >= FPS) == ("h264", pytest.approx(1.5, abs=0.2), True)
    is_copied = set(list_packets(io.BytesIO(clip.body))) <= set(list_packets(source))
    assert is_copied == (codec == "libx264")


def test_an_ip_cameras_clip_is_saved_when_it_is_switched_off_or_the_daemon_stops(tmp_path, parcel_clip):
    with RtspCamera(parcel_clip, tmp_path) as camera:
        config = configure(camera.url, RECORD) + f'[cameras.other]\nsource = "{camera.url}"'
        with InProcess(tmp_path, config) as daemon:
            ids = {e["camera"]: e["object_id"] for e in wait_for_story(daemon, "arrival", "arrival")}
            assert (
                "when its visit is over" in daemon.ask(f"/api/objects/{ids['door']}/clip.mp4").json["error"]
            )
            daemon.send("PUT", f"{DOOR}/detect", {"enabled": False})
            fetch_clip(daemon, ids["door"])
    for object_id in ids.values():
        _, frames = watch(daemon.hub.recorder.archive.locate_clip(object_id).read_bytes())
        assert frames and all(has_parcel for _, has_parcel in frames)


def test_the_clips_that_a_stop_saves_do_not_leave_the_recording_over_its_limit(
    tmp_path, parcel_clip, monkeypatch
):
    def write_slowly(_, file):
        time.sleep(0.2)  # so that the recorder has closed
        file.write(bytes(1_100_000))

    monkeypatch.setattr("tiledet.writing.clips.write_clip", write_slowly)
    with InProcess(tmp_path, configure(parcel_clip, RECORD.replace("}", ", max_size_mb = 1 }"))) as daemon:
        wait_for_story(daemon, "arrival")
    assert sum(path.stat().st_size for path in tmp_path.glob("recorded/*/*")) <= 1e6


def test_a_kill_during_a_clip_loses_no_saved_one_and_leaves_no_broken_one(tmp_path, visit_clip):
    with Daemon(tmp_path, configure(visit_clip, RECORD)) as daemon:
        saved, _, cut_short = (
            e["object_id"] for e in wait_for_story(daemon, "arrival", "departure", "arrival")
        )
        clip = fetch_clip(daemon, saved).body
        daemon.kill()
    (path,) = tmp_path.glob(f"recorded/*/*{saved}.mp4")
    (torn := path.with_name(f"tiledet-{cut_short}.mp4.part")).write_bytes(clip[:100])
    with InProcess(tmp_path, configure(visit_clip, RECORD)) as daemon:
        assert fetch_clip(daemon, saved).body == clip
        wait_until(lambda: not torn.exists())


class Cinema:
    """`Clips` for a camera that sends a key frame and nine others each second, as fast as a test likes."""

    def __init__(self, folder, monkeypatch, max_bytes=1e9):
        self.archive, self.written = Archive(folder, 86400, max_bytes), []
        self.clips = Clips(self.archive, lambda: None)
        self.clips.add_camera("yard", 0)
        self.clock_s, self.encoding = 0.0, Encoding("h264")
        monkeypatch.setattr(clips_module, "time", self)
        monkeypatch.setattr("tiledet.writing.clips.write_clip", self._write)

    def monotonic(self):
        return self.clock_s

    def play(self, seconds, size=100, key_every=10):
        for index in range(round(10 * seconds)):
            self.clock_s += 0.1
            packet = Packet(bytes(size), index % key_every == 0, self.clock_s, self.clock_s, self.encoding)
            self.clips.add_packet("yard", packet)

    def visit(self, seconds, **options):
        self.clips.add_event(arrival := make_event(time.time()))
        self.play(seconds, **options)
        self.clips.add_event(make_event(object_id=arrival.object_id, event_type="departure"))
        return self.archive.locate_clip(arrival.object_id)

    def finish(self):
        """The first and last time of each clip."""
        self.clips.start()
        self.clips.close(60)
        return [(round(packets[0].clock_s), round(packets[-1].clock_s)) for packets in self.written]

    def _write(self, packets, file):
        self.written.append(packets)
        file.writelines(packet.payload for packet in packets)


def test_a_clip_has_its_lead_and_ends_with_its_visit_or_at_the_limit(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path, monkeypatch)
    cinema.play(100)
    cinema.visit(10)
    cinema.visit(300)
    assert cinema.finish() == [(99 - LEAD_S, 110), (109 - LEAD_S, 110 + MAX_CLIP_S)]
    assert all(packets[0].is_key for packets in cinema.written)


@pytest.mark.parametrize("stay_s", [30, 100], ids=["until a stop", "beyond the limit"])
def test_those_who_came_together_and_stay_share_one_file(tmp_path, monkeypatch, stay_s):
    cinema, ids = Cinema(tmp_path, monkeypatch), []
    for pause_s in (10, *[0.1] * 9, 10):
        cinema.play(pause_s)
        cinema.clips.add_event(arrival := make_event(time.time()))
        ids.append(arrival.object_id)
    cinema.play(stay_s)
    cinema.clips.cut("yard")
    assert len(cinema.finish()) == 2
    first, late = map(cinema.archive.locate_clip, (ids[0], ids[-1]))
    assert [*map(cinema.archive.find_clip, ids)] == [first] * 10 + [late]
    first.unlink()
    assert cinema.archive.find_clip(ids[1]) is None
    Archive(tmp_path, 0, 1e6).prune()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"clock_s": 30.0}, {"encoding": Encoding("hevc")}])
def test_the_lead_never_comes_from_before_a_break(tmp_path, monkeypatch, change):
    cinema = Cinema(tmp_path, monkeypatch)
    cinema.play(20)
    vars(cinema).update(change)
    resumed_s = round(cinema.clock_s)
    cinema.visit(2)
    cinema.visit(2)
    assert cinema.finish()[-1] == (resumed_s, resumed_s + 4)


def test_a_clip_fits_a_small_recording_and_still_shows_its_visit(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path, monkeypatch, max_bytes=1e6)
    cinema.play(20, size=5000)
    path = cinema.visit(20, size=5000)
    assert cinema.finish() == [(18, 23)]
    assert path.stat().st_size <= 250_000


def test_memory_is_bounded_without_key_frames_and_while_the_disk_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(clips_module, "MAX_CLIP_BYTES", 10_000)
    monkeypatch.setattr(clips_module, "MAX_WAITING_BYTES", 20_000)
    cinema = Cinema(tmp_path, monkeypatch)
    cinema.play(1000, key_every=10**6)
    for _ in range(50):
        cinema.visit(20)
    assert "too many are waiting" in cinema.clips.problem
    assert len(cinema.finish()) + cinema.clips.lost_events == 50
    assert sum(len(packets) for packets in cinema.written) <= 200


def test_a_full_disk_loses_only_that_clip_and_says_so(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path, monkeypatch)
    paths = [cinema.visit(10) for _ in range(3)]
    paths[1].parent.mkdir()
    paths[1].with_suffix(".mp4.part").symlink_to("/dev/full")
    cinema.finish()
    assert set(tmp_path.glob("*/*")) == {paths[0], paths[2]}
    assert cinema.clips.problem == "A clip was not saved: the disk is full."


def test_clips_obey_the_limits_of_size_and_age(tmp_path, monkeypatch):
    cinema = Cinema(tmp_path, monkeypatch, max_bytes=1e6)
    paths = [cinema.visit(10, size=1000) for _ in range(10)]
    cinema.finish()
    assert cinema.archive.overfull
    cinema.archive.prune()
    assert 0 < sum(path.stat().st_size for path in paths if path.exists()) <= 1e6
    Archive(tmp_path, 0, 1e6).prune()
    assert not any(path.exists() for path in paths)


def test_a_visits_picture_and_clip_can_be_written_at_the_same_time(tmp_path):
    archive, object_id = Archive(tmp_path, 86400, 1e6), make_event().object_id
    paths = archive.locate_clip(object_id), archive.locate_snapshot(object_id)
    with archive.save(paths[0]) as clip, archive.save(paths[1]) as picture:
        clip.write(b"clip")
        picture.write(b"picture")
    assert [path.read_bytes() for path in paths] == [b"clip", b"picture"]
