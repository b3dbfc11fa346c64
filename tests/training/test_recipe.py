"""The built-in model's recipe, in `models/`."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

pytest.importorskip("nncf", reason="needs the `recipe` extra")

from models.builtin import Example, choose_labels, mix_sources
from models.labelling import add_labels, ask_teacher
from models.photographs import gather, hash_tests
from models.sources import NAMES, Source, read_sources
from models.teacher import save_teacher
from tests.conftest import ROOT, SAMPLE
from tiledet.boxes import iou
from tiledet.datasets.dataset import SHARES, Dataset, Label, LabelledPicture
from tiledet.training.pictures import Gap, Picture
from tiledet.training.sheets import weigh_by_objects

PERSON, VEHICLE, ANIMAL = range(3)
WALKER, ELSEWHERE = [0.1, 0.1, 0.3, 0.7], [0.6, 0.5, 0.9, 0.7]


def cut(top, left):
    return cv2.imread(str(SAMPLE))[top : top + 600, left : left + 800]


def describe(picture):
    rows = zip(picture.class_ids, picture.ignored, strict=True)
    return ["ignored" if ignored else NAMES[class_id] for class_id, ignored in rows]


@pytest.mark.parametrize(
    ("seen", "is_trusted", "added"),
    [
        ([[*ELSEWHERE, VEHICLE, 0.99]], True, ["vehicle"]),
        ([[*ELSEWHERE, VEHICLE, 0.99]], False, ["ignored"]),  # the car in an "empty" picture
        ([[*ELSEWHERE, VEHICLE, 0.6]], True, ["ignored"]),
        ([[*ELSEWHERE, VEHICLE, 0.2]], True, []),
        ([[*ELSEWHERE, VEHICLE, 0.95], [*ELSEWHERE, VEHICLE, 0.99]], True, ["vehicle"]),
        ([[*WALKER, ANIMAL, 0.99]], True, []),  # one object, one class
        ([[0.1, 0.1, 0.3, 0.3, PERSON, 0.7]], True, []),  # a head
        ([[0.1, 0.3, 0.3, 0.8, VEHICLE, 0.99]], True, ["vehicle"]),  # the bicycle under a rider
    ],
)
def test_what_the_teacher_adds_to_a_labelled_walker(seen, is_trusted, added):
    picture = LabelledPicture.of("a", Path("a"), (200, 200), [Label(np.multiply(WALKER, 200), PERSON)])
    assert describe(add_labels(picture, np.float32(seen), is_trusted)) == ["person", *added]


@pytest.fixture
def source(tmp_path):
    """Of a repository with three views, one of them twice."""
    clone = tmp_path / "repositories/somebody+views"
    clone.mkdir(parents=True)
    views = {"a": cut(400, 60), "a-again": cut(400, 60)[::2, ::2], "b": cut(0, 1100), "c": cut(450, 1000)}
    for name, view in views.items():
        cv2.imwrite(str(clone / f"{name}.jpg"), view)
        (clone / f"{name}.txt").write_text("1 0.5 0.5 0.2 0.4\n0 0.1 0.1 0.1 0.1\n")
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Views"]):
        subprocess.run([*git, *command], check=True, timeout=30)
    fields = {"repository": "somebody/views", "commit": "HEAD", "pictures": r"\.jpg$", "most": 9}
    return Source(name="views", share=1, side_px=400, **fields)


def test_neither_a_test_picture_nor_a_repeat_is_gathered(source, tmp_path):
    for folder, view in {"night": cv2.flip(cut(0, 1100), 1), "train": cut(450, 1000)}.items():
        (tmp_path / "data" / folder).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "data" / folder / "x.webp"), view, [cv2.IMWRITE_WEBP_QUALITY, 40])
    tested = hash_tests(tmp_path / "data")
    assert len(gather(source, tmp_path, [], [])) == 3
    assert [picture.read()[0].shape for picture in gather(source, tmp_path, tested, [])] == [
        (300, 400, 3)
    ] * 2


def test_a_source_keeps_its_own_labels(source, tmp_path):
    picture, *_ = gather(replace(source, labels=r"\.txt$", classes=["sign", "bus"]), tmp_path, [], [])
    assert describe(picture) == ["vehicle"]
    assert picture.read()[1][0] == pytest.approx([160, 90, 240, 210])


def test_the_teacher_finds_a_bison_and_is_asked_only_once(tmp_path):
    cv2.imwrite(str(tmp_path / "bison.jpg"), cut(400, 60))
    pictures = [LabelledPicture.of("bison", tmp_path / "bison.jpg", SHARES, [])]
    save_teacher(tmp_path / "teacher.xml", [cut(400, 60)])
    answers = tmp_path / "answers.jsonl"
    answers.write_text('["cut short by a sto')
    (seen,) = ask_teacher(tmp_path / "teacher.xml", pictures, 416, answers, 1)
    best = seen[seen[:, 5].argmax()]
    assert best[4] == ANIMAL and best[5] > 0.9 and iou(best[:4], np.array([0.16, 0.11, 0.86, 0.78])) > 0.75
    assert json.loads(answers.read_text())[0] == "bison"
    assert (ask_teacher(tmp_path / "gone.xml", pictures, 416, answers, 1)[0] == seen).all()


def test_a_class_is_ignored_only_in_the_source_that_says_so():
    labels = [Label(WALKER, 0), Label(ELSEWHERE, 1), Label(WALKER, 2)]
    pictures = [LabelledPicture.of("a", Path(folder, "a.jpg"), SHARES, labels) for folder in ("air", "road")]
    dataset = Dataset(Path(), ("person", "motor", "animal"), tuple(pictures), {"motor": "vehicle"})
    chosen = choose_labels(dataset, [Source(name="air", share=1, ignored=["motor"])])
    assert list(map(describe, chosen.pictures)) == [["person", "ignored", "animal"], list(NAMES)]


def test_a_small_source_keeps_its_share():
    large, small = Source(name="large", share=2), Source(name="small", share=1, unlabelled={"animal": 0.3})
    examples = [Example(None, large, True)] * 50 + [Example(None, small, False)]
    *many, one = mix_sources([Picture(None, np.zeros((n, 5), np.float32)) for n in range(51)], examples)
    assert sum(each.weight * weigh_by_objects(each) for each in many) == pytest.approx(2)
    assert one.weight * weigh_by_objects(one) == pytest.approx(1)
    assert (one.gaps, one.is_complete) == ((Gap(ANIMAL, 0.3),), False)


def test_the_card_credits_every_repository():
    card = (ROOT / "models/README.md").read_text()
    repositories = {source.repository for source in read_sources(ROOT / "models/sources.toml")} - {None}
    assert len(repositories) > 10 and [name for name in repositories if name not in card] == []
