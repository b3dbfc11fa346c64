"""Named parts of the picture, and when an object enters and leaves one."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from tiledet.life.visits import Stay, Visit
from tiledet.settings import Polygon, StreamOptions

MARGIN = 0.15  # of an object's height: a box that trembles on a zone's edge stays inside
LEAVE_S = 1.0  # and so does one that is wrong for a few frames


@dataclass(frozen=True, eq=False)
class Zone:
    name: str
    points: Polygon  # in fractions of the picture
    labels: Collection[str] | None = None  # None takes every class
    after_s: float = 0.0  # for loitering: an object arrives only after so long inside

    def takes(self, label: str) -> bool:
        return self.labels is None or label in self.labels


def follow_stay(
    stay: Stay | None, zone: Zone, visit: Visit, depth_px: float, elapsed_s: float, options: StreamOptions
) -> Stay | None:
    """The stay after a frame on which the object stands `depth_px` inside the zone. None if it has none."""
    if stay and (stay.announced or (zone.after_s and stay.inside_s)):  # a loiterer's wait is held as firmly
        if depth_px < -MARGIN * (visit.box[3] - visit.box[1]):
            stay = replace(stay, outside_s=stay.outside_s + elapsed_s)
            return stay if stay.outside_s < min(LEAVE_S, options.leave_after_s) else None
        if stay.announced:
            return replace(stay, outside_s=0.0) if stay.outside_s else stay
    elif depth_px < 0:
        return None
    if stay is None:  # one who walks in must be inside on two frames
        return Stay(visit.last_seen)
    inside_s = stay.inside_s + elapsed_s
    has_waited = not zone.after_s or visit.last_seen - stay.since >= zone.after_s
    is_due = inside_s >= options.arrive_after_s and has_waited
    return Stay(stay.since, inside_s, announced=bool(visit.object_id) and is_due)
