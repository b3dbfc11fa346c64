"""The HTTP server's thread: its socket, its limits on connections, and errors as JSON."""

import asyncio
import logging
import os
import socket
import threading
import time

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from tiledet.daemon.config.values import Address
from tiledet.daemon.hub import Hub
from tiledet.daemon.refusal import RefusalError
from tiledet.daemon.web.camera_routes import CameraRoutes
from tiledet.daemon.web.change_routes import MAX_BODY_BYTES, ChangeRoutes
from tiledet.daemon.web.clip_routes import ClipRoutes
from tiledet.daemon.web.count_routes import CountRoutes
from tiledet.daemon.web.dismissal_routes import DismissalRoutes
from tiledet.daemon.web.guard import Guard
from tiledet.daemon.web.history_routes import HistoryRoutes
from tiledet.daemon.web.live import Live
from tiledet.daemon.web.page_routes import PageRoutes
from tiledet.daemon.web.routes import Routes, page_file
from tiledet.errors import TiledetError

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


class WebServer:
    def __init__(self, listener: socket.socket, hub: Hub) -> None:
        self.address = Address(*listener.getsockname()[:2])
        self._listener, self._hub = listener, hub
        self._guard = Guard(hub.config.http)
        self._deadlines: dict[web.RequestHandler, float] = {}
        self._busy: set[web.RequestHandler] = set()
        self._turned_at = time.monotonic()
        self._closing = False
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve()), name="tiledet-http", daemon=True
        )

    @property
    def stalled_s(self) -> float:
        return time.monotonic() - self._turned_at

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._closing = True

    def join(self) -> None:
        self._thread.join(CLOSE_S)

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        hub, guard, allow, live = self._hub, self._guard, self._allow, Live(self._hub, loop)
        hub.on_news, clips = live.announce, ClipRoutes(hub, allow)
        application = web.Application(middlewares=[self._answer], client_max_size=MAX_BODY_BYTES)
        present = Routes(hub, live, allow), PageRoutes(hub, live, guard)
        past = HistoryRoutes(hub, allow), CountRoutes(hub), clips
        changes = CameraRoutes(hub, guard, allow), ChangeRoutes(hub, guard), DismissalRoutes(hub)
        for group in (*present, *past, *changes):
            application.add_routes(group.table())
        application.on_response_prepare.append(self._add_headers)
        runner = web.AppRunner(
            application, access_log=None, logger=log, auto_decompress=False, shutdown_timeout=0.1
        )
        await runner.setup()
        assert runner.server is not None
        server = await loop.create_server(runner.server, sock=self._listener, backlog=BACKLOG)
        while not self._closing:
            self._turned_at = time.monotonic()
            self._sweep(runner.server.connections)
            await asyncio.sleep(TICK_S)
        server.close()
        for connection in runner.server.connections:
            _cut(connection)
        clips.close()
        await runner.cleanup()

    def _sweep(self, connections: list[web.RequestHandler]) -> None:
        """Cut the stalled and, beyond the limit, those that have been idle longest."""
        now = time.monotonic()
        self._deadlines = {each: self._deadlines.get(each, now + STALL_S) for each in connections}
        by_worth = sorted(
            connections, key=lambda each: (each in self._busy, self._deadlines[each]), reverse=True
        )
        for rank, connection in enumerate(by_worth):
            if rank >= MAX_CONNECTIONS or self._deadlines[connection] < now:
                _cut(connection)

    def _allow(self, request: web.Request, extra_s: float) -> None:
        self._deadlines[request.protocol] = time.monotonic() + STALL_S + extra_s

    @web.middleware
    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            # The page's scripts and styles hold no data, and a <script> cannot send the token.
            if request.match_info.route.name != "asset":
                self._guard.check(request)
            self._allow(request, 0)
            self._busy.add(request.protocol)
            return await handler(request)
        except RefusalError as error:
            return _refuse(request, error.status, str(error))
        except web.HTTPClientError as error:
            return _refuse(request, error.status, f"{error.reason}.")
        except (ConnectionError, web.RequestPayloadError):
            return _refuse(request, 400, "The request was cut short.")
        finally:
            if request.protocol in self._busy:  # a stranger's refused requests earn no more time
                self._busy.remove(request.protocol)
                self._allow(request, 0)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(self._guard.headers)


def _cut(connection: web.RequestHandler) -> None:
    if connection.transport:
        connection.transport.abort()


def _refuse(request: web.Request, status: int, reason: str) -> web.Response:
    if status == 401 and request.path == "/":
        response = page_file("index.html")  # which asks for the token
    else:
        response = web.json_response({"error": reason})
    response.set_status(status)
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}.get(status, {}))
    if request.can_read_body:
        response.force_close()
    return response
