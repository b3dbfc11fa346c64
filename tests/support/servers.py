"""Real servers on loopback: an RTSP camera (mediamtx fed by ffmpeg) to freeze and kill, and HTTP."""

import base64
import hashlib
import json
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer

import pytest


def need(*programs):
    if missing := [name for name in programs if shutil.which(name) is None]:
        pytest.skip(f"needs {' and '.join(missing)} on the PATH")


def ffmpeg(*arguments):
    need("ffmpeg")
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True, timeout=120)


def make_clip(path, source="testsrc2=size=320x240:rate=10", seconds=2, options=()):
    """H.264 as a camera sends it, from a picture, a video or an ffmpeg pattern: no B-frames, many keys."""
    if isinstance(source, str):
        reading = ["-f", "lavfi", "-i", source]
    elif source.suffix in (".jpg", ".png"):
        reading = ["-loop", "1", "-framerate", "10", "-i", source]
    else:
        reading = ["-i", source]
    encoding = ["-c:v", "libx264", "-preset", "ultrafast", "-pix_fmt", "yuv420p", "-bf", "0", "-g", "5"]
    ffmpeg(*reading, "-t", seconds, *encoding, *options, path)
    return path


def make_certificate(folder, name="camera", host="IP:127.0.0.1"):
    """The files of a self-signed certificate and its key."""
    need("openssl")
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name}"
    command += f" -addext subjectAltName={host}"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def free_port():
    """A connection that has just closed holds it for a minute, against all but a server that names it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def _free_rtp_port():
    """RTP takes an even UDP port, and RTCP the next."""
    while True:
        port = free_port() // 2 * 2
        rtp, rtcp = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        with rtp, rtcp, suppress(OSError):
            rtp.bind(("127.0.0.1", port))
            rtcp.bind(("127.0.0.1", port + 1))
            return port


class RtspCamera:
    """Plays `clip` for ever at `url`, without encoding it again. Use it in a `with` block.

    With a `password`, readers must log in as "viewer"; `url` holds the password as a user would type it.
    With the files of `make_certificate`, `url` is encrypted. `settings` are mediamtx's.
    """

    def __init__(
        self, clip, folder, password=None, transports=("tcp",), digest=False, certificate=None, **settings
    ):
        need("mediamtx", "ffmpeg")
        self.clip, self.port = clip, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"rtsp://{f'viewer:{password}@' if password else ''}{self.address}/camera"
        self._config = folder / f"mediamtx-{self.port}.yml"
        self._log = self._config.with_suffix(".log")
        self._server = self._publisher = None

        reader = {"user": "any"}
        if password:  # mediamtx takes only some characters in a plain password, and digest needs a plain one
            hashed = "sha256:" + base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
            reader = {"user": "viewer", "pass": password if digest else hashed}
        rtp_port = _free_rtp_port()
        others = ("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt")
        config = dict.fromkeys(others, False) | {
            "rtspAddress": self.address,
            "rtpAddress": f"127.0.0.1:{rtp_port}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            "rtspTransports": list(transports),
            "rtspAuthMethods": ["digest" if digest else "basic"],
            "readTimeout": "1h",  # so that the publisher outlasts a freeze
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                reader | {"permissions": [{"action": "read"}]},
            ],
            "paths": {"camera": {}},
        }
        if certificate:
            address = f"127.0.0.1:{free_port()}"
            config |= {"rtspEncryption": "optional", "rtspsAddress": address}
            config |= dict(zip(("rtspServerCert", "rtspServerKey"), map(str, certificate), strict=True))
            self.url = self.url.replace("rtsp:", "rtsps:").replace(self.address, address)
        self._config.write_text(json.dumps(config | settings))
        self._transport = transports[0]

    def start(self, clip=None):
        """Return once the stream can be read. Another `clip` changes the picture or its size."""
        self.clip = clip or self.clip
        with self._log.open("w") as log:
            self._server = subprocess.Popen(
                ["mediamtx", self._config], stdout=log, stderr=log, cwd=self._config.parent
            )
        self._wait_for("listener opened")
        if self.clip is None:  # the caller publishes
            return
        reading = ["-re", "-stream_loop", "-1", "-i", self.clip, "-an", "-c", "copy"]
        sending = ["-f", "rtsp", "-rtsp_transport", self._transport, f"rtsp://{self.address}/camera"]
        self._publisher = subprocess.Popen(["ffmpeg", "-nostdin", "-v", "quiet", *reading, *sending])
        self._wait_for("is publishing")

    def freeze(self):
        """Hang with the connections still open, as when a cable is pulled."""
        self._server.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._server.send_signal(signal.SIGCONT)

    def kill(self):
        for process in filter(None, (self._server, self._publisher)):
            process.kill()
            process.wait(30)

    def restart(self, clip=None):
        self.kill()
        self.start(clip)

    @property
    def log(self):
        return self._log.read_text()

    def _wait_for(self, words):
        deadline = time.monotonic() + 60
        while words not in self.log:
            assert self._server.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.02)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()


@contextmanager
def http_server(handler, certificate=None):
    """Serve on the loopback address, and give the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
