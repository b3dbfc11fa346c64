import io
from dataclasses import replace

import av
import numpy as np
import pytest

from tests.support.servers import make_clip
from tests.writing.packets import CAMERAS, FPS, film, read_number, watch
from tiledet import SourceError
from tiledet.sources.ffmpeg import read_encoding
from tiledet.sources.packets import Packet
from tiledet.writing.clips import write_clip


def cut(packets, *arguments, **options):
    write_clip(lambda: packets, file := io.BytesIO(), *arguments, **options)
    return watch(file.getvalue())


@pytest.mark.parametrize("camera", CAMERAS)
def test_a_clip_opens_between_key_frames_and_is_copied_unless_a_browser_could_not_play_it(camera):
    packets, needs_encoding = CAMERAS[camera]()
    codec, is_encoded, frames = cut(packets, 2.95)
    numbers = [*map(read_number, frames)]
    assert (codec, is_encoded) == ("h264", needs_encoding)
    assert numbers == list(range(numbers[0], 60)) and 28 <= numbers[0] <= 30
    assert [frame.time for frame in frames] == pytest.approx(np.arange(len(frames)) / FPS, abs=0.002)
    assert {(frame.width, frame.format.name) for frame in frames} == {(192, "yuv420p")}


def test_intra_refresh_is_decoded_from_early_enough_to_be_whole_at_the_start():
    packets = film(count=100, settings="intra-refresh=1")[20:]  # as one who connects later gets it
    assert [*map(read_number, cut(packets, 6.25, 7.05)[2])] == list(range(63, 71))


@pytest.mark.parametrize(
    ("codec", "copy", "written"),
    [("hevc", ["h264", "hevc"], ("hevc", False)), ("h264", [], ("h264", True))],
)
def test_the_caller_says_which_codecs_to_copy(codec, copy, written):
    *facts, frames = cut(film(codec), 2.45, 4.55, copy)
    assert (tuple(facts), [*map(read_number, frames)]) == (written, list(range(25, 46)))


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_turned_camera_is_upright(codec):
    turned = [replace(packet, encoding=replace(packet.encoding, rotate=90)) for packet in film(codec)[:5]]
    frame = cut(turned)[2][0]
    assert (frame.rotation, frame.width) in {(-90, 192), (0, 96)}


def test_frames_that_build_on_a_missing_key_frame_are_left_out():
    reconnected = [replace(packet, shown_s=packet.shown_s + 1e4) for packet in film()[35:]]
    assert [*map(read_number, cut(film()[3:25] + reconnected)[2])] == [*range(20, 25), *range(40, 60)]
    for packets, start_s in ((film()[1:9], 0), (film(), 7), ([], 0)):
        with pytest.raises(SourceError, match="No whole picture"):
            cut(packets, start_s)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", []), ("a.ts", []), ("a.mp4", ["-x264-params", "repeat-headers=1"])]
)
def test_a_stretch_of_a_file_is_copied_to_the_pixel(tmp_path, name, options):
    path = make_clip(tmp_path / name, options=options)
    with av.open(path) as video:
        encoding = read_encoding(video.streams.video[0])
        demuxed = [each for each in video.demux(video=0) if each.size]
        packets = [Packet(bytes(p), p.is_keyframe, n / FPS, n / FPS, encoding) for n, p in enumerate(demuxed)]
    with av.open(path) as video:
        expected = list(video.decode(video=0))[7:14]
    frames = cut(packets, 0.7, 1.3)[2]
    assert all(np.array_equal(a.to_ndarray(), b.to_ndarray()) for a, b in zip(frames, expected, strict=True))
