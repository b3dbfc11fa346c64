"""Made-up bodies and nuisances, painted over real clips. Each painter changes a frame in place."""

import itertools
import zlib
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common import tool
from benchmarks.weighing.footage import FPS, Clip, add_noise

ALARMS = tool("alarms")
LEAST_LABEL_PX = 8  # as in the labels of the real specks
FRAMES = 44  # of each clip: the shortest has no more
_SMALL_PIXELS = 50_000  # such a picture has room for few bodies, so it is painted three times
_FINE = 4  # samples each way in a pixel, so that an outline moves smoothly


class Body(NamedTuple):
    path: np.ndarray  # rows of frame, x, y
    size_px: float  # its width
    contrast: float  # grey levels from the ground beneath it. Negative is dark
    aspect: float = 1.0
    flapping: float = 0.0  # how much its height varies
    mottling: float = 0.0  # and its contrast, from part to part and from frame to frame
    blur_px: float = 0.5
    is_nameless: bool = True

    def label(self):
        half = np.maximum([self.size_px, self.size_px * self.aspect], LEAST_LABEL_PX) / 2
        path = [
            [int(frame), *(xy - half), *(xy + half)]
            for frame, xy in zip(self.path[:, 0], self.path[:, 1:], strict=True)
        ]
        return {"label": "animal", "path": path, "is_nameless": self.is_nameless}

    def paint(self, image, number, level):
        for _, x, y in self.path[self.path[:, 0] == number]:
            height = self.size_px * self.aspect * (1 + self.flapping * np.sin(2.4 * number))
            place, cover = cover_ellipse(image, x, y, self.size_px, height, self.blur_px)
            pattern = np.random.default_rng(int(100 * self.size_px)).normal(0, self.mottling, (4, 4))
            pattern += self.mottling * np.sin(number * self.size_px)
            colour = level + self.contrast * (1 + cv2.resize(pattern, cover.shape[1::-1])[..., None])
            image[place] = (image[place] + cover * (colour - image[place])).clip(0, 255).round()


