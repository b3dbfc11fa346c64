"""A trail camera's card: sorted copies, and MegaDetector's file."""

import json
import os
import shutil
from pathlib import Path

import cv2
import pytest

from tests.batch.answers.road import record, search, show, travel, wait
from tests.batch.conftest import make_result, read_tree
from tiledet.batch import streams
from tiledet.batch.answers.sorting import choose_folders
from tiledet.batch.reading.inputs import Input
from tiledet.batch.record import Entry, Record
from tiledet.batch.saving.megadetector import write_megadetector
from tiledet.labels import COCO_80

RECURSIVE = {"recursive": True}
THEN_NS = 1_700_000_000 * 10**9


@pytest.fixture
def card():
    """Read-only, with a picture and a video of one name."""
    record("card/100/IM_1.AVI", wait(2, left=20), options={"g": "1"})
    record("card/101/IM_2.mp4", wait(2))
    cv2.imwrite("card/100/IM_1.PNG", show(20))
    cv2.imwrite("card/101/IM_1.PNG", show())
    for name in ("bad.JPG", "bad.MP4"):
        Path("card/101", name).write_text("nothing")
    for path in Path("card").glob("*/*"):
        os.utime(path, ns=(THEN_NS, THEN_NS))
        path.chmod(0o444)
    return Path("card")


def test_files_are_copied_with_their_subfolders_and_times_and_the_unreadable_are_not_empty(card):
    before = read_tree(card)
    summary = search(card, RECURSIVE, sort="sorted")
    wanted = {"parcel": ["100/IM_1.AVI", "100/IM_1.PNG"], "empty": ["101/IM_1.PNG", "101/IM_2.mp4"]}
    assert read_tree("sorted") == {
        f"{folder}/{name}": before[name] for folder in wanted for name in wanted[folder]
    }
    assert {path.stat().st_mtime_ns for path in Path().glob("*/**/IM_*")} == {THEN_NS} and read_tree(
        card
    ) == before
    assert summary.sorted == {"parcel": 2, "empty": 2} and len(summary.errors) == 2


def test_a_video_that_is_cut_short_is_filed_by_what_it_showed_and_never_as_empty():
    for name, start in (("seen", travel()), ("unseen", wait(2))):
        video = record(f"card/{name}.mkv", start, wait(8), options={"g": "1"})
        video.write_bytes(video.read_bytes()[: -video.stat().st_size // 2])
    summary = search("card", sort="sorted", megadetector="md.json")
    assert list(read_tree("sorted")) == ["parcel/seen.mkv"] and len(summary.errors) == 2
    seen, unseen = json.loads(Path("md.json").read_text())["images"]
    assert seen["detections"] and unseen["detections"] is None and "cut short" in unseen["failure"]


def test_another_card_replaces_nothing_and_no_file_is_copied_twice():
    for card, left in (("one", 20), ("two", 30)):
        Path(card).mkdir()
        cv2.imwrite(f"{card}/IM_1.PNG", show(left))
    for card in ("one", "two", "one", "two"):
        search(card, sort="sorted")
    copies = {"parcel/IM_1.PNG": Path("one/IM_1.PNG"), "parcel/IM_1-2.PNG": Path("two/IM_1.PNG")}
    assert read_tree("sorted") == {name: path.read_bytes() for name, path in copies.items()}


def test_resuming_brings_back_a_lost_copy_but_not_one_that_was_moved(card):
    search(card, RECURSIVE | {"resume": True}, sort="sorted")
    shutil.move("sorted/parcel/100", "sorted/empty/100")
    corrected = read_tree("sorted")
    Path("sorted/empty/101/IM_2.mp4").unlink()
    search(card, RECURSIVE | {"resume": True}, sort="sorted")
    assert read_tree("sorted") == corrected


@pytest.mark.parametrize(
    ("labels", "names", "folders"),
    [
        (["dog", "cat", "truck", "person"], COCO_80, ["animal", "person", "vehicle"]),
        (["bear"], ["bear", "deer"], ["bear"]),
        (["../x", "Empty"], ["../x", "Empty"], ["Empty_", "_._x"]),
    ],
)
def test_folders_are_groups_or_a_models_own_classes(labels, names, folders):
    assert choose_folders(labels, names) == folders


def test_megadetectors_file_has_relative_names_and_boxes_and_each_failure(card):
    search(card.absolute(), RECURSIVE, megadetector="md.json")
    content = json.loads(Path("md.json").read_text())
    assert content["detection_categories"].items() >= {"1": "animal", "2": "person", "3": "vehicle"}.items()
    files = {entry["file"]: entry for entry in content["images"]}
    assert files.keys() == read_tree(card).keys() and files["101/IM_1.PNG"]["detections"] == []
    (found,) = files["100/IM_1.PNG"]["detections"]
    assert content["detection_categories"][found["category"]] == "parcel"
    assert found["bbox"] == pytest.approx([20 / 64, 0.5, 0.25, 0.25], abs=0.05)
    video = files["100/IM_1.AVI"]
    assert (video["frame_rate"], video["frames_processed"]) == (10, list(range(20)))
    assert video["detections"][-1]["frame_number"] == 19
    assert [name for name, entry in files.items() if "failure" in entry] == ["101/bad.JPG", "101/bad.MP4"]


def test_megadetectors_own_validator_takes_the_file(card):
    validator = pytest.importorskip(
        "megadetector.postprocessing.validate_batch_results",
        reason="needs the validator: pip install --no-deps megadetector-utils jsonpickle",
    )
    search(card, RECURSIVE, megadetector="md.json")
    options = validator.ValidateBatchResultsOptions()
    options.check_image_existence, options.relative_path_base = True, str(card)
    verdict = validator.validate_batch_results("md.json", options)["validation_results"]
    assert verdict["errors"] == verdict["warnings"] == [] and verdict["detection_category_id_to_count"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_video_with_no_visit_is_filed_as_its_first_frame_would_be(monkeypatch, threads):
    monkeypatch.setattr(streams, "_PROCESSOR_DEVICES", set())  # so that its lanes are threads of this process
    for name, left in (("seen", 20), ("unseen", None)):
        record(f"card/{name}.mp4", wait(0.1, left))  # without confirming, an arrival takes two sightings
    summary = search("card", {"threads": threads, "confirm": False}, sort="sorted")
    assert not summary.visits and sorted(read_tree("sorted")) == ["empty/unseen.mp4", "parcel/seen.mp4"]


def test_megadetectors_file_has_that_frames_boxes():
    still = [("dog", 0.5, [0.1, 0.2, 0.3, 0.4])]
    video = Input("a.mp4", "a.mp4", (1, 1), False, None, "a.mp4", "a")
    stored = Record(None, {"class names": COCO_80}, None, False)
    for notes in ({"still": still}, {}):
        stored.add(video.key, Entry(make_result([], (64, 64)), notes))
    write_megadetector(Path("md.json"), [video], stored, {video.key: "damaged"}, ".", "model")
    stored.close(keep=False)
    (entry,) = json.loads(Path("md.json").read_text())["images"]
    assert entry["detections"] == [{"category": "1", "conf": 0.5, "bbox": still[0][2], "frame_number": 0}]
