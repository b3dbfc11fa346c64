"""Asking an HTTP address what it is, and reading pictures from it. The capture process imports this."""

import base64
import gzip
import hashlib
import re
import ssl
import string
import time
import zlib
from collections.abc import Iterable, Iterator
from http.client import BadStatusLine, HTTPException, HTTPResponse
from typing import Any, Literal
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import (
    HTTPDigestAuthHandler,
    HTTPPasswordMgr,
    Request,
    parse_http_list,
    parse_keqv_list,
    urlopen,
)

from tiledet.errors import SourceError

MAX_BYTES = 200_000_000  # of one picture
REFUSED_LOGIN = "the user name or password was refused"
UNTRUSTED = (
    "the encrypted connection failed. If its certificate is self-signed, "
    "give --no-verify-tls, or set verify_tls to false"
)

_TRIES, _PAUSE_S = 5, 0.2  # a small camera that is busy with another client answers again within a second
_FAILURES = (OSError, HTTPException, ValueError, EOFError, zlib.error)
_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|BM|II[*+]\0|MM\0[*+]|P[1-6]\s"
    rb"|....jP  |....ftyp(avif|hei[cx]|mif1)",
    re.DOTALL,
)
_RECORDING = re.compile(rb"....(ftyp|moov|mdat|free|wide)|\x1a\x45\xdf\xa3|RIFF", re.DOTALL)  # MP4, MKV, AVI
_START = re.compile(rb"\xff\xd8\xff|\x89PNG\r\n")
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not an escaped 0xFF, a restart or padding
_PNG_END = b"IEND\xae\x42\x60\x82"


class LeftToFFmpegError(SourceError):
    """Python refuses the answer, but FFmpeg takes a bent status line, and older ones any certificate."""


class Answer:
    """The answer to one request. Its errors hold the reason alone, and never the address."""

    def __init__(self, url: str, verify_tls: bool, timeout_s: float) -> None:
        """`url` is escaped, as `urls.spellings` gives it."""
        self._timeout_s = timeout_s
        self._context = None if verify_tls else ssl._create_unverified_context()
        try:
            self._reply = self._ask_patiently(url)
            self.length = self._reply.length
            is_packed = self._reply.headers["Content-Encoding"] == "gzip"  # object stores send it unasked
            self._body = gzip.GzipFile(fileobj=self._reply) if is_packed else self._reply
            self._head = self._body.read(12)  # enough for any format's signature
        except _FAILURES as error:
            raise self._explain(error) from None
        self.kind = self._classify(urlsplit(url).path)
        self.is_jpeg_or_png = _START.match(self._head) is not None

    def close(self) -> None:
        self._reply.close()

    def read_chunks(self) -> Iterator[bytes]:
        yield self._head
        try:
            while chunk := self._body.read1(2**20):
                yield chunk
        except _FAILURES as error:
            raise self._explain(error) from None

    def _classify(self, path: str) -> Literal["picture", "mjpeg", "recording", "stream", "page"]:
        """By its first bytes where they tell, since servers call anything application/octet-stream."""
        said = self._reply.headers.get_content_type()
        if said.startswith("multipart/") or self._head.lstrip().startswith(b"--"):
            return "mjpeg"
        if _START.match(self._head) and re.search(r"mjpe?g$|motion-jpeg", f"{said}\n{path}", re.MULTILINE):
            return "picture" if said.startswith("image/") else "recording" if self.length else "mjpeg"
        if _PICTURE.match(self._head):
            return "picture"
        if said == "text/html" and self._head.lstrip().startswith(b"<"):
            return "page"
        if said.startswith("image/") and not _RECORDING.match(self._head):
            return "picture"
        is_playlist = self._head.startswith((b"#EXTM3U", b"<"))
        return "recording" if _RECORDING.match(self._head) or (self.length and not is_playlist) else "stream"

    def _ask_patiently(self, url: str) -> HTTPResponse:
        for _ in range(_TRIES - 1):
            try:
                return self._ask(url)
            except HTTPError as error:
                if error.code not in (429, 500, 502, 503, 504):
                    raise
                error.close()
            except ConnectionResetError:
                pass
            time.sleep(_PAUSE_S)
        return self._ask(url)

    def _ask(self, url: str) -> HTTPResponse:
        """urllib's own handlers try a wrong password six times, after which cameras lock the account."""
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        request = _make_request(parts._replace(netloc=host).geturl())
        try:
            reply: HTTPResponse = urlopen(request, timeout=self._timeout_s, context=self._context)
        except HTTPError as error:
            if error.code != 401 or not login or urlsplit(error.url).hostname != parts.hostname:
                raise
            error.close()
            request = _make_request(error.url)
            challenges = error.headers.get_all("WWW-Authenticate", [])
            request.add_unredirected_header("Authorization", _authorize(request, login, challenges))
            reply = urlopen(request, timeout=self._timeout_s, context=self._context)
        return reply

    def _explain(self, error: Exception) -> SourceError:
        if isinstance(error, HTTPError):
            error.close()
            refused = error.code in (401, 403)
            return SourceError(REFUSED_LOGIN if refused else f"it answers {error.code}: {error.reason}")
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLError):
            return LeftToFFmpegError(UNTRUSTED)
        if isinstance(cause, TimeoutError):
            return SourceError(f"it sent nothing for {self._timeout_s:g} s")
        if isinstance(cause, OSError):
            return SourceError(cause.strerror or "it closed the connection")
        if isinstance(cause, BadStatusLine):
            return LeftToFFmpegError("its answer is not HTTP")
        return SourceError("its address or its answer is malformed")


