"""The encryption of an RTSP or RTMP stream, done for FFmpeg, which speaks the plain protocol to us."""

import re
import selectors
import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from tiledet.sources import trust, urls

PLAIN = {"rtsps": ("rtsp", 322), "rtmps": ("rtmp", 443), "tls": ("tcp", 443)}  # and the default port

_RECORD_BYTES = 16384  # TLS's largest, so one read leaves nothing behind that the selector cannot see
_MAY_BE_REDIRECTED = re.compile(rb"(OPTIONS|DESCRIBE|SETUP) rtsp")  # FFmpeg follows only while it sets up
_REDIRECT = re.compile(rb"\s*RTSP/\S*\s+3")
_LOCATION = re.compile(rb"(?<=\nlocation:).*", re.IGNORECASE)


class Tunnel:
    def __init__(self, url: str, here: str, timeout_s: float) -> None:
        """`here` is the host and port to which FFmpeg connects."""
        self._source = self._target = url
        self._timeout_s = timeout_s
        scheme, self._default_port = PLAIN[urlsplit(url).scheme]
        self._here = f"{scheme}://{here}"
        self.address = urlsplit(url)._replace(scheme=scheme, netloc=self._read_login() + here).geturl()

    def serve(self, near: socket.socket) -> None:
        try:
            far = trust.connect(self._target, self._default_port, True, self._timeout_s)
        except OSError as error:
            raise trust.explain(error, self._timeout_s) from None
        with far, selectors.DefaultSelector() as selector, suppress(OSError):
            for end in (near, far):
                selector.register(end, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if not (self._send(near, far) if key.fileobj is near else self._receive(far, near)):
                        return

    def _send(self, near: socket.socket, far: socket.socket) -> bool:
        request, target = near.recv(_RECORD_BYTES), urls.split(self._target)
        may_be_redirected = target.scheme == "rtsps" and _MAY_BE_REDIRECTED.match(request)
        # An RTSP request names its server. A digest signs that name, so it has to stay as FFmpeg wrote it.
        if target.scheme == "rtsps" and b"Authorization: Digest" not in request:
            request = request.replace(self._here.encode(), f"rtsps://{target.host}".encode(), 1)
        far.settimeout(self._timeout_s)
        far.sendall(request)
        if may_be_redirected:
            head = _read_head(far)
            near.sendall(_LOCATION.sub(self._follow, head) if _REDIRECT.match(head) else head)
        return bool(request)

    def _receive(self, far: socket.socket, near: socket.socket) -> bool:
        far.setblocking(False)
        try:
            received = far.recv(_RECORD_BYTES)
        except ssl.SSLWantReadError:  # part of a record, or one of TLS's own
            return True
        near.sendall(received)
        return bool(received)

    def _follow(self, header: re.Match[bytes]) -> bytes:
        """FFmpeg would take its login anywhere, so it is led back here."""
        location = header[0].strip().decode("latin-1")
        target = urls.split(location)
        if target.scheme != "rtsps" or (self._read_login() and not trust.may_log_in(self._source, location)):
            raise trust.explain_withheld_login(location)
        self._target = location
        return f" {self._here}{target.rest}\r".encode("latin-1")

    def _read_login(self) -> str:
        return "".join(urlsplit(self._source).netloc.rpartition("@")[:2])


def _read_head(far: socket.socket) -> bytes:
    """An answer up to its first empty line at least, however the server has cut it into records."""
    head = b""
    while not re.search(rb"\n\r?\n", head):
        if not (received := far.recv(_RECORD_BYTES)) or len(head) > _RECORD_BYTES:
            raise ConnectionAbortedError
        head += received
    return head
