"""Who may ask. With a token, whoever has it. Without, anyone who can connect, except another site's page.

Such a page has two ways to a server on its visitor's own machine or network. It can name the server in an
`<img>` or a form, which the browser owns up to in `Origin` and `Sec-Fetch-Site`. Or it can point its own host
name at the server's address (DNS rebinding), and then that name arrives in `Host`.
"""

import hmac
import ipaddress
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from aiohttp import web

from tiledet.daemon.config.tables import HttpConfig

POLICY = (
    "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "no-referrer",
    "Server": "tiledet",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, config: HttpConfig) -> None:
        self._token = config.token
        own = socket.gethostname()
        self._hosts = {host.lower() for host in ("localhost", own, f"{own}.local", *config.allowed_hosts)}

    def refusal(self, request: web.Request) -> tuple[int, str] | None:
        """The status and the reason, or None to let it in."""
        if self._token:
            if self._has_token(request, self._token.get_secret_value()):
                return None
            return 401, "This needs the token: send `Authorization: Bearer TOKEN`, or add ?token=TOKEN."
        if not self._is_our_name(request.host):
            return 403, "This server is not known by that name: use its address, or set http.allowed_hosts."
        if _is_from_another_site(request):
            return (
                403,
                "Pages of other sites may not use this server. To let one, set http.token and give it that.",
            )
        return None

    def headers(self) -> Mapping[str, str]:
        # Browsers send no Sec-Fetch-Site over plain HTTP to another machine, but they do obey this.
        return HEADERS if self._token else HEADERS | {"Cross-Origin-Resource-Policy": "same-origin"}

    @staticmethod
    def _has_token(request: web.Request, token: str) -> bool:
        """Never a cookie, which a browser would also send for other sites and to other ports."""
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        given = credentials.strip() if scheme.lower() == "bearer" else request.query.get("token", "")
        return given.isascii() and hmac.compare_digest(given, token)

    def _is_our_name(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name.rstrip(".") in self._hosts or ipaddress.ip_address(name) is not None
        except ValueError:
            return False


def _is_from_another_site(request: web.Request) -> bool:
    headers = request.headers
    if request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document":
        return False  # a link was followed, and the page that held it sees nothing of the answer
    if "Sec-Fetch-Site" in headers and headers["Sec-Fetch-Site"] not in ("same-origin", "none"):
        return True
    return "Origin" in headers and headers["Origin"].partition("://")[2].lower() != request.host.lower()
