"""The stream of server-sent events, for a reader who takes them at a pace of their own."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from tests.daemon.conftest import make_event
from tiledet.daemon.outputs.journal import RECENT_EVENTS, Journal
from tiledet.daemon.web.live import Live


@pytest.mark.parametrize("missed", [0, 3])
def test_a_slow_reader_is_told_once_how_many_events_it_missed(missed):
    journal = Journal()

    async def read():
        live = Live(SimpleNamespace(journal=journal), asyncio.get_running_loop())
        parts, heard = live.events({"event"}, {"yard"}), b""
        for count in (0, RECENT_EVENTS + missed, 1):
            for _ in range(count):
                journal.add(make_event(journal.end))
            live.announce()
            heard += await anext(parts)
        return [part.split("\ndata: ") for part in heard.decode().split("\n\n") if "data: " in part]

    messages = [(kind.removeprefix("event: "), json.loads(content)) for kind, content in asyncio.run(read())]
    if missed:
        assert messages.pop(0) == ("missed", {"events": missed})
    assert [event["timestamp"] for _, event in messages] == [*range(missed, journal.end)]
