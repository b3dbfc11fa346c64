"""Steer a robot towards one person.

    python examples/follow_person.py 0

The source may be a camera number, picamera2, a URL or a video file. Put your own motors in `drive`.
"""

import argparse
import math
from contextlib import suppress

from tiledet import Detector

CLOSE_ENOUGH = 0.6  # the share of the frame's height that the person fills
PATIENCE_S = 1.0  # how long to trust a box after the model last saw the person


def drive(forward, turn):
    """`forward` runs from 0 to 1, and `turn` is the angle to the person in radians, positive to the left."""
    print(f"forward {forward:.2f} turn {math.degrees(turn):+.1f} degrees", flush=True)


def guess_camera_matrix(result, field_of_view):
    """Good to a degree or two for an ordinary lens. For better, use `cv2.calibrateCamera`."""
    focal_px = result.width / 2 / math.tan(math.radians(field_of_view) / 2)
    return [[focal_px, 0, result.width / 2], [0, focal_px, result.height / 2], [0, 0, 1]]


def follow(stream, field_of_view):
    """Stay with one person while they are in sight, and then take the nearest."""
    track_id = None
    stream.look_at(None)  # a file is then not searched ahead of our answers
    while True:
        result = stream.get(PATIENCE_S)  # None if the camera or the detector has gone blind
        people = [] if result is None else result[result.ages_s < PATIENCE_S]
        if not people:
            stream.look_at(None)
            drive(0, 0)
            continue
        heights = people.xyxy[:, 3] - people.xyxy[:, 1]
        chosen = max(range(len(people)), key=lambda i: (people.track_ids[i] == track_id, heights[i]))
        track_id, (x1, y1, x2, y2) = people[chosen].track_id, people[chosen].box
        margin = heights[chosen] / 2  # they will have moved by the next frame, and so will the robot
        stream.look_at((x1 - margin, y1 - margin, x2 + margin, y2 + margin))
        azimuth, _ = people.bearings(guess_camera_matrix(result, field_of_view))[chosen]
        drive(max(0, 1 - heights[chosen] / result.height / CLOSE_ENOUGH), azimuth)


parser = argparse.ArgumentParser(description="Steer a robot towards one person.")
parser.add_argument("source")
parser.add_argument("--model")
parser.add_argument("--field-of-view", type=float, default=66, help="across the picture, in degrees")
arguments = parser.parse_args()

try:
    with (
        suppress(KeyboardInterrupt, StopIteration),  # the second is the end of a video file
        Detector(arguments.model, classes=["person"], threads=1) as detector,  # other cores stay free
        detector.stream(arguments.source) as stream,
    ):
        follow(stream, arguments.field_of_view)
finally:
    drive(0, 0)
