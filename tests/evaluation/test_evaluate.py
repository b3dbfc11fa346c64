import json
import runpy
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

pytest.importorskip("pycocotools")

from tests.conftest import SAMPLE, tiledet
from tiledet import SettingError
from tiledet.boxes import Boxes
from tiledet.datasets import Dataset, LabelledPicture
from tiledet.datasets.dataset import ANY_CLASS, Label
from tiledet.evaluation import evaluate
from tiledet.evaluation.classes import pair_classes
from tiledet.evaluation.figures import measure
from tiledet.evaluation.matching import Case, Matches, match
from tiledet.labels import COCO_80

BUILTIN_NAMES = ("person", "vehicle", "animal")


def make_case(objects, found):
    """Rows of x1, y1, x2, y2, class, and then whether it is ignored, or its score."""
    objects, found = (np.array(rows, float).reshape(-1, 6) for rows in (objects, found))
    boxes = Boxes(found[:, :4], found[:, 5], found[:, 4].astype(int))
    return Case(objects[:, :4], objects[:, 4].astype(int), objects[:, 5] > 0, boxes)


def test_figures_of_a_worked_example():
    objects = [[0, 0, 10, 10, 0, 0], [100, 0, 200, 100, 0, 0], [300, 0, 400, 100, ANY_CLASS, 1]]
    found = [
        [0, 0, 10, 10, 0, 0.9],
        [1, 0, 10, 10, 0, 0.8],  # a second box on one object is false
        [310, 10, 330, 30, 0, 0.7],  # in the ignored region
        [100, 0, 200, 90, 0, 0.2],  # right, but under the threshold
    ]
    matches = match([make_case(objects, found), make_case([], [[0, 0, 9, 9, 1, 0.5]])], 2)
    first, second = (measure(each, 0.3) for each in matches["all"])
    assert first.ap50 == pytest.approx(100 * (1 + 2 / 3) / 2, abs=0.3)
    assert (first.precision, first.recall, first.false_boxes, first.missed) == (50, 50, 1, 1)
    assert (first.best_threshold, first.best_f1) == (0.2, 80)
    assert (second.ap50, second.recall, second.false_boxes) == (None, None, 1)
    overall = measure(Matches.join(matches["all"]), 0.3)
    assert (overall.ap50, overall.precision) == (first.ap50, 33.3)
    assert [measure(matches[size][0], 0.3).recall for size in ("small", "medium", "large")] == [100, None, 0]


def test_a_crowded_picture_is_not_cut_at_a_hundred_boxes():
    objects = [[20 * n, 0, 20 * n + 10, 10, 0, 0] for n in range(150)]
    assert match([make_case(objects, [[*row[:5], 0.5] for row in objects])], 1)["all"][
        0
    ].ap50 == pytest.approx(100)


def test_finding_nothing_scores_zero():
    figures = measure(match([make_case([[0, 0, 9, 9, 0, 0]], [])], 1)["all"][0], 0.3)
    assert (figures.ap50, figures.recall, figures.precision, figures.best_threshold) == (0, 0, None, None)


def test_agrees_with_another_scorer(shared):
    other, rng = runpy.run_path(str(shared / "tools/score.py")), np.random.default_rng(0)
    corners = rng.uniform(0, 900, (200, 2))
    truth = np.column_stack([corners, corners + rng.uniform(8, 60, (200, 2)), rng.random(200) < 0.1])
    found = np.column_stack([truth[:, :4] + rng.normal(0, 2, (200, 4)).clip(-3.9, 3.9), rng.random(200)])
    expected = other["average_precision"](other["match"](found, truth), (truth[:, 4] == 0).sum())
    case = make_case(np.insert(truth, 4, 0, axis=1), np.insert(found, 4, 0, axis=1))
    assert match([case], 1)["all"][0].ap50 == pytest.approx(100 * expected, abs=1)


def pair(names, model_names, rename=None, wanted=None, **supercategories):
    picture = LabelledPicture.of("a", Path("a"), None, [Label((0, 0, 9, 9), n) for n in range(len(names))])
    return pair_classes(
        Dataset(Path(), names, (picture,), supercategories), model_names, rename or {}, wanted
    )


def test_classes_pair_by_name_group_supercategory_or_request():
    pairing = pair(
        ("Person", "car", "deer", "rider", "kite"), BUILTIN_NAMES, {"rider": "person"}, deer="animal"
    )
    assert pairing.of_label == {"Person": "person", "car": "vehicle", "deer": "animal", "rider": "person"}
    assert (pairing.names, pairing.unmatched) == (BUILTIN_NAMES, ("kite",))
    finer = pair(("vehicle", "bus", "van"), COCO_80)
    assert (finer.of_model["car"], finer.of_model["bus"], finer.unmatched) == ("vehicle", "bus", ("van",))
    assert pair(("person", "car"), BUILTIN_NAMES, wanted=["person"]).names == ("person",)


def test_classes_that_do_not_pair_are_named():
    with pytest.raises(SettingError, match=r"\(weed, crop\) .* \(person, vehicle, animal\).* --rename"):
        pair(("weed", "crop"), BUILTIN_NAMES)
    with pytest.raises(SettingError, match="Cannot rename 'wead'"):
        pair(("weed",), BUILTIN_NAMES, {"wead": "animal"})


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """The sample's near bison, with labels for a person who is not there and a class that the model lacks."""
    folder = tmp_path_factory.mktemp("herd")
    cv2.imwrite(
        str(folder / "a.png"),
        cv2.resize(cv2.imread(str(SAMPLE))[400:1000, 60:860], (320, 240), interpolation=cv2.INTER_AREA),
    )
    (folder / "a.txt").write_text("0 0.51 0.445 0.7 0.675\n1 0.05 0.1 0.05 0.1\n2 0.9 0.1 0.05 0.1\n")
    (folder / "classes.txt").write_text("bison\nperson\nkite\n")
    return folder


def test_the_command_scores_and_draws(labels, tmp_path):
    run = tiledet("eval", labels, "--rename", "bison=animal", "--json", "-o", tmp_path / "worst")
    figures = json.loads(run.stdout)
    assert {name: each["ap50"] for name, each in figures["classes"].items()} == {"animal": 100, "person": 0}
    assert (figures["ap50"], figures["whole_frame"]["ap50"], figures["pictures"]) == (50, 50, 1)
    assert (figures["unmatched_classes"], figures["counted_from"]) == (["kite"], 0.3)
    assert "no such class: kite" in run.stderr
    assert cv2.imread(str(tmp_path / "worst/01-a.jpg")).shape == (240, 320, 3)


def test_an_unreadable_picture_is_named_and_the_rest_are_scored(labels, tmp_path):
    folder = shutil.copytree(labels, tmp_path / "set")
    (folder / "0.jpg").write_text("damaged")
    shutil.copy(folder / "a.txt", folder / "0.txt")
    run = tiledet("eval", folder, "--rename", "bison=animal", "--json", "-o", tmp_path / "worst")
    figures = json.loads(run.stdout)
    assert run.returncode == 1 and run.stderr.count("0.jpg") == 1
    assert (figures["pictures"], figures["objects"]) == (1, 2)
    assert figures["unreadable_pictures"] == [str(folder / "0.jpg")]
    assert figures["mistake_pictures"] == [str(tmp_path / "worst/01-a.jpg")]


def test_a_given_threshold_holds_for_every_figure(labels):
    result = evaluate(labels, rename={"bison": "animal"}, threshold=0.999, whole_frame=False)
    assert (result.ap50, result.missed, result.whole_frame) == (0, 2, None)
