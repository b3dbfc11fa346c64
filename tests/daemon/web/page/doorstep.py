"""A cheap daemon in this process, which a test can hold still: a parcel at the door, and a blind barn."""

import json
from contextlib import contextmanager

import pytest

from tests.daemon.door import LEFT, InProcess, configure
from tests.daemon.web.page.conftest import ADMIN_TOKEN, STILL, add_noise, find_on_stage, record_old_visits
from tests.support.servers import free_port

DOOR_WH = (64, 64)
DOOR_CARD, BARN_CARD = STILL, ".camera:nth-child(2)"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, parcel_clip):
    folder = tmp_path_factory.mktemp("doorstep")
    record_old_visits(folder / "recordings")
    clip = add_noise(parcel_clip, folder)
    top = f"""
        http.admin_token = {json.dumps(ADMIN_TOKEN)}
        record = {{ directory = "recordings", clips = true }}
        cameras.door = {{ source = "{clip}", max_fps = 3, zones.step.points = {LEFT} }}"""
    config = configure(f"rtsp://127.0.0.1:{free_port()}/", top, name="barn")
    with InProcess(folder, config, token=ADMIN_TOKEN) as daemon:
        yield daemon


def open_editor(page):
    page.press(f"{DOOR_CARD} @edit")
    return find_on_stage(page, DOOR_WH)


def list_shapes(daemon, kind):
    return {shape["name"]: shape for shape in daemon.cameras()["door"][kind]}


@contextmanager
def blocking(page, *urls):
    page.command("Network.setBlockedURLs", urls=urls)
    try:
        yield
    finally:
        page.command("Network.setBlockedURLs", urls=[])
