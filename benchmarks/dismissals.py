"""How well "That is nothing" silences a false object, and whether a visitor there is still reported.

    tiledet ../shared/data/scenes/*.mp4 --no-confirm --json | python -m benchmarks.dismissals

First, an owner dismisses each false object as it appears. A repeat is one that appears where another was
dismissed. Then each labelled visit meets a dismissal that lies in its path: once of the empty ground there,
and once of another visitor who stood there. Its labels are followed from their start, or from that place.
Parked vehicles are dismissed too, to see whether passing traffic brings them back.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import av
import numpy as np

from benchmarks.common import tool
from tiledet import Result
from tiledet.boxes import iou
from tiledet.daemon.cameras.dismissals import make_dismissal
from tiledet.frames import Picture
from tiledet.life.dismissals import NEAR_IOU, Dismissal, Dismissed
from tiledet.life.snapshots import open_close_up, take_close_up

ALARMS = tool("alarms")
FPS = ALARMS["FPS"]


def dismiss(image, box):
    stored = make_dismissal("thing", *open_close_up(take_close_up(image, box), box, (0, 0)), 0)
    return Dismissal(stored.label, stored.box, stored.pixels)


def list_shown(dismissed, frames, number, boxes):
    """`boxes` go by track."""
    count, (height, width) = len(boxes), frames[number].shape[:2]
    result = Result(
        **{"source": "", "frame": number, "timestamp": 0, "width": width, "height": height, "inferences": 0},
        xyxy=np.array(list(boxes.values()), np.float32).reshape(-1, 4),
        scores=np.ones(count),
        class_ids=np.zeros(count, int),
        track_ids=np.array(list(boxes), int),
        ages_s=np.zeros(count),
        names=("thing",),
        regions=np.zeros((0, 4)),
    )
    return result.track_ids[~dismissed.hide(result, Picture(frames[number]), number / FPS)].tolist()


def find_false_tracks(labels, results):
    """Those that mostly lie on no visit and in no allowed region."""
    votes = Counter()
    for result in results:
        real = [box for _, box in ALARMS["visits_at"](labels, result["frame"]).values()]
        real += [each["box"] for each in labels["allowed"]]
        for each in result["detections"]:
            overlap = max((ALARMS["common"](each["box"], box) for box in real), default=0)
            votes[each["track_id"]] += 1 if overlap < ALARMS["area"](each["box"]) / 5 else -1
    return set(+votes)


def count_repeats(frames, labels, results, totals):
    false, boxes_so_far, dismissals = find_false_tracks(labels, results), [], {}
    dismissed, firsts = Dismissed(), {}
    for result in results:
        number = result["frame"]
        boxes = {each["track_id"]: each["box"] for each in result["detections"] if each["track_id"] in false}
        for track in boxes.keys() - firsts.keys():
            totals["false objects"] += 1
            totals["  in an earlier one's place"] += is_among(boxes[track], firsts.values())
            firsts[track] = boxes[track]
        for track in list_shown(dismissed, frames, number, boxes):
            totals["dismissals needed"] += 1
            totals["  repeats"] += is_among(boxes[track], boxes_so_far)
            boxes_so_far.append(boxes[track])
            dismissals[f"{number} {track}"] = dismiss(frames[number], boxes[track])
            dismissed.update(dismissals)


def count_returns(frames, labels, results, totals):
    """Each parked vehicle is dismissed at its first sight, and the traffic then passes in front of it."""
    for bay in (
        each["box"] for each in labels["allowed"] if each["label"] == "vehicle" and "frames" not in each
    ):
        dismissed, returned = Dismissed(), set()
        for result in results:
            number, boxes = result["frame"], {each["track_id"]: each["box"] for each in result["detections"]}
            in_bay = {track for track, box in boxes.items() if iou(np.array(box), np.array(bay)) >= 0.5}
            if dismissed:
                shown = set(list_shown(dismissed, frames, number, boxes))
                returned |= in_bay & shown
                totals["  frames with it reported again"] += bool(in_bay & shown)
            elif in_bay:
                totals["parked vehicles dismissed"] += 1
                dismissed.update({"parked": dismiss(frames[number], boxes[min(in_bay)])})
        totals["  tracks reported in its bay"] += len(returned)


def is_among(box, others):
    return any(iou(np.array(box), np.array(other)) >= NEAR_IOU for other in others)


def count_visitors(frames, labels, totals):
    ground, paths = np.median(frames[:: len(frames) // 5], axis=0).astype(np.uint8), defaultdict(dict)
    for number in range(len(frames)):
        for visit, (_, box) in ALARMS["visits_at"](labels, number).items():
            paths[visit][number] = box
    for visit, path in paths.items():
        middle = list(path)[len(path) // 2]
        box, others = (
            path[middle],
            (each for other in paths.keys() - {visit} for each in paths[other].items()),
        )
        in_place = [
            number for number, other in others if abs(number - middle) > FPS and is_among(box, [other])
        ]
        looks = {"ground": ground} | ({"another": frames[in_place[len(in_place) // 2]]} if in_place else {})
        for name, image in looks.items():
            for how, start in (("walking into", 0), ("appearing in", middle)):
                (dismissed := Dismissed()).update({name: dismiss(image, box)})
                shown = [n for n in path if n >= start and list_shown(dismissed, frames, n, {1: path[n]})]
                totals[f"visitors {how} the place of {name}"] += 1
                totals[f"  {how} {name}: reported at all"] += bool(shown)
                totals[f"  {how} {name}: reported right there"] += middle in shown


def main():
    by_clip, totals = defaultdict(list), Counter()
    for result in map(json.loads, sys.stdin):
        by_clip[Path(result["source"])].append(result)
    for path, results in by_clip.items():
        with av.open(path) as video:
            frames = [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]
        labels = json.loads(path.with_suffix(".json").read_text())
        count_repeats(frames, labels, results, totals)
        count_returns(frames, labels, results, totals)
        count_visitors(frames, labels, totals)
    for name, total in totals.items():
        print(f"{name:<50}{total:>5}")


if __name__ == "__main__":
    main()
