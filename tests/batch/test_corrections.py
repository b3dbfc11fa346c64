"""What a person has changed outlives every later run."""

import json
import os
import shutil
from pathlib import Path

import PIL.Image
import pytest
import yaml

from tests.batch.conftest import SETTINGS, read_rows, read_tree, save_picture, search
from tests.batch.test_maps import save_long_map
from tests.batch.test_outputs import rename_animal
from tests.cli.test_cli import clip, frame_count
from tiledet.batch import Outputs, files, search_files
from tiledet.batch.searching import local

RESUME = {"resume": True}
MINE = "0 0.5 0.5 0.2 0.2\n"


@pytest.fixture(autouse=True)
def card(in_own_folder):
    save_picture("card/a.jpg")
    save_picture("card/b.jpg", 10)


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize(("label_format", "name"), [("yolo", "labels/a.txt"), ("voc", "Annotations/a.xml")])
@pytest.mark.parametrize("change", ["a new picture", "a lost crop", "a touched source", "other settings"])
@pytest.mark.parametrize("correction", [b"corrected", None], ids=["edited", "deleted"])
def test_a_correction_stands_and_all_else_is_as_in_one_whole_run(label_format, name, change, correction):
    outputs = {
        "csv": "out/a.csv",
        "crops": "out/crops",
        "save_labels": "out/set",
        "label_format": label_format,
    }
    search("card", RESUME, **outputs)
    Path("out/set", name).write_bytes(correction) if correction else Path("out/set", name).unlink()
    save_picture("card/0.jpg", 20)
    if change == "a lost crop":
        Path("out/crops/animal/a_1.jpg").unlink()
    elif change == "a touched source":
        os.utime("card/a.jpg", (1e9, 1e9))
    settings = {"rotate": 0, "threshold": 0.2, "min_size": 1} if change == "other settings" else RESUME
    search("card", settings, **outputs)
    corrected = read_tree(Path("out").rename("corrected"))
    search("card", settings, **outputs)
    whole = read_tree("out")
    assert corrected.pop(f"set/{name}", None) == correction and whole.pop(f"set/{name}")
    assert corrected == whole


def test_an_edit_that_keeps_the_size_and_the_time_is_seen():
    files.write_output(path := Path("a.txt"), b"0")
    assert not files.is_users_file(path)
    status = path.stat()
    path.write_bytes(b"1")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files.is_users_file(path)


