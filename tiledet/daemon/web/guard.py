"""Who may ask. With a token, whoever has it. Without, anyone who can connect, except another site's page.

Such a page has two ways to a server on its visitor's own machine or network. It can name the server in an
`<img>` or a form, which the browser owns up to in `Origin` and `Sec-Fetch-Site`. Or it can point its own host
name at the server's address (DNS rebinding), and then that name arrives in `Host`.

Where others may look, by `token` or `allow_without_token`, a change needs `admin_token`.
"""

import hmac
import ipaddress
import socket
from urllib.parse import urlsplit

from aiohttp import web
from pydantic import SecretStr

from tiledet.daemon.config.tables import HttpConfig
from tiledet.daemon.problems import RefusalError

POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": POLICY,
    "Referrer-Policy": "no-referrer",
    "Server": "tiledet",
    "X-Content-Type-Options": "nosniff",
}
NEEDS_TOKEN = "This needs the token: send `Authorization: Bearer TOKEN`, or add ?token=TOKEN."
UNKNOWN_NAME = "This server is not known by that name: use its address, or set http.allowed_hosts."
ANOTHER_SITE = "Pages of other sites may not use this server. To let one, set http.token and give it that."


def check(config: HttpConfig, request: web.Request) -> None:
    """Raises `RefusalError` unless it may come in."""
    # Whatever is not known to be looking is a change, so that a new route is guarded from its first day.
    is_change = request.method not in ("GET", "HEAD", "OPTIONS") and request.path != "/api/detect"
    if is_change and (reason := forbid_change(config, request)):
        raise RefusalError(403, reason)
    if config.token:
        if not (_has_token(request, config.token) or _has_token(request, config.admin_token)):
            raise RefusalError(401, NEEDS_TOKEN)
    elif not _is_our_name(config, request.host):
        raise RefusalError(403, UNKNOWN_NAME)
    elif _is_from_another_site(request):
        raise RefusalError(403, ANOTHER_SITE)


def forbid_change(config: HttpConfig, request: web.Request) -> str | None:
    """Why its sender may change nothing, or None."""
    if _is_from_another_site(request):
        return "Pages of other sites may change nothing. Behind a proxy, pass the Host header on."
    if config.admin_token:
        return None if _has_token(request, config.admin_token) else "A change needs the admin token."
    if config.token or config.allow_without_token:
        return "Changes are switched off. To allow them, set admin_token under [http] and restart."
    return None


def _is_our_name(config: HttpConfig, host: str) -> bool:
    own = socket.gethostname()
    names = {name.lower() for name in ("localhost", own, f"{own}.local", *config.allowed_hosts)}
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name.rstrip(".") in names or ipaddress.ip_address(name) is not None
    except ValueError:
        return False


def _is_from_another_site(request: web.Request) -> bool:
    headers = request.headers
    if request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document":
        return False  # a link was followed, and the page that held it sees nothing of the answer
    if "Sec-Fetch-Site" in headers and headers["Sec-Fetch-Site"] not in ("same-origin", "none"):
        return True
    return "Origin" in headers and headers["Origin"].partition("://")[2].lower() != request.host.lower()


def _has_token(request: web.Request, token: SecretStr | None) -> bool:
    """Never a cookie, which a browser would also send for other sites and to other ports."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    # A token has no spaces, so one in a query is a + that was pasted as it stood.
    given = (
        credentials.strip()
        if scheme.lower() == "bearer"
        else request.query.get("token", "").replace(" ", "+")
    )
    return token is not None and given.isascii() and hmac.compare_digest(given, token.get_secret_value())
