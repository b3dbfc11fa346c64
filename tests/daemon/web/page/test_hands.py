"""Double taps, pinches, Back and the keyboard."""

import time
from dataclasses import replace

import pytest
from selenium.webdriver import Keys

from tests.daemon.conftest import make_event
from tests.daemon.door import DOOR
from tests.daemon.web.page import doorstep
from tests.daemon.web.page.conftest import FETCHED, FRESH, on_desktop, on_phone
from tests.daemon.web.page.doorstep import (
    BARN_CARD,
    DOOR_CARD,
    blocking,
    list_shapes,
    open_editor,
)
from tests.support.browser import wait_patiently
from tiledet.daemon.cameras.dismissals import make_dismissal
from tiledet.daemon.web.routes import history as history_routes

daemon = doorstep.daemon
PLACES = "return found.map((node) => [node.getBoundingClientRect().x, node.getBoundingClientRect().y])"


def near(*points):
    return [pytest.approx(point, abs=0.01) for point in points]


def test_a_double_tap_deletes_nothing_unasked_and_keeps_the_way_back(page, daemon):
    before = list_shapes(daemon, "zones")["step"]["points"]
    at = open_editor(page)
    page.drag(at(0.25, 0.5), times=2)  # which opens the zone, and adds no corner
    page.wait_for("@save")
    assert page.run("return found[0].disabled", "#editor @undo")
    page.press("@remove", times=2)
    page.wait_for("#toast @undo")
    assert not list_shapes(daemon, "zones")
    page.press("@deleted button", "step", times=2)
    page.press("@shapes button", "step", times=2)
    page.wait_for("@save")
    assert list_shapes(daemon, "zones")["step"]["points"] == before

    page.drag(at(0.75, 0.5))
    page.press("#editor @cancel", times=2)
    page.press("#unsaved button", "Discard", times=2)
    page.wait_for("@addZone")
    assert list_shapes(daemon, "zones")["step"]["points"] == before


@on_phone
def test_a_second_tap_undoes_no_second_dismissal_however_late_it_comes(page, daemon):
    barn = daemon.hub.cameras["barn"]
    pixels = daemon.hub.cameras["door"].view.result.picture.image
    things = {f"{x}": make_dismissal("parcel", pixels, (x, 0, x + 9, 9), (64, 64), x) for x in (0, 20, 40)}
    barn.apply(barn.state.model_copy(update={"dismissals": things}))
    page.press("nav a", "Ignored")
    point = page.aim("#ignored @undo")
    page.press("#ignored @undo", times=2)
    page.wait_for("#ignored @undo", "Reported again")
    page.drag(point)
    page.press("#ignored li:last-child @undo")
    wait_patiently(lambda: len(page.texts("#ignored @undo", "Reported again")) == 2)
    assert [each["object_id"] for each in daemon.ask("/api/dismissals").json] == ["20"]
    page.wait_for("#ignored img[data-state=shown]")  # though no picture of its visit is kept


@on_phone
def test_a_switch_moves_at_once_and_nothing_else_does(page, daemon):
    note_before_any_answer = """
        const note = () => (window.sign ??= [found[0].ariaChecked, found[0].ariaBusy]);
        new MutationObserver(note).observe(found[0], { attributeFilter: ["aria-busy"] })"""
    labels = page.run("return found.map((node) => node.ariaLabel)", "[role=switch]")
    assert labels == ["Watch door", "Watch barn"]
    page.wait_for(f"{DOOR_CARD} .occupied")
    controls = "#cameras :is(button,a),nav"
    places = page.run(PLACES, controls)
    page.run(note_before_any_answer, f"{DOOR_CARD} [role=switch]")
    page.press(f"{DOOR_CARD} [role=switch]", times=2)
    assert page.run("return window.sign") == ["false", "true"]
    page.wait_for(f"{DOOR_CARD} .cover", "Switched off")
    assert page.run(PLACES, controls) == places
    with blocking(page, "*/page/status*"):
        page.wait_for("#problems li", "does not answer")
        assert page.run(PLACES, controls) == places
    assert not daemon.cameras()["door"]["enabled"]
    daemon.send("PUT", f"{DOOR}/detect", {"enabled": True})


@pytest.mark.parametrize("y", [0.06, 0.94])
@on_phone
def test_a_pinch_keeps_its_point_and_every_corner_can_be_reached(page, daemon, y):
    at = open_editor(page)
    corners = [at(x, y) for x in (0, 1) for y in (0, 1)]
    assert page.run(f"return {corners}.every((at) => document.elementFromPoint(...at).matches('canvas'))")
    page.press("@addLine")
    x_px, y_px = at(0.4, y)
    page.zoom(x_px, y_px)
    page.drag((x_px, y_px))
    page.drag((x_px + 100, y_px))
    page.press("@save")
    page.wait_for("@addLine")
    assert [list_shapes(daemon, "lines")["line 1"]["points"][0]] == near((0.4, y))
    daemon.send("DELETE", f"{DOOR}/lines/line%201")


