"""Asking an HTTP server, and telling what its answer is.

This is urllib, and not requests, since urllib3 writes whole addresses to the log, keys and all.
"""

import base64
import gzip
import hashlib
import re
import string
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from http.client import (
    BadStatusLine,
    HTTPConnection,
    HTTPException,
    HTTPResponse,
    HTTPSConnection,
    responses,
)
from ssl import SSLContext
from typing import Any, Literal
from urllib import request as urllib
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit

from tiledet.errors import SourceError
from tiledet.sources import reasons, trust
from tiledet.sources.http.pictures import START

_TRIES, _PAUSE_S = 5, 0.2  # a small camera that is busy with another client answers again within a second
_MOST_LOGINS = 3  # for one request, since a camera may redirect after each
_MOST_POSTED_BYTES = 4_000_000  # of an answer: a recorder describes 64 cameras in a tenth of it
_FAILURES = (OSError, HTTPException, ValueError, EOFError, zlib.error)
_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|BM|II[*+]\0|MM\0[*+]|P[1-6]\s"
    rb"|....jP  |....ftyp(avif|hei[cx]|mif1)",
    re.DOTALL,
)
_RECORDING = re.compile(rb"....(ftyp|moov|mdat|free|wide)|\x1a\x45\xdf\xa3|RIFF", re.DOTALL)  # MP4, MKV, AVI


class Answer:
    """The answer to one request."""

    def __init__(self, reply: HTTPResponse, asked: str, timeout_s: float) -> None:
        self._reply, self._timeout_s = reply, timeout_s
        self.url, self.status, self.headers, self.length = (
            reply.url,
            reply.status,
            reply.headers,
            reply.length,
        )
        self.is_packed = self.headers["Content-Encoding"] == "gzip"  # object stores send it unasked
        self._body = gzip.GzipFile(fileobj=reply) if self.is_packed else reply
        self._head = self._body.read(12)  # enough for any format's signature
        self.is_playlist = self._head.startswith(b"#EXTM3U")
        self.is_jpeg_or_png = START.match(self._head) is not None
        self.kind = self._classify(urlsplit(asked).path)

    def close(self) -> None:
        self._reply.close()

    def read_chunks(self) -> Iterator[bytes]:
        yield self._head
        try:
            while chunk := self._body.read1(2**20):
                yield chunk
        except _FAILURES as error:
            raise _explain(error, self._timeout_s) from None

    def _classify(self, path: str) -> Literal["picture", "mjpeg", "recording", "stream", "page"]:
        """By its first bytes where they tell, since servers call anything application/octet-stream."""
        said = self.headers.get_content_type()
        if said.startswith("multipart/") or self._head.lstrip().startswith(b"--"):
            return "mjpeg"
        if START.match(self._head) and re.search(r"mjpe?g$|motion-jpeg", f"{said}\n{path}", re.MULTILINE):
            return "picture" if said.startswith("image/") else "recording" if self.length else "mjpeg"
        if _PICTURE.match(self._head):
            return "picture"
        if said == "text/html" and self._head.lstrip().startswith(b"<"):
            return "page"
        if said.startswith("image/") and not _RECORDING.match(self._head):
            return "picture"
        is_list = self.is_playlist or self._head.startswith(b"<")  # HLS or DASH
        return "recording" if _RECORDING.match(self._head) or (self.length and not is_list) else "stream"


