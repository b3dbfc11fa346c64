"""Opening a URL with FFmpeg, which is led through a port on the loopback address wherever trust matters."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import av
from av.container import InputContainer

from tiledet.errors import SourceError
from tiledet.sources import ffmpeg, trust, tunnel, urls
from tiledet.sources.http.relay import Relay

_CLOSE_S = 0.05  # how soon the port's thread notices that it is no longer needed
_NO_PROXY = {"http_proxy": "none"}  # for the hop to our own port. FFmpeg takes any word but a URL as none


class _Port(socketserver.ThreadingTCPServer):
    """Each of FFmpeg's connections is served by a thread, which ends when either side hangs up."""

    daemon_threads = True

    def __init__(self, url: str, verify_tls: bool, timeout_s: float) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        here = f"127.0.0.1:{self.server_address[1]}"
        self.go_between = (Relay if url.startswith("http") else tunnel.Tunnel)(
            url, here, verify_tls, timeout_s
        )
        self.failure: SourceError | None = None

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            self.go_between.serve(request)
        except SourceError as error:
            if not isinstance(self.failure, trust.UntrustedError):
                self.failure = error

    def handle_error(self, request: Any, client_address: Any) -> None:
        """FFmpeg hangs up in mid-answer whenever it seeks, and the default would print that."""


@contextmanager
def open_remote(
    url: str, options: dict[str, str], verify_tls: bool, timeout_s: float
) -> Iterator[InputContainer]:
    """What went wrong on our side of the connection is a `SourceError`, which holds the reason alone.

    `url` is escaped, as `urls.spellings` gives it.
    """
    scheme = urls.split(url).scheme
    options = options | trust.choose_ffmpeg_options(scheme, verify_tls)
    if not (scheme in ("http", "https") or tunnel.is_needed(url, verify_tls)):
        with ffmpeg.open_input(url, options, timeout_s) as container:
            yield container
        return
    if scheme == "rtsps" or urls.split(url).host.startswith("["):  # UDP is plain, and FFmpeg would await IPv4
        options["rtsp_transport"] = "tcp"
    with ExitStack() as stack:
        port = stack.enter_context(_Port(url, verify_tls, timeout_s))
        threading.Thread(
            target=port.serve_forever, args=(_CLOSE_S,), name="tiledet-relay", daemon=True
        ).start()
        stack.callback(port.shutdown)
        try:
            yield stack.enter_context(
                ffmpeg.open_input(port.go_between.address, options | _NO_PROXY, timeout_s)
            )
        except av.FFmpegError:
            if port.failure is None:
                raise
            raise port.failure from None
        if isinstance(port.failure, trust.UntrustedError):  # FFmpeg passes over a segment that it cannot get
            raise port.failure
