"""What passed between Apprise and a service during one attempt.

Apprise says only whether all went well. An alert may take several requests, and whether it is safe to send it
again depends on which of them failed, and how. So the two calls by which Apprise's plugins send are watched.
"""

import smtplib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import cache, wraps
from http.client import RemoteDisconnected
from typing import Any, NamedTuple

WORD = "Arrived"  # which opens every alert's text, and which no service's format escapes


class Outcome(Enum):
    ACCEPTED = auto()
    UNANSWERED = auto()  # it was all sent, so it may well have arrived
    REFUSED = auto()
    BUSY = auto()  # refused for now
    OVER_LIMIT = auto()
    UNTRUSTED = auto()
    UNREACHABLE = auto()


class Exchange(NamedTuple):
    outcome: Outcome
    has_text: bool  # as far as can be seen: a few services encode or encrypt it
    is_aside: bool = False  # it surely has not: a look-up, or the picture alone


_watched: ContextVar[list[Exchange] | None] = ContextVar("exchanges", default=None)


@contextmanager
def watch() -> Iterator[list[Exchange]]:
    """The list fills with this context's exchanges. Those of other threads pass untouched."""
    _install()
    exchanges: list[Exchange] = []
    token = _watched.set(exchanges)
    try:
        yield exchanges
    finally:
        _watched.reset(token)


@cache
def _install() -> None:
    from requests.adapters import HTTPAdapter  # which comes with Apprise, and is imported as late

    _tap(HTTPAdapter, "send", _judge_request)
    _tap(smtplib.SMTP, "data", _judge_mail)


def _tap(owner: type, name: str, judge: Callable[[Any, Any], Exchange | None]) -> None:
    """`judge` gets what the method was to send, and its result or exception."""
    method = getattr(owner, name)

    @wraps(method)
    def tapped(self: Any, sent: Any, *arguments: Any, **options: Any) -> Any:
        def note(result: Any) -> Any:
            if (exchanges := _watched.get()) is not None and (exchange := judge(sent, result)):
                exchanges.append(exchange)
            return result

        try:
            return note(method(self, sent, *arguments, **options))
        except OSError as error:  # as all of requests' and smtplib's are
            note(error)
            raise

    setattr(owner, name, tapped)


def _judge_request(request: Any, result: Any) -> Exchange | None:
    if not isinstance(result, OSError) and result.is_redirect:
        return None
    body = request.body.encode() if isinstance(request.body, str) else request.body or b""
    is_file = not isinstance(body, bytes)
    has_text = WORD in f"{request.url}{request.headers}" or (not is_file and WORD.encode() in body)
    is_aside = not has_text and (request.method == "GET" or is_file or b"\xff\xd8\xff" in body)
    outcome = _judge_failure(result) if isinstance(result, OSError) else _judge_status(result.status_code)
    return Exchange(outcome, has_text, is_aside)


def _judge_status(status: int) -> Outcome:
    if status in (504, 524):  # a proxy's time-out is the same as ours
        return Outcome.UNANSWERED
    if status == 429:
        return Outcome.OVER_LIMIT
    return Outcome.ACCEPTED if status < 300 else Outcome.REFUSED if status < 500 else Outcome.BUSY


def _judge_failure(error: OSError) -> Outcome:
    """A server that hangs up on an unread request, as on one too large, resets the connection."""
    from requests import ReadTimeout

    cause = getattr(error.args[0], "args", [None])[-1] if error.args else None  # inside urllib3's error
    if isinstance(error, ReadTimeout) or isinstance(cause, RemoteDisconnected):
        return Outcome.UNANSWERED
    if isinstance(cause, ConnectionResetError | BrokenPipeError | TimeoutError):
        return Outcome.BUSY
    return Outcome.UNTRUSTED if "CERTIFICATE_VERIFY_FAILED" in str(error) else Outcome.UNREACHABLE


def _judge_mail(_message: Any, result: tuple[int, bytes] | OSError) -> Exchange:
    if isinstance(result, OSError) and not isinstance(result, smtplib.SMTPDataError):
        return Exchange(Outcome.UNANSWERED, True)
    code = result.smtp_code if isinstance(result, OSError) else result[0]
    return Exchange(Outcome.ACCEPTED if code < 300 else Outcome.BUSY if code < 500 else Outcome.REFUSED, True)
