"""One record for each alert or event on its way. It ends once: as arrived, or with its fate told."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

MAX_AGE_S = 300.0  # an older arrival would set off an alarm for somebody who has long gone
SHOWN_S = 600.0  # in the health, so that a monitor that asks every few minutes learns of a loss
LOG_EVERY_S = 60.0  # at most, or a long outage would log each of its events

Content = TypeVar("Content")


@dataclass(eq=False)
class Delivery(Generic[Content]):
    content: Content
    made_s: float  # by `time.monotonic`
    is_out: bool = False  # it has been sent and the answer is awaited, so only its sender may end it


class Ledger(Generic[Content]):
    """The deliveries to one listener that have not ended, oldest first. Any thread may use it."""

    def __init__(
        self, what: str, listener: str, most: int, is_perishable: Callable[[Content], bool] = lambda _: True
    ) -> None:
        """`what` and `listener` are for sentences such as "Alerts that never reached the phone: 2."."""
        self.lost = 0
        self.never_reached = f"never reached {listener}"
        self._what, self._most, self._is_perishable = what, most, is_perishable
        self._open: dict[Delivery[Content], None] = {}  # an ordered set
        self._fates, self._unlogged = Counter[str](), Counter[str]()
        self._told_s = self._logged_s = -math.inf
        self._lock = threading.RLock()

    @property
    def problem(self) -> str | None:
        with self._lock:
            return self._describe(self._fates) if time.monotonic() - self._told_s < SHOWN_S else None

    def add(self, content: Content) -> None:
        with self._lock:
            self._open[Delivery(content, time.monotonic())] = None
            if len(self._open) > self._most:
                self.end(next(filter(self._may_drop, self._open), None), self.never_reached)

    def add_earlier(self, deliveries: Iterable[Delivery[Content]]) -> None:
        with self._lock:
            self._open = dict.fromkeys(deliveries) | self._open

    def list_due(self) -> list[Delivery[Content]]:
        """Those that are too old end here."""
        with self._lock:
            now_s = time.monotonic()
            for delivery in list(self._open):
                if now_s - delivery.made_s > MAX_AGE_S and self._may_drop(delivery):
                    self.end(delivery, self.never_reached)
            if now_s - self._logged_s >= LOG_EVERY_S:
                self._log()
            return list(self._open)

    def take(self, delivery: Delivery[Content]) -> bool:
        """Mark it as out. False if it has ended meanwhile."""
        with self._lock:
            delivery.is_out = delivery in self._open
            return delivery.is_out

    def end(self, delivery: Delivery[Content] | None, fate: str | None = None, is_lost: bool = True) -> bool:
        """With no `fate`, it has arrived. False if it had ended before."""
        with self._lock:
            if delivery not in self._open:
                return False
            del self._open[delivery]
            if fate:
                if time.monotonic() - self._told_s >= SHOWN_S:
                    self._fates.clear()
                self._fates[fate] += 1
                self._unlogged[fate] += 1
                self.lost += is_lost
                self._told_s = time.monotonic()
            return True

    def close(self) -> None:
        with self._lock:
            for delivery in list(self._open):
                fate = f"may have {self.never_reached}" if delivery.is_out else self.never_reached
                self.end(delivery, fate, is_lost=not delivery.is_out)
            self._log()

    def _may_drop(self, delivery: Delivery[Content]) -> bool:
        return not delivery.is_out and self._is_perishable(delivery.content)

    def _log(self) -> None:
        if self._unlogged:
            log.warning("%s", self._describe(self._unlogged))
            self._unlogged.clear()
            self._logged_s = time.monotonic()

    def _describe(self, fates: Counter[str]) -> str:
        return " ".join(f"{self._what} that {fate}: {count}." for fate, count in fates.items())
