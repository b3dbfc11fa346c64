"""Steer a robot after one person: the nearest at the start. It stops while they are hidden.

    python examples/follow_person.py 0

The source may be a camera number, picamera2, a URL or a video file. Put your own motors in `drive`.
"""

import argparse
import math
from contextlib import suppress

from tiledet import Detector

CLOSE_ENOUGH = 0.6  # the share of the frame's height that the person fills


def drive(forward, turn):
    """`forward` runs from 0 to 1, and `turn` is the angle to the person in radians, positive to the left."""
    print(f"forward {forward:.2f} turn {math.degrees(turn):+.1f} degrees", flush=True)


def follow(stream, field_of_view):
    stream.follow(None)  # a file is then not searched ahead of our choice
    while not (people := next(stream)):
        drive(0, 0)
    stream.follow(max(people, key=lambda person: person.box[3] - person.box[1]).track_id)
    while True:
        result = stream.get(timeout_s=1)  # None if the camera or the detector has gone blind
        if not (result and result.target):
            drive(0, 0)
            continue
        x1, y1, x2, y2 = result.target.box
        left = (1 - (x1 + x2) / result.width) * math.tan(math.radians(field_of_view) / 2)
        drive(max(0, 1 - (y2 - y1) / result.height / CLOSE_ENOUGH), math.atan(left))


parser = argparse.ArgumentParser(description="Steer a robot after one person.")
parser.add_argument("source")
parser.add_argument("--model")
parser.add_argument("--field-of-view", type=float, default=66, help="across the picture, in degrees")
arguments = parser.parse_args()

try:
    with (
        suppress(KeyboardInterrupt, StopIteration),  # the second is the end of a video file
        Detector(arguments.model, classes=["person"], threads=1) as detector,  # other cores stay free
        detector.stream(arguments.source, low_latency=True) as stream,
    ):
        follow(stream, arguments.field_of_view)
finally:
    drive(0, 0)