@pytest.fixture(params=["fine times", "FAT"])
def any_disk(request, monkeypatch):
    set_time = os.utime
    if request.param == "FAT":
        monkeypatch.setattr(os, "utime", lambda path, ns: set_time(path, (ns[0] // 10**9, ns[1] // 10**9)))


def test_a_label_file_that_is_emptied_is_a_correction_though_others_are_empty(any_disk):
    search("card/b.jpg", {"min_size": 1000}, save_labels="set")
    search("card/a.jpg", save_labels="set")
    Path("set/labels/a.txt").write_text("")
    search("card", save_labels="set")
    assert [bool(Path(f"set/labels/{name}.txt").read_text()) for name in "ab"] == [False, True]


def test_an_edited_video_is_set_aside_and_our_own_is_not(any_disk):
    for count in (1, 2):
        search(clip(Path("a.mp4"), count), annotated="out.mp4")
    Path("out.mp4").write_text("my cut")
    search("a.mp4", annotated="out.mp4")
    assert [path.read_text() for path in Path().glob("*.bak*")] == ["my cut"] and frame_count("out.mp4") == 2


def test_the_video_of_a_killed_run_is_our_own():
    def copy_as_a_kill_leaves_it(result):
        shutil.copytree("out", "killed")

    outputs = Outputs(annotated="out/a.mp4")
    search_files(clip(Path("a.mp4"), 1), outputs, on_result=copy_as_a_kill_leaves_it, **SETTINGS)
    with Path("killed/a.mp4").open("ab") as file:
        file.write(b"half a frame")
    search("a.mp4", annotated="killed/a.mp4")
    assert list(read_tree("killed")) == ["a.mp4"] and frame_count("killed/a.mp4") == 1


@pytest.mark.parametrize("label_format", ["yolo", "coco"])
def test_a_copy_that_lost_its_times_resumes_with_every_correction(label_format, monkeypatch):
    sources, settings = ["card", clip(Path("a.mp4"), 2)], RESUME | {"confirm": False}
    outputs = {
        "csv": "out/a.csv",
        "crops": "out/crops",
        "save_labels": "out/set",
        "label_format": label_format,
    }
    search(sources, settings, **outputs)
    os.renames("out/crops/animal/b_1.jpg", "out/crops/bison/b_1.jpg")
    if label_format == "yolo":
        Path("out/set/labels/a.txt").unlink()
    else:
        Path("out/set/images.json").write_text('{"images": [], "annotations": [], "categories": []}')
    before = read_tree("out")
    for path in Path().rglob("*"):
        os.utime(path, (1e9, 1e9))
    monkeypatch.setattr(local, "read_frame", None)
    for _ in range(2):
        assert not search(sources, settings, **outputs)[1].errors and read_tree("out") == before


def test_a_deleted_label_stays_deleted_in_a_copy_of_the_set():
    search("card", save_labels="set")
    Path("set/labels/a.txt").unlink()
    shutil.copytree("set", "copy", copy_function=shutil.copy)
    _, summary = search("card", save_labels="copy")
    assert read_tree("copy") == read_tree("set") and ["copy/labels/a.txt"] in summary.passed_over.values()


@pytest.mark.parametrize("name", ["a.csv", "out/a.jpg"])
def test_an_edited_table_or_picture_is_set_aside_and_our_own_is_not(name, any_disk):
    search("card", csv="a.csv", annotated="out")
    Path(name).write_text("my notes")
    search("card", {"min_size": 1000}, csv="a.csv", annotated="out")
    assert [(path, path.read_text()) for path in Path().rglob("*.bak*")] == [
        (Path(f"{name}.bak"), "my notes")
    ]


def test_a_picture_taken_out_of_the_set_and_a_sorted_crop_do_not_come_back():
    search("card", RESUME, crops="out/crops", save_labels="out/set")
    for name in ("images/a.jpg", "labels/a.txt"):
        Path("out/set", name).unlink()
    os.renames("out/crops/animal/a_1.jpg", "out/crops/bison/a_1.jpg")
    before = read_tree("out")
    search("card", RESUME, crops="out/crops", save_labels="out/set")
    assert read_tree("out") == before


@pytest.mark.parametrize("folder", ["set", "set/labels", "set/images"])
def test_a_deleted_folder_is_made_again(folder):
    search("card", RESUME, csv="a.csv", save_labels="set")
    whole = read_tree("set")
    shutil.rmtree(folder)
    search("card", RESUME, csv="a.csv", save_labels="set")
    assert read_tree("set") == whole


@pytest.mark.parametrize(("newcomer", "settings"), [("a.bmp", RESUME), ("a.jpg", RESUME), ("a.bmp", {})])
def test_corrected_labels_never_get_another_picture(newcomer, settings):
    search("card", settings, save_labels="set")
    Path("set/labels/a.txt").write_text(MINE)
    before = read_tree("set")
    save_picture(f"card/{newcomer}", 30)
    search("card", settings, save_labels="set")
    after = read_tree("set")
    assert before.items() <= after.items() and len(after) >= len(before) + 2


def test_a_picture_that_only_gains_a_caption_is_still_the_corrected_one():
    picture = PIL.Image.open(save_picture("card/c.png")).copy()
    search("card", RESUME, save_labels="set")
    Path("set/labels/c.txt").write_text(MINE)
    labels = read_tree("set/labels")
    picture.save("card/c.png", dpi=(300, 300))
    search("card", RESUME, save_labels="set")
    assert read_tree("set/labels") == labels


@pytest.mark.parametrize(("names", "numbers"), [(["seal", "tent", "gull", "Animal"], ["3"]), (["seal"], [])])
def test_new_labels_follow_a_persons_classes(names, numbers, caplog):
    search("card", RESUME, save_labels="set")
    Path("set/data.yaml").write_text(text := yaml.safe_dump({"train": "images", "names": names}))
    save_picture("card/c.jpg")
    search("card", RESUME, save_labels="set")
    assert Path("set/labels/c.txt").read_text().split()[:1] == numbers
    assert Path("set/data.yaml").read_text() == text and ("no class 'animal'" in caplog.text) == (not numbers)


def test_another_models_classes_come_after_those_that_labels_use():
    search("card/a.jpg", save_labels="set")
    search("card/b.jpg", rename_animal("bison"), save_labels="set")
    names = yaml.safe_load(Path("set/data.yaml").read_text())["names"]
    assert [names[int(text.split()[0])] for _, text in sorted(read_tree("set/labels").items())] == [
        "animal",
        "bison",
    ]


COCO = {"save_labels": "set", "label_format": "coco", "coco": "results.json"}


def test_a_corrected_coco_file_only_gains_the_new_pictures():
    search("card", RESUME, **COCO)
    mine = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 320, "height": 240}],  # and b.jpg is taken out
        "categories": [{"id": 1, "name": "seal"}, {"id": 9, "name": "Animal"}],
        "annotations": [{"id": 4, "image_id": 7, "category_id": 1, "bbox": [1, 2, 3, 4], "note": "mine"}],
    }
    Path("set/images.json").write_text(text := json.dumps(mine))
    search("card", RESUME, **COCO)
    assert Path("set/images.json").read_text() == text
    for count, name in enumerate("cd", 2):
        save_picture(f"card/{name}.jpg")
        search("card", RESUME, **COCO)
        now = read_json("set/images.json")
        assert all(now[key][: len(mine[key])] == mine[key] for key in mine) and len(now["images"]) == count
    ids = [(7, 9), (8, 9), (9, 9)]
    assert [(each["image_id"], each["category_id"]) for each in now["annotations"][1:]] == ids[1:]
    assert [(each["image_id"], each["category_id"]) for each in read_json("results.json")] == ids


def test_a_coco_file_that_cannot_be_read_is_left_and_the_table_is_written():
    Path("set").mkdir()
    Path("set/images.json").write_text("{half")
    (error,) = search("card", csv="a.csv", **COCO)[1].errors
    assert "images.json" in str(error) and Path("set/images.json").read_text() == "{half"
    assert len(read_rows("a.csv")) == 2


def test_a_second_card_joins_the_first_in_a_coco_set():
    for source in ("card/a.jpg", "card/b.jpg", "card/b.jpg"):
        search(source, **COCO)
    content = read_json("set/images.json")
    assert [each["file_name"] for each in content["images"]] == ["a.jpg", "b.jpg"]
    assert [each["image_id"] for each in content["annotations"]] == [1, 2]


def test_results_score_full_marks_against_the_saved_labels():
    from pycocotools.coco import COCO as Annotations
    from pycocotools.cocoeval import COCOeval

    save_picture("card/0042.jpg")
    save_long_map("card/map.tif", [7000])
    search("card", {"tile": 480, "overlap": "50%"}, **COCO)
    labels = Annotations("set/images.json")
    scorer = COCOeval(labels, labels.loadRes("results.json"), "bbox")
    for step in (scorer.evaluate, scorer.accumulate, scorer.summarize):
        step()
    assert len(labels.anns) == 4 and scorer.stats[0] == pytest.approx(1)
