"""What the tests put before a scripted camera."""

import cv2
import numpy as np

from tests.video.camera import GROUND, Thing

PERSON, VEHICLE = [(1, "person")], [(1, "vehicle")]
ROCK = Thing("animal", 0.32, 400, 300, 60, 40, pattern=1)
CAR = Thing("vehicle", 0.8, 400, 300, 90, 50, pattern=2)


def walk(score, steps, x=100, y=200, step_px=12, **more):
    return [Thing("person", score, x + step_px * step, y, **more) for step in range(steps)]


def blow_leaves(rng):
    image = GROUND.copy()
    image[250:450, 500:700] = cv2.resize(rng.integers(60, 220, (20, 20), np.uint8), (200, 200))[..., None]
    return image
