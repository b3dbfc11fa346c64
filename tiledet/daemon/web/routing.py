"""What all routes share: how a handler is called, how it reads its request, and how long that may take."""

import asyncio
import inspect
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from tiledet.daemon.cameras.camera import Camera
from tiledet.daemon.config.values import MAX_POINTS
from tiledet.daemon.hub import Hub
from tiledet.daemon.problems import RefusalError

MAX_BODY_BYTES = 65536  # several times the largest shape, however it is indented
WORK_S = 30.0  # in a thread: a change may wait for another, and then for its camera to stop
CAMERA = "/api/cameras/{name:[^/]+}"

HUB = web.AppKey("hub", Hub)
IDLE_FROM = web.AppKey("idle_from", dict[web.RequestHandler, float])  # by connection, and `time.monotonic`
UNDER_WAY = web.AppKey("under_way", Counter[str])

Handler = Callable[..., Any]
_make_adapter = cache(TypeAdapter[Any])


class Routes(list[web.RouteDef]):
    def add(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """A handler gets the hub, the request and a PUT's JSON. It gives a response, or what is sent as JSON.

        One that is not `async` runs in a thread, and so may wait for the disk or a lock.
        """

        async def call(handler: Handler, request: web.Request) -> web.StreamResponse:
            body = [await read_json(request)] if method == "PUT" else []
            if inspect.iscoroutinefunction(handler):
                answer = await handler(request.app[HUB], request, *body)
            else:
                allow(request, WORK_S)
                answer = await asyncio.to_thread(handler, request.app[HUB], request, *body)
            return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)

        def register(handler: Handler) -> Handler:
            self.append(web.route(method, path, partial(call, handler), **options))
            return handler

        return register


def allow(request: web.Request, extra_s: float = 0.0) -> None:
    """Give its connection more time before it is cut as stalled."""
    request.app[IDLE_FROM][request.protocol] = time.monotonic() + extra_s


@contextmanager
def limit_requests(request: web.Request, most: int, refusal: str) -> Iterator[None]:
    """So many that share this `refusal` may be under way at once."""
    under_way = request.app[UNDER_WAY]
    if under_way[refusal] >= most:
        raise RefusalError(503, refusal)
    under_way[refusal] += 1
    try:
        yield
    finally:
        under_way[refusal] -= 1


def find_camera(hub: Hub, name: str) -> Camera:
    if (camera := hub.cameras.get(name)) is None:
        raise RefusalError(404, "There is no camera of that name. It may have been removed or renamed.")
    return camera


def read_parameter(request: web.Request, key: str, kind: Any, meaning: str, separator: str = "") -> Any:
    """Of the query, as pydantic reads that `kind`. None if it is absent, or empty as a form sends it."""
    if not (text := request.query.get(key)):
        return None
    try:
        return _make_adapter(kind).validate_python(text.split(separator) if separator else text)
    except ValidationError:
        raise RefusalError(400, f"{key} is {meaning}.") from None


async def read_json(request: web.Request) -> dict[str, Any]:
    try:
        if isinstance(content := json.loads(await request.read()), dict):
            return content
    except web.HTTPRequestEntityTooLarge:
        limits = f"{MAX_BODY_BYTES // 1024} KiB, and a shape may have {MAX_POINTS} points"
        raise RefusalError(413, f"The body is too large: the limit is {limits}.") from None
    except (ValueError, RecursionError):
        pass
    raise RefusalError(400, 'The body must be a JSON object, such as {"points": [[0, 0], [1, 0], [1, 1]]}.')
