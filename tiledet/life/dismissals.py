"""Things of which the owner has said "That is nothing". Each is known by its place and its look.

A mask would hide a real visitor who stands there too. A visitor changes the pixels, and so is reported.
Traffic changes them too, but leaves a side of the thing in view or soon passes. So do leaves and tarpaulins,
but they come from nowhere else, keep their colours and never settle.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tiledet.boxes import Box, Flags, Floats, iou, share_inside
from tiledet.frames import Image, Picture
from tiledet.life.parking import PART_SHARE
from tiledet.life.visits import Visit, name_kind
from tiledet.result import Result
from tiledet.video.appearance import Patch, count_colours, shows, shows_a_side, take_patch

NEAR_IOU = 0.3  # a false box wanders; a cat in front of a false car overlaps it by less
SAME_COLOURS = 0.8  # an overlap of histograms, which swaying leaves seldom fall under
PASSING_S = 3.0  # a gust of wind or a group of walkers passes sooner. A new look that lasts is a visitor's
FOLLOW_S = 30.0  # between looks at the place: shadows move less in this time, and visitors more


class Dismissal(NamedTuple):
    label: str
    box: Box  # in fractions of the picture
    pixels: Image  # of the box, at any scale


class _Look(NamedTuple):
    patch: Patch
    colours: Floats

    @staticmethod
    def of(image: Image, xyxy: Any) -> "_Look":
        return _Look(take_patch(image, xyxy), count_colours(image, xyxy))


class _Place:
    """One dismissal, and how its place has looked since."""

    def __init__(self, dismissal: Dismissal) -> None:
        self.kind, self._fractions = name_kind(dismissal.label), np.array(dismissal.box)
        whole = (0, 0, *dismissal.pixels.shape[1::-1])
        self._looks = [_Look.of(dismissal.pixels, whole)]  # and the latest that grew out of it
        self._followed_at = -math.inf
        self._strange: tuple[Patch, float] | None = None  # a look that is not the thing's, and since when

    def locate(self, picture: Picture) -> Floats:
        return self._fractions * (picture.stored_wh * 2)

    def shows_the_thing(self, picture: Picture) -> bool:
        return any(shows(picture.stored, self.locate(picture), look.patch) for look in reversed(self._looks))

    def shows_a_side(self, picture: Picture) -> bool:
        return any(
            shows_a_side(picture.stored, self.locate(picture), look.patch) for look in reversed(self._looks)
        )

    def has_colours(self, picture: Picture, box: Box) -> bool:
        now = count_colours(picture.stored, box)
        return any(np.sqrt(look.colours * now).sum() >= SAME_COLOURS for look in self._looks)

    def follow_light(self, picture: Picture, now_s: float) -> None:
        """A rock at noon is unlike the rock at dawn, but like the rock of half a minute ago."""
        if now_s - self._followed_at >= FOLLOW_S and self.shows_the_thing(picture):
            self._looks[1:] = [_Look.of(picture.stored, self.locate(picture))]
            self._followed_at = now_s

    def has_settled(self, picture: Picture, now_s: float) -> bool:
        """Ask on each frame on which it does not show the thing, and `unsettle` it on the others."""
        if self._strange is None or not shows(picture.stored, self.locate(picture), self._strange[0]):
            self._strange = (take_patch(picture.stored, self.locate(picture)), now_s)
        return now_s - self._strange[1] >= PASSING_S

    def unsettle(self) -> None:
        self._strange = None


class Dismissed:
    """One camera's dismissals, at work on its results."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        self._recognised_at: dict[int, float] = {}  # by track
        self._reported: set[int] = set()  # tracks of the last frame that came from elsewhere, or settled

    def __bool__(self) -> bool:
        return bool(self._places)

    def __contains__(self, object_id: str) -> bool:
        return object_id in self._places

    def update(self, dismissals: Mapping[str, Dismissal]) -> None:
        """Those that stay keep what has been learnt of their places."""
        if dismissals.keys() - self._places.keys():
            self._reported.clear()  # the new thing's track is among them
        self._places = {key: self._places.get(key) or _Place(each) for key, each in dismissals.items()}

    def forget_tracks(self) -> None:
        self._recognised_at, self._reported = {}, set()

    def recognise(self, visit: Visit, picture: Picture) -> bool:
        """Whether it was last seen in a dismissed thing's place, which looks as it did."""
        near = iou(self._locate(picture), np.array(visit.box)) >= NEAR_IOU
        places = list(self._places.values())
        return any(places[index].shows_the_thing(picture) for index in np.flatnonzero(near))

    def hide(self, result: Result, picture: Picture, now_s: float) -> Flags:
        """Which of a frame's detections are not to be reported."""
        hidden = np.zeros(len(result), bool)
        if not self or result.track_ids is None:
            return hidden
        tracks, places = result.track_ids.tolist(), self._locate(picture)[:, None]
        self._recognised_at = {t: at for t, at in self._recognised_at.items() if now_s - at <= PASSING_S}
        detections = list(result)
        near, inside = iou(places, result.xyxy) >= NEAR_IOU, share_inside(result.xyxy, places) > PART_SHARE
        for place, is_near, is_inside in zip(self._places.values(), near, inside, strict=True):
            place.follow_light(picture, now_s)
            indexes = np.flatnonzero(is_near | is_inside).tolist()
            is_whole = not indexes or place.shows_the_thing(picture)
            if is_whole:
                place.unsettle()
            has_settled = not is_whole and place.has_settled(picture, now_s)
            for index in indexes:
                track, found = tracks[index], detections[index]
                is_local, was_recognised = track not in self._reported, track in self._recognised_at
                is_it = is_whole and is_near[index]
                is_a_part = (
                    is_local
                    and name_kind(found.label) == place.kind
                    and (is_whole or place.shows_a_side(picture))
                )
                is_stirred = (
                    is_local and is_near[index] and not has_settled and place.has_colours(picture, found.box)
                )
                is_a_guess = was_recognised and found.age_s > 0  # which shows nothing new
                if is_it or is_a_part or is_stirred or is_a_guess:
                    self._recognised_at[track], hidden[index] = now_s, True
                hidden[index] |= was_recognised and not has_settled
        self._reported = set(result.track_ids[~hidden].tolist())
        return hidden

    def _locate(self, picture: Picture) -> Floats:
        return np.array([place.locate(picture) for place in self._places.values()]).reshape(-1, 4)
