"""The HTTP server's thread: its socket, its limits on connections, and errors as JSON."""

import asyncio
import logging
import os
import socket
import threading
import time
from collections import Counter

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from tiledet.daemon.config.values import Address
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import RefusalError
from tiledet.daemon.web import guard
from tiledet.daemon.web.clip_cache import CLIP_CACHE, ClipCache
from tiledet.daemon.web.live import LIVE, Live
from tiledet.daemon.web.routes import cameras, clips, counts, dismissals, history, live, page, shapes
from tiledet.daemon.web.routing import HUB, IDLE_FROM, MAX_BODY_BYTES, UNDER_WAY, allow
from tiledet.errors import SettingError, SourceError, TiledetError

log = logging.getLogger(__name__)
# A malformed request is its sender's problem, and its first line may hold the token.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

MAX_CONNECTIONS = 128  # with the cameras' pipes, well within the usual 1024 descriptors
BACKLOG = 64  # connections taken in one turn, so they overshoot the limit by no more
UNSENT_BYTES = 65536  # about one small picture
STALL_S = 15.0  # for a client to send its request, or to take the next part of the answer
TICK_S = 0.1  # between sweeps of the connections
CLOSE_S = 0.5  # a few ticks, out of the 4 s that a stop may take


def listen(address: Address) -> socket.socket:
    both = address.host == "::" and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(tuple(address), family=family, dualstack_ipv6=both)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise TiledetError(
            f"Cannot listen on {address}: {reason}. Choose another with --port, or http.listen."
        ) from None
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        # Or the kernel would queue megabytes for a slow viewer, who would then watch the past.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    return listener


class WebServer(threading.Thread):
    def __init__(self, listener: socket.socket, hub: Hub) -> None:
        super().__init__(target=lambda: asyncio.run(self._serve()), name="tiledet-http", daemon=True)
        self.address, self.is_closing = Address(*listener.getsockname()[:2]), False
        self.turned_at = time.monotonic()
        self._listener, self._hub = listener, hub
        self._busy: set[web.RequestHandler] = set()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        application = web.Application(middlewares=[self._answer], client_max_size=MAX_BODY_BYTES)
        application[HUB], application[IDLE_FROM], application[UNDER_WAY] = self._hub, {}, Counter()
        application[LIVE], application[CLIP_CACHE] = Live(self._hub, loop), ClipCache()
        self._hub.announce = application[LIVE].announce
        for subject in (live, page, history, counts, clips, cameras, shapes, dismissals):
            application.add_routes(subject.routes)
        application.on_response_prepare.append(self._add_headers)
        runner = web.AppRunner(
            application, access_log=None, logger=log, auto_decompress=False, shutdown_timeout=0.1
        )
        await runner.setup()
        assert runner.server is not None
        server = await loop.create_server(runner.server, sock=self._listener, backlog=BACKLOG)
        while not self.is_closing:
            self.turned_at = time.monotonic()
            self._sweep(runner.server.connections, application[IDLE_FROM])
            await asyncio.sleep(TICK_S)
        server.close()
        for connection in runner.server.connections:
            _cut(connection)
        application[CLIP_CACHE].close()
        await runner.cleanup()

    def _sweep(
        self, connections: list[web.RequestHandler], idle_from: dict[web.RequestHandler, float]
    ) -> None:
        """Cut the stalled and, beyond the limit, those that have been idle longest."""
        now = time.monotonic()
        for closed in idle_from.keys() - connections:
            del idle_from[closed]
        by_worth = sorted(connections, key=lambda each: (each in self._busy, idle_from.setdefault(each, now)))
        for rank, connection in enumerate(reversed(by_worth)):
            if rank >= MAX_CONNECTIONS or now - idle_from[connection] > STALL_S:
                _cut(connection)

    @web.middleware
    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            # The page's scripts and styles hold no data, and a <script> cannot send the token.
            if request.match_info.route.name != "asset":
                guard.check(self._hub.config.http, request)
            allow(request)
            self._busy.add(request.protocol)
            return await handler(request)
        except RefusalError as error:
            return _refuse(request, error.status, str(error))
        except (SettingError, SourceError) as error:
            return _refuse(request, 400, self._hub.hide(str(error)))
        except web.HTTPClientError as error:
            return _refuse(request, error.status, f"{error.reason}.")
        except (ConnectionError, web.RequestPayloadError):
            return _refuse(request, 400, "The request was cut short.")
        finally:
            if request.protocol in self._busy:  # a stranger's refused requests earn no more time
                self._busy.remove(request.protocol)
                allow(request)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(guard.HEADERS)
        # Browsers send no Sec-Fetch-Site over plain HTTP to another machine, but they do obey this.
        if not self._hub.config.http.token:
            response.headers["Cross-Origin-Resource-Policy"] = "same-origin"


def _cut(connection: web.RequestHandler) -> None:
    if connection.transport:
        connection.transport.abort()


def _refuse(request: web.Request, status: int, reason: str) -> web.Response:
    if status == 401 and request.path == "/":
        response = page.read_file("index.html")  # which asks for the token
    else:
        response = web.json_response({"error": reason})
    response.set_status(status)
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}.get(status, {}))
    if request.can_read_body:
        response.force_close()
    return response
