"""Small pictures and maps of the sample's near bison, which every model finds in one pass."""

import csv
import functools
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE
from tiledet.batch import Outputs, search_files
from tiledet.result import Result

SETTINGS = {"tile": "none", "threads": 1, "threshold": 0.4, "classes": ["animal"], "min_size": 100}
OPTIONS = (
    "--tile",
    "none",
    "--threads",
    "1",
    "--threshold",
    "0.4",
    "--classes",
    "animal",
    "--min-size",
    "100",
)


@functools.cache
def bison():
    """320 x 240 pixels."""
    return cv2.resize(cv2.imread(str(SAMPLE))[400:955, 120:860], (320, 240), interpolation=cv2.INTER_AREA)


def save_picture(path, shift=0):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, np.roll(bison(), shift, axis=1))[1])
    return path


def search(sources, settings=None, **outputs):
    """The results and the summary of a run."""
    results = []
    summary = search_files(
        sources, Outputs(**outputs), on_result=results.append, **SETTINGS | (settings or {})
    )
    return results, summary


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_tree(folder):
    """Every file's content, hidden ones too, apart from the record."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and "tiledet-resume" not in path.name)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def make_result(boxes, size_wh, scores=None, class_ids=None, names=("person", "car", "truck")):
    return Result(
        source="made",
        frame=0,
        timestamp=0.0,
        width=size_wh[0],
        height=size_wh[1],
        inferences=1,
        xyxy=np.array(boxes, np.float32).reshape(-1, 4),
        scores=np.array(scores or [0.8] * len(boxes), np.float32),
        class_ids=np.array(class_ids or [0] * len(boxes), np.intp),
        track_ids=None,
        ages_s=np.zeros(len(boxes)),
        names=names,
        regions=np.array([[0, 0, *size_wh]], np.float32),
    )


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def card():
    """Two folders whose pictures have the same name."""
    save_picture("card/DCIM/100MEDIA/0001.jpg")
    save_picture("card/DCIM/101MEDIA/0001.jpg", 20)
    return Path("card")
