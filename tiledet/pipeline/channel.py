"""A bounded queue between two threads that can be ended from either side."""

import threading
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")

POLL_S = 0.1


class Channel(Generic[T]):
    """When it is full, a lossy channel drops its oldest item and any other makes the sender wait."""

    def __init__(self, capacity: int, lossy: bool) -> None:
        self.dropped = 0
        self._capacity, self._lossy = capacity, lossy
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._ended = False

    @property
    def drained(self) -> bool:
        """Whether nothing more will come out."""
        with self._changed:
            return self._ended and not self._items

    def put(self, item: T) -> None:
        with self._changed:
            while len(self._items) >= self._capacity and not self._ended:
                if self._lossy:
                    self._items.popleft()
                    self.dropped += 1
                else:
                    self._changed.wait(POLL_S)
            if not self._ended:
                self._items.append(item)
                self._changed.notify_all()

    def wait(self, timeout_s: float) -> None:
        """Until there is an item or the channel has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._ended, timeout_s)

    def get(self, timeout_s: float) -> T | None:
        with self._changed:
            self.wait(timeout_s)
            if not self._items:
                return None
            self._changed.notify_all()
            return self._items.popleft()

    def end(self) -> None:
        """Take no more items; those inside can still be got."""
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._items.clear()
            self.end()
