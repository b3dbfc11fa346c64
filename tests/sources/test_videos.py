import itertools
import signal
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest

from tests.sources.test_images import BGR, assert_like, nothing_reaches_the_terminal  # noqa: F401
from tests.support.servers import ffmpeg, make_clip, need
from tiledet import SettingError, SourceError, TiledetError
from tiledet.sources import ffmpeg as ffmpeg_module
from tiledet.sources.opening import open_source
from tiledet.sources.pictures.images import TooLargeError, write_image
from tiledet.writing.video_writer import VideoWriter

pytestmark = pytest.mark.filterwarnings("error")


def frames_of(path, **options):
    return open_source(path, **options).frames(threading.Event())


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """40 frames at 10 a second."""
    return make_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", seconds=4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("B-frames 12:30 é.MP4", ["-preset", "veryfast", "-bf", "2"]),
        ("a.mkv", ["-c", "copy"]),
        ("starts late.ts", ["-c", "copy"]),
        ("Latin-1 title.avi", ["-c:v", "mjpeg", "-metadata", "title=caf\udce9"]),
        ("longer sound.mkv", ["-f", "lavfi", "-i", "sine=d=6", "-c:v", "copy", "-c:a", "mp2"]),
        ("longer sound.mov", ["-f", "lavfi", "-i", "sine=d=6", "-c:v", "copy"]),
        ("late.mkv", ["-c", "copy", "-output_ts_offset", "100"]),
    ],
)
def test_a_file_gives_every_frame_with_its_time(clip, tmp_path, monkeypatch, name, options):
    ffmpeg("-i", clip, *options, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    source = open_source(name)
    frames = list(source.frames(threading.Event()))
    assert (source.kind, source.fps) == ("video", 10)
    assert [(frame.source, frame.index) for frame in frames] == [(name, index) for index in range(40)]
    assert [frame.timestamp for frame in frames] == pytest.approx(np.arange(40) / 10, abs=0.002)


def test_a_clip_trimmed_without_encoding_is_not_taken_for_damaged(clip, tmp_path):
    ffmpeg("-ss", "1.2", "-i", clip, "-c", "copy", tmp_path / "trimmed.mp4")
    assert len(list(frames_of(tmp_path / "trimmed.mp4"))) == 28


def test_time_goes_forward_through_joined_files_and_bare_streams(clip, tmp_path):
    for name in ("a.ts", "a.h264"):
        ffmpeg("-i", clip, "-c", "copy", "-mpegts_flags", "initial_discontinuity", tmp_path / name)
    (tmp_path / "joined.ts").write_bytes((tmp_path / "a.ts").read_bytes() * 2)
    for name, count in [("joined.ts", 80), ("a.h264", 40)]:
        times = [frame.timestamp for frame in frames_of(tmp_path / name)]
        assert times == pytest.approx(np.arange(count) / 10, abs=0.002)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phone_video_comes_out_upright(tmp_path, turns):
    with av.open(tmp_path / "phone.mov", "w") as container:
        stream = container.add_stream("libx264", 10)
        stored = np.ascontiguousarray(np.rot90(BGR, -turns))
        stream.codec_context.height, stream.codec_context.width = stored.shape[:2]
        container.mux(stream.encode(av.VideoFrame.from_ndarray(stored, format="bgr24")) + stream.encode())
    # The track header's display matrix, as a phone writes it.
    cos, sin = [(0, 1), (-1, 0), (0, -1)][turns - 1]
    matrix = np.array([cos, -sin, 0, sin, cos, 0], ">i4") * 65536
    content = bytearray((tmp_path / "phone.mov").read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 24] = matrix.astype(">i4").tobytes()
    (tmp_path / "phone.mov").write_bytes(content)

    ffmpeg("-i", tmp_path / "phone.mov", "-frames:v", "1", tmp_path / "as played.png")
    assert_like(next(frames_of(tmp_path / "as played.png")).image, BGR, 6)
    assert_like(next(frames_of(tmp_path / "phone.mov")).image, BGR, 6)


@pytest.mark.parametrize(
    "options",
    [
        ["-vf", "scale=out_color_matrix=bt709", "-colorspace", "bt709", "-pix_fmt", "yuv420p"],
        ["-pix_fmt", "yuvj420p"],
        ["-pix_fmt", "yuv420p10le"],
    ],
    ids=["bt709", "full range", "10 bits"],
)
def test_colours_follow_the_files_tags(tmp_path, options):
    write_image(tmp_path / "a.png", BGR)
    ffmpeg("-i", tmp_path / "a.png", *options, tmp_path / "a.mp4")
    assert_like(next(frames_of(tmp_path / "a.mp4")).image, BGR, 4)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_video_that_is_cut_short_gives_its_good_frames_and_says_so(clip, tmp_path, name):
    ffmpeg("-i", clip, "-c", "copy", *["-movflags", "faststart"] * name.endswith("mp4"), tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    frames = []
    with pytest.raises(SourceError, match=rf"{name} is .*cut short") as caught:
        frames.extend(frames_of(tmp_path / name))
    assert 15 <= len(frames) < 25
    assert f" {len(frames)} " in str(caught.value)
    assert all(np.array_equal(a.image, b.image) for a, b in zip(frames, frames_of(clip), strict=False))


def test_damage_in_the_middle_does_not_lose_the_rest(clip, tmp_path):
    content = bytearray(clip.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 10_000] = bytes(10_000)
    (tmp_path / "a.mp4").write_bytes(content)
    frames = []
    with pytest.raises(SourceError, match="damaged"):
        frames.extend(frames_of(tmp_path / "a.mp4"))
    assert frames[-1].timestamp == pytest.approx(3.9)


def test_files_that_are_not_videos(clip, tmp_path):
    (tmp_path / "unfinished.mp4").write_bytes(clip.read_bytes()[:50_000])
    (tmp_path / "notes.txt").write_text("Some words.\n" * 500)
    (tmp_path / "labels.json").write_text("{}")
    for path in tmp_path.iterdir():
        with pytest.raises(SourceError, match=f"{path.name}: it is not a picture or video"):
            open_source(path)


def test_a_file_without_a_video_track_says_so(clip, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.2", tmp_path / "sound.mp4")
    (tmp_path / "odd.mp4").write_bytes(clip.read_bytes().replace(b"avc1", b"odd1"))
    for name, words in [("sound.mp4", "sound but no video track"), ("odd.mp4", "no decoder for its video")]:
        with pytest.raises(SourceError, match=words):
            open_source(tmp_path / name)


def test_frames_over_the_limit_are_refused(clip, monkeypatch):
    monkeypatch.setattr(ffmpeg_module, "MAX_PIXELS", 10_000)
    with pytest.raises(TooLargeError, match="320 x 240"):
        open_source(clip)


def test_max_fps_skips_frames_and_keeps_their_numbers(clip):
    source = open_source(clip, max_fps=2)
    indexes = [frame.index for frame in source.frames(threading.Event())]
    assert (source.fps, source.length) == (2, 8)
    assert indexes == list(range(0, 40, 5))


def test_a_looped_file_is_a_camera_that_never_runs_ahead(tmp_path):
    source = open_source(make_clip(tmp_path / "a.mp4", seconds=0.3), loop=True)
    start_s, stop = time.time(), threading.Event()
    playing = source.frames(stop)
    frames = list(itertools.islice(playing, 7))
    assert (source.kind, source.length) == ("live", None)
    assert [frame.index for frame in frames] == list(range(7))
    assert np.array_equal(frames[0].image, frames[6].image)
    assert all(frame.timestamp > start_s + frame.index / 10 - 0.01 for frame in frames)
    stop.set()
    assert list(playing) == []


def test_a_looped_file_counts_the_frames_that_it_had_no_time_for(clip):
    source = open_source(clip, loop=True)
    playing = source.frames(threading.Event())
    next(playing)
    time.sleep(1)
    assert next(playing).index == 1 and source.dropped_frames >= 3


def test_a_panorama_too_wide_for_the_encoder_is_shrunk(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", 10) as writer:
        writer.write(np.zeros((16, 17_000, 3), np.uint8))
    assert next(frames_of(tmp_path / "a.mp4")).size_wh == (16_384, 16)


def probe(path):
    need("ffprobe")
    fields = "stream=codec_name,width,height,pix_fmt,r_frame_rate,nb_read_frames"
    command = ["ffprobe", "-v", "error", "-count_frames", "-show_entries", fields, "-of", "csv=p=0", path]
    return subprocess.check_output(command, text=True).strip().split(",")


@pytest.mark.parametrize("name", ["out 1:2.mp4", "out.MKV", "out.mov", "out.avi"])
def test_written_video_is_h264_whatever_the_sizes(tmp_path, name):
    with VideoWriter(tmp_path / name, 30000 / 1001) as writer:
        for image in (BGR[:95, :127], BGR, BGR[::2, ::2]):
            writer.write(image)
    assert probe(tmp_path / name) == ["h264", "128", "96", "yuv420p", "30000/1001", "3"]
    for frame in frames_of(tmp_path / name):
        assert_like(frame.image, BGR, 6)


@pytest.mark.parametrize(("ending", "least_frames"), [(signal.SIGINT, 25), (signal.SIGKILL, 20)])
def test_written_video_plays_after_the_process_is_ended(tmp_path, ending, least_frames):
    script = f"""
import os, sys, numpy
from tiledet.writing.video_writer import VideoWriter
with VideoWriter(sys.argv[1], 5) as writer:
    for shade in range(25):
        writer.write(numpy.full((64, 64, 3), shade, "uint8"))
    os.kill(os.getpid(), {int(ending)})
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.mp4"], capture_output=True, timeout=60)
    assert int(probe(tmp_path / "a.mp4")[-1]) >= least_frames


@pytest.mark.parametrize(("name", "gap_s"), [("a.mp4", 21_600), ("a.avi", 5000), ("a.mkv", 50_000)])
def test_a_gap_is_written_as_long_as_the_format_allows(tmp_path, caplog, name, gap_s):
    with VideoWriter(tmp_path / name, 10) as writer:
        for time_s in (0, 0.1, 50_000.1, 50_000.2):
            writer.write(BGR, time_s)
    times_s = [frame.timestamp for frame in frames_of(tmp_path / name)]
    assert times_s == pytest.approx([0, 0.1, gap_s + 0.1, gap_s + 0.2], abs=0.002)
    assert ("An .mkv holds any" in caplog.text) == (gap_s < 50_000)


def test_writing_to_a_bad_place(tmp_path):
    with pytest.raises(SettingError, match=r"End its name with \.mp4"):
        VideoWriter(tmp_path / "a.webm", 10)
    (tmp_path / "full.mp4").symlink_to("/dev/full")
    for name, words in [("absent/a.mp4", "No such file"), ("full.mp4", "No space")]:
        with pytest.raises(TiledetError, match=words), VideoWriter(tmp_path / name, 10) as writer:
            writer.write(BGR)
    with pytest.raises(TiledetError, match="No space"), VideoWriter(tmp_path / "full.mp4", 1) as writer:
        for _ in range(5):  # this time the disk is full in mid-stream
            writer.write(np.random.default_rng(0).integers(0, 255, (400, 400, 3), np.uint8))