def test_a_visit_holds_still_as_its_clip_comes_and_it_ends(page, daemon, monkeypatch):
    arrival = make_event(time.time() - 3600, camera="barn", snapshot=None)
    daemon.hub.history.add(arrival)
    page.open(f"{daemon.url}/#visit={arrival.object_id}")
    page.wait_for("#visit @noPicture", "no longer kept")
    controls = "#visit :is([data-answer],[value=arrival],[data-part=dismiss],.media)"
    places = page.run(PLACES, controls)
    daemon.hub.history.add(replace(arrival, zone="door", timestamp=arrival.timestamp + 1))
    daemon.hub.history.add(replace(arrival, event_type="departure", timestamp=arrival.timestamp + 2))
    monkeypatch.setattr(history_routes, "has_clip", lambda *_: True)
    page.wait_for("@moments button", "Play the clip")
    page.wait_for("#visit @facts", "Stayed")
    assert page.run(PLACES, controls) == places


def test_rows_hold_still_under_the_readers_hand(page, daemon):
    page.wait_for("#recent .visit")
    box = page.locate("#recent li:nth-child(2)")
    point = (box["x"] + 50, box["y"] + 30)
    page.hover(*point)
    under = f"return document.elementFromPoint{point}.closest('li').dataset.id"
    before = page.run(under)
    daemon.hub.add_event(make_event(time.time(), camera="barn"))
    page.wait_for("#recent @fresh", "new")
    assert page.run(under) == before
    page.press("#recent @fresh")
    wait_patiently(lambda: page.run("return found[0].dataset.id", "#recent li:nth-child(2)") != before)


@on_phone
def test_new_visits_are_brought_into_view(page, daemon):
    page.press(f"{BARN_CARD} @history")
    page.locate("#history @more")
    arrival = make_event(time.time(), camera="barn")
    daemon.hub.add_event(arrival)
    page.press("#history @fresh", "1 new")
    page.wait_for(f"#history [data-id='{arrival.object_id}']")
    wait_patiently(lambda: page.run("return scrollY") == 0)


def test_back_closes_one_thing_at_a_time_and_leaves_the_view_behind_it(page, daemon):
    def go_back(*left_open):
        page.back()
        wait_patiently(lambda: page.run("return found.map((node) => node.id)", "dialog") == [*left_open])

    page.press("nav a", "Ignored")
    page.press("nav a", "Live")
    at = open_editor(page)
    page.press("@addZone")
    page.drag(at(0.7, 0.3))
    go_back("stage", "unsaved")
    go_back("stage")
    go_back("stage", "unsaved")
    page.press("#unsaved button", "Discard")
    page.press("#recent .visit")
    go_back()
    page.press("#recent .visit")
    page.press("#visit button", "Close")
    wait_patiently(lambda: page.run("return !history.state"))
    assert page.texts("nav [aria-current]") == ["Live"]
    page.back()
    page.wait_for("nav [aria-current]", "Ignored")


@on_desktop
def test_the_keyboard_pans_and_draws(page, daemon):
    def list_lefts():
        crops = page.run(f"{FETCHED}.map((url) => new URL(url).searchParams.get('crop'))")
        return [float(crop.split(",")[0]) for crop in crops if crop]

    page.run("found[0].focus()", f"{DOOR_CARD} @edit")
    page.type(Keys.ENTER)
    page.locate("@addLine")
    page.wait_for(f"#stage {FRESH}")
    page.type("+" + Keys.ARROW_RIGHT * 15)
    wait_patiently(lambda: max(list_lefts()) > 0.3)
    page.type("0")
    page.run("found[0].focus()", "@addLine")
    page.type(Keys.ENTER)
    page.wait_for("@save")
    page.type(Keys.ENTER + Keys.ARROW_DOWN * 5 + Keys.ENTER)
    page.type_shifted(Keys.ARROW_LEFT * 5)
    page.type(Keys.ESCAPE)
    page.wait_for("#unsaved")
    page.type(Keys.ENTER)
    page.wait_for_none("dialog")
    (x1, y1), (x2, y2) = list_shapes(daemon, "lines")["line 1"]["points"]
    assert x1 > 0.6 and (y2 - y1) / (x1 - x2) == pytest.approx(100 / 20, rel=0.02)
    daemon.send("DELETE", f"{DOOR}/lines/line%201")
