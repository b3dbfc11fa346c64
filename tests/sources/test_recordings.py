"""A recording's frames, numbers, times and damage are those that ffprobe finds."""

import json
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.conftest import json_lines, tiledet
from tests.sources.test_playback import copy_with
from tests.sources.test_videos import frames_of
from tests.support.servers import ffmpeg, need
from tiledet import SourceError
from tiledet.sources.decoding.clock import Stamped, tell_times
from tiledet.sources.opening import open_source

PATTERN = ["-f", "lavfi", "-i", "testsrc2=size=160x96:rate=10:d=4"]
H264 = "-c:v libx264 -preset veryfast -x264-params aud=1:keyint=10:scenecut=0:b-adapt=0"
H265 = "-c:v libx265 -preset ultrafast -x265-params log-level=none:aud=1:keyint=10:b-adapt=0"
DELIMITERS = {"h264": b"\0\0\0\1\x09", "hevc": b"\0\0\0\1\x46\x01"}


def record(path, options):
    ffmpeg(*PATTERN, *options.split(), path)
    return path


def probe_times(path):
    need("ffprobe")
    ask = "ffprobe -v quiet -select_streams v:0 -show_entries frame=best_effort_timestamp_time -of json"
    frames = json.loads(subprocess.check_output([*ask.split(), path]))["frames"]
    times_s = np.array([float(frame["best_effort_timestamp_time"]) for frame in frames])
    return times_s - times_s[0]


def read_times(path):
    return [frame.timestamp for frame in frames_of(path)]


def split_frames(path):
    delimiter = DELIMITERS[path.suffix[1:]]
    return [delimiter + rest for rest in path.read_bytes().split(delimiter)[1:]]


@pytest.mark.parametrize(
    ("suffix", "codec", "options", "message", "key_slices"),
    [
        *((each, "h264", H264 + ":bframes=0", b"\x06", [b"\x65"]) for each in ("avi", "mkv", "mp4")),
        (
            "mkv",
            "hevc",
            H265 + ":bframes=0:open-gop=0:repeat-headers=1",
            b"\x4e\x01",
            [b"\x26\x01", b"\x28\x01"],
        ),
    ],
)
def test_a_packet_without_a_picture_is_no_damage(tmp_path, suffix, codec, options, message, key_slices):
    bare, payloads = record(tmp_path / f"a.{codec}", options), []
    for number, frame in enumerate(split_frames(bare)):
        start = max(frame.find(b"\0\0\1" + kind) for kind in key_slices)
        payloads += [(frame[:start], True), (frame[start:], True)] if start > 0 else [(frame, False)]
        payloads += [(b"\0\0\0\1" + message + b"\x05\x10" + b"user data here. \x80", False)] * (
            number % 7 == 2
        )
    with av.open(bare) as reading, av.open(path := tmp_path / f"a.{suffix}", "w") as writing:
        stream = writing.add_stream(codec, 10, width=160, height=96)
        stream.codec_context.extradata = reading.streams.video[0].codec_context.extradata
        stream.codec_context.codec_tag = {"avi": codec.upper()}.get(suffix, "\0\0\0\0")
        for number, (payload, is_key) in enumerate(payloads):
            packet = av.Packet(payload)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 10), is_key
            packet.pts = packet.dts = number
            writing.mux(packet)
    frames = list(frames_of(path))
    assert [frame.index for frame in frames] == list(range(40))
    assert all(np.array_equal(a.image, b.image) for a, b in zip(frames, frames_of(bare), strict=True))


@pytest.mark.parametrize("options", [H264 + ":bframes=2", H265, "-c:v mpeg2video -bf 2"])
@pytest.mark.parametrize("first_starts_s", [0, 600])
def test_transport_streams_joined_end_to_end_give_every_frame(tmp_path, options, first_starts_s):
    second = record(tmp_path / "b.ts", options)
    ffmpeg("-i", second, "-c", "copy", "-output_ts_offset", first_starts_s, tmp_path / "a.ts")
    (tmp_path / "all.ts").write_bytes((tmp_path / "a.ts").read_bytes() + 2 * second.read_bytes())
    assert read_times(tmp_path / "all.ts") == pytest.approx(np.arange(120) / 10, abs=0.002)


def test_joined_streams_that_number_their_tracks_differently(tmp_path):
    first = record(tmp_path / "a.ts", H264).read_bytes()
    for name, options in [
        ("track.ts", "-mpegts_start_pid 400"),
        ("programme.ts", "-mpegts_start_pid 400 -mpegts_pmt_start_pid 4000"),
    ]:
        (tmp_path / name).write_bytes(2 * first + record(tmp_path / name, f"{H264} {options}").read_bytes())
    assert len(read_times(tmp_path / "track.ts")) == 120
    with pytest.raises(SourceError, match="another programme after 80 frames"):
        read_times(tmp_path / "programme.ts")


def test_a_hole_in_a_transport_stream_is_still_damage(tmp_path):
    whole = {frame.timestamp: frame.image for frame in frames_of(record(tmp_path / "a.ts", H265))}
    with av.open(tmp_path / "a.ts") as container:
        hole = [packet.pos for packet in container.demux()][13:15]
    content, frames = (tmp_path / "a.ts").read_bytes(), []
    (tmp_path / "a.ts").write_bytes(content[: hole[0]] + content[hole[1] :])
    with pytest.raises(SourceError, match="damaged"):
        frames.extend(frames_of(tmp_path / "a.ts"))
    assert len(frames) >= 25 and all(np.array_equal(each.image, whole[each.timestamp]) for each in frames)


