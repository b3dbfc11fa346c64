"""Asking an HTTP server, and telling what its answer is."""

import re
import string
from collections.abc import Iterator
from http.client import BadStatusLine, responses
from typing import Literal
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

import requests
from requests.auth import AuthBase, HTTPBasicAuth, HTTPDigestAuth
from urllib3.exceptions import HTTPError

from tiledet.errors import SourceError
from tiledet.sources import reasons, trust
from tiledet.sources.http.pictures import START
from tiledet.sources.http.session import Session

_MOST_STEPS = 12  # redirects and logins, for one request
_MOST_POSTED_BYTES = 4_000_000  # of an answer: a recorder describes 64 cameras in a tenth of it
_FAILURES = (OSError, HTTPError, ValueError)
_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|BM|II[*+]\0|MM\0[*+]|P[1-6]\s"
    rb"|....jP  |....ftyp(avif|hei[cx]|mif1)",
    re.DOTALL,
)
_RECORDING = re.compile(rb"....(ftyp|moov|mdat|free|wide)|\x1a\x45\xdf\xa3|RIFF", re.DOTALL)  # MP4, MKV, AVI


class Answer:
    """The answer to one request."""

    def __init__(self, reply: requests.Response, asked: str, timeout_s: float) -> None:
        self._reply, self._timeout_s = reply, timeout_s
        self.url, self.status, self.headers = reply.url, reply.status_code, reply.headers
        self.length: int | None = reply.raw.length_remaining
        self.is_packed = "Content-Encoding" in self.headers  # object stores send gzip unasked
        reply.raw.enforce_content_length = False  # whoever reads it knows best what a short one means
        self._head: bytes = reply.raw.read(12, decode_content=True)  # enough for any format's signature
        self.is_playlist = self._head.startswith(b"#EXTM3U")
        self.is_jpeg_or_png = START.match(self._head) is not None
        self.kind = self._classify(urlsplit(asked).path)

    def close(self) -> None:
        self._reply.close()

    def read_chunks(self) -> Iterator[bytes]:
        yield self._head
        try:
            while chunk := self._reply.raw.read1(2**20, decode_content=True):
                yield chunk
        except _FAILURES as error:
            raise _explain(error, self._timeout_s) from None

    def _classify(self, path: str) -> Literal["picture", "mjpeg", "recording", "stream", "page"]:
        """By its first bytes where they tell, since servers call anything application/octet-stream."""
        said = self.headers.get("Content-Type", "").partition(";")[0].strip().lower()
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
        self._session, self._timeout_s = Session(verify_tls), timeout_s

    def ask(self, url: str | None = None, byte_range: str | None = None) -> Answer:
        """Ask for the source itself, or for an address that its playlist gave."""
        url = url or self.url
        try:
            reply = self._request("GET", url, {"Range": byte_range} if byte_range else {})
            if (status := reply.status_code) >= 300:
                reply.close()
                raise SourceError(f"it answers {status} {responses.get(status, '')}".strip())
            return Answer(reply, url, self._timeout_s)
        except _FAILURES as error:
            raise _explain(error, self._timeout_s) from None

    def post(self, url: str, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        """The status and the answer, even to a failure. The body may hold a login, so it goes no further."""
        try:
            with self._request("POST", url, headers, body) as reply:
                return reply.status_code, reply.raw.read(_MOST_POSTED_BYTES, decode_content=True)
        except _FAILURES as error:
            raise _explain(error, self._timeout_s) from None

    def _request(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None = None
    ) -> requests.Response:
        """A login is given once at each address, and only when it is asked for."""
        login, url = _split_login(url)
        login, source = (login, url) if login else (self._login, self.url)
        auth = None
        for _ in range(_MOST_STEPS):
            reply = self._session.request(
                method, url, None, body, headers, auth=auth, timeout=self._timeout_s
            )
            is_moved = reply.is_redirect and body is None
            if not (is_moved or reply.status_code in (401, 403)):
                return reply
            reply.close()
            if is_moved:
                url, auth = _split_login(urljoin(url, reply.headers["Location"]))[1], None
            elif auth or not login or reply.status_code == 403:
                raise SourceError(reasons.REFUSED_LOGIN)
            elif trust.may_log_in(source, url):
                auth = _choose_login(login, reply.headers.get("WWW-Authenticate", ""))
            else:
                raise trust.explain_withheld_login(url)
        raise SourceError("it redirects without end")


def escape(url: str) -> str:
    return quote(url, safe=string.punctuation, errors="surrogateescape")


def _split_login(url: str) -> tuple[str, str]:
    scheme, login, rest = re.split(r"(?<=://)(?:([^/?]*)@)?", url, maxsplit=1)
    return login or "", scheme + rest


def _choose_login(login: str, challenges: str) -> AuthBase:
    user, _, password = login.partition(":")
    if re.search(r"(^|, *)digest ", challenges, re.IGNORECASE):
        return HTTPDigestAuth(unquote(user), unquote(password))
    return HTTPBasicAuth(unquote_to_bytes(user), unquote_to_bytes(password))


def _explain(error: BaseException, timeout_s: float) -> SourceError:
    """By the first cause, since those that are wrapped round it quote the address."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
        return trust.explain(error, timeout_s)
    if isinstance(error, BadStatusLine):
        return SourceError("its answer is not HTTP")
    return SourceError("its address or its answer is malformed")