def split_pictures(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each JPEG or PNG in a stream, as soon as its last byte is there.

    They are found by their own markers, since firmwares get the boundaries and lengths between them wrong.
    """
    buffer, position = bytearray(), 0  # 0 until the buffer starts with a picture
    for chunk in chunks:
        buffer += chunk
        if len(buffer) > MAX_BYTES:
            raise SourceError(f"a picture of it is over {MAX_BYTES // 10**6} MB")
        while True:
            if not position:
                start = _START.search(buffer)
                del buffer[: start.start() if start else -8]
                if not start:
                    break
                position = 2
            position, outcome = (_walk_jpeg if buffer[0] == 0xFF else _walk_png)(buffer, position)
            if outcome == "unfinished":
                break
            if outcome == "whole":
                yield bytes(buffer[:position])
            del buffer[:position]
            position = 0


def _walk_jpeg(buffer: bytearray, position: int) -> tuple[int, str]:
    """Step over each segment by its length, since a thumbnail in one has an end marker of its own."""
    while marker := _JPEG_MARKER.search(buffer, position):
        start, end = marker.span()
        if buffer[start + 1] == 0xD9:
            return end, "whole"
        if buffer[start + 1] == 0xD8:  # the next picture starts
            return start, "cut short"
        if len(buffer) < end + 2:
            return start, "unfinished"
        position = end + int.from_bytes(buffer[end : end + 2], "big")
    return max(position, len(buffer) - 1), "unfinished"


def _walk_png(buffer: bytearray, position: int) -> tuple[int, str]:
    end = buffer.find(_PNG_END, position)
    return (max(position, len(buffer) - len(_PNG_END)), "unfinished") if end < 0 else (end + 8, "whole")


def _make_request(url: str) -> Request:
    return Request(quote(url, safe=string.punctuation), headers={"User-Agent": "tiledet"})


class _Digest(HTTPDigestAuthHandler):
    """With SHA-256, which Python has from 3.14, and with any bytes in the password."""

    def get_algorithm_impls(self, algorithm: str) -> Any:
        def digest(text: str) -> str:
            return hashlib.new(algorithm.replace("-", "").lower(), text.encode("latin-1")).hexdigest()

        return digest, lambda secret, text: digest(f"{secret}:{text}")


def _authorize(request: Request, login: str, challenges: list[str]) -> str:
    user, _, password = (unquote(part, "latin-1") for part in login.partition(":"))
    for scheme, _, fields in (challenge.partition(" ") for challenge in challenges):
        if scheme.lower() == "digest":
            challenge, passwords = (
                parse_keqv_list(list(filter(None, parse_http_list(fields)))),
                HTTPPasswordMgr(),
            )
            passwords.add_password(challenge.get("realm", ""), request.full_url, user, password)
            return f"Digest {_Digest(passwords).get_authorization(request, challenge)}"
    return "Basic " + base64.b64encode(f"{user}:{password}".encode("latin-1")).decode()