def cover_ellipse(image, x, y, width, height, blur_px=0.5):
    """A part of the image, and how much of each of its pixels the ellipse covers through a lens."""
    reach = max(width, height) / 2 + 3 * blur_px + 1
    (x1, y1), (x2, y2) = np.clip(
        [[x - reach, y - reach], [x + reach + 1, y + reach + 1]], 0, image.shape[1::-1]
    ).astype(int)
    x1, y1 = min(x1, image.shape[1] - 1), min(y1, image.shape[0] - 1)
    x2, y2, fine = max(x2, x1 + 1), max(y2, y1 + 1), _FINE if reach < 16 else 1
    across, down = ((np.arange(a * fine, b * fine) + 0.5) / fine for a, b in ((x1, x2), (y1, y2)))
    inside = ((across - x) / width) ** 2 + ((down[:, None] - y) / height) ** 2 < 0.25
    cover = cv2.resize(inside.astype(np.float32), (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA)
    return np.s_[y1:y2, x1:x2], cv2.GaussianBlur(cover, (0, 0), blur_px)[..., None]


def make_path(rng, frame_wh, frames, size_px, gait):
    """A flight bends gently. A walk wanders, and stops now and then. It ends at the picture's edge."""
    is_flight = gait == "flight"
    step_px = max(size_px, 5) * np.exp(rng.uniform(*np.log((0.6, 4) if is_flight else (0.12, 0.6))))
    step_px, count = min(step_px, frame_wh[0] / 16), len(frames)
    start_xy = rng.uniform(0.1, 0.9, 2) * frame_wh
    inwards = np.arctan2(*(np.divide(frame_wh, 2) - start_xy)[::-1]) + rng.normal(0, 0.7)
    turns = rng.normal(rng.normal(0, 0.04), rng.uniform(0.02, 0.15 if is_flight else 0.45), count)
    paces = np.exp(rng.normal(0, 0.08 if is_flight else 0.4, count))
    if not is_flight:
        paces[(pause := rng.integers(count // 3, count)) : pause + rng.integers(0, 4 * FPS)] = 0
    steps = np.exp(1j * (inwards + turns.cumsum())) * paces * step_px
    xy = start_xy + np.c_[steps.real, steps.imag].cumsum(axis=0)
    inside = np.logical_and.accumulate(((xy > 0) & (xy < frame_wh)).all(axis=1))
    return np.c_[frames, xy][inside]


def choose_bodies(rng, frame_wh, length):
    """A dozen of all sorts, or as many as a small picture has room for."""
    for number in range(int(np.clip(np.prod(frame_wh) / 25_000, 3, 12))):
        gait = ("flight", "walk")[number % 2]
        size_px = np.exp(rng.uniform(np.log(3), np.log(min(48, frame_wh[1] / 12))))
        first = rng.integers(1, length // 2)
        frames = np.arange(first, length)[: rng.integers(6, 25) if gait == "flight" else None]
        contrast = rng.choice([-1, 1]) * rng.uniform(25, 110)
        if len(path := make_path(rng, frame_wh, frames, size_px, gait)) >= FPS:
            flapping = rng.uniform(0, 0.5 if gait == "flight" else 0.15)
            body = Body(
                path, size_px, contrast, rng.uniform(0.6, 1.4), flapping, *rng.uniform((0, 0.4), (0.3, 1.2))
            )
            yield body
            for place in range(1, 4) if number == 4 else ():  # one has a flock behind it
                behind = path + np.array([0, 3 * place, 2 * (-1) ** place]) * max(size_px, 5)
                if len(behind := behind[((behind[:, 1:] > 0) & (behind[:, 1:] < frame_wh)).all(axis=1)]):
                    yield body._replace(path=behind)


def paint_bodies(bodies, is_even=False):
    """A body has one grey, whose contrast is with the mean along its path. An even one keeps its contrast."""
    levels = {}

    def paint(image, number):
        for index, body in enumerate(bodies):
            path = body.path[body.path[:, 0] == number] if is_even else body.path
            if len(path) and (is_even or index not in levels):
                level = image[path[:, 2].astype(int), path[:, 1].astype(int)].mean()
                levels[index] = level if 0 <= level + body.contrast <= 255 else level - 2 * body.contrast
            body.paint(image, number, levels.get(index))

    return paint


def choose_companions(rng, frame_wh):
    """Bodies that count as named, and beside each its shadow, its reflection or what it carries."""
    named, companions = [], []
    for _ in range(int(np.clip(np.prod(frame_wh) / 100_000, 1, 4))):
        size_px = rng.uniform(0.5, 1) * min(40, frame_wh[1] / 10)
        path = make_path(rng, frame_wh, np.arange(rng.integers(1, 15), FRAMES), size_px, "walk")
        way = size_px * rng.uniform(1.2, 3) * np.exp(1j * rng.uniform(0, np.pi))
        beside = path + np.array([0, way.real, way.imag])
        named.append(Body(path, size_px, rng.choice([-80, 80]), 1.5, is_nameless=False))
        is_inside = ((beside[:, 1:] > 0) & (beside[:, 1:] < frame_wh)).all(axis=1)
        companions.append(Body(beside[is_inside], size_px * rng.uniform(0.3, 1), -rng.uniform(30, 70)))
    return [[body for body in each if len(body.path)] for each in (named, companions)]


def rain(rng, clip, frame_wh):
    count, slant, length_px = rng.integers(15, 150), rng.normal(0, 0.25), rng.uniform(4, 30)

    def paint(image, number):
        for x, y, share in rng.random((count, 3)) * (*frame_wh, 1):
            end = (round(x + slant * length_px), round(y + length_px * (0.5 + share)))
            grey = int(image[int(y), int(x), 1]) + 20 + 70 * share
            cv2.line(image, (int(x), int(y)), end, (grey,) * 3, 1 + (share > 0.8), cv2.LINE_AA)

    return paint


def glitter(rng, clip, frame_wh):
    """Sun on water, or specks of dust before an infrared lamp: all alike, and each for one frame."""
    count, top, size_px = rng.integers(4, 60), rng.uniform(0, 0.7), rng.uniform(3, 7)

    def paint(image, number):
        for x, y in (rng.random((count, 2)) * (1, 0.3) + (0, top)) * frame_wh:
            place, cover = cover_ellipse(image, x, y, size_px, size_px)
            image[place] = image[place] + cover * (250 - image[place].astype(float))

    return paint


def snow(rng, clip, frame_wh):
    """Unlike a drop, a flake is slow enough to be followed."""
    flakes, wind_px = rng.random((rng.integers(40, 150), 3)), rng.normal(0, 6)

    def paint(image, number):
        for x, y, nearness in flakes:
            way_xy = np.array([wind_px + 8 * np.sin(number / 3 + 9 * x) / (number + 1), 14]) * (
                0.5 + nearness
            )
            centre = (np.multiply((x, y), frame_wh) + number * way_xy) % frame_wh
            cv2.circle(image, centre.astype(int).tolist(), 1 + int(2 * nearness), (235,) * 3, -1, cv2.LINE_AA)

    return paint


def lights_and_shadows(rng, clip, frame_wh):
    """Torches, headlamps and the shadows of what flies, which hide none of the ground."""
    spots = []
    for first in range(2, 50, 4):
        size_px = rng.uniform(25, 80)
        path = make_path(
            rng, frame_wh, np.arange(first, first + 25), size_px / 2, rng.choice(["flight", "walk"])
        )
        spots.append((path, size_px, rng.uniform(0.06, 0.25), rng.choice([-0.5, -0.35, 0.5, 1])))

    def paint(image, number):
        for path, size_px, softness, gain in spots:
            for _, x, y in path[path[:, 0] == number]:
                place, cover = cover_ellipse(image, x, y, size_px, 0.7 * size_px, softness * size_px)
                image[place] = (image[place] * (1 + gain * cover)).clip(0, 255)

    return paint


def clocks_and_lamps(rng, clip, frame_wh):
    lamps = np.c_[rng.random((12, 2)) * frame_wh, rng.integers(2, 12, 12), rng.integers(1, 6, 12)].astype(int)

    def paint(image, number):
        for row, text in enumerate([f"06:14:{number // FPS + 7:02}", f"{37.113 + number * 0.2003:.3f}"], 1):
            cv2.putText(
                image, text, (10, 40 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2 - 0.35 * row, (255,) * 3, 2
            )
        for x, y, period, radius in lamps.tolist():
            if number % period < period / 2:
                cv2.circle(image, (x, y), radius, (255,) * 3, -1, cv2.LINE_AA)

    return paint


def reflections(rng, clip, frame_wh):
    """Of each labelled visitor, in water some way below it."""
    drop, share = rng.uniform(0.1, 1.2), rng.uniform(0.4, 0.8)

    def paint(image, number):
        for _, box in ALARMS["visits_at"](clip.labels, number).values():
            x1, y1, x2, y2 = np.clip(box, 0, None).astype(int)
            top = y2 + round(drop * (y2 - y1))
            mirrored = image[y1:y2, x1:x2][::-1]
            water = image[top : top + len(mirrored), x1:x2]
            water[:] = water * (1 - share) + mirrored[: len(water)] * share

    return paint


def noise(rng, clip, frame_wh):
    """A dark night's, through a poor codec, while the exposure hunts."""

    def paint(image, number):
        dimmed = cv2.convertScaleAbs(image, alpha=0.7 + 0.15 * np.sin(number / 2), beta=10 * (number % 9 > 5))
        _, jpeg = cv2.imencode(".jpg", add_noise(dimmed, rng, 6), [cv2.IMWRITE_JPEG_QUALITY, 25])
        image[:] = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)

    return paint


NUISANCES = (rain, lights_and_shadows, reflections, snow, clocks_and_lamps, noise, glitter)


def seed(*names):
    return np.random.default_rng(zlib.crc32(" ".join(map(str, names)).encode()))


def paint_over(clip, name, make_painters, bodies=()):
    """The clip's first frames with these painted in, and the bodies among its visits."""

    def read():
        painters = make_painters()
        for number, image in enumerate(itertools.islice(clip.read(), FRAMES)):
            for paint in painters:
                paint(image, number)
            yield image

    labels = clip.labels | {"visits": [*clip.labels["visits"], *(body.label() for body in bodies)]}
    return Clip(f"{clip.name}-{name}", clip.camera, labels, read)


def list_painted(clip, turn):
    """The clip with bodies, and with two or three nuisances in turn. Each camera takes another `turn`."""
    frame_wh = next(clip.read()).shape[1::-1]
    for take in range(3 if np.prod(frame_wh) < _SMALL_PIXELS else 1):
        bodies = list(choose_bodies(seed(clip.name, take), frame_wh, FRAMES))
        yield paint_over(clip, f"bodies{take}", lambda bodies=bodies: [paint_bodies(bodies)], bodies)
    named, companions = choose_companions(seed(clip.name), frame_wh)
    yield paint_over(clip, "companions", lambda: [paint_bodies([*companions, *named])], named)
    for nuisance in NUISANCES[turn % 3 :: 3]:
        yield paint_over(
            clip, nuisance.__name__, lambda make=nuisance: [make(seed(clip.name), clip, frame_wh)]
        )
