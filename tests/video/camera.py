"""A made-up fixed camera, whose frames go through the real planner one at a time."""

from typing import NamedTuple

import cv2
import numpy as np

from examples.make_sample_video import PERSON, cut_out
from tests.conftest import SAMPLE
from tiledet.boxes import Boxes, clipped, share_inside
from tiledet.devices.interpreter import Interpreter
from tiledet.frames import Frame
from tiledet.model.catalogue import BUILTIN
from tiledet.model.loading import load_model
from tiledet.pipeline.steps import Search
from tiledet.pipeline.video_planner import VideoPlanner
from tiledet.settings import StreamOptions, Tiling
from tiledet.tiling.masks import Masks
from tiledet.tiling.sightings import Sightings

WIDTH, HEIGHT, TILES = 960, 540, 9
MODEL = load_model(BUILTIN)


def make_ground(seed=0, size_wh=(WIDTH, HEIGHT)):
    rng = np.random.default_rng(seed)
    coarse, fine = (rng.normal(0, 12, (size_wh[1] // step, size_wh[0] // step)) for step in (60, 10))
    grey = 150 + cv2.resize(coarse, size_wh) + cv2.resize(fine, size_wh)
    return np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3)


GROUND = make_ground()
FIGURE = cut_out(cv2.imread(str(SAMPLE)), PERSON, 70)
PERSON_WH = FIGURE.shape[1::-1]


def scene(*places, on=GROUND):
    """The ground, with a real person from the sample at each of these top left corners."""
    image = on.copy()
    for x, y in places:
        there = image[y : y + PERSON_WH[1], x : x + PERSON_WH[0]]
        np.copyto(there, FIGURE[..., :3], where=FIGURE[..., 3:] > 127)
    return image


class Camera:
    def __init__(self, classes=None, threshold=0.3, **options):
        self.search, chosen = Search.of(MODEL, Tiling(), "seam", threshold, classes), StreamOptions(**options)
        self.planner, self.now_s = VideoPlanner(self.search, Masks(chosen.masks), chosen), 0.0

    def take(self, image, look, after_s):
        self.now_s += after_s
        frame = Frame(image, "scene", clock_s=self.now_s)
        return self.planner.finish(frame, [look(sheet) for sheet in self.planner.plan(frame)])


class ModelCamera(Camera):
    """Its sheets go through the built-in model. The threshold suits the cut-out, who scores about 0.45."""

    def __init__(self, classes=("person",), threshold=0.25, **options):
        super().__init__(classes, threshold, **options)
        self.interpreter = Interpreter(BUILTIN)

    def see(self, image, after_s=0.1):
        def look(sheet):
            return self.search.decode(self.interpreter.run(self.search.prepare(image, sheet)), sheet)

        return self.take(image, look, after_s)


class Thing(NamedTuple):
    """A patch of pixels, and what a model makes of it. With a score of 0 the model misses it."""

    label: str
    score: float
    x: float
    y: float
    width: int = 30
    height: int = 70
    pattern: int = 0  # things of one pattern look the same

    @property
    def box(self):
        return np.array([self.x, self.y, self.x + self.width, self.y + self.height])

    def paint(self, image):
        rng = np.random.default_rng(self.pattern)
        pixels = rng.integers(0, 140, (6, 4, 1)) + rng.integers(0, 110, 3)
        patch = cv2.resize(pixels.astype(np.uint8), (self.width, self.height))
        place = np.float32([[1, 0, self.x], [0, 1, self.y]])
        cv2.warpAffine(patch, place, image.shape[1::-1], image, borderMode=cv2.BORDER_TRANSPARENT)


class ScriptedCamera(Camera):
    """Each thing is sighted with its own score wherever a sheet shows it, so a test can state any mistake."""

    def see(self, *things, on=GROUND, after_s=0.2, light=lambda image: image):
        image = on.copy()
        for thing in things:
            thing.paint(image)
        return self.take(light(image), lambda sheet: sight(things, sheet), after_s)

    def watch(self, seconds, *things, **options):
        return [self.see(*things, **options) for _ in range(round(seconds * 5))]


def sight(things, sheet):
    regions, on_sheet = np.float32(sheet).transpose(1, 0, 2)
    shown = [
        (thing, number)
        for number, region in enumerate(regions)
        for thing in things
        if thing.score and share_inside(thing.box, region) > 0.6
    ]
    boxes = Boxes(
        np.float32([clipped(thing.box, regions[number]) for thing, number in shown]).reshape(-1, 4),
        np.float32([thing.score for thing, _ in shown]),
        np.array([MODEL.names.index(thing.label) for thing, _ in shown], np.intp),
    )
    scales = (on_sheet[:, 2] - on_sheet[:, 0]) / (regions[:, 2] - regions[:, 0])
    return Sightings.of(boxes, np.array([number for _, number in shown], np.intp), regions, scales)


def list_objects(results):
    """The different ids and labels that were reported."""
    return sorted({(found.track_id, found.label) for result in results for found in result})
