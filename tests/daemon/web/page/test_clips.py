"""Clips of every kind of camera, played in the page."""

import time
from dataclasses import replace

import pytest

from tests.daemon.conftest import make_event
from tests.daemon.door import InProcess, configure
from tests.daemon.outputs.cinema import Cinema
from tests.support.browser import Page, wait_patiently
from tests.support.servers import free_port
from tests.writing.packets import BITS, CAMERAS

# Gives the number of the first frame that is shown, the length, and any error on the way to the end.
PLAY = f"""
    const [src, done] = arguments;
    const video = Object.assign(document.createElement("video"), {{ src, muted: true }});
    document.body.replaceChildren(video);
    video.onerror = () => done([null, null, video.error.message]);
    video.requestVideoFrameCallback(() => {{
        const context = new OffscreenCanvas({BITS}, 1).getContext("2d");
        context.imageSmoothingEnabled = false;
        context.drawImage(video, 0, 0, {BITS}, 1);
        const bits = context.getImageData(0, 0, {BITS}, 1).data.filter((_, index) => index % 4 === 1);
        const first = bits.reduce((number, light, bit) => number + ((light > 128) << bit), 0);
        video.onended = () => done([first, video.duration, null]);
        video.playbackRate = 16;
        video.play();
    }})"""


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """A daemon that has recorded a visit for each kind of camera, whose clip opens between key frames."""
    folder, ids = tmp_path_factory.mktemp("clips"), {}
    for number, (kind, make) in enumerate(CAMERAS.items()):
        with pytest.MonkeyPatch.context() as patch:
            cinema = Cinema(folder / "recorded", patch, epoch_s=time.time() - 3600 + 100 * number)
            cinema.play(make()[0])
            arrival = make_event(cinema.epoch_s + 5.45)
            cinema.clips.add_event(arrival)
            cinema.stop()
        departure = replace(arrival, event_type="departure", timestamp=cinema.epoch_s + 6)
        cinema.archive.append([arrival.to_dict(), departure.to_dict()])
        ids[kind] = arrival.object_id
    config = configure(f"rtsp://127.0.0.1:{free_port()}/", 'record.directory = "recorded"', name="yard")
    with InProcess(folder, config) as daemon:
        yield daemon, ids


def open_visit(browser, visits, kind):
    daemon, ids = visits
    page = Page(browser, "desktop")
    page.open(f"{daemon.url}/#visit={ids[kind]}")
    page.wait_for("@moments button", "Play the clip")
    return page


@pytest.mark.parametrize("kind", CAMERAS)
def test_a_clip_opens_just_before_its_visitor_and_plays_to_its_end(browser, visits, kind):
    daemon, ids = visits
    if not browser.current_url.endswith("/healthz"):
        browser.get(f"{daemon.url}/healthz")
    first, length_s, error = browser.execute_async_script(PLAY, f"/api/objects/{ids[kind]}/clip.mp4")
    assert error is None
    assert first in (range(15, 22) if kind == "intra refresh" else range(13, 18))
    assert length_s == pytest.approx((60 - first) / 10, abs=0.25)


def test_a_browser_that_overrates_itself_gets_the_clip_encoded(browser, visits):
    page = open_visit(browser, visits, "H.265")
    page.run("HTMLMediaElement.prototype.canPlayType = () => 'probably'")  # without a GPU, it has no H.265
    page.press("@moments button", "Play the clip")
    wait_patiently(lambda: page.run("return found[0].currentTime > 0 && found[0].videoWidth", "video"))
    assert "copy=none" in page.run("return found[0].src", "video")
    assert not page.texts("#visit @missing")


def test_a_clip_that_met_a_lost_network_says_so_and_plays_when_it_is_back(browser, visits):
    page = open_visit(browser, visits, "header announced")
    page.command("Network.setBlockedURLs", urls=["*/clip.mp4*"])
    page.press("@moments button", "Play the clip")
    page.wait_for("#visit @missing", "The connection was lost")
    page.command("Network.setBlockedURLs", urls=[])
    wait_patiently(lambda: page.run("return found[0].currentTime > 0", "video"))
    assert not page.texts("#visit @missing")


def test_the_history_says_how_far_back_it_reaches(browser, visits):
    page = Page(browser, "phone")
    page.open(f"{visits[0].url}/#view=history")
    (reach,) = page.wait_for("#history @reach", "Visits are kept since")
    assert "yard: no pictures · video since" in reach
