"""From the empty page to a watched camera, with a real RTSP server behind a simulated ONVIF camera."""

from datetime import timedelta

import pytest
from selenium.webdriver import Keys

from tests.daemon.conftest import ODD_NAME
from tests.daemon.door import MODEL, InProcess
from tests.daemon.web.page.conftest import FRESH
from tests.support.browser import Page
from tests.support.onvif import OnvifCamera, Profile, discoverable
from tests.support.servers import RtspCamera, free_port, make_certificate

PASSWORD = "p@ss #/%41"
FORM, YARD = "#camera-form", "/api/cameras/Yard"
EMPTY = f"""
    detector = {{ model = "{MODEL}", device = "cpu", threads = 1 }}
    http.listen = "127.0.0.1:0"
    record = {{ directory = "recordings", clips = true }}"""


@pytest.fixture(scope="module")
def camera(parcel_clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("camera")
    with RtspCamera(parcel_clip, folder, PASSWORD, certificate=make_certificate(folder)) as camera:
        camera.stream = f"rtsp://{camera.address}/camera"
        yield camera


@pytest.fixture
def probes(camera, monkeypatch):
    """What "Find cameras" has sent. It goes to the loopback address, in place of the network."""
    with (
        OnvifCamera([Profile(camera.stream, 64, 64)], PASSWORD, timedelta(hours=7)) as onvif,
        discoverable(monkeypatch, (f"http://{onvif.host}/onvif/device_service", "Yard")) as heard,
    ):
        yield heard


@pytest.fixture
def daemon(tmp_path, probes):
    with InProcess(tmp_path, EMPTY) as daemon:
        yield daemon


@pytest.fixture
def page(request, browser, daemon):
    page = Page(browser, request.param)
    page.open(daemon.url)
    yield page
    assert page.run("return found[0].scrollWidth") <= page.width
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []
    page.driver.get("about:blank")


def on(screen):
    return pytest.mark.parametrize("page", [screen], indirect=True)


def read(page, field):
    return page.driver.execute_script(f"return document.querySelector('{FORM} [name={field}]').value")


@on("phone")
def test_a_camera_is_found_tried_and_watched_by_touch(page, daemon, probes):
    page.press("#welcome button", times=2)
    page.wait_for(f"{FORM} h2", "Add a camera")
    assert probes == []
    page.press("@find")
    page.press("@found button", "Yard")
    page.type("viewer")
    page.fill("[name=password]", "wrong")
    place = page.locate("[name=title]")
    page.press("@try")
    page.wait_for("@news", "refused the user name or the password")
    page.fill("[name=password]", PASSWORD)
    page.press("@try")
    page.wait_for("@news", "Connected · 64 × 64")  # noqa: RUF001
    assert page.run("return found[0].decode().then(() => found[0].naturalWidth)", f"{FORM} @picture") == 64
    assert page.locate("[name=title]") == place

    for choice in ("Parcel", "Low", "Report other things", "Keep a clip"):
        page.press(f"{FORM} label", choice)
    page.press(f"{FORM} @save", times=2)
    page.wait_for(f".camera {FRESH}")
    page.wait_for(".camera @objects", "1 parcel")
    keys = daemon.ask(YARD).json
    assert keys["source"].startswith("onvif://***@127.0.0.1:") and list(daemon.cameras()) == ["Yard"]
    assert (keys["classes"], keys["movers"], keys["clips"]) == (["parcel", "mover"], True, False)
    assert keys["threshold"] == pytest.approx(daemon.hub.detector.thresholds["parcel"] + 0.1, abs=0.006)
    assert read(page, "password") == "" and not page.texts("#welcome") and not page.texts("dialog")


@on("desktop")
def test_a_camera_is_added_and_removed_by_keyboard_and_its_certificate_is_asked_about(page, daemon, camera):
    def tab_to(words):
        focus = "const node = document.activeElement; return node.name || node.textContent"
        for _ in range(40):
            if page.run(focus) == words:
                return
            page.type(Keys.TAB)
        raise AssertionError(f"Tab never reaches {words}")

    page.wait_for("#welcome")
    tab_to("Add a camera")
    page.type(Keys.ENTER)
    page.wait_for(FORM)
    for field, text in [("address", f"rtsps://{camera.url.rpartition('@')[2]}"), ("username", "viewer")]:
        tab_to(field)
        page.type(text)
    page.type(Keys.TAB + PASSWORD + Keys.ENTER)
    page.wait_for("@news", "certificate is not trusted")
    tab_to("Accept any certificate")
    page.type(Keys.ENTER)
    page.wait_for("@news", "Connected")
    tab_to("title")
    page.type(ODD_NAME + Keys.ENTER)
    page.wait_for(".camera @objects", "1 parcel")
    assert page.texts(".camera h2") == [ODD_NAME] and not daemon.hub.cameras[ODD_NAME].config.verify_tls

    page.type(Keys.ENTER)  # the new card's Settings has the focus
    page.wait_for(f"{FORM} h2", ODD_NAME)
    tab_to("Remove")
    page.type(Keys.ENTER)
    page.wait_for("#remove-camera h2", ODD_NAME)
    page.type(Keys.TAB + Keys.ENTER)
    page.wait_for("#welcome")
    assert daemon.cameras() == {}


@on("phone")
def test_a_change_keeps_what_the_form_does_not_show_and_a_new_address_gets_no_saved_login(
    page, daemon, camera
):
    keys = {"source": camera.stream, "username": "viewer", "password": PASSWORD}
    daemon.send("PUT", YARD, keys | {"max_fps": 3, "threshold": {"parcel": 0.33}})
    page.press(".camera @settings")
    page.wait_for(f"{FORM} label:has(:checked)", "As before")
    assert (read(page, "address"), read(page, "password")) == (camera.stream, "")
    page.fill("[name=title]", "Gate")
    page.back()
    page.press("#unsaved button", "Save")
    page.wait_for(".camera h2", "Gate")
    page.wait_for(".camera @objects", "1 parcel")
    keys = daemon.ask("/api/cameras/Gate").json
    assert (keys["max_fps"], keys["threshold"], list(daemon.cameras())) == (3, {"parcel": 0.33}, ["Gate"])

    page.press(".camera @settings")
    page.fill("[name=address]", f"{camera.address}/camera?a")
    page.wait_for(f"{FORM} @hint", "type the login again")
    page.press(f"{FORM} @save")
    page.wait_for("@news", "wants a user name and a password")
    page.back()
    page.press("#unsaved button", "Discard")
    page.wait_for_none("dialog")
    assert daemon.ask("/api/cameras/Gate").json == keys

    page.press(".camera @settings")
    page.press(f"{FORM} @remove", times=2)
    page.press("#remove-camera button", "Keep it")
    page.back()
    page.wait_for_none("dialog")
    assert list(daemon.cameras()) == ["Gate"]


@on("desktop")
def test_a_file_and_a_taken_name_are_refused_and_a_camera_that_is_away_can_be_saved(
    page, daemon, parcel_clip
):
    away = f"rtsp://127.0.0.1:{free_port()}/a"
    daemon.send("PUT", YARD, {"source": away})
    page.press("#add-camera")
    page.fill("[name=address]", str(parcel_clip))
    page.press(f"{FORM} @save")
    page.wait_for("@news", "can be named only in the configuration")
    page.fill("[name=address]", away)
    page.fill("[name=title]", "Yard")
    page.press(f"{FORM} @save")
    page.wait_for(f"{FORM} @error", "is taken")
    page.fill("[name=title]", "Barn")
    page.press(f"{FORM} @save", times=2)
    page.wait_for("@news", "Nothing answers on that port")
    assert list(daemon.cameras()) == ["Yard"]
    page.press(f"{FORM} @save", "Save anyway")
    page.wait_for(".camera:nth-child(2)", "Nothing answers on that port")
