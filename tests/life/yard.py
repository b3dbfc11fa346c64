"""A yard whose tracker reports whatever a test says, so that an hour of it takes a moment."""

import itertools
from collections import Counter

import cv2
import numpy as np

from tiledet import Result
from tiledet.frames import Frame
from tiledet.life.keeper import Life
from tiledet.life.zones import Zone
from tiledet.settings import StreamOptions

NAMES = ("person", "car", "truck", "dog")
STEP_S = 0.2
RIGHT_HALF = [(0.5, 0), (1, 0), (1, 1), (0.5, 1)]
CAR = (100, 100, 200, 160)
numbers = itertools.count()


def texture(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 255, (36, 48, 3), np.uint8), (640, 480))


WITH_CAR, WITHOUT_CAR = texture(1), texture(2)


def person_at(x, height=50):
    return (x - 10, 300 - height, x + 10, 300)


def paste(image, box, source):
    """A copy of the image, with that box from another."""
    image, (x1, y1, x2, y2) = image.copy(), box
    image[y1:y2, x1:x2] = source[y1:y2, x1:x2]
    return image


def tell_story(events):
    return [" ".join(filter(None, (event.event_type, event.zone))) for event in events]


def assert_paired(events):
    """Arrivals and departures alternate in each zone, and within one visit of the picture."""
    for object_id, zone in {(event.object_id, event.zone) for event in events}:
        own = [event for event in events if event.object_id == object_id]
        kinds = [event.event_type for event in own if event.zone == zone]
        assert kinds == ["arrival", "departure"] * (max(len(kinds) // 2, 1) if zone else 1)
        assert own[0].zone is own[-1].zone is None and own[0].track_id == own[-1].track_id


class Yard:
    def __init__(self, zone_labels=None, thresholds=None, scene=None, **options):
        self.life = Life(scene, lambda timestamp: f"{timestamp}-{next(numbers)}")
        self.life.begin(StreamOptions(**options), thresholds or {})
        self.life.revise(zones=[Zone("gate", RIGHT_HALF, zone_labels)])
        self._events, self.time_s, self.clock_error_s, self.result = [], 1_900_000_000.0, 0, None

    def restart(self, break_s=5):
        after = Yard(scene=self.life.take_news()[0])
        after.time_s = self.time_s + break_s
        return after

    def show(self, seconds, *objects, image=WITH_CAR, age_s=0.0, score=0.8, step_s=STEP_S):
        """Each object is a track id, a label and a box."""
        for _ in range(round(seconds / step_s)):
            self.time_s += step_s
            result = Result(
                source="yard",
                frame=0,
                timestamp=self.time_s + self.clock_error_s,
                width=image.shape[1],
                height=image.shape[0],
                inferences=1,
                xyxy=np.array([box for _, _, box in objects], np.float32).reshape(-1, 4),
                scores=np.full(len(objects), score),
                class_ids=np.array([NAMES.index(label) for _, label, _ in objects], int),
                track_ids=np.array([track_id for track_id, _, _ in objects], int),
                ages_s=np.full(len(objects), age_s),
                names=NAMES,
                regions=np.zeros((0, 4)),
            )
            self.result = self.life.follow(result, Frame(image, "yard", clock_s=self.time_s), step_s)

    def walk(self, start, end, track_id=1):
        for x in range(start, end, 10 if end > start else -10):
            self.show(STEP_S, (track_id, "person", person_at(x)))

    @property
    def events(self):
        self._events += self.life.take_events()
        return self._events

    @property
    def story(self):
        return tell_story(self.events)

    @property
    def present(self):
        """How many of each label are in the picture, and in each zone."""
        return Counter((zone, each.label) for each in self.result.present for zone in (None, *each.zones))
