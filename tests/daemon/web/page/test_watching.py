"""Live pictures, visits and history."""

from contextlib import ExitStack
from datetime import datetime

from selenium.webdriver import Keys

from tests.daemon.conftest import ODD_LABEL, ODD_NAME
from tests.daemon.web.page.conftest import (
    BARN,
    FETCHED,
    FRESH,
    OLD_VISITS,
    OLDEST,
    STILL,
    find_on_stage,
    on_desktop,
)
from tests.support.browser import wait_patiently
from tiledet.daemon.web.routes.live import MAX_STREAMS


def test_it_shows_cameras_visits_and_health_with_names_as_text(page, daemon):
    assert page.driver.current_url == f"{daemon.url}/"
    page.wait_for("#health", "Watching 2 cameras · 1 blind")
    page.wait_for(f"{BARN} .cover", "Connection refused")
    assert page.texts(f"{BARN} .counts") == ["Cannot tell what is there"]
    page.wait_for(f"{STILL} .occupied", ODD_LABEL)
    assert page.texts(f"{STILL} h2") == [ODD_NAME]
    assert page.run("return found[0].scrollWidth <= found[0].clientWidth", f"{STILL} h2")
    page.choose("#recent select", ODD_NAME)
    page.wait_for("#recent .visit", f"{ODD_LABEL} · {ODD_NAME}")
    assert not page.run("return document.querySelector('#odd, img[src=x]')")
    fetched = page.run(FETCHED)
    assert all(url.startswith(daemon.url) for url in fetched)

    # The pixels in the three colours of unusual classes.
    count_boxes = """
        const { data } = found[0].getContext("2d").getImageData(0, 0, found[0].width, found[0].height);
        const colours = [0xff6be3a9, 0xff5ca0ff, 0xffffa8b9];
        return new Uint32Array(data.buffer).filter((pixel) => colours.includes(pixel)).length"""
    assert page.run(count_boxes, f"{STILL} canvas") > 300
    page.press("#layers label", "Objects")
    wait_patiently(lambda: page.run(count_boxes, f"{STILL} canvas") == 0)


def test_that_is_nothing_is_seen_and_undone(page, daemon):
    page.wait_for(f"{STILL} .counts li", "1 bus")
    page.press(f"{STILL} @enlarge")
    page.drag(find_on_stage(page)(0.5, 0.3))
    page.wait_for("#visit h2", "Bus")
    page.press("@dismiss", "That is nothing")
    page.wait_for("@dismiss", "Report it again")
    daemon.wait_for_frames(ODD_NAME)
    counts = daemon.cameras()[ODD_NAME]["counts"]
    assert (counts["bus"], counts[ODD_LABEL] > 0) == (0, True)
    page.press("#visit button", "Close")
    page.press("@done")
    page.press(f"{STILL} @history")
    page.wait_for("#history .visit", "Marked as nothing")
    page.press("nav a", "Ignored")
    page.wait_for("#ignored li", f"Bus · {ODD_NAME}")
    page.press("#ignored @undo")
    page.wait_for("#ignored", "Nothing is ignored.")
    wait_patiently(lambda: daemon.cameras()[ODD_NAME]["counts"]["bus"])


