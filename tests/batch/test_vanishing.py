"""A run's outputs come from its record, whatever becomes of the sources."""

import os
import shutil
from pathlib import Path

import pytest

from tests.batch.conftest import SETTINGS, read_rows, read_tree, save_picture, search
from tests.batch.test_maps import read_features, save_map
from tests.batch.test_outputs import SOUTH_WEST, save_with_exif
from tiledet.batch import Outputs, search_files
from tiledet.batch.saving.writer import Writer
from tiledet.batch.searching import local

RESUME = {"recursive": True, "resume": True}
OUTPUTS = {"csv": "out/a.csv", "coco": "out/a.json", "crops": "out/crops", "save_labels": "out/set"}


@pytest.fixture
def card():
    return [str(save_picture(f"card/{name}.jpg", 5 * shift)) for shift, name in enumerate("abc")]


@pytest.fixture
def pull_each_source(monkeypatch):
    """From now on a source goes as soon as it has been searched, before anything is written of it."""
    take_notes = Writer.take_notes

    def pull(self, item, found):
        Path(item.name).unlink()
        return take_notes(self, item, found)

    return lambda: monkeypatch.setattr(Writer, "take_notes", pull)


def test_a_picture_is_read_once(card, pull_each_source):
    save_with_exif("card/d.jpg", SOUTH_WEST)
    search("card", annotated="out/drawn", **OUTPUTS)
    Path("out").rename("whole")
    pull_each_source()
    assert not search("card", annotated="out/drawn", **OUTPUTS)[1].errors
    assert read_tree("out") == read_tree("whole") and read_rows("out/a.csv")[3]["latitude"] == "-33.51"


def test_a_map_that_goes_keeps_its_rows_and_places_and_its_missing_crops_are_an_error(pull_each_source):
    pull_each_source()
    (error,) = search(save_map("a.tif"), csv="a.csv", geojson="a.geojson", crops="crops")[1].errors
    assert "a.tif was moved" in str(error) and len(read_features()) == 1 and read_rows("a.csv")[0]["latitude"]


@pytest.mark.parametrize("how", ["one is moved away", "a named one is", "the card is pulled"])
def test_resuming_keeps_the_results_of_what_is_gone(card, how):
    sources = card if how == "a named one is" else "card"
    search(sources, RESUME, **OUTPUTS)
    whole = read_tree("out")
    shutil.move("card" if how == "the card is pulled" else card[1], "elsewhere")
    for _ in range(2):
        results, summary = search(sources, RESUME, **OUTPUTS)
        assert read_tree("out") == whole and [result.source for result in results] == card
        assert (card if how == "the card is pulled" else card[1:2]) in summary.passed_over.values()
        assert bool(summary.errors) == (how == "the card is pulled")


@pytest.mark.parametrize("how", ["mounted elsewhere", "copied", "renamed"])
def test_what_has_only_moved_is_not_counted_twice(card, how, monkeypatch):
    search("card", RESUME, **OUTPUTS)
    labels = read_tree("out/set")
    if how == "renamed":
        Path(card[0]).rename("card/a1.jpg")
    Path("card").rename("new")
    if how == "copied":
        os.utime("new/a.jpg", (1e9, 1e9))
    monkeypatch.setattr(local, "read_frame", None)
    for _ in range(2):
        assert not search("new", RESUME, **OUTPUTS)[1].errors
        assert [row["source"] for row in read_rows("out/a.csv")] == sorted(map(str, Path("new").iterdir()))
        assert read_tree("out/set") == labels


def test_another_card_with_the_same_names_and_sizes_is_no_copy():
    for shift, folder in enumerate(("first", "second")):
        os.utime(save_picture(f"{folder}/a.bmp", shift), (shift, shift))
        search(folder, RESUME, csv="a.csv")
        shutil.rmtree(folder)
    assert [row["source"] for row in read_rows("a.csv")] == ["first/a.bmp", "second/a.bmp"]


def test_a_change_that_keeps_the_size_is_searched():
    found = []
    for shift in (0, 20):
        os.utime(save_picture("a.bmp", shift), (shift, shift))
        found += search("a.bmp", RESUME, csv="a.csv")[0]
    assert found[1].xyxy[0, 0] > found[0].xyxy[0, 0]


def test_what_the_command_no_longer_names_is_told(card):
    search(card, RESUME, coco="a.json")
    summary = search_files(card[1:], Outputs(coco="a.json"), **RESUME, **SETTINGS)
    assert summary.pictures == 2 and list(summary.passed_over.values()) == [[str(Path(card[0]).absolute())]]
