"""The first promise: what a release has offered keeps working."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2

from tests.conftest import draw_person
from tests.promises.describe_interface import describe_commands, describe_python
from tests.promises.scenario import MQTT, film_door, observe
from tests.support.daemon import Broker, Daemon, Subscriber


def list_missing(promised_path, offered):
    promised = json.loads(promised_path.read_text())
    gone = [name for name in promised if name not in offered]
    return gone + [
        (name, fact) for name in promised for fact in promised[name] if fact not in offered.get(name, ())
    ]


def test_every_name_argument_and_option_is_still_there(release):
    path = release / "interface.json"
    commands = {name.split()[1] for name in json.loads(path.read_text()) if name.startswith("tiledet ")}
    assert list_missing(path, describe_python() | describe_commands(commands)) == []


def test_a_program_written_against_the_first_release_runs(tmp_path):
    cv2.imwrite(str(tmp_path / "person.png"), draw_person())
    command = [sys.executable, Path(__file__).with_name("program.py"), "person.png"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (run.stdout, run.stderr) == ("kept\n", "")


def test_every_route_json_key_metric_topic_and_entity_is_still_there(release, tmp_path):
    shutil.copy(release / "trained.tflite", tmp_path)
    film_door(tmp_path, with_parcel=True)
    with Broker(tmp_path) as broker, Subscriber(broker) as subscriber:
        config = (release / "door.toml").read_text() + MQTT.format(port=broker.port)
        with Daemon(tmp_path, config) as daemon:
            assert list_missing(release / "daemon.json", observe(daemon, subscriber)) == []