def test_history_is_filtered_and_paged_and_its_facts_agree(page):
    def wait_for_visits(count):
        wait_patiently(lambda: len(page.texts("#history .visit")) == count)

    page.choose("#recent select", "barn")  # a quiet camera beside a busy one
    page.wait_for("#recent .visit", "barn")
    page.press(f"{BARN} @history")
    wait_for_visits(60)
    page.press("@more")
    wait_for_visits(OLD_VISITS)
    assert not page.texts("@more")
    page.choose("[name=label]", "car")
    wait_for_visits(7)
    for name, count in (("before", 2), ("after", 1)):  # the second car's own minute, which both ends include
        page.choose(f"[name={name}]", f"{datetime.fromtimestamp(OLDEST + 60 * 10):%Y-%m-%dT%H:%M}")
        wait_for_visits(count)
    assert page.run("return found.every((node) => node.scrollWidth <= node.clientWidth)", "#history @time")
    assert page.locate("[name=after]")["width"] > 220
    page.choose("[name=before]", "")
    wait_for_visits(6)
    page.choose("[name=after]", f"{datetime.fromtimestamp(OLDEST + 60 * 25):%Y-%m-%dT%H:%M}")
    wait_for_visits(4)
    page.choose("[name=zone]", "door")
    page.wait_for("#history @note", "No visit matches.")
    page.choose("[name=after]", "")
    wait_for_visits(1)
    page.choose("[name=label]", "")
    wait_for_visits(3)
    page.press("#history .visit", "Bus")
    page.press("@older")
    page.type(Keys.ARROW_RIGHT)
    page.wait_for("#visit h2", "Car")
    assert not page.texts("@older")
    page.wait_for("#visit @facts", "Stayed 30 s · Best score 90%")
    assert page.texts("#visit @moments", "In door, for 20 s")
    wait_patiently(lambda: page.run("return found[0].naturalWidth", "#visit img"))


def test_an_alerts_link_opens_its_visit_and_the_clip_plays(page, daemon):
    def find_clip():
        return next(
            (each for each in daemon.ask("/api/objects?camera=gate").json["objects"] if each["clip"]), None
        )

    page.open(f"{daemon.url}/#visit={wait_patiently(find_clip)['object_id']}")
    page.press("@moments button", "Play the clip")
    wait_patiently(lambda: page.run("return found[0]?.currentTime > 0 && found[0].videoWidth", "video"))


def test_a_camera_that_is_off_never_looks_empty(page, daemon):
    page.press(f"{STILL} [role=switch]")
    page.wait_for(f"{STILL} .cover", "Switched off")
    page.wait_for("#health", "1 off")
    assert page.texts(f"{STILL} .counts") == ["Not watching"]
    assert daemon.cameras()[ODD_NAME]["enabled"] is False
    page.choose("#recent select", ODD_NAME)
    page.wait_for("#recent .visit", "In view when last watched")
    page.press(f"{STILL} [aria-checked=false]")
    page.wait_for(f"{STILL} .counts .label")


@on_desktop
def test_an_old_picture_never_passes_for_live_and_a_failed_list_is_tried_again(page):
    page.command("Network.setBlockedURLs", urls=["*/frame?*", "*/api/objects?*"])
    page.choose("#recent select", "barn")
    page.wait_for("#recent @note", "Cannot load the visits")
    page.wait_for(f"{STILL} [data-freshness=old] .age", "s ago")
    page.command("Network.setBlockedURLs", urls=[])
    page.wait_for(f"{STILL} {FRESH}")
    page.wait_for("#recent .visit", "barn")


@on_desktop
def test_a_slow_link_gets_a_smaller_picture(page):
    link = {"offline": False, "latency": 0, "uploadThroughput": -1}
    page.command("Network.emulateNetworkConditions", downloadThroughput=15_000, **link)
    page.wait_for(f"{STILL} @rate", "Smaller picture")
    page.command("Network.emulateNetworkConditions", downloadThroughput=-1, **link)
    page.wait_for_none(f"{STILL} @rate", "Smaller picture")


@on_desktop
def test_the_page_holds_no_stream_so_any_number_of_windows_may_be_open(page, daemon):
    with ExitStack() as stack:
        streams = [stack.enter_context(daemon.open("/api/stream?kind=event")) for _ in range(MAX_STREAMS)]
        assert {stream.status for stream in streams} == {200}
        page.press(f"{STILL} @enlarge")
        page.wait_for(f"#stage {FRESH}")


@on_desktop
def test_a_hidden_tab_has_nothing_encoded(page, daemon):
    driver, first = page.driver, page.driver.current_window_handle
    driver.switch_to.new_window("tab")
    daemon.wait_for_frames(ODD_NAME)
    encoded = daemon.metric("tiledet_encoded_frames_total")
    daemon.wait_for_frames(ODD_NAME)
    assert daemon.metric("tiledet_encoded_frames_total") == encoded
    driver.close()
    driver.switch_to.window(first)
    wait_patiently(lambda: daemon.metric("tiledet_encoded_frames_total") > encoded)
