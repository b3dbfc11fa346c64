"""Have a release write what its users have stored, and describe what it offers, into a folder named after it.

python -m tests.promises.write_fixtures CHECKOUT_OF_THE_RELEASE

Run it once for each release, with PyTorch, ffmpeg, mosquitto and ../shared. Never edit what it has written.
"""

import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import cv2

from tests.conftest import SHARED
from tests.promises.scenario import CONFIG, MQTT, draw_door, film_door, observe
from tests.support.daemon import Broker, Daemon, Subscriber

HERE = Path(__file__).resolve().parent
PICKLE = """
import pickle, sys, cv2, tiledet
with tiledet.Detector(sys.argv[1]) as detector:
    *_, result = detector.stream([cv2.imread(sys.argv[2])] * 3, with_images=True)
open(sys.argv[3], "wb").write(pickle.dumps(result))
print(result.to_json())"""
CACHE = """
import json
from tiledet.catalogue import ENTRIES, cache_folder
print(json.dumps({name: {(entry.folder / file.name).relative_to(cache_folder().parent).as_posix(): file.digest
                         for file in entry.files} for name, entry in ENTRIES.items()}))"""


def python(*arguments):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


def save_json(path, value):
    path.write_text(json.dumps(json.loads(value) if isinstance(value, str) else value, indent=1) + "\n")


def write_models(work, folder):
    python(HERE / "write_models.py", work)
    (work / "labels.txt").write_text("gull\nseal\n")
    prepared = folder / "prepared.tflite"
    python(
        "-m",
        "tiledet",
        "model",
        "prepare",
        work / "plain.tflite",
        "--labels",
        work / "labels.txt",
        "-o",
        prepared,
    )
    shutil.copy(work / "trained.tflite", folder)
    options = ["--tile", "none", "--merge", "nms", "--threshold", "0.05", "--json"]
    save_json(folder / "prepared.json", python("-m", "tiledet", work / "door.png", "-m", prepared, *options))
    pickled = python("-c", PICKLE, folder / "trained.tflite", work / "door.png", folder / "result.pickle")
    save_json(folder / "result.json", pickled)


def write_recordings(work, folder):
    """The daemon is stopped with a parcel in view."""
    film_door(work, with_parcel=True)
    with (
        Broker(work) as broker,
        Subscriber(broker) as subscriber,
        Daemon(work, CONFIG + MQTT.format(port=broker.port)) as daemon,
    ):
        save_json(folder / "daemon.json", observe(daemon, subscriber))
    shutil.copytree(work / "recordings", folder / "recordings")
    (folder / "door.toml").write_text(CONFIG)


def write_cache(work, folder):
    """The models are other people's, so only the names and checksums of the cache's files are kept."""
    files = json.loads(python("-c", CACHE))
    (path,) = files["yolox-nano-320"]
    shutil.copy(SHARED / "models/detectors/yolox_nano_320.tflite", work / Path(path).name)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=work)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        os.environ["TILEDET_MIRROR"] = f"http://127.0.0.1:{mirror.server_port}"
        python("-m", "tiledet", "model", "get", "yolox-nano-320")
        mirror.shutdown()
    assert [file for file in (work / "cache").rglob("*") if file.is_file()] == [work / "cache" / path]
    save_json(folder / "cache.json", files)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        os.environ |= {
            "PYTHONPATH": f"{Path.cwd()}:{Path.cwd()}/models",
            "TILEDET_CACHE": str(work / "cache"),
        }
        folder = HERE / python("-c", "import tiledet; print(tiledet.__version__)").strip()
        folder.mkdir()
        cv2.imwrite(str(work / "door.png"), draw_door())
        save_json(folder / "interface.json", python(HERE / "describe_interface.py"))
        for config in Path("configs").glob("*.toml"):
            shutil.copy(config, folder)
        write_models(work, folder)
        write_recordings(work, folder)
        write_cache(work, folder)
