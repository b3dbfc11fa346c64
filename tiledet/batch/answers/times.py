"""When a recording began. A modification time may tell only of the last copying, so it is never used."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import PurePath

from tiledet.errors import SettingError

_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")  # Apple's alone has the camera's zone
_EARLIEST_YEAR = 2001  # a clock that was never set starts in 1904, 1970, 1980 or 2000
_ZONE_STEP_S, _FARTHEST_ZONE_S = 900, 14 * 3600
_SAVING_S = 60  # by which a file's tag may follow its name, or its last frame
_UNKNOWN = "its name and tags have none. Give --start-time, or name it like yard-20310517-060000.mp4"

_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_.:/]?(?P<month>\d\d)[-_.:/]?(?P<day>\d\d)"
_CLOCK = r"(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)[-_.:m]?(?P<second>\d\d)"
_ZONE = r"(?P<zone>Z(?![a-z])|\+\d\d:?\d\d|-\d\d:\d\d(?!:))?"  # -0001 is a counter
_HALF = r"(?:[ _]?(?P<half>[AP]M)(?![a-z]))?"
_NAMES = [
    # 20310517_060000, 2031-05-17 06.00.00 or 2031_0517_060000, perhaps with milliseconds or a zone
    rf"{_DATE}(?:[-_. T]{{1,3}})?{_CLOCK}(?:\.?\d{{3}})?(?!\d){_ZONE}{_HALF}",
    rf"{_DATE}[-_. T]{{1,3}}(?P<hour>\d\d)[-.:h](?P<minute>\d\d)(?![-.:]?\d){_HALF}",
]
_IN_DATED_FOLDER = (
    rf".*{_DATE}/(?:[^/]*/){{0,3}}(?P<hour>\d\d)([-.])(?P<minute>\d\d)\5(?P<second>\d\d)(?!\d)[^/]*$"
)
_STAMP = (
    rf"\s*{_DATE}[ T](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"\s*(?P<zone>Z|[-+]\d\d(?::?\d\d)?)?\s*$"
)
_CLIP = re.compile(r"_(\d{2,4})h(\d\d)m(\d\d)s$")  # how far into its recording one of our own clips starts


def parse_start_time(given: datetime | str) -> datetime:
    if time := given if isinstance(given, datetime) else _read(_STAMP, str(given)):
        return time
    raise SettingError(
        f"The start time {given!r} is not understood: give a date and a time, as in 2031-05-17T06:00:00."
    )


def find_start_time(
    name: str, tags: Mapping[str, str], length_s: float
) -> tuple[datetime | None, str | None]:
    """The time as the file states it, with a zone only if it gives one; and why it is absent or in doubt."""
    named, texts = _read_name(name), {key.lower(): text for key, text in tags.items()}
    stamps = filter(None, (_read(_STAMP, texts.get(key, "")) for key in _TAGS))
    tagged = next((stamp for stamp in stamps if stamp.year >= _EARLIEST_YEAR), None)
    if not (named and tagged):
        time = named or tagged
        return time, None if time else _UNKNOWN
    # A name is mostly in local time, and a tag in UTC. Some cameras write the tag as they finish.
    ahead_s = (named.replace(tzinfo=None) - tagged.replace(tzinfo=None)).total_seconds()
    for zone_s in (ahead_s, ahead_s + length_s):
        if (
            abs(zone_s) <= _FARTHEST_ZONE_S + _SAVING_S
            and (zone_s + _SAVING_S) % _ZONE_STEP_S <= 2 * _SAVING_S
        ):
            return named, None
    doubt = "its name and its tags disagree. The earlier is taken, as an export can only be later"
    return named if ahead_s < 0 else tagged, doubt


def format_time(start: datetime | None, after_s: float) -> str:
    """To the second, as a spreadsheet reads it."""
    return (start + timedelta(seconds=round(after_s, 3))).isoformat(" ", "seconds") if start else ""


def _read_name(name: str) -> datetime | None:
    path, into = PurePath(os.path.abspath(name)), timedelta()  # noqa: PTH100
    if clip := _CLIP.search(path.stem):
        into = timedelta(hours=int(clip[1]), minutes=int(clip[2]), seconds=int(clip[3]))
    stem = _CLIP.sub("", path.stem)
    times = [*(_read(form, stem) for form in _NAMES), _read(_IN_DATED_FOLDER, path.as_posix())]
    time = next((time for time in times if time and time.year >= _EARLIEST_YEAR), None)
    if time and stem.startswith("PXL_"):  # Google's phones name their files in UTC
        time = time.replace(tzinfo=timezone.utc)
    return time and time + into


def _read(form: str, text: str) -> datetime | None:
    """The first that is a real time."""
    for match in re.finditer(form, text, re.IGNORECASE):
        parts = match.groupdict()
        year, month, day, hour, minute, second = (
            int(parts.get(part) or 0) for part in ("year", "month", "day", "hour", "minute", "second")
        )
        if half := parts.get("half"):
            hour = hour % 12 + 12 * (half.upper() == "PM")
        with suppress(ValueError):
            zone = parts.get("zone") or ""
            offset = zone.upper() + "00" * (len(zone) == 3)
            tzinfo = datetime.strptime(offset, "%z").tzinfo if zone else None
            return datetime(year, month, day, hour, minute, second, tzinfo=tzinfo)
    return None