class Client:
    """The requests for one source, with its login and cookies. Errors hold the reason, never the address."""

    def __init__(self, url: str, verify_tls: bool, timeout_s: float) -> None:
        """`url` is escaped, as `urls.spellings` gives it."""
        self._login, self.url = _split_login(url)
        self._timeout_s = timeout_s
        self._opener = urllib.OpenerDirector()  # not the default one, which follows redirects to FTP
        for handler in (
            urllib.ProxyHandler(),
            _Connector(verify_tls),
            urllib.HTTPCookieProcessor(),
            _Redirector(),
            urllib.HTTPErrorProcessor(),
            urllib.HTTPDefaultErrorHandler(),
            urllib.UnknownHandler(),
        ):
            self._opener.add_handler(handler)

    def ask(self, url: str | None = None, byte_range: str | None = None) -> Answer:
        """Ask for the source itself, or for an address that its playlist gave."""
        url, headers = (
            url or self.url,
            {"User-Agent": "tiledet"} | ({"Range": byte_range} if byte_range else {}),
        )
        try:
            return Answer(self._ask_patiently(url, headers), url, self._timeout_s)
        except _FAILURES as error:
            raise _explain(error, self._timeout_s) from None

    def post(self, url: str, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        """The status and the answer, even to a failure. It is never repeated, since it may hold a login."""
        try:
            try:
                reply: HTTPResponse | HTTPError = self._log_in(url, headers, body)
            except HTTPError as error:
                if error.code in (401, 403):
                    raise
                reply = error
            with closing(reply):
                return reply.status or 0, reply.read(_MOST_POSTED_BYTES)
        except _FAILURES as error:
            raise _explain(error, self._timeout_s) from None

    def _ask_patiently(self, url: str, headers: dict[str, str]) -> HTTPResponse:
        for _ in range(_TRIES - 1):
            try:
                return self._log_in(url, headers)
            except HTTPError as error:
                if error.code not in (429, 500, 502, 503, 504):
                    raise
                error.close()
            except ConnectionResetError:
                pass
            time.sleep(_PAUSE_S)
        return self._log_in(url, headers)

    def _log_in(self, url: str, headers: dict[str, str], body: bytes | None = None) -> HTTPResponse:
        """Once for each address: urllib's handlers repeat a wrong password until the account is locked."""
        login, url = _split_login(url)
        login, source = (login, url) if login else (self._login, self.url)
        request, tried = urllib.Request(escape(url), body, headers), set[str]()
        while True:
            try:
                reply: HTTPResponse = self._opener.open(request, timeout=self._timeout_s)
                return reply
            except HTTPError as error:
                if error.code != 401 or not login or error.url in tried or len(tried) == _MOST_LOGINS:
                    raise
                error.close()
                if not trust.may_log_in(source, error.url):
                    raise trust.explain_withheld_login(error.url) from None
                tried.add(error.url)
                request = urllib.Request(error.url, body, headers)
                challenges = error.headers.get_all("WWW-Authenticate", [])
                request.add_unredirected_header("Authorization", _authorize(request, login, challenges))


def escape(url: str) -> str:
    return quote(url, safe=string.punctuation, errors="surrogateescape")


def _split_login(url: str) -> tuple[str, str]:
    scheme, login, rest = re.split(r"(?<=://)(?:([^/?]*)@)?", url, maxsplit=1)
    return login or "", scheme + rest


def _explain(error: Exception, timeout_s: float) -> SourceError:
    if isinstance(error, HTTPError):
        error.close()
        refused = error.code in (401, 403)
        # Not its reason, which for a redirect quotes the address.
        return SourceError(
            reasons.REFUSED_LOGIN
            if refused
            else f"it answers {error.code} {responses.get(error.code, '')}".strip()
        )
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, OSError):
        return trust.explain(cause, timeout_s)
    if isinstance(cause, BadStatusLine):
        return SourceError("its answer is not HTTP")
    return SourceError("its address or its answer is malformed")


class _Reply(HTTPResponse):
    """It takes the status lines of small cameras, such as "HTTP/1.0 200OK" and "ICY 200 OK"."""

    def _read_status(self) -> tuple[str, int, str]:
        if not (line := self.fp.readline(1024)):
            raise ConnectionResetError
        if not (status := re.match(rb"\s*[\w/.]+ +(\d{3})", line)):
            raise BadStatusLine("")
        return "HTTP/1.0", int(status[1]), ""


class _Plain(HTTPConnection):
    response_class = _Reply


class _Encrypted(HTTPSConnection):
    response_class = _Reply


class _Connector(urllib.AbstractHTTPHandler):
    """It reads the authorities only when it needs them, which takes longer than a plain camera's snapshot."""

    http_request = https_request = urllib.AbstractHTTPHandler.do_request_

    def __init__(self, verify_tls: bool) -> None:
        super().__init__()
        self._verify_tls = verify_tls

    @cached_property
    def _context(self) -> SSLContext:
        return trust.make_context(self._verify_tls)

    def http_open(self, request: urllib.Request) -> HTTPResponse:
        return self.do_open(_Plain, request)

    def https_open(self, request: urllib.Request) -> HTTPResponse:
        return self.do_open(_Encrypted, request, context=self._context)


class _Redirector(urllib.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> urllib.Request | None:
        """Without a login in the new address, which urllib would look up as part of the host's name."""
        *others, url = arguments
        return super().redirect_request(*others, _split_login(url)[1])  # type: ignore[call-arg]


class _Digest(urllib.HTTPDigestAuthHandler):
    """With SHA-256, which Python has from 3.14, and with any bytes in the password."""

    def get_algorithm_impls(self, algorithm: str) -> Any:
        def digest(text: str) -> str:
            return hashlib.new(algorithm.replace("-", "").lower(), text.encode("latin-1")).hexdigest()

        return digest, lambda secret, text: digest(f"{secret}:{text}")


def _authorize(request: urllib.Request, login: str, challenges: list[str]) -> str:
    user, _, password = (unquote(part, "latin-1") for part in login.partition(":"))
    for scheme, _, fields in (challenge.partition(" ") for challenge in challenges):
        if scheme.lower() == "digest":
            challenge = urllib.parse_keqv_list(list(filter(None, urllib.parse_http_list(fields))))
            passwords = urllib.HTTPPasswordMgr()
            passwords.add_password(challenge.get("realm", ""), request.full_url, user, password)
            return f"Digest {_Digest(passwords).get_authorization(request, challenge)}"
    return "Basic " + base64.b64encode(f"{user}:{password}".encode("latin-1")).decode()
