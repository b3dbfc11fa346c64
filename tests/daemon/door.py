"""A front door at which parcels come and go. Its model is real but tiny, so a daemon costs little."""

import threading
from urllib.parse import quote

import av
import numpy as np

from tests.conftest import ROOT, wait_until
from tests.support.daemon import Daemon
from tiledet.daemon import lifecycle
from tiledet.daemon.config.loading import load_config
from tiledet.daemon.config.variables import Variables

MODEL = ROOT / "tests/promises/0.1.0/trained.tflite"  # it takes a red square of 16 px for a parcel
FPS = 10
DOOR = "/api/cameras/door"
LEFT, RIGHT = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]


def draw(parcel=None):
    """The door with a parcel at its lower left that has stripes "across" or "down", or with none."""
    image = np.full((64, 64, 3), 60, np.uint8)
    if parcel:
        stripes = np.indices((16, 16))[int(parcel == "down")] // 4 % 2
        image[32:48, 16:32] = np.dstack([120 * stripes, 20 * stripes, 215 + 40 * stripes])
    return image


def film(path, *scenes, codec="libx264", options=None):
    """Each scene is a number of seconds and a picture."""
    with av.open(path, "w") as video:
        usual = {"g": "5", "crf": "12", "x265-params": "log-level=none:pools=none", "threads": "1"}
        stream = video.add_stream(codec, FPS, usual | (options or {}))
        stream.height, stream.width = scenes[0][1].shape[:2]
        for seconds, image in scenes:
            for _ in range(round(seconds * FPS)):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        video.mux(stream.encode())
    return path


def configure(clip, top="", camera="", name="door"):
    return f"""
        detector = {{ model = "{MODEL}", device = "cpu", threads = 1 }}
        http.listen = "127.0.0.1:0"
        {top}
        [cameras."{name}"]
        source = "{clip}"
        max_fps = {FPS}
        leave_after_s = 0.3
        {camera}"""


def shape_path(kind, name):
    return f"{DOOR}/{kind}/{quote(name, safe='')}"


def tell_story(daemon):
    """Its events in words, such as "arrival" and "departure step"."""
    events = daemon.ask("/api/events").json
    return [" ".join(filter(None, (event["event_type"], event["zone"]))) for event in events]


def wait_for_story(daemon, *story):
    """Gives the events."""
    wait_until(lambda: len(tell_story(daemon)) >= len(story))
    assert tell_story(daemon)[: len(story)] == list(story)
    return daemon.ask("/api/events").json


class InProcess(Daemon):
    """The same daemon in this process: it starts at once, and sees what a test has patched."""

    def start(self):
        self._running = lifecycle.Daemon(self.path, load_config(self.path, Variables(self._env)), str)
        self.hub, self.port = self._running._hub, self._running._server.address.port
        self.url = f"http://127.0.0.1:{self.port}"
        self._stop = threading.Event()
        self._loop = threading.Thread(target=self._running.run, args=[self._stop.is_set])
        self._loop.start()

    def stop(self):
        self._stop.set()
        self._loop.join()
        self._running.close()

    def kill(self):
        """Only a start that has failed calls it, and that has closed what it opened."""
