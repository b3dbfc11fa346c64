"""Have a release's daemon store all that it can, into a folder of `daemons/` named after the release.

python -m tests.promises.write_daemon CHECKOUT_OF_THE_RELEASE

Three parcels arrive together. The owner dismisses one, edits shapes and switches a camera off, and the daemon
is stopped with two in view. Run it once for each release, and never edit what it has written.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.conftest import wait_until
from tests.daemon.door import DOOR, FPS, LEFT, MODEL, draw, film
from tests.support.daemon import Daemon

FOLDER = Path(__file__).resolve().with_name("daemons")
# Recordings are kept for a century, since those of the fixtures grow old.
CONFIG = """\
version = 1
detector = { model = "trained.tflite", device = "cpu", threads = 1, tile = "64", overlap = "0" }
http.listen = "127.0.0.1:0"
record = { directory = "recordings", max_age_days = 36500, clips = true }

[cameras.door]
source = "door.mp4"
max_fps = 10
leave_after_s = 0.5
zones.step.points = [[0, 0.5], [0.3, 0.5], [0.3, 1], [0, 1]]
masks.sky.points = [[0, 0], [1, 0], [1, 0.1]]

[cameras."Back gate"]
source = "gate.mp4"
"""


def set_scene(folder, parcels):
    """`parcels` says for each of three places whether one lies there."""
    shutil.copy(MODEL, folder)
    image = np.hstack([draw("across" if is_there else None) for is_there in parcels])
    film(folder / "door.mp4", (2, image), options={"bf": "0", "g": "20"})
    film(folder / "gate.mp4", (1, draw()))


def describe_changes(daemon):
    keys = {"zones": ("name", "points", "classes", "origin"), "masks": ("name", "points", "origin")}
    cameras = {
        name: {"enabled": camera["enabled"]}
        | {kind: [{key: shape[key] for key in keys[kind]} for shape in camera[kind]] for kind in keys}
        for name, camera in daemon.cameras().items()
    }
    return {"cameras": cameras, "dismissals": daemon.ask("/api/dismissals").json}


def run(work):
    set_scene(work, [True] * 3)
    with Daemon(work, CONFIG) as daemon:
        daemon.send("PUT", "/api/cameras/Back%20gate/detect", {"enabled": False})
        visits = wait_until(lambda: len(found := daemon.ask("/api/objects").json["objects"]) == 3 and found)
        daemon.wait_for_frames("door", FPS)
        rightmost = max(visits, key=lambda visit: visit["box"])["object_id"]
        assert daemon.send("POST", f"/api/objects/{rightmost}/dismiss").status == 200
        assert (
            daemon.send("PUT", f"{DOOR}/zones/T%C3%BCr", {"points": LEFT, "classes": ["parcel"]}).status
            == 200
        )
        assert daemon.send("DELETE", f"{DOOR}/masks/sky").status == 200
        daemon.wait_for_frames("door", 6 * FPS)
        return describe_changes(daemon) | {"events": daemon.ask("/api/events").json}


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    os.environ["PYTHONPATH"] = str(Path.cwd())
    asking = [sys.executable, "-c", "import tiledet; print(tiledet.__version__)"]
    folder = FOLDER / subprocess.check_output(asking, text=True).strip()
    with tempfile.TemporaryDirectory() as temporary:
        served = run(work := Path(temporary))
        shutil.copytree(work / "recordings", folder / "recordings")
        for path in (work / "tiledet.toml", work / "tiledet.state.json", *Path("configs").glob("*.toml")):
            shutil.copy(path, folder)
    (folder / "served.json").write_text(json.dumps(served, indent=1) + "\n")
