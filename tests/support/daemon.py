"""A real daemon, a real broker and a subscriber, all on loopback. The benchmarks use them too."""

import getpass
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from typing import NamedTuple

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import wait_until
from tests.support.servers import free_port

PATIENCE_S = 60
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Daemon:
    """`tiledet serve` on `config`, which should listen on port 0. Use it in a `with` block."""

    def __init__(self, folder, config, env=None, token=None):
        self.path, self._log = folder / "tiledet.toml", folder / "tiledet.log"
        self.path.write_text(config, encoding="utf-8")
        self._env = env or {}
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def start(self):
        command = [sys.executable, "-m", "tiledet", "serve", self.path]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self._env)
        self.port = int(wait_until(self._announced_port, PATIENCE_S))
        self.url = f"http://127.0.0.1:{self.port}"

    def _announced_port(self):
        assert self.process.poll() is None, self.log
        return (match := re.search(r"live page is at http://\S+:(\d+)/", self.log)) and match[1]

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE_S)

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def open(self, path, body=None, headers=None, method=None):
        """`headers` replace the default ones, which hold the token."""
        headers = self._headers if headers is None else headers
        request = urllib.request.Request(self.url + path, body, headers, method=method)
        try:
            return _DIRECT.open(request, timeout=PATIENCE_S)
        except urllib.error.HTTPError as error:
            return error

    def ask(self, path, body=None, headers=None, method=None):
        with self.open(path, body, headers, method) as response:
            return Answer(response.status, response.headers, response.read())

    def send(self, method, path, body=None, token=None):
        """A change, with `body` as JSON."""
        headers = {"Authorization": f"Bearer {token}"} if token else None
        return self.ask(path, None if body is None else json.dumps(body).encode(), headers, method)

    def cameras(self):
        return {camera["name"]: camera for camera in self.ask("/api/cameras").json}

    def samples(self):
        families = text_string_to_metric_families(self.ask("/metrics").body.decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def wait_for_frames(self, camera, count=3):
        start = self.cameras()[camera]["frames"]
        wait_until(lambda: self.cameras()[camera]["frames"] >= start + count, PATIENCE_S)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()


class Broker:
    """mosquitto, which forgets its retained messages when it is restarted."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if self._program is None:
            pytest.skip("needs mosquitto")
        self.port = free_port()
        self._config = folder / "mosquitto.conf"
        self._config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}\n")

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(self._listens)

    def _listens(self):
        assert self._process.poll() is None, "mosquitto did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait(PATIENCE_S)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()


class Heard(NamedTuple):
    topic: str
    payload: bytes
    retained: bool
    at: float


class Subscriber:
    """Hears everything on the broker, as Home Assistant would."""

    def __init__(self, broker, prepare=lambda client: None):
        self.heard, subscribed = [], []
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.on_message = lambda _, __, m: self.heard.append(
            Heard(m.topic, m.payload, m.retain, time.time())
        )
        client.reconnect_delay_set(0.1, 0.1)
        prepare(client)
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        wait_until(lambda: subscribed)

    @property
    def state(self):
        """The last payload of each topic, as text."""
        return {message.topic: message.payload.decode("latin-1") for message in list(self.heard)}

    def events(self):
        return [
            json.loads(message.payload) for message in list(self.heard) if message.topic.endswith("/events")
        ]

    def wait_for(self, topic, payload):
        wait_until(lambda: self.state.get(topic) == payload, PATIENCE_S)

    def publish(self, topic, payload, retain=False):
        self._client.publish(topic, payload, retain=retain)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._client.disconnect()
        self._client.loop_stop()
