"""Camera addresses as people type them, with any character in the password."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from tiledet.sources.redaction import hide_keys

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_SURELY_A_HOST = re.compile(r"([\w-]+(\.[\w-]+)+|localhost|\[[^\]]+\])(:\d+)?")
_PORT_THEN_QUERY = re.compile(r"([^/]*@)?[\w-]+:\d+/[^@]*\?[^@]*=")
_MISTYPED_LOGIN = re.compile(r"^(\w+:/|\w+//)?[\w.-]+:[^/\\\s]\S*@")  # after rtsp:/, rtsp// or no scheme


class Url(NamedTuple):
    scheme: str  # in lower case, without "://"
    login: str | None  # "user:password", as typed
    host: str  # with its port
    rest: str  # the path and query


def is_url(text: str) -> bool:
    return _SCHEME.match(text.lstrip()) is not None


def split(url: str) -> Url:
    """Unlike urllib's, this lets a password hold @, #, ? and / unescaped."""
    scheme, _, tail = url.strip().partition("://")
    authority = tail.partition("/")[0]
    ends_there = ":" not in authority or _SURELY_A_HOST.fullmatch(authority.rpartition("@")[2])
    ends_there = ends_there or _PORT_THEN_QUERY.match(tail)
    at = (authority if ends_there else tail).rfind("@")
    host = re.split(r"[/?#]", tail[at + 1 :], maxsplit=1)[0]
    return Url(scheme.lower(), tail[:at] if at >= 0 else None, host, tail[at + 1 + len(host) :])


def read_suffix(url: str) -> str:
    return PurePosixPath(split(url).rest.partition("?")[0]).suffix.lower()


def redact(text: str) -> str:
    """A source's name, with nothing in it that might be a login or a key."""
    if not is_url(text):
        return re.sub(_MISTYPED_LOGIN, r"\1***@", text)
    url = split(text)
    if url.login is not None and "@" in url.rest.partition("?")[0]:  # the password may run on to that @
        url = split(f"{url.scheme}://@{url.rest.rpartition('@')[2]}")
    rest = hide_keys(url.rest, has_files=url.scheme in ("http", "https"))
    return f"{url.scheme}://{'' if url.login is None else '***@'}{url.host}{rest}"


def name_file(url: str) -> str:
    """A name for what is made of a linked file: its own, unless that might be a key."""
    path = PurePosixPath(split(redact(url)).rest.partition("?")[0])
    return path.name.replace("***~", "link-").replace("***", "link") or "link"


def spellings(text: str) -> list[str]:
    """The URL escaped for FFmpeg. "%40" in a password may mean "@" or itself, which makes two to try."""
    url = split(text)
    address = url.host + url.rest.replace("#", "%23").replace(" ", "%20")
    if url.login is None:
        return [f"{url.scheme}://{address}"]
    typed = url.login.encode(errors="surrogateescape")  # as a terminal that is not UTF-8 gave it
    logins = quote(unquote_to_bytes(typed), safe=":"), quote(typed, safe=":")
    return [f"{url.scheme}://{login}@{address}" for login in dict.fromkeys(logins)]
