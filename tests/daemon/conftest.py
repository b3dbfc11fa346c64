import json

import cv2
import numpy as np
import pytest

from tests.daemon.door import draw, film
from tests.devices.edgetpu.fixtures import compiled_model, small_model, stand_in  # noqa: F401
from tests.support.daemon import Broker
from tests.support.servers import free_port, make_clip
from tiledet.daemon.events import Event, new_id
from tiledet.labels import COCO_80


@pytest.fixture(scope="session")
def bus_clip(bus, tmp_path_factory):
    """A bus and the people in front of it, standing still, and small enough for one inference."""
    folder = tmp_path_factory.mktemp("bus")
    cv2.imwrite(
        str(folder / "bus.png"), cv2.resize(cv2.imread(str(bus)), (240, 320), interpolation=cv2.INTER_AREA)
    )
    return make_clip(folder / "bus.mp4", folder / "bus.png")


@pytest.fixture(scope="session")
def empty_clip(tmp_path_factory):
    return make_clip(tmp_path_factory.mktemp("empty") / "empty.mp4", "color=gray:size=160x120:rate=10")


@pytest.fixture(scope="session")
def parcel_clip(tmp_path_factory):
    """A parcel that lies at the door for good."""
    return film(tmp_path_factory.mktemp("parcel") / "parcel.mp4", (2, draw("across")), options={"bf": "0"})


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


def make_event(timestamp=1_900_000_000.0, snapshot_bytes=100, **fields):
    snapshot = np.random.default_rng(0).bytes(snapshot_bytes)
    box = (1.0, 2.0, 30.0, 40.0)
    object_id = new_id("yard", timestamp)
    event = Event("arrival", object_id, "yard", None, "person", 0.8, box, 640, 480, timestamp, 0, snapshot)
    return Event(**vars(event) | fields)


# A name and a label that would do harm wherever they were taken for anything but text.
ODD_NAME = '<b id="odd">a/+#\'{x}%2F ü'
ODD_LABEL = '<img src=x onerror="document.title=1">'


def odd_config(folder, model, clip):
    """A camera that sees people, under odd names and another label; and one that cannot be reached."""
    (folder / "labels.txt").write_text("\n".join([ODD_LABEL, *COCO_80[1:]]))
    name, label = json.dumps(ODD_NAME), json.dumps(ODD_LABEL)
    return f"""
        detector = {{ model = "{model}", labels = "labels.txt", device = "cpu", tile = "none", threads = 1 }}
        [cameras.{name}]
        source = "{clip}"
        classes = [{label}]
        max_fps = 3
        zones.{name}.points = [[0, 0], [1, 0], [1, 1], [0, 1]]
        masks.sky.points = [[0, 0], [1, 0], [1, 0.1]]
        [cameras.dead]
        source = "rtsp://viewer:hunter2@127.0.0.1:{free_port()}/${{STREAM_KEY}}"
        [http]
        listen = "127.0.0.1:0"
        """
