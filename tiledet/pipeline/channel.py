"""A bounded queue between two threads that can be ended from either side."""

import threading
from collections import deque
from typing import Generic, TypeVar

from tiledet.frames import POLL_S

T = TypeVar("T")


class Channel(Generic[T]):
    """When it is full, a lossy channel drops its oldest item and any other makes the sender wait."""

    def __init__(self, capacity: int, lossy: bool) -> None:
        self.dropped = 0
        self.ended = False  # it takes no more items
        self._capacity, self._lossy = capacity, lossy
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._asked = False  # the receiver has found it empty since the last item came

    @property
    def drained(self) -> bool:
        """Whether nothing more will come out."""
        with self._changed:
            return self.ended and not self._items

    def put(self, item: T, patience_s: float = 0, capacity: int | None = None) -> None:
        """A lossy channel waits `patience_s` for room before it drops anything. `capacity` holds once."""
        capacity = capacity or self._capacity
        with self._changed:
            self._changed.wait_for(lambda: len(self._items) < capacity or self.ended, patience_s)
            while len(self._items) >= capacity and not self.ended:
                if self._lossy:
                    self._items.popleft()
                    self.dropped += 1
                else:
                    self._changed.wait(POLL_S)
            if not self.ended:
                self._items.append(item)
                self._asked = False
                self._changed.notify_all()

    def wait(self, timeout_s: float) -> None:
        """Until there is an item or the channel has ended."""
        with self._changed:
            if not (self._items or self._asked):
                self._asked = True
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._items or self.ended, timeout_s)

    def wait_for_receiver(self, timeout_s: float) -> bool:
        """Whether the receiver has taken every item and come back for more."""
        with self._changed:
            self._changed.wait_for(lambda: self._asked or self.ended, timeout_s)
            return self._asked

    def get(self, timeout_s: float) -> T | None:
        with self._changed:
            self.wait(timeout_s)
            if not self._items:
                return None
            self._changed.notify_all()
            return self._items.popleft()

    def end(self) -> None:
        """Take no more items; those inside can still be got. Safe in a finaliser: the lock is reentrant."""
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def abandon(self) -> None:
        """End, and drop the items inside."""
        with self._changed:
            self._items.clear()
            self.end()
