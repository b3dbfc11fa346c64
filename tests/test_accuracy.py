"""The published figures, less about a point for the differences between CPUs' int8 kernels."""

import runpy

import pytest

from benchmarks.alarms import run_ours
from tiledet import Detector

QUICK_CAMERAS = [
    "mast",
    "possum",
    "suburb",
    "tarp",
    "tree",
    "wind",
    "jam-3601",
    "jam-3604",
    "junction511",
    "peds",
]


def test_real_cameras_give_few_false_objects_and_lose_few_visits(shared):
    """Each with weights fitted without it. These ten give 6 false objects, 11 repeats and 143 visits.

    A count may be off by three, since each box that a CPU changes moves the later crops.
    """
    alarms, data = runpy.run_path(str(shared / "tools/alarms.py")), shared / "data"
    clips = alarms["score"](data / "scenes", run_ours("builtin", cameras=QUICK_CAMERAS), data / "cameras")
    figures, quick = clips["all"], [clips[name] for name in QUICK_CAMERAS]
    assert figures["false_objects"] <= 9 and figures["repeats"] <= 14 and figures["found"] >= 141, figures
    scenes = {key: sum(clip[key] for clip in quick[:6]) for key in ("false_objects", "repeats", "found")}
    assert scenes["false_objects"] <= 5 and scenes["repeats"] <= 6 and scenes["found"] >= 65, scenes
    assert sum(clip["coverage"] * clip["visits"] for clip in quick) >= 77.7 * sum(c["visits"] for c in quick)
    assert figures["inferences_per_frame"] <= 1.4


@pytest.mark.parametrize(
    ("source", "most_inferences", "floors"),
    [
        ("aerial", 17, {"aerial": {"ap50": 42.7}}),
        ("near", 27, {"near": {"ap50": 83.2, "f1": 80}}),
        ("everyday", 7, {"everyday": {"ap50": 69.9}}),
        ("wide.mp4", 1.3, {"wide": {"ap50": 51.4, "f1": 43.2}, "wide-movers": {"ap50": 87.2}}),
        ("plaza.mp4", 1.5, {"plaza": {"ap50": 85.9, "f1": 85.7}}),
        ("walk.mp4", 5.5, {"walk": {"ap50": 72.2}}),
    ],
)
def test_the_reference_model_keeps_its_accuracy(shared, reference_model, source, most_inferences, floors):
    score = runpy.run_path(str(shared / "tools/score.py"))["score"]
    with Detector(reference_model, threshold=0.1) as detector:
        results = [result.to_dict() for result in detector.stream(shared / "data" / source)]
    for labels, least in floors.items():
        figures = score(shared / f"data/{labels}.json", results)
        assert figures["inferences_per_frame"] <= most_inferences
        assert all(figures[name] >= floor for name, floor in least.items()), figures