@pytest.mark.parametrize(
    ("name", "gap_s", "options"),
    [
        ("a.mkv", 7200, H264 + ":bframes=2"),
        ("a.mp4", 7200, H264 + ":bframes=0"),
        ("a.ts", 60, H264 + ":bframes=2"),
        ("a.ts", 50_000, H264 + ":bframes=0"),
        ("a.mpg", 60, "-c:v mpeg2video"),
        ("a.flv", 7200, H264),
    ],
)
def test_a_gap_is_kept_and_is_not_the_rate(tmp_path, name, gap_s, options):
    path = record(tmp_path / name, f"-vf setpts=PTS+gte(N\\,20)*{gap_s}/TB -vsync passthrough {options}")
    assert read_times(path) == pytest.approx(probe_times(path), abs=0.002)
    assert read_times(path)[-1] == pytest.approx(gap_s + 3.9) and open_source(path).fps == pytest.approx(10)


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ("0 1 2 900 4 5 6", "0 1 2 3 4 5 6"),
        ("0 1 2 900 901 5 6 7 8", "0 1 2 3 4 5 6 7 8"),
        ("0 1 2 4.5 4 5 6", "0 1 2 3 4 5 6"),
        ("50 51 0 53 54", "0 1 2 3 4"),
        ("0 1 1 3 4", "0 1 2 3 4"),
        ("0 1 - 1.5 4", "0 1 1.25 1.5 4"),
        ("900 1 2 3 4 5", "0 1 2 3 4 5"),
        ("- - 7 8", "0 1 2 3"),
        ("0 1 900 901 50 903 904", "0 1 900 901 902 903 904"),
        ("0 0 0 0 0 0 6 6 6 6 6 6 12", "0 1 2 3 4 5 6 7 8 9 10 11 12"),  # a clock that counts whole seconds
        ("20 21 22 0 1 5 6", "0 1 2 3 4 8 9"),  # a join
        ("0 0.1 2 2.1 4", "0 0.1 2 2.1 4"),
    ],
)
def test_an_odd_stamp_moves_no_other(stamps, times):
    frames = [
        (Stamped(n, None if each == "-" else float(each)), None) for n, each in enumerate(stamps.split())
    ]
    assert [time_s for _, time_s, _ in tell_times(frames, 1.0)] == pytest.approx(
        list(map(float, times.split()))
    )


@pytest.mark.parametrize("shift_s", [0.25, 5, 7200])
def test_an_odd_stamp_in_a_file(tmp_path, shift_s):
    def shift(index, packet):
        packet.pts += round(shift_s / packet.time_base) * (index == 14)
        return packet

    path = copy_with(record(tmp_path / "a.ts", H264 + ":bframes=0"), tmp_path / "b.ts", lambda stream: shift)
    assert read_times(path) == pytest.approx(np.arange(40) / 10, abs=0.002)


@pytest.mark.parametrize(
    ("name", "options", "place"),
    [
        ("a.hevc", H265 + ":bframes=0:open-gop=0", 12),
        ("a.hevc", H265 + ":bframes=2", 11),
        ("a.hevc", H265 + ":bframes=2:open-gop=0", 1),
        ("a.h264", H264 + ":bframes=2", 14),
        ("a.h264", H264 + ":bframes=2:open-gop=1", 1),
        ("a.h264", H264 + ":bframes=0:intra-refresh=1", 14),
    ],
)
def test_frames_keep_their_numbers_and_times_after_damage(tmp_path, name, options, place):
    path, frames = record(tmp_path / name, options), []
    whole, parts = list(frames_of(path)), split_frames(path)
    middle = len(parts[place]) // 2
    parts[place] = parts[place][:middle] + bytes(40) + parts[place][middle:]
    path.write_bytes(b"".join(parts))
    with pytest.raises(SourceError, match="damaged"):
        frames.extend(frames_of(path))
    assert len(frames) < 40 and frames[-1].index == 39
    for frame in frames:
        assert frame.timestamp == pytest.approx(frame.index / 10)
        assert np.array_equal(frame.image, whole[frame.index].image)


def test_a_lost_frame_of_a_bare_stream_leaves_ffmpegs_numbers(tmp_path):
    path, frames = record(tmp_path / "a.hevc", H265 + ":bframes=0:open-gop=0"), []
    parts = split_frames(path)
    path.write_bytes(b"".join(parts[:12] + parts[13:]))
    with pytest.raises(SourceError, match="damaged"):
        frames.extend(frames_of(path))
    assert [frame.index for frame in frames] == [*range(12), *range(19, 39)]
    assert frames[-1].timestamp == pytest.approx(3.8)


def test_a_second_track_is_told_of_and_can_be_chosen(tmp_path, caplog):
    path = record(tmp_path / "dash.mp4", "-map 0 -map 0 -t 0.2 -s:v:1 64x48 -preset ultrafast")
    assert next(frames_of(path)).size_wh == (160, 96)
    assert "2 video tracks, and only track 1 is searched. For another, give --video-track 2" in caplog.text
    run = tiledet(path, "--video-track", "2", "--json")
    assert [each["width"] for each in json_lines(run.stdout)] == [64, 64] and "tracks" not in run.stderr
    with pytest.raises(SourceError, match=r"track 3 .* has only 2"):
        open_source(path, video_track=3)
