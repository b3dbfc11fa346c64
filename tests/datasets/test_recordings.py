"""Frames of one recording are held out together."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE
from tiledet.datasets import LabelledPicture
from tiledet.datasets.dataset import Label
from tiledet.datasets.recordings import choose_held_out, hash_name, tell_of_neighbours

SCENE = cv2.resize(cv2.imread(str(SAMPLE)), (640, 360), interpolation=cv2.INTER_AREA)


def film(folder, name_of, videos=5, frames=8, step_px=1):
    """Each video pans slowly over its own part of the sample. Gives each picture's video."""
    video_of = {}
    for video, frame in np.ndindex(videos, frames):
        x, y = 10 + 120 * (video % 5) + step_px * frame, 20 + 55 * video
        (path := folder / name_of(video, frame)).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(path), SCENE[y : y + 90, x : x + 120])
        video_of[LabelledPicture.of(path.name, path, None, [Label((0, 0, 9, 9), 0)])] = video
    return video_of


@pytest.mark.parametrize(
    "name_of",
    [
        lambda video, frame: f"yard{video}_{frame:06}.jpg",
        lambda video, frame: f"take{video}/{frame}.jpg",
        lambda video, frame: f"gate{video}_mp4-{frame}_jpg.rf.{(video + 7 * frame) * 99991:x}.jpg",
        lambda video, frame: f"{(8 * video + frame) * 2654435761 % 2**32:x}.jpg",
    ],
    ids=["numbered", "a folder each", "from Roboflow", "hashes"],
)
def test_whole_recordings_are_held_out(tmp_path, caplog, name_of):
    video_of = film(tmp_path, name_of)
    held_out = choose_held_out(list(video_of), 4)
    assert len(held_out) == 8 and len({video_of[each] for each in held_out}) == 1 and not caplog.text


def test_of_one_recording_the_end_is_held_out(tmp_path, caplog):
    pictures = list(film(tmp_path, lambda video, frame: f"{frame}.jpg", videos=1, frames=20))
    assert choose_held_out(pictures, 2) == set(pictures[-2:]) and "flatter" in caplog.text


def test_numbered_photographs_are_no_recording(shared):
    paths = sorted((shared / "data/everyday").iterdir())
    pictures = [LabelledPicture.of(path.name, path, None, []) for path in paths]
    held_out = choose_held_out(pictures, 10)
    assert 10 <= len(held_out) <= 12 and held_out >= set(sorted(pictures, key=hash_name)[:5])


def test_the_only_recording_of_a_class_is_trained_on(tmp_path):
    video_of = film(tmp_path, lambda video, frame: f"yard{video}_{frame}.jpg")
    first = choose_held_out(list(video_of), 4)
    for picture in first:
        picture.class_ids[:] = 1
    assert not first & choose_held_out(list(video_of), 4)


def test_a_data_sets_own_split_is_told_to_flatter(tmp_path, caplog):
    pictures = list(film(tmp_path, lambda video, frame: f"yard{video}_{frame}.jpg"))
    tell_of_neighbours([replace(each, validation=n < 8) for n, each in enumerate(pictures)])
    assert not caplog.text
    tell_of_neighbours([replace(each, validation=n % 8 == 0) for n, each in enumerate(pictures)])
    assert "with training pictures: 5" in caplog.text
