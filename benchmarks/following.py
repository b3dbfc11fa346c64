"""Whether `follow` takes a hidden person up again, and nobody else, beside ByteTrack's and BoT-SORT's ids.

python -m benchmarks.following [--budget N] [CLIP ...]

Each labelled person is hidden in turn. The labels point them out at the start, and afterwards only judge.
The peers get the boxes that tiledet's inferences gave, and keep a lost track for longer than anybody hides.
"""

import argparse
import itertools
from collections import Counter, defaultdict
from unittest import mock

import supervision
from trackers import BoTSORTTracker, ByteTrackTracker

from benchmarks.hiding import COVERS, Clip, list_trials
from tiledet import Detector
from tiledet.pipeline.steps import Search
from tiledet.video.following.search import surround

CLIPS = ("plaza", "walk", "cameras/concourse")
TRIALS = 20  # for each clip, about
PEERS = {"track_activation_threshold": 0.3, "high_conf_det_threshold": 0.3, "lost_track_buffer": 30 * 8}


def choose_trials(clip):
    """Covers and times take turns. Where a person's stay allows neither, the next are tried."""
    kinds = list(
        itertools.islice(zip(itertools.cycle(COVERS), itertools.cycle(range(1, 6))), 5 * len(COVERS))
    )
    options = [
        {kind: trials for kind in kinds if (trials := list_trials(clip, person, *kind))}
        for person in clip.people
    ]
    options, turn = list(filter(None, options)), itertools.cycle(kinds)
    for possible in options:
        chosen = itertools.islice(
            filter(possible.get, turn), min(len(possible), max(TRIALS // len(options), 1))
        )
        yield from (possible[kind][len(possible[kind]) // 2] for kind in chosen)


def follow(detector, trial, budget):
    """The target's boxes by frame, or None if the person was not found in time; and the model's boxes."""
    targets, sightings, merge = None, [], Search.merge

    def listen(*arguments):
        sightings.append(merge(*arguments))
        return sightings[-1]

    with mock.patch.object(Search, "merge", listen), detector.feed(budget=budget, low_latency=True) as feed:
        for frame in trial.frames:
            feed.look_at(surround(trial.clip.people[trial.person][frame]) if targets is None else None)
            feed.put(trial.paint(frame), time_s=frame / trial.clip.fps)
            result = next(feed)
            if result.target:
                targets[frame] = result.target.box
            elif targets is None and (row := trial.find(frame, result.xyxy)) is not None:
                feed.follow(result[row].track_id)
                targets = {}
            elif targets is None and frame + 1 == trial.hidden.start:
                break
    person = detector.names.index("person")
    return targets, [each.boxes[each.boxes.class_ids == person] for each in sightings]


def keep_id(tracker, trial, sightings):
    """The same for a program that stays with one of a tracker's ids."""
    targets, track_id = {}, None
    for frame, boxes in zip(trial.frames, sightings, strict=True):
        found = supervision.Detections(boxes.xyxy, confidence=boxes.scores, class_id=boxes.class_ids)
        found = tracker.update(found, trial.paint(frame) if getattr(tracker, "enable_cmc", False) else None)
        found = found[found.tracker_id >= 0] if len(found) else found
        if track_id is None and (row := trial.find(frame, found.xyxy)) is not None:
            track_id = found.tracker_id[row]
        elif len(found) and track_id in found.tracker_id:
            targets[frame] = found.xyxy[found.tracker_id == track_id][0]
    return targets


def score(trial, targets):
    verdicts = {frame: trial.judge(frame, box) for frame, box in targets.items()}
    counts = Counter(trials=1, **dict.fromkeys(verdicts.values(), 1))
    if trial.return_frame is not None:
        in_time = range(trial.hidden.stop, trial.return_frame + round(trial.clip.fps) + 1)
        counts.update(returns=1, taken_up=int("person" in map(verdicts.get, in_time)))
    return counts


def describe(counts):
    return (
        f"taken up in {counts['taken_up']} of {counts['returns']} returns; of {counts['trials']} trials, "
        f"on another person in {counts['another']}, and on no labelled one in {counts['nobody']}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", nargs="*", default=CLIPS)
    parser.add_argument("--budget", type=int)
    parser.add_argument("--model")
    parser.add_argument("--no-peers", action="store_true")
    arguments, totals = parser.parse_args(), defaultdict(Counter)
    with Detector(arguments.model, classes=["person"]) as detector:
        for clip in map(Clip, arguments.clips):
            counts, unseen = defaultdict(Counter), 0
            for trial in choose_trials(clip):
                targets, sightings = follow(detector, trial, arguments.budget)
                if targets is None:
                    unseen += 1
                    continue
                counts["tiledet"] += (ours := score(trial, targets))
                if ours["another"] or ours["nobody"] or ours["returns"] > ours["taken_up"]:
                    print(f"  person {trial.person}, {trial.cover}, {trial.hidden}: {dict(ours)}", flush=True)
                peers = {
                    "ByteTrack": ByteTrackTracker(frame_rate=clip.fps, **PEERS),
                    "BoT-SORT": BoTSORTTracker(
                        frame_rate=clip.fps, enable_cmc=clip.name == "walk", cmc_downscale=4, **PEERS
                    ),
                }
                for name, tracker in {} if arguments.no_peers else peers.items():
                    counts[name] += score(trial, keep_id(tracker, trial, sightings))
            print(
                f"{clip.name}, without {unseen} trials in which the model did not find the person at first:"
            )
            for name, each in counts.items():
                print(f"  {name}: {describe(each)}", flush=True)
                totals[name] += each
    for name, each in totals.items():
        print(f"In all, {name}: {describe(each)}")


if __name__ == "__main__":
    main()
