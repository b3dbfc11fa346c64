"""Long runs: subfolders, bad sources, kills and resuming."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.batch.conftest import OPTIONS, SETTINGS, read_rows, read_tree, save_picture, search
from tests.cli.test_cli import clip, frame_count
from tests.conftest import ROOT, tiledet
from tiledet import SettingError, TiledetError
from tiledet.batch import Outputs, search_files
from tiledet.batch.reading.inputs import read_input
from tiledet.batch.searching import local
from tiledet.sources.decoding.video_file import VideoFile

RECORD = Path(".a.csv.tiledet-resume")
RESUME = {"recursive": True, "resume": True}


@pytest.fixture
def reads(monkeypatch):
    """The pictures that are really read for searching."""
    paths, read_frame = [], local.read_frame
    monkeypatch.setattr(local, "read_frame", lambda file, name: paths.append(name) or read_frame(file, name))
    return paths


def test_subfolders_are_searched_and_kept(card):
    _, summary = search(card, {"recursive": True}, annotated="out", crops="crops", save_labels="set")
    assert (summary.pictures, summary.counts, summary.errors) == (2, {"animal": 2}, [])
    for folder in ("DCIM/100MEDIA", "DCIM/101MEDIA"):
        names = f"out/{folder}/0001.jpg", f"crops/animal/{folder}/0001_1.jpg", f"set/labels/{folder}/0001.txt"
        assert all(Path(name).is_file() for name in names)
    assert not list(Path().rglob(".tiledet*"))


def test_a_card_without_the_option_names_it(card):
    assert "--recursive" in str(search(card)[1].errors[0])


@pytest.mark.parametrize("settings", [{"threshold": 0.999}, {"classes": ["person"]}])
def test_a_crop_that_a_run_with_other_settings_does_not_make_is_kept_and_told(settings):
    search(save_picture("a.jpg"), crops="crops")
    _, summary = search("a.jpg", settings, crops="crops")
    assert read_tree("crops").keys() == {"animal/a_1.jpg"}
    assert list(summary.passed_over.values()) == [["crops/animal/a_1.jpg"]]


def test_a_copy_that_an_earlier_run_filed_elsewhere_is_told():
    search(save_picture("a.jpg"), sort="sorted")
    _, summary = search("a.jpg", {"threshold": 0.999}, sort="sorted")
    assert list(summary.passed_over.values()) == [["sorted/animal/a.jpg"]]
    assert read_tree("sorted").keys() == {"animal/a.jpg", "empty/a.jpg"}


def test_videos_that_are_left_out_are_told(card, caplog):
    Path("card/DCIM/100MEDIA/0002.AVI").touch()
    Path("clips/DCIM").mkdir(parents=True)
    _, summary = search([card, "clips"], {"recursive": True}, crops="crops")
    assert "Left out card/DCIM/100MEDIA/0002.AVI" in caplog.text
    assert summary.pictures == 2 and "clips and its subfolders hold no pictures" in str(*summary.errors)


def test_names_that_would_collide_are_told_apart():
    for name in ("a/p.jpg", "a/P.png", "a/p-2.jpg", "b/p.jpg"):
        save_picture(name)
    search(["a", "b"], save_labels="flat")
    search(["a", "b"], {"recursive": True}, save_labels="deep")
    assert len({name.casefold() for name in read_tree("flat/labels")}) == 4
    assert len(read_tree("deep/labels/a")) == 3 and list(read_tree("deep/labels/b")) == ["p.txt"]


def test_a_key_in_a_link_names_no_file():
    link = "https://camera.example/Kq3v9XbT2mWz8LpR.jpg?token=a.b"
    item = read_input(link, Path(), Outputs(), with_maps=True)
    assert item.annotated_name.endswith(".jpg") and "Kq3v9" not in item.annotated_name + item.stem + item.key


def test_outputs_inside_the_source_are_not_searched_again(card):
    for _ in range(2):
        assert search(card, {"recursive": True}, crops="card/crops")[1].pictures == 2
    with pytest.raises(SettingError, match="name a new folder"):
        search(card, {"recursive": True}, crops="card")


def test_no_source_ends_the_run_or_is_blamed_on_the_outputs(monkeypatch):
    def fail(self, stop):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(VideoFile, "frames", fail)
    Path("bad.jpg").write_text("not a picture")
    long_name = save_picture("n" * 251 + ".jpg")  # its crop's name is too long for the file system
    sources = ["bad.jpg", clip(Path("odd.mp4"), 1), long_name, "absent.png", save_picture("good.jpg")]
    results, summary = search(sources, csv="a.csv", crops="crops")
    searched = [str(long_name), "good.jpg"]
    assert [result.source for result in results] == [row["source"] for row in read_rows("a.csv")] == searched
    named = ["bad.jpg", "Cannot search odd.mp4", "nnn_1.jpg", "absent.png"]
    assert all(name in str(error) for name, error in zip(named, summary.errors, strict=True))


def test_a_picture_that_does_not_suit_the_settings_fails_alone():
    cv2.imwrite("large.png", np.zeros((2000, 2000), np.uint8))
    cv2.imwrite("small.png", np.zeros((16, 16), np.uint8))
    results, summary = search(["small.png", "large.png", "small.png"], {"tile": 16})
    assert len(results) == 2 and "large.png" in str(summary.errors[0]) and "tiles" in str(summary.errors[0])


def test_killed_again_and_again_it_ends_as_one_whole_run(monkeypatch):
    for number in range(12):
        save_picture(f"card/{number % 2}/{number // 2}.jpg", 3 * number)
    Path("card/0/3.jpg").write_text("damaged")
    outputs = ("-o", "out", "--csv", "a.csv", "--coco", "a.json", "--crops", "crops", "--save-labels", "set")
    arguments = ["../card", "--recursive", "--json", *outputs, "--label-format", "coco", *OPTIONS]
    Path("whole").mkdir()
    Path("killed").mkdir()
    whole = tiledet(*arguments, cwd="whole")
    for lines, resume in ((2, []), (7, ["--resume"])):
        command = [sys.executable, "-m", "tiledet", *arguments, *resume]
        with subprocess.Popen(
            command, cwd="killed", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as run:
            for _ in range(lines):
                assert run.stdout.readline()
            run.kill()
    resumed = tiledet(*arguments, "--resume", cwd="killed")
    assert "Resuming" in resumed.stderr and "11 pictures" in resumed.stderr and "11 animal" in resumed.stderr
    assert (resumed.returncode, resumed.stdout) == (1, whole.stdout)
    assert read_tree("killed") == read_tree("whole")


def test_a_record_cut_at_any_place_gives_the_same_table(card, reads):
    search(card, RESUME, csv="a.csv")
    table, record = Path("a.csv").read_bytes(), RECORD.read_bytes()
    ends = [index + 1 for index, byte in enumerate(record) if byte == ord("\n")]
    for content, searched in [
        (record[:20], 2),
        (record[: ends[1]], 2),
        (record[: ends[2] - 1], 2),
        (record[: ends[2]] + bytes(100), 1),  # as a power cut leaves it
        (record, 0),
    ]:
        RECORD.write_bytes(content)
        Path("a.csv").unlink()
        reads.clear()
        search(card, RESUME, csv="a.csv")
        assert (Path("a.csv").read_bytes(), len(reads)) == (table, searched)


def test_resuming_searches_what_is_new_changed_or_has_lost_its_files(card, reads):
    save_picture("card/same.jpg")
    search(card, RESUME, crops="crops")
    save_picture("card/new.jpg")
    save_picture("card/DCIM/100MEDIA/0001.jpg", 7)
    shutil.rmtree("crops/animal/DCIM/101MEDIA")
    reads.clear()
    assert search(card, RESUME | {"threads": 2}, crops="crops")[1].counts == {"animal": 4}
    assert reads == ["card/new.jpg", "card/DCIM/100MEDIA/0001.jpg", "card/DCIM/101MEDIA/0001.jpg"]


def test_a_finished_video_is_not_searched_again(monkeypatch):
    video, settings = clip(Path("a.mp4"), 3), {"resume": True, "confirm": False}
    first, _ = search(video, settings, csv="a.csv", annotated="out.mp4")
    monkeypatch.setattr(VideoFile, "frames", None)
    again, summary = search(video, settings, csv="a.csv", annotated="out.mp4")
    assert [result.to_json() for result in again] == [result.to_json() for result in first]
    assert (summary.frames, summary.errors, frame_count("out.mp4")) == (3, [], 3)


def test_resuming_refuses_another_model_other_settings_or_a_later_format(card):
    model = Path(shutil.copy(ROOT / "tiledet/builtin.tflite", "model.tflite"))
    search(card, RESUME | {"model": model}, csv="a.csv")
    table, record = Path("a.csv").read_bytes(), RECORD.read_text()
    for change, words in [
        ({"threshold": 0.5}, "threshold was 0.4 and is now 0.5"),
        ({"rotate": 90}, "rotate"),
        ({"idle_decode": "keyframes"}, "idle_decode was all"),
    ]:
        with pytest.raises(SettingError, match=words):
            search(card, RESUME | change, csv="a.csv")
    with pytest.raises(SettingError, match="--crops was not set"):
        search(card, RESUME, csv="a.csv", crops="crops")
    content = bytearray(model.read_bytes())
    content[len(content) // 2] ^= 1
    model.write_bytes(content)
    with pytest.raises(SettingError, match="model differed"):
        search(card, RESUME | {"model": model}, csv="a.csv")
    assert (Path("a.csv").read_bytes(), RECORD.read_text()) == (table, record)
    RECORD.write_text(record.replace('"version": 1', '"version": 2'))
    with pytest.raises(SettingError, match="version 2"):
        search(card, RESUME, csv="a.csv")


def test_only_a_built_in_model_may_follow_another(card, reads, monkeypatch, caplog):
    search(card, RESUME, csv="a.csv")
    monkeypatch.setattr(local, "hash_file", lambda path: "of the next release")
    search(card, RESUME | {"model": "builtin"}, csv="a.csv")
    assert len(reads) == 2 and "earlier built-in model" in caplog.text
    with pytest.raises(SettingError, match="model differed"):
        search(card, RESUME | {"model": ROOT / "tiledet/builtin.tflite"}, csv="a.csv")


@pytest.mark.parametrize(
    ("source", "first", "second"),
    [
        ("card", {"csv": "a.csv"}, {"csv": "a.csv"}),
        ("card", {"csv": "a.csv", "crops": "crops"}, {"csv": "b.csv", "crops": "crops"}),
        ("card", {"csv": "a.csv"}, {"coco": "link"}),
        ("a.mp4", {"annotated": "out.mp4"}, {"annotated": "out.mp4"}),
        ("a.mp4", {"annotated": "out/"}, {"annotated": "out/a.mp4"}),
    ],
)
def test_two_runs_cannot_share_an_output(card, source, first, second):
    def start_another(result):
        with pytest.raises(SettingError, match="Another run"):
            search(source, {"recursive": True}, **second)
        refused.append(result)

    refused = []
    clip(Path("a.mp4"), 1)
    Path("link").symlink_to("a.csv")
    summary = search_files(source, Outputs(**first), recursive=True, on_result=start_another, **SETTINGS)
    assert refused and not summary.errors and not list(Path().rglob(".*tiledet*"))


def test_runs_of_one_picture_each_may_share_a_folder():
    def start_another(result):
        search(save_picture("b.jpg"), annotated="out/")

    search_files(save_picture("a.jpg"), Outputs(annotated="out/"), on_result=start_another, **SETTINGS)
    assert set(read_tree("out")) == {"a.jpg", "b.jpg"}


def test_everything_in_a_folder_is_searched_or_told_but_for_litter_and_our_own(caplog):
    save_picture("card/a.jpg")
    save_picture("card/more/b.jpg")
    videos, others = ["b.ASF", "c.MTS", "d.MTS", "e.mpg", "f.wmv"], ["a.CR2", "notes"]
    for name in (*videos, *others, ".b.jpg", "._a.jpg", ".DS_Store", "a.prj", "a.csv", "a.csv.bak2"):
        Path("card", name).touch()
    _, summary = search("card", coco="card/a.csv")
    told = sorted([Path(name).name for name in names] for names in summary.passed_over.values())
    assert told == [[".b.jpg"], others, videos, ["more"]] and not summary.errors
    assert "card/b.ASF, card/c.MTS, card/e.mpg, card/f.wmv and 1 more (5 in all)" in caplog.text
    assert "card/more: subfolders are searched only with --recursive" in caplog.text


@pytest.mark.parametrize("kind", ["csv", "coco", "geojson"])
def test_a_run_that_finds_no_source_leaves_the_old_file(kind):
    Path("old").write_text("good")
    assert not search("absent.jpg", **{kind: "old"})[1].written
    assert read_tree(".") == {"old": b"good"}


def test_a_run_with_errors_keeps_the_old_table_beside_the_new():
    Path("a.csv").write_text("good")
    for shift in (0, 0, 9):
        search([save_picture("p.jpg", shift), "absent.jpg"], csv="a.csv")
    assert Path("a.csv.bak").read_text() == "good" and len(read_rows("a.csv")) == 1
    assert len(list(Path().glob("*.bak*"))) == 2


@pytest.mark.parametrize("source", ["card", "a.mp4"])
def test_an_interrupted_run_replaces_nothing_and_closes_new_files_well(card, source):
    def interrupt(result):
        raise KeyboardInterrupt

    clip(Path("a.mp4"), 3)
    for name in ("old.csv", "old.mp4"):
        Path(name).write_text("good")
    outputs = Outputs(csv="old.csv", coco="new.json", annotated="old.mp4" if source == "a.mp4" else None)
    with pytest.raises(KeyboardInterrupt):
        search_files(source, outputs, recursive=True, on_result=interrupt, confirm=False, **SETTINGS)
    assert Path("old.csv").read_text() == Path("old.mp4").read_text() == "good"
    assert {entry["image_id"] for entry in json.loads(Path("new.json").read_text())} == {1}
    assert not list(Path().glob(".tiledet-*"))


@pytest.mark.parametrize("name", ["old.png", "old.tif"])
def test_a_full_disk_leaves_the_old_picture(name):
    import resource

    from tests.batch.test_maps import save_map

    source = save_map("in.tif") if name == "old.tif" else save_picture("in.jpg")
    Path(name).write_text("good")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(TiledetError, match=f"Cannot write {name}"):
            search(source, annotated=name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert Path(name).read_text() == "good" and len(list(Path().iterdir())) == 2


def test_a_link_stays_a_link_and_a_pipe_is_written_to():
    Path("link.csv").symlink_to("real.csv")
    ours, theirs = os.pipe()
    search(save_picture("p.jpg"), csv="link.csv", coco=f"/dev/fd/{theirs}")
    os.close(theirs)
    with os.fdopen(ours) as pipe:
        assert len(json.load(pipe)) == len(read_rows("real.csv")) == 1
    assert Path("link.csv").is_symlink()


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({"csv": "p.jpg"}, "overwrite an input"),
        ({"csv": "a", "geojson": "./a"}, "both write"),
        ({"csv": "set/data.yaml", "save_labels": "set"}, "both write"),
        ({"csv": "p.jpg/a.csv"}, "is a file"),
        ({"csv": "."}, "is a folder"),
        ({"crops": "p.jpg"}, "is a file"),
        ({"label_format": "voc"}, "add --save-labels"),
        ({"label_format": "xml", "save_labels": "set"}, "yolo, voc, coco"),
    ],
)
def test_outputs_that_cannot_work_are_refused_before_the_search(outputs, words):
    with pytest.raises(SettingError, match=words):
        search(save_picture("p.jpg"), **outputs)
    assert list(read_tree(".")) == ["p.jpg"]
