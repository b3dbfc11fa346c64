"""The filters that the routes of the history share."""

from functools import partial
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field, FiniteFloat, PositiveInt

from tiledet.daemon.cameras.state import Kind
from tiledet.daemon.hub import Hub
from tiledet.daemon.outputs.history import Cursor, Query
from tiledet.daemon.web.routing import read_parameter
from tiledet.labels import group_of

_TIME = Annotated[float, Field(gt=-1e11, lt=1e11)]  # a larger number is in milliseconds
_CURSOR = tuple[FiniteFloat, Annotated[int, Field(ge=0, lt=2**63)]]


def parse_query(hub: Hub, request: web.Request, default_limit: int = 1, max_limit: int = 1) -> Query:
    """An empty value, as a form sends it, chooses nothing."""
    camera, zone, line, label = (
        request.query.get(key) or None for key in ("camera", "zone", "line", "label")
    )
    limit = read_parameter(request, "limit", PositiveInt, f"a whole number from 1 to {max_limit}")
    cameras = [each for each in hub.cameras.values() if camera in (None, each.name)]
    asked: dict[Kind, str | None] = {"zones": zone, "lines": line}
    return Query(
        camera=camera,
        zone=zone,
        line=line,
        labels=[label, *(name for name in hub.detector.names if group_of(name) == label)] if label else [],
        after=parse_time(request, "after"),
        before=parse_time(request, "before"),
        cursor=read_parameter(request, "cursor", _CURSOR, "the value that the page before gave", "_"),
        limit=min(limit or default_limit, max_limit),  # the cursor leads to the rest
        name_today=partial(name_today, hub),
        has_renames=any(each.state.renames for each in cameras),
        by_former_name=not any(asked[kind] in each.shapes[kind] for each in cameras for kind in asked),
    )


def name_today(hub: Hub, camera: str, kind: str, name: str, timestamp: float) -> str:
    found = hub.cameras.get(camera)
    return found.state.follow_renames(kind, name, timestamp) if found else name


def parse_time(request: web.Request, key: str) -> Any:
    return read_parameter(request, key, _TIME, "a Unix time in seconds, such as 1936764921.4")


def write_cursor(cursor: Cursor) -> str:
    return f"{cursor[0]}_{cursor[1]}"
