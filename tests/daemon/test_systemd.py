import json
import os
import socket
import subprocess
import sys
import threading
import uuid

import psutil
import pytest

from tests.conftest import ROOT, wait_until
from tests.daemon.door import InProcess, configure
from tests.support.daemon import Daemon
from tests.support.servers import make_clip, need
from tiledet.daemon import lifecycle
from tiledet.daemon.cameras import camera
from tiledet.daemon.web import server
from tiledet.life.keeper import Life

UNIT = (ROOT / "systemd/tiledet.service").read_text()


@pytest.fixture
def systemd(monkeypatch):
    """The messages on a notification socket, as a list that grows."""
    name = f"tiledet-test-{uuid.uuid4()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "400000")
    monkeypatch.delenv("WATCHDOG_PID", raising=False)
    heard = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(f"\0{name}")

        def listen():
            while message := channel.recv(4096):
                heard.append(message.decode())

        listener = threading.Thread(target=listen)
        listener.start()
        yield heard
        channel.shutdown(socket.SHUT_RDWR)
        listener.join()


def test_the_unit_is_valid_and_hardened(tmp_path):
    need("systemd-analyze")
    unit = tmp_path / "tiledet.service"
    unit.write_text(UNIT.replace("/opt/tiledet/bin/tiledet", sys.executable))  # it must exist
    verified = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert verified.returncode == 0
    assert "tiledet" not in verified.stdout + verified.stderr
    command = ["systemd-analyze", "security", "--offline=yes", "--threshold=25", "--json=short", unit]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def test_the_unit_reaches_the_devices_and_does_not_retry_a_bad_configuration():
    lines = set(UNIT.splitlines())
    assert {
        f"DeviceAllow=char-{kind} rw" for kind in ("usb_device", "apex", "video4linux", "drm", "nvidia*")
    } <= lines
    assert {"Type=notify", "RestartPreventExitStatus=2"} <= lines
    assert "SupplementaryGroups=plugdev apex video render" in lines
    assert not any(line.startswith("PrivateDevices") for line in lines)


def test_ready_and_the_watchdog_wait_for_no_camera_or_broker_and_sigterm_is_a_success(tmp_path, systemd):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        config = f"""
            detector.device = "cpu"
            http.listen = "127.0.0.1:0"
            mqtt = {{ host = "127.0.0.1", port = {port} }}
            cameras.yard.source = "rtsp://127.0.0.1:{port}/"
            """
        with Daemon(tmp_path, config) as daemon:
            wait_until(lambda: systemd.count("WATCHDOG=1") >= 3)
            assert daemon.stop() == 0
    assert systemd[0] == "READY=1"
    assert any(message.startswith("STATUS=Camera yard is starting.") for message in systemd)
    wait_until(lambda: systemd[-1] == "STOPPING=1")


def test_sigterm_is_a_success_even_while_start_up_hangs(tmp_path):
    os.mkfifo(path := tmp_path / "tiledet.toml")
    with subprocess.Popen([sys.executable, "-m", "tiledet", "serve", path]) as process, path.open("w"):
        process.terminate()
        assert process.wait(60) == 0


def test_the_watchdog_starves_while_a_working_loop_is_stuck(tmp_path, empty_clip, systemd, monkeypatch):
    monkeypatch.setattr(lifecycle, "STUCK_S", 1)
    release = threading.Event()
    monkeypatch.setattr(Life, "follow", lambda _, result, *__: release.wait(60) and result)
    with InProcess(tmp_path, configure(empty_clip)):
        stuck = "STATUS=The loop of camera door is stuck: restart tiledet."
        wait_until(lambda: systemd and systemd[-1] == stuck)
        pings = systemd.count("WATCHDOG=1")
        release.wait(0.5)
        assert systemd.count("WATCHDOG=1") == pings
        release.set()
        wait_until(lambda: systemd.count("WATCHDOG=1") > pings)


def test_an_unexpected_error_restarts_only_its_camera(tmp_path, empty_clip, systemd, monkeypatch, caplog):
    monkeypatch.setattr(camera, "REOPEN_S", 0.3)
    with monkeypatch.context() as faulty:
        faulty.setattr(Life, "follow", lambda *_: 1 / 0)
        with InProcess(tmp_path, configure(empty_clip)):
            wait_until(lambda: "It failed unexpectedly (division by zero)" in caplog.text)
            faulty.undo()
            wait_until(lambda: "STATUS=Watching 1 camera." in systemd)


def test_clients_that_never_ask_or_never_read_are_cut_off(tmp_path, monkeypatch):
    noise = make_clip(tmp_path / "noise.mp4", "color=gray:size=320x320:rate=10,noise=alls=100", seconds=1)
    with InProcess(tmp_path, configure(noise)) as daemon:
        hub, port = daemon.hub, daemon.port
        wait_until(lambda: hub.cameras["door"].view)
        silent, viewer = (socket.create_connection(("127.0.0.1", port), 60) for _ in range(2))
        with silent, viewer:
            viewer.sendall(b"GET /api/cameras/door/live.mjpg HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert viewer.recv(12) == b"HTTP/1.1 200"
            monkeypatch.setattr(server, "STALL_S", 1)
            assert silent.recv(1) == b""
            wait_until(lambda: not served(port), 60)
            assert hub.cameras["door"].view


def served(port):
    return [each for each in psutil.Process().net_connections() if each.laddr.port == port and each.raddr]
