"""Which pictures are held out, and which labels are passed over."""

import re

import pytest

from tests.datasets.test_reading import NAMES, PICTURE, VOC, YOLO, write
from tiledet import SettingError
from tiledet.datasets import read_dataset

SET = {
    "images/train/a.jpg": PICTURE,
    "images/val/b.jpg": PICTURE,
    "labels/train/a.txt": YOLO,
    "labels/val/b.txt": YOLO,
}


@pytest.mark.parametrize(
    ("lines", "held_out", "told"),
    [
        *((f"train: images/train\n{key}: images/val", ["b"], "") for key in ("val", "valid", "Validation")),
        ("train: images/train\nval:\ntest: images/val", ["b"], "its `test` pictures"),
        ("train: images\nval: images/val", ["b"], ""),
        ("train: images/train\nval: images", ["b"], ""),
        ("train: images\nval: images", [], ""),
        ("train: images/train\nval: ~", [], "only training pictures"),
        ("train: images/train\nholdout: images/val", [], "only training pictures"),
    ],
)
def test_a_data_yaml_holds_out_its_validation_pictures(tmp_path, caplog, lines, held_out, told):
    write(tmp_path, SET | {"data.yaml": f"{lines}\n{NAMES}"})
    assert [each.path.stem for each in read_dataset(tmp_path).pictures if each.validation] == held_out
    assert told in caplog.text and bool(told) == bool(caplog.text)


def test_so_do_folders_without_one(tmp_path):
    write(tmp_path, SET | {"classes.txt": "cow\ngoat"})
    assert [each.validation for each in read_dataset(tmp_path).pictures] == [False, True]


def test_a_link_back_to_a_folder_above_counts_no_picture_twice(tmp_path):
    write(tmp_path, SET | {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}"})
    (tmp_path / "images/val/again").symlink_to(".")
    assert [each.path.stem for each in read_dataset(tmp_path).pictures] == ["a", "b"]


def test_an_empty_validation_folder_is_refused(tmp_path):
    write(tmp_path, SET | {"data.yaml": f"train: images/train\nval: none\n{NAMES}", "none/README": ""})
    with pytest.raises(SettingError, match=r"The `val` of .* holds no pictures"):
        read_dataset(tmp_path)


def test_held_out_pictures_without_labels_give_no_figures(tmp_path):
    pytest.importorskip("pycocotools")
    from tiledet.evaluation import evaluate

    write(tmp_path, SET | {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}"})
    (tmp_path / "labels/val").rename(tmp_path / "labels/valid")
    with pytest.raises(SettingError, match="have no boxes, though the others have"):
        evaluate(tmp_path)


@pytest.mark.parametrize("names", [{"data.yaml": f"val: images\n{NAMES}"}, {"classes.txt": "cow\ngoat"}])
def test_labels_that_match_no_picture_are_counted(tmp_path, caplog, names):
    strays = {"labels/train/gone.txt": YOLO, "labels/west/a.txt": "0 0.5 0.5 0.1 0.1"}
    write(tmp_path, SET | names | strays | {"labels/README.txt": "Labelled in 2030."})
    dataset = read_dataset(tmp_path)
    assert sorted(dataset.stray_labels) == [tmp_path / name for name in strays]
    assert "label files that match no picture: 2" in caplog.text
    assert dataset.count_objects().tolist() == [2, 2]


def test_a_space_that_does_not_break_makes_no_other_voc_class(tmp_path):
    write(tmp_path, {"a.xml": re.sub("<name>.*?<", "<name>red&#160;deer<", VOC)}, ".")
    assert read_dataset(tmp_path).names == ("red deer",)


def test_pictures_without_a_voc_file_are_counted(tmp_path, caplog):
    write(tmp_path, {"a.xml": VOC}, ".")
    assert len(read_dataset(tmp_path).pictures) == 1 and "pictures that have no VOC file: 1" in caplog.text


def test_folders_that_number_their_classes_differently_are_refused(tmp_path):
    write(tmp_path, SET | {"labels/train/classes.txt": "cow\ngoat", "labels/val/classes.txt": "goat\ncow"})
    with pytest.raises(SettingError, match="number the classes differently"):
        read_dataset(tmp_path)


def test_a_file_over_the_limit_is_refused_by_its_size(tmp_path):
    with (tmp_path / "set.json").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(SettingError, match="limit of 1 GiB"):
        read_dataset(tmp_path / "set.json")
