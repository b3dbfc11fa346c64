import functools
import threading
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest

from tests.sources.test_images import BGR, RGB
from tests.support.servers import http_server, make_clip
from tiledet import SettingError, SourceError
from tiledet.sources.http import pictures as http_pictures
from tiledet.sources.opening import is_picture, open_source, pictures_in
from tiledet.sources.pictures.images import write_image
from tiledet.sources.rate_limit import RateLimit


def everything(source):
    return list(source.frames(threading.Event()))


def test_a_folder_gives_its_pictures_in_natural_order_and_goes_on_after_a_bad_one(tmp_path):
    for name in ("10.png", "2.PNG", "B.png", "a.png"):
        write_image(tmp_path / name, BGR)
    for name in ("3.jpg", "notes.txt", "._2.PNG", "Thumbs.db", "clip.mp4"):
        (tmp_path / name).write_text("not a picture")
    (tmp_path / "folder.jpg").mkdir()
    assert [path.name for path in pictures_in(tmp_path)] == ["2.PNG", "3.jpg", "10.png", "a.png", "B.png"]

    source = open_source(tmp_path)
    first, error, *rest = everything(source)
    assert (source.kind, source.length, first.source, len(rest)) == ("stills", 5, str(tmp_path / "2.PNG"), 3)
    assert isinstance(error, SourceError) and "3.jpg" in str(error)


def test_a_picture_is_known_without_its_extension(tmp_path):
    write_image(tmp_path / "a.png", BGR)
    download = (tmp_path / "a.png").rename(tmp_path / "download")
    assert is_picture(str(download))
    assert np.array_equal(everything(open_source(download))[0].image, BGR)
    assert not any(map(is_picture, [str(tmp_path), __file__, "0", "picamera2", "absent.jpg", "x" * 999]))


def test_a_folder_named_by_a_number_is_not_a_camera(tmp_path, monkeypatch):
    (tmp_path / "2024").mkdir()
    write_image(tmp_path / "2024/a.png", BGR)
    monkeypatch.chdir(tmp_path)
    assert [open_source(source).kind for source in ("2024", "2025", 2024)] == ["stills", "live", "live"]


def test_paths_come_lazily_from_any_iterable(tmp_path):
    write_image(tmp_path / "a.png", BGR)
    source = open_source(tmp_path / name for name in ("a.png", "absent.png", "a.png"))
    assert (source.kind, source.length) == ("stills", None)
    assert [isinstance(item, SourceError) for item in everything(source)] == [False, True, False]
    assert everything(open_source([])) == []


def test_arrays_are_a_video_and_are_safe_from_a_generator_that_reuses_its_buffer():
    def camera():
        buffer = np.zeros((4, 4, 3), np.uint8)
        for shade in range(3):
            buffer[:] = shade
            yield buffer

    source = open_source(camera())
    frames = everything(source)
    assert source.kind == "video"
    assert [(frame.index, frame.image.max()) for frame in frames] == [(0, 0), (1, 1), (2, 2)]
    assert frames[1].clock_s == pytest.approx(1 / 30)


def test_one_array_is_a_picture_and_a_stack_is_a_video():
    for array, kind, count in [(RGB, "stills", 1), (np.stack([RGB, RGB]), "video", 2)]:
        source = open_source(array, color="rgb")
        assert (source.kind, source.length) == (kind, count)
        assert [np.array_equal(frame.image, BGR) for frame in everything(source)] == [True] * count


def test_stop_ends_a_source():
    stop = threading.Event()
    frames = open_source([BGR] * 5).frames(stop)
    next(frames)
    stop.set()
    assert list(frames) == []


def test_missing_and_empty_sources_are_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    for source, words in [
        (tmp_path / "absent.jpg", "absent.jpg: No such file"),
        (tmp_path / "empty.mp4", "empty.mp4: it is empty"),
        (tmp_path, "holds no pictures"),
        ("", "'': No such file"),
        ("rtsp:/viewer:hunter2@127.0.0.1/a", r"rtsp:/\*\*\*@127.0.0.1/a: No such file"),
    ]:
        with pytest.raises(SourceError, match=words):
            open_source(source)


@pytest.mark.parametrize(
    ("source", "options"),
    [(None, {}), (-1, {}), (0, {"transport": "smoke"}), (0, {"max_fps": 0}), (0, {"color": "hsv"})],
)
def test_wrong_settings(source, options):
    with pytest.raises(SettingError):
        open_source(source, **options)


def test_plain_links_are_files(tmp_path, monkeypatch):
    write_image(tmp_path / "é a.png", BGR)
    make_clip(tmp_path / "a.mkv", seconds=1)
    with http_server(functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as base:
        for link in (f"{base}/é a.png", f"{base}/%C3%A9%20a.png", (tmp_path / "é a.png").as_uri()):
            picture = open_source(link)
            assert picture.kind == "stills" and np.array_equal(everything(picture)[0].image, BGR)
        video = open_source(f"{base}/a.mkv")
        assert (video.kind, len(everything(video))) == ("video", 10)

        assert "absent.png: it answers 404" in str(everything(open_source(f"{base}/absent.png"))[0])
        with pytest.raises(SourceError, match=r"absent\.mp4: .*404"):
            open_source(f"{base}/absent.mp4")
        monkeypatch.setattr(http_pictures, "MAX_BYTES", 10)
        assert "Download it first" in str(everything(open_source(f"{base}/é a.png"))[0])


@pytest.mark.parametrize(("fps", "max_fps"), [(30, 5), (25, 10), (7, 5), (5, 5), (4, 5), (29.97, 15)])
def test_the_rate_limit_gives_the_lower_rate_despite_jitter(fps, max_fps):
    times = np.arange(int(100 * fps)) / fps + np.random.default_rng(0).uniform(0, 0.03, int(100 * fps))
    limit = RateLimit(max_fps)
    assert sum(map(limit.admits, np.sort(times))) == pytest.approx(100 * min(fps, max_fps), abs=2)
