"""A video is shown as a player shows it. Where there is a doubt, FFmpeg's own command is the player."""

import random
import struct

import av
import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE, json_lines, tiledet
from tests.sources.test_images import BGR, assert_like
from tests.sources.test_videos import frames_of
from tests.support.servers import ffmpeg, make_clip
from tiledet import Detector, SettingError, SourceError
from tiledet.frames import Picture
from tiledet.sources.decoding.display import Converter
from tiledet.sources.opening import open_source
from tiledet.sources.pictures.images import TooLargeError, read_image, write_image
from tiledet.writing.video_writer import VideoWriter

HEVC = ["-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=none:keyint=10:bframes=0"]


@pytest.fixture(scope="module")
def quarters(tmp_path_factory):
    """Five frames of `BGR`, which is 128 x 96, beside the same as a PNG."""
    path = tmp_path_factory.mktemp("quarters") / "a.png"
    write_image(path, BGR)
    return make_clip(path.with_suffix(".mp4"), path, seconds=0.5)


def play(path):
    """The first frame, as FFmpeg shows it."""
    ffmpeg("-i", path, "-frames:v", "1", path.with_suffix(".png"))
    return read_image(path.with_suffix(".png"))


def copy_with(source, path, change):
    """The same packets in a new file. `change` takes the stream, and may give a function of each packet."""
    with av.open(source) as reading, av.open(path, "w") as writing:
        stream = writing.add_stream_from_template(reading.streams.video[0])
        edit = change(stream) or (lambda index, packet: packet)
        for index, packet in enumerate(each for each in reading.demux(video=0) if each.size):
            packet = edit(index, packet)
            packet.stream = stream
            writing.mux(packet)
    return path


def damage(source, path, fill):
    """Overwrite the middle third of one packet in twenty with the byte `fill`, or with noise for None."""
    generator = random.Random(0)

    def edit(index, packet):
        if index % 20 == 11:
            payload, third = bytearray(packet), packet.size // 3
            payload[third : 2 * third] = generator.randbytes(third) if fill is None else fill * third
            packet.update(bytes(payload))
        return packet

    return copy_with(source, path, lambda stream: edit)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "cover.mp4",
            "-c:v:0 mjpeg -filter:v:0 trim=end_frame=1,scale=256:192 -disposition:v:0 attached_pic",
        ),
        ("unmarked cover.mov", "-c:v:0 mjpeg -filter:v:0 trim=end_frame=1,scale=256:192"),
        ("default second.mkv", "-s:v:0 256x192 -disposition:v:0 0 -disposition:v:1 default"),
        ("preview first.ts", "-s:v:0 64x48"),
    ],
)
def test_the_main_track_is_searched(quarters, tmp_path, name, options):
    ffmpeg("-i", quarters, "-map", "0", "-map", "0", "-c:v:1", "copy", *options.split(), tmp_path / name)
    assert [frame.size_wh for frame in frames_of(tmp_path / name)] == [(128, 96)] * 5


@pytest.mark.parametrize(
    "matrix",
    [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0), (0, 1, -1, 0), (0.866, 0.5, -0.5, 0.866)],
    ids=["mirrored", "flipped", "transposed", "transposed the other way", "turned", "30 degrees"],
)
@pytest.mark.parametrize("options", [{}, {"loop": True, "on_packet": id}], ids=["file", "looped"])
def test_the_whole_display_matrix_is_applied(quarters, tmp_path, matrix, options):
    content = bytearray(quarters.read_bytes())
    a, b, c, d = (round(65536 * each) for each in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    (tmp_path / "a.mp4").write_bytes(content)
    assert_like(next(frames_of(tmp_path / "a.mp4", **options)).image, play(tmp_path / "a.mp4"), 6)


@pytest.mark.parametrize(
    ("name", "options", "stored_wh", "shown_wh"),
    [
        ("wide.mp4", "-vf scale=64:96,setsar=2", (64, 96), (128, 96)),
        ("tall.ts", "-vf scale=128:48,setsar=1/2 -c:v libx264", (128, 48), (128, 96)),
        ("by the container.mkv", "-c copy -aspect 8:3", (128, 96), (256, 96)),
        ("turned.mp4", "-vf scale=64:96,setsar=2", (96, 64), (96, 128)),
    ],
)
def test_pixels_that_are_not_square(quarters, tmp_path, name, options, stored_wh, shown_wh):
    ffmpeg("-i", quarters, *options.split(), tmp_path / name)
    frame = next(frames_of(tmp_path / name, rotate=90 * (name == "turned.mp4")))
    assert (frame.stored_wh, frame.size_wh) == (stored_wh, shown_wh)


def test_a_squeezed_recording_is_searched_and_written_in_its_true_shape(reference_model, tmp_path):
    crop = "crop=640:320:866:56"
    plain = make_clip(tmp_path / "plain.mp4", SAMPLE, 0.1, ["-vf", crop])
    make_clip(tmp_path / "squeezed.mp4", SAMPLE, 0.1, ["-vf", f"{crop},scale=320:320,setsar=2"])
    options = ["-m", reference_model, "--no-confirm", "--json", "-o", tmp_path / "out"]
    expected, found = json_lines(tiledet(plain, tmp_path / "squeezed.mp4", *options).stdout)
    assert (found["width"], found["height"]) == (320, 320)
    box, squeezed = (
        next(each["box"] for each in result["detections"] if each["label"] == "person")
        for result in (expected, found)
    )
    assert np.allclose(np.multiply(squeezed, [2, 1, 2, 1]), box, atol=12)
    assert next(frames_of(tmp_path / "out/squeezed.mp4")).size_wh == (640, 320)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_a_written_video_keeps_the_times_of_its_source(quarters, tmp_path, name):
    times_s = [0, 0.1, 0.5, 3.6, 3.65]

    def retime(index, packet):
        packet.pts = packet.dts = round(times_s[index] / packet.time_base)
        return packet

    source = copy_with(quarters, tmp_path / "uneven.mkv", lambda stream: retime)
    with VideoWriter(tmp_path / name, 10, open_source(source)) as writer:
        for frame in frames_of(source):
            writer.write(frame.image, frame.timestamp)
    assert [frame.timestamp for frame in frames_of(tmp_path / name)] == pytest.approx(times_s, abs=0.002)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("wraps.ts", "-c copy -output_ts_offset 95442.1"),  # MPEG's clock starts again after 26.5 hours
        ("B-frames.avi", "-c:v libx264 -bf 2 -x264-params b-adapt=0"),
        ("packed.avi", "-c:v mpeg4 -bf 2"),
        ("program stream.mpg", "-c:v libx264 -f vob"),
    ],
)
def test_time_runs_evenly_forward(quarters, tmp_path, name, options):
    ffmpeg("-i", quarters, *options.split(), tmp_path / name)
    times_s = [frame.timestamp for frame in frames_of(tmp_path / name)]
    assert times_s == pytest.approx(np.arange(5) / 10, abs=0.002)


