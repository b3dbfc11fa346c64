"""The connection of an RTSP or RTMP stream, made for FFmpeg, which speaks the plain protocol to us.

FFmpeg cannot be trusted to verify a server, and would take its login wherever an RTSP server redirects it.
"""

import re
import selectors
import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from tiledet.errors import SourceError
from tiledet.sources import reasons, trust, urls

# The protocol within, and the default port.
_PLAIN = {"rtsp": ("rtsp", 554), "rtsps": ("rtsp", 322), "rtmps": ("rtmp", 443), "tls": ("tcp", 443)}

_READ_BYTES = 65536  # more than TLS's largest record, so a read leaves nothing that the selector cannot see
_EDITED = (b"location:", b"www-authenticate:", b"transport:")
_UNKNOWN_DIGEST = re.compile(rb'\s*digest.*algorithm="?(?!"|md5)', re.IGNORECASE)


def is_needed(url: str, verify_tls: bool) -> bool:
    parts = urls.split(url)
    has_login = parts.scheme in ("rtsp", "rtsps") and parts.login is not None
    return has_login or (verify_tls and parts.scheme in _PLAIN and parts.scheme != "rtsp")


class Tunnel:
    def __init__(self, url: str, here: str, verify_tls: bool, timeout_s: float) -> None:
        """`here` is the host and port to which FFmpeg connects."""
        self._source = self._target = url
        self._verify_tls, self._timeout_s = verify_tls, timeout_s
        parts = urlsplit(url)
        scheme, self._login = _PLAIN[parts.scheme][0], "".join(parts.netloc.rpartition("@")[:2])
        self._here = f"{scheme}://{here}"
        self.address = parts._replace(scheme=scheme, netloc=self._login + here).geturl()

    def serve(self, near: socket.socket) -> None:
        target = urls.split(self._target)
        is_as_safe = target.scheme in (urls.split(self._source).scheme, "rtsps")
        if not is_as_safe or (self._login and not trust.may_log_in(self._source, self._target)):
            raise trust.explain_withheld_login(self._target)
        try:
            far = trust.connect(self._target, _PLAIN[target.scheme][1], self._verify_tls, self._timeout_s)
        except OSError as error:
            raise trust.explain(error, self._timeout_s) from None
        with far, suppress(OSError):
            self._pass_on(near, far, target)

    def _pass_on(self, near: socket.socket, far: socket.socket, target: urls.Url) -> None:
        is_rtsp = self._here.startswith("rtsp")
        editor = _Editor(self._here, far.getpeername()[0]) if is_rtsp else None
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far.setblocking(False)
        with selectors.DefaultSelector() as selector:
            for end in (near, far):
                selector.register(end, selectors.EVENT_READ)
            while True:
                end = near if any(key.fileobj is near for key, _ in selector.select()) else far
                try:
                    if not (received := end.recv(_READ_BYTES)):
                        return
                except (ssl.SSLWantReadError, BlockingIOError):  # part of a record, or one of TLS's own
                    continue
                if end is far:
                    if editor:
                        received, self._target = editor.edit(received), editor.location or self._target
                    near.sendall(received)
                    continue
                if received.startswith(b"PLAY "):  # FFmpeg follows a redirect only while it sets up
                    editor = None
                # A request names its server. A digest signs that name, so it stays as FFmpeg wrote it.
                if is_rtsp and b"Authorization: Digest" not in received:
                    there = f"{target.scheme}://{target.host}"
                    received = received.replace(self._here.encode(), there.encode(), 1)
                far.settimeout(self._timeout_s)
                far.sendall(received)
                far.setblocking(False)


class _Editor:
    """Edits the headers of an RTSP server's answers, however it cuts them into pieces."""

    def __init__(self, here: str, server_ip: str) -> None:
        self.location: str | None = None  # where it has redirected FFmpeg, which is led back here instead
        self._here, self._server_ip = here, server_ip
        self._held = b""
        self._challenges: list[bool] = []  # whether FFmpeg can answer each

    def edit(self, received: bytes) -> bytes:
        *lines, rest = (self._held + received).split(b"\n")
        start = rest.replace(b"\r", b"").lower()
        may_be_edited = any(name.startswith(start[: len(name)]) for name in _EDITED)
        self._held, rest = (rest, b"") if may_be_edited else (b"", rest)
        if len(self._held) > _READ_BYTES:
            raise ConnectionAbortedError
        return b"".join(map(self._edit_line, lines)) + rest

    def _edit_line(self, line: bytes) -> bytes:
        name, _, value = line.replace(b"\r", b"").partition(b":")
        match name.lower():
            case b"location":
                self.location = value.strip().decode("latin-1")
                return f"Location: {self._here}{urls.split(self.location).rest}\r\n".encode("latin-1")
            case b"transport" if b"server_port=" in value and b"source=" not in value:
                # Or FFmpeg would send its reports on a UDP stream to this machine.
                return b"Transport:%s;source=%s\r\n" % (value.rstrip(b"; "), self._server_ip.encode())
            case b"www-authenticate":  # FFmpeg answers the last digest, even if it knows only an earlier one
                self._challenges.append(not _UNKNOWN_DIGEST.match(value))
                return line + b"\n" if self._challenges[-1] else b""
            case b"" if self._challenges and not any(self._challenges):
                raise SourceError(reasons.UNKNOWN_DIGEST)
        return line + b"\n"
