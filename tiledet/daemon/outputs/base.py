"""What the daemon asks of each output."""

from typing import Protocol

from tiledet.daemon.events import Event


class Output(Protocol):
    """Takes events in a thread of its own. Only `close` may block."""

    @property
    def problem(self) -> str | None: ...

    @property
    def lost_events(self) -> int: ...

    def start(self) -> None: ...

    def add_event(self, event: Event) -> None: ...

    def close(self, timeout_s: float) -> None: ...
