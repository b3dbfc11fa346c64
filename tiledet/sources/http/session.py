"""A `requests` session that is fit for cameras: patient with their quirks, and silent about their keys."""

import logging
import re
from contextvars import ContextVar
from functools import cached_property
from http.client import BadStatusLine, HTTPResponse
from ssl import SSLContext
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from tiledet.sources import trust

_is_ours = ContextVar("is_ours", default=False)
for _name in ("connection", "connectionpool", "util.retry"):  # these log whole addresses
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda _: not _is_ours.get())


class Session(requests.Session):  # type: ignore[misc]
    """It follows no redirect, since a digest login would go along to any host."""

    def __init__(self, verify_tls: bool) -> None:
        super().__init__()
        self.verify, self.stream = verify_tls, True
        self.trust_env = False  # or it takes logins from ~/.netrc, and authorities of its own choice
        self.headers = {"User-Agent": "tiledet", "Accept-Encoding": "identity", "Connection": "close"}
        for scheme in ("http://", "https://"):
            self.mount(scheme, _Adapter(verify_tls))

    def resolve_redirects(self, *arguments: Any, **options: Any) -> Any:
        return iter(())

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        proxies = requests.utils.get_environ_proxies(request.url)
        options["proxies"] = {scheme: proxies[scheme] for scheme in ("http", "https") if scheme in proxies}
        mark = _is_ours.set(True)
        try:
            return super().send(request, **options)
        finally:
            _is_ours.reset(mark)


class _Retry(urllib3.Retry):
    def _is_read_error(self, err: Exception) -> bool:
        """A server that hangs up is asked again, but not one that has used up the deadline."""
        return any(isinstance(cause, ConnectionResetError) for cause in err.args)


# A small camera that is busy with another client answers again within a second. A POST is not repeated.
_RETRY = _Retry(
    4,
    connect=0,
    other=0,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.1,
    raise_on_status=False,
    respect_retry_after_header=False,
)


class _Adapter(HTTPAdapter):  # type: ignore[misc]
    """`trust` says who is trusted, and not certifi."""

    def __init__(self, verify_tls: bool) -> None:
        super().__init__(max_retries=_RETRY)
        self._verify_tls = verify_tls

    @cached_property
    def _context(self) -> SSLContext:
        return trust.make_context(self._verify_tls)

    def cert_verify(self, conn: Any, *arguments: Any) -> None:
        conn.ConnectionCls = _Encrypted if conn.scheme == "https" else _Plain
        if conn.scheme == "https":
            conn.conn_kw["ssl_context"], conn.ca_certs, conn.ca_cert_dir = self._context, None, None


class _Reply(HTTPResponse):
    """It takes the status lines of small cameras, such as "HTTP/1.0 200OK" and "ICY 200 OK"."""

    def _read_status(self) -> tuple[str, int, str]:
        if not (line := self.fp.readline(1024)):
            raise ConnectionResetError
        if not (status := re.match(rb"\s*[\w/.]+ +(\d{3})", line)):
            raise BadStatusLine("")
        return "HTTP/1.0", int(status[1]), ""


class _Plain(urllib3.connection.HTTPConnection):
    response_class = _Reply


class _Encrypted(urllib3.connection.HTTPSConnection):
    response_class = _Reply

    def connect(self) -> None:
        super().connect()
        self.is_verified = True  # as far as the user has asked, so it need print no warning
