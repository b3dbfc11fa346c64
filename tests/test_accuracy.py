"""The published figures, less about a point for the differences between CPUs' int8 kernels."""

import runpy

import pytest

from tiledet import Detector


def test_real_cameras_give_few_false_objects_and_lose_few_visits(shared):
    """On all but the long clip. There is slack, since each box that a CPU changes moves the later crops."""
    alarms, scenes = runpy.run_path(str(shared / "tools/alarms.py")), shared / "data/scenes"
    clips = [clip for clip in sorted(scenes.glob("*.mp4")) if clip.stem != "lane"]
    with Detector() as detector:
        results = [result.to_dict() for clip in clips for result in detector.stream(clip)]
    figures = alarms["score"](scenes, results)["all"]
    assert figures["false_objects"] <= 11 and figures["repeats"] <= 12 and figures["found"] >= 64, figures
    assert figures["inferences_per_frame"] <= 1.5


@pytest.mark.parametrize(
    ("source", "most_inferences", "floors"),
    [
        ("aerial", 17, {"aerial": {"ap50": 42.5}}),
        ("near", 27, {"near": {"ap50": 82.5, "f1": 80}}),
        ("everyday", 7, {"everyday": {"ap50": 69.5}}),
        ("wide.mp4", 2, {"wide": {"ap50": 48.5}, "wide-movers": {"ap50": 86.5}}),
        ("plaza.mp4", 1.5, {"plaza": {"ap50": 87.2}}),
        ("walk.mp4", 5.5, {"walk": {"ap50": 72}}),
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
