"""How often a small, far person is found from a moving camera at one inference a frame, with `look_at`.

python -m benchmarks.look_at

As on a robot, the labels only point the person out in the first frame. From then on the rectangle follows
tiledet's own boxes.
"""

import json
import threading
from collections import defaultdict

import cv2
import numpy as np

from benchmarks.common import DATA
from tiledet import Detector
from tiledet.boxes import around, centres, iou, sizes

FRAMES = 40
LEAST_ROOM_PX = 60  # that the rectangle has beyond the person, for a few frames' movement
VIEW_WH = np.array([1280, 720])


def read_people(name):
    """A set's pictures, and for each the labelled people with their boxes as corners."""
    labels = json.loads((DATA / f"{name}.json").read_text())
    (person,) = (category["id"] for category in labels["categories"] if category["name"] == "person")
    people = defaultdict(list)
    for label in labels["annotations"]:
        if label["category_id"] == person and not label["iscrowd"]:
            x, y, width, height = label["bbox"]
            people[label["image_id"]].append((label.get("track_id"), np.array([x, y, x + width, y + height])))
    return labels["images"], people


def pan_over_drone_pictures(detector):
    """A view that swings and shakes over each 1080p picture, and a person that a full search finds there."""
    images, people = read_people("aerial")
    rng = np.random.default_rng(0)
    for image in (image for image in images if image["width"] == 1920):
        picture = cv2.imread(str(DATA / "aerial" / image["file_name"]))
        phases = np.arange(FRAMES)[:, None] / (12, 9)
        corners = np.rint((320, 180) + (120, 50) * np.sin(phases) + rng.normal(0, 2, (FRAMES, 2))).astype(int)
        always_in_view = np.concatenate([corners.max(axis=0), corners.min(axis=0) + VIEW_WH])
        found = detector.detect(picture).filter(threshold=0.5).xyxy
        candidates = [
            box
            for _, box in people[image["id"]]
            if (box[:2] > always_in_view[:2]).all()
            and (box[2:] < always_in_view[2:]).all()
            and iou(box, found).max(initial=0) >= 0.5
        ]
        if candidates:
            box = min(candidates, key=lambda box: sizes(box)[1])
            frames = [picture[y : y + VIEW_WH[1], x : x + VIEW_WH[0]] for x, y in corners]
            yield frames, box - np.tile(corners, 2)


def walk_towards_people():
    """The three smallest people who stay in view of a camera that is carried through a shopping centre."""
    images, people = read_people("walk")
    tracks = defaultdict(dict)
    for image in images:
        for track_id, box in people[image["id"]]:
            tracks[track_id][image["frame"]] = box
    visits = [
        (min(track), np.array([track[min(track) + step] for step in range(FRAMES)]))
        for track in tracks.values()
        if all(min(track) + step in track for step in range(FRAMES))
    ]
    for first, boxes in sorted(visits, key=lambda visit: sizes(visit[1])[:, 1].mean())[:3]:
        video = cv2.VideoCapture(str(DATA / "walk.mp4"))
        for _ in range(first):
            video.grab()
        yield [video.read()[1] for _ in range(FRAMES)], boxes


def count_found(detector, frames, boxes, steered):
    """In how many frames the person is reported at an IoU of 0.5, and in how many the model saw them anew."""
    aimed, last, counts = threading.Semaphore(1), boxes[0], np.zeros(2, int)
    camera = (frame for frame in frames if aimed.acquire())  # each frame waits for the last one's answer
    with detector.stream(camera, budget=1) as stream:
        for result, box in zip(stream, boxes, strict=True):
            assert result.inferences <= 1
            hits = iou(result.xyxy, box) >= 0.5
            counts += hits.any(), (hits & (result.ages_s == 0)).any()
            distances = np.hypot(*(centres(result.xyxy) - centres(last)).T)
            if distances.min(initial=np.inf) < sizes(last)[1]:
                last = result.xyxy[distances.argmin()]
            if steered:
                stream.look_at(around(centres(last), sizes(last) + max(sizes(last)[1], LEAST_ROOM_PX)))
            aimed.release()
    return counts


def main():
    with Detector(classes=["person"]) as detector:
        scenes = {"aerial, panned": pan_over_drone_pictures(detector), "walk.mp4": walk_towards_people()}
        for name, visits in scenes.items():
            heights, counts = [], []
            for frames, boxes in visits:
                heights.append(sizes(boxes)[:, 1].mean())
                counts.append([count_found(detector, frames, boxes, steered) for steered in (False, True)])
            print(f"{name}: {len(heights)} people of {min(heights):.0f} to {max(heights):.0f} px")
            for way, (found, anew) in zip(("without", "with"), np.sum(counts, axis=0), strict=True):
                print(
                    f"  {way:7} look_at: found in {found} of {FRAMES * len(heights)} frames, anew in {anew}"
                )


if __name__ == "__main__":
    main()