def test_a_recording_that_turns_midway_is_written_with_bars(quarters, tmp_path):
    for name, options in [("a.ts", ["-c", "copy"]), ("b.ts", ["-vf", "transpose=1", "-c:v", "libx264"])]:
        ffmpeg("-i", quarters, *options, "-mpegts_flags", "initial_discontinuity", tmp_path / name)
    (tmp_path / "both.ts").write_bytes((tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes())
    with VideoWriter(tmp_path / "out.mp4", 10) as writer:
        for frame in frames_of(tmp_path / "both.ts"):
            writer.write(frame.image, frame.timestamp)
    *earlier, last = frames_of(tmp_path / "out.mp4")
    turned = cv2.resize(cv2.rotate(BGR, cv2.ROTATE_90_CLOCKWISE), (72, 96))
    assert (len(earlier), last.timestamp) == (9, pytest.approx(0.9))
    assert_like(last.image, np.pad(turned, [(0, 0), (28, 28), (0, 0)]), 6)


@pytest.mark.parametrize(
    ("name", "scan", "options"),
    [("a.mp4", "tff", {}), ("a.mkv", "bff", {"loop": True}), ("mpeg2.ts", "tff", {"max_fps": 50})],
)
def test_interlaced_frames_lose_their_combing(tmp_path, name, scan, options):
    pan = f"testsrc2=size=320x96:rate=50:d=0.2,crop=128:96:8*n:0,interlace=scan={scan}"
    ffmpeg("-f", "lavfi", "-i", pan, "-flags", "+ilme+ildct", "-q:v", "2", tmp_path / name)
    ffmpeg("-i", tmp_path / name, "-vf", "yadif", tmp_path / "%d.png")
    frames = frames_of(tmp_path / name, **options)
    for number in range(1, 5 if options.get("loop") else 6):
        assert_like(next(frames).image, read_image(tmp_path / f"{number}.png"), 2)


@pytest.mark.parametrize(
    ("tag", "named"),
    [
        ("matrix_coefficients=8", "YCgCo"),
        ("matrix_coefficients=10", "constant luminance"),
        ("matrix_coefficients=14", "ICtCp"),
        ("matrix_coefficients=3", ""),
        ("matrix_coefficients=0", ""),
        ("transfer_characteristics=9", ""),
        ("transfer_characteristics=0:colour_primaries=0", ""),
        ("transfer_characteristics=99:colour_primaries=99:matrix_coefficients=99", ""),
    ],
)
def test_an_odd_colour_tag_still_gives_frames(quarters, tmp_path, caplog, tag, named):
    ffmpeg("-i", quarters, "-c", "copy", "-bsf:v", f"h264_metadata={tag}", tmp_path / "a.mp4")
    frames = list(frames_of(tmp_path / "a.mp4"))
    assert len(frames) == 5 and named in caplog.text and len(caplog.records) <= 1
    if tag != "matrix_coefficients=0":  # which says that the planes are G, B and R
        assert_like(frames[-1].image, BGR, 12)


@pytest.mark.parametrize(("transfer", "white"), [("smpte2084", 0.58), ("arib-std-b67", 0.75)])
def test_white_stays_white_in_hdr(tmp_path, transfer, white):
    write_image(
        tmp_path / "a.png", np.repeat(np.uint8([0, round(255 * white), 255]), 3 * 32 * 32).reshape(96, 32, 3)
    )
    tags = ["-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    ffmpeg("-i", tmp_path / "a.png", "-pix_fmt", "yuv420p10le", *tags, tmp_path / "a.mp4")
    black, paper, lamp = next(frames_of(tmp_path / "a.mp4")).image[16::32, 16].mean(axis=1)
    assert black < 5 and 235 < paper < lamp


@pytest.mark.parametrize(
    ("encoding", "fills"),
    [
        (HEVC, [b"\0", b"\xff"]),
        (["-c:v", "libx264", "-preset", "veryfast", "-g", "10"], [b"\0", b"\xff", None]),
    ],
    ids=["H.265", "H.264 with B-frames"],
)
def test_no_smeared_frame_passes_as_good(tmp_path, encoding, fills):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=size=320x240:rate=10:d=4", *encoding, tmp_path / "a.mp4")
    whole = {frame.timestamp: frame.image for frame in frames_of(tmp_path / "a.mp4")}
    for fill in fills:
        frames = []
        with pytest.raises(SourceError, match="damaged"):
            frames.extend(frames_of(damage(tmp_path / "a.mp4", tmp_path / "damaged.mp4", fill)))
        assert 15 <= len(frames) < len(whole) == 40
        assert all(np.array_equal(frame.image, whole[frame.timestamp]) for frame in frames), fill


@pytest.mark.parametrize(
    "encoding",
    [
        "-c:v libx264 -x264-params open-gop=1:keyint=10:b-adapt=0:bframes=2",
        "-c:v libx264 -x264-params intra-refresh=1:keyint=10:bframes=0",
        "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=10:b-adapt=0:bframes=2",
        "-c:v mpeg2video -g 9 -bf 2",
    ],
    ids=["open H.264", "no key frames", "open H.265", "MPEG-2"],
)
def test_a_recording_that_starts_in_mid_stream_is_not_damaged(tmp_path, encoding):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=size=160x96:rate=10:d=4", *encoding.split(), tmp_path / "a.ts")
    whole = {frame.image.tobytes() for frame in frames_of(tmp_path / "a.ts")}
    content = (tmp_path / "a.ts").read_bytes()
    (tmp_path / "late.ts").write_bytes(content[len(content) // 6 // 188 * 188 :])
    frames = list(frames_of(tmp_path / "late.ts"))
    assert len(frames) >= 20 and all(frame.image.tobytes() in whole for frame in frames)


def test_a_frame_over_the_limit_is_refused_by_its_size(quarters, tmp_path):
    ffmpeg("-i", quarters, "-c:v", "mjpeg", "-frames:v", "1", tmp_path / "a.avi")
    content = (tmp_path / "a.avi").read_bytes()
    for layout, old, new in [("<II", (128, 96), (8704, 8192)), (">HH", (96, 128), (8192, 8704))]:
        content = content.replace(struct.pack(layout, *old), struct.pack(layout, *new))
    (tmp_path / "a.avi").write_bytes(content)
    with pytest.raises(TooLargeError, match="8704 x 8192"):
        open_source(tmp_path / "a.avi")


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_every_kind_of_source_can_be_turned(quarters, degrees):
    for source in (quarters, quarters.with_suffix(".png"), [BGR]):
        assert_like(next(frames_of(source, rotate=degrees)).image, np.rot90(BGR, -degrees // 90), 4)
    with pytest.raises(SettingError, match="45"):
        open_source(quarters, rotate=45)


def test_a_camera_on_its_side_finds_what_an_upright_one_does(reference_model):
    upright = np.ascontiguousarray(read_image(SAMPLE)[56:376, 866:1186])
    with Detector(reference_model) as detector:
        (expected,) = detector.stream([upright], confirm=False)
        (found,) = detector.stream([np.rot90(upright)], confirm=False, rotate=90)
    assert len(expected) and found.to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("setting", "words"),
    [("teapot", "this PyAV offers .*--no-binary av"), ("vaapi:/dev/dri/absent", "offers|no such device")],
)
def test_absent_decoding_hardware_is_named_at_once(quarters, setting, words):
    with pytest.raises(SettingError, match=words):
        open_source(quarters, hardware_decode=setting)


@pytest.mark.parametrize("pixels", ["yuv420p", "yuvj420p", "yuv444p", "bgr0"])
def test_a_frames_brightness_is_that_of_its_colours_and_needs_no_conversion(tmp_path, monkeypatch, pixels):
    cv2.imwrite(str(tmp_path / "a.png"), BGR)
    ffmpeg(
        "-i",
        tmp_path / "a.png",
        "-c:v",
        "mjpeg" if "j" in pixels else "ffv1",
        "-pix_fmt",
        pixels,
        tmp_path / "a.mkv",
    )
    picture = next(frames_of(tmp_path / "a.mkv")).picture
    with monkeypatch.context() as patch:
        patch.setattr(Converter, "_reformat", None)
        grey = picture.shrink_grey((32, 24))
    assert np.abs(grey.astype(int) - Picture(picture.image).shrink_grey((32, 24))).mean() < 2
