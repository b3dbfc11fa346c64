"""An HTTP server's recordings, playlists and segments, fetched by our client and handed on to FFmpeg."""

import re
import secrets
import socket
from collections.abc import Mapping
from contextlib import closing
from http.client import parse_headers
from urllib.parse import urljoin

from tiledet.errors import SourceError
from tiledet.sources.http.client import Answer, Client, escape
from tiledet.sources.trust import UntrustedError

MAX_PLAYLIST_BYTES = 16_000_000  # a day of one-second segments with long names

_ADDRESS_IN_PLAYLIST = re.compile(r'^[^#\s].*?(?=\s*$)|(?<=URI=")[^"\n]+', re.MULTILINE)


class Relay:
    def __init__(self, url: str, here: str, verify_tls: bool, timeout_s: float) -> None:
        """`here` is the host and port to which FFmpeg connects."""
        self._client, self._here = Client(url, verify_tls, timeout_s), here
        self._key = secrets.token_hex(16)  # or any program on this machine could use the login
        self.address = self._bring_here(self._client.url)

    def serve(self, near: socket.socket) -> None:
        with near.makefile("rb") as request:
            _, path, _ = request.readline(2**16).decode().split()
            byte_range = parse_headers(request)["Range"]
        _, key, scheme, rest = path.split("/", 3)
        if not secrets.compare_digest(key, self._key):
            return
        try:
            answer = self._client.ask(f"{scheme}://{rest}", byte_range)
        except SourceError:
            near.sendall(_make_head(200, {}))  # PyAV 19 aborts if a playlist's last segment fails
            raise
        with closing(answer):
            (self._send_playlist if answer.is_playlist else _send_as_it_comes)(answer, near)

    def _send_playlist(self, answer: Answer, near: socket.socket) -> None:
        """With each of its addresses leading here, keys and further playlists included."""
        original = bytearray()
        for chunk in answer.read_chunks():
            original += chunk
            if len(original) > MAX_PLAYLIST_BYTES:
                raise SourceError(f"its playlist is over {MAX_PLAYLIST_BYTES // 10**6} MB")
        playlist = _ADDRESS_IN_PLAYLIST.sub(
            lambda found: self._bring_here(urljoin(answer.url, found[0])), original.decode(errors="replace")
        ).encode()
        headers = {"Content-Type": "application/vnd.apple.mpegurl", "Content-Length": len(playlist)}
        near.sendall(_make_head(200, headers) + playlist)

    def _bring_here(self, url: str) -> str:
        """The path keeps its end, by which FFmpeg knows what a segment may hold."""
        scheme, _, rest = escape(url).partition("://")
        if scheme in ("http", "https"):
            return f"http://{self._here}/{self._key}/{scheme}/{rest}"
        if url.startswith("data:"):  # a key, written out
            return url
        raise UntrustedError("its playlist names a file, or another protocol than HTTP")


def _send_as_it_comes(answer: Answer, near: socket.socket) -> None:
    """In chunks if it has no length, so that FFmpeg can still tell a broken end from a proper one."""
    headers = {name: answer.headers.get(name) for name in ("Content-Type", "Content-Range", "Accept-Ranges")}
    is_chunked = answer.length is None or answer.is_packed
    headers |= {"Transfer-Encoding": "chunked"} if is_chunked else {"Content-Length": str(answer.length)}
    near.sendall(_make_head(answer.status, headers))
    for chunk in filter(None, answer.read_chunks()):
        near.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk) if is_chunked else chunk)
    if is_chunked:
        near.sendall(b"0\r\n\r\n")


def _make_head(status: int, headers: Mapping[str, object]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value is not None)
    return f"HTTP/1.1 {status} OK\r\nConnection: close\r\n{lines}\r\n".encode("latin-1")
