"""What the daemon has to tell: events and counts, in the one form that every output uses."""

import re
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal, NamedTuple

from tiledet import result
from tiledet.boxes import Box
from tiledet.daemon.names import slug

VERSION = 1
OBJECT_ID = re.compile(r"\d{8}T\d{6}Z-[A-Za-z0-9_-]{1,80}-[0-9a-f]{8}")


class Tally(NamedTuple):
    """What a count is of: objects that are present or, with a line, its crossings since the start.

    No zone and no line means the whole picture, and no label means every class.
    """

    zone: str | None
    label: str | None
    is_group: bool = False  # such as `vehicle`, whose members also have counts of their own
    line: str | None = None
    direction: result.Direction | None = None


Counts = dict[Tally, int]
# A naming is the arrival that a mover would have had under the class that it has since been given.
EventType = Literal[result.EventType, "naming"]


@dataclass(frozen=True)
class Event:
    event_type: EventType
    object_id: str
    camera: str
    zone: str | None
    label: str
    score: float
    box: Box
    width: int
    height: int
    timestamp: float
    duration_s: float
    snapshot: bytes | None = field(default=None, repr=False)  # the object's best so far, as JPEG
    line: str | None = None
    direction: result.Direction | None = None

    @staticmethod
    def at(camera: str, event: result.Event) -> "Event":
        """The library's event, with its camera's name."""
        told = {key: value for key, value in vars(event).items() if key not in ("track_id", "frame")}
        return Event(camera=camera, **told)

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "event_type": self.event_type,
            "object_id": self.object_id,
            "camera": self.camera,
            "zone": self.zone,
            "label": self.label,
            "score": round(self.score, 3),
            "box": [round(side, 1) for side in self.box],
            "width": self.width,
            "height": self.height,
            "timestamp": round(self.timestamp, 3),
            "duration_s": round(self.duration_s, 1),
            **({} if self.line is None else {"line": self.line, "direction": self.direction}),
        }


def new_id(name: str, timestamp: float) -> str:
    """Unique across cameras, machines and restarts; sorts by time; and is safe as a file name."""
    moment = datetime.fromtimestamp(timestamp, timezone.utc)
    return f"{moment:%Y%m%dT%H%M%SZ}-{slug(name)}-{secrets.token_hex(4)}"
