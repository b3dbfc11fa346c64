import zipfile

import pytest

from tiledet import ModelError, SettingError
from tiledet.labels import COCO_80, COCO_90, group_of, parse_labels, read_labels, select_classes

NAMES = ("person", "traffic light", "café")


@pytest.mark.parametrize(
    "text",
    [
        "person\ntraffic light\ncafé\n",
        "person\ntraffic light\ncafé",
        "\ufeffperson\r\ntraffic light\r\ncafé\r\n",  # Notepad
        "person\rtraffic light\rcafé\r",
        "\n person \n\ntraffic light\t\n\ncafé\n\n\n",
        "# my classes\nperson\ntraffic light\ncafé\n",
        "0  person\n1  traffic light\n2  café\n",  # pycoral
        "0: person\n1:traffic light\n2 : café\n",
        "0,person\n1,traffic light\n2,café\n",
        "\ufeff0\tperson\r\n2\tcafé\r\n1\ttraffic light\r\n",
        "path: ../data\nnames:\n  0: person\n  1: traffic light # comment\n  2: café\n",  # Ultralytics
        "\ufeffnames: ['person', 'traffic light', 'café']\r\nnc: 3\r\n",  # Roboflow
        "names:\n- person\n- traffic light\n- café\n",
        '{"task": "detect", "names": {"0": "person", "1": "traffic light", "2": "café"}}',
        '["person", "traffic light", "café"]',
        "person,\ntraffic light,\ncafé,\n",
        "person;;\ntraffic light;;\ncafé;;\n;;\n",  # a spreadsheet's empty cells
        '"person",\n"traffic light",\n"café"\n',
        '0,"person"\n1,"traffic light"\n2,"café"\n',
        '"id","name"\n"0","person"\n"1","traffic light"\n"2","café"\n',
        ",name\n0,person\n1,traffic light\n2,café\n",  # pandas
        'name,id,remarks\nperson,0,\ncafé,2.0,"new, rare"\ntraffic light,1\n',
        "sep=;\nMy classes;;\nClass ID;Label;Colour\n0;person;red\n1;traffic light;blue\n2;café;red\n",
        "\tname\n0\tperson\n1\ttraffic light\n2\tcafé\n",
        "id name\n0 person\n1 traffic light\n2 café\n",
        "person,0\ncafé,2\ntraffic light,1\n",  # RetinaNet
        "person;traffic light;café\n",  # DeepStream
        "'person', 'traffic light', 'café'",
        "person\0\ntraffic\xa0light\ncafé\n",
        "{0: b'person', 1: b'traffic light', 2: 'café'}",
        '{"person": 0, "café": 2, "traffic light": 1}',  # torchvision
        '{"model_type": "yolos", "id2label": {"0": "person", "1": "traffic light", "2": "caf\\u00e9"}}',
        '{"categories": [{"id": 9, "name": "café"}, {"id": 1, "name": "person"},'
        ' {"id": 2, "name": "traffic light"}]}',
        "b'person'\nb'traffic light'\nb'caf\\xc3\\xa9'\n",
        "item {\n id: 1\n name: 'person'\n}\nitem { name: 'café', id: 3 }\nitem {id:2 name:'traffic light'}",
        '# COCO\nitem {\n name: "/m/01"\n id: 1\n display_name: "person"\n keypoints { id: 0 }\n}\n'
        'item {\n id: 2\n name: "traffic light"\n}\nitem {\n id: 3\n name: "café"\n}\n'
        'item {\n id: 0\n name: "background"\n}\n',
    ],
)
def test_a_label_file_gives_the_same_names_however_it_was_saved(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt") == NAMES


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 person\n3 car\n", ("person", "???", "???", "car")),
        ("1 person\n2 car\n", ("???", "person", "car")),  # never shifted by a guess
        ("0\n1\n2\n", ("0", "1", "2")),  # a reader of digits
        ("  train: x\n  names: [cow, goat]\n", ("cow", "goat")),
        ('train: x\n"names": [cow, goat]\n', ("cow", "goat")),
        ("[cow, goat]\n", ("cow", "goat")),
        ("- cow\n- goat\n", ("cow", "goat")),
        ("[unknown]\ncow, brown\n[other]", ("[unknown]", "cow, brown", "[other]")),
        ("item{id:1 name:'cow'}item{id:2 name:'goat'}", ("cow", "goat")),
        ("# label:color_rgb:parts:actions\ncow:0,0,0::\ngoat:1,2,3::\n", ("cow", "goat")),
        ("stop\n50 limit\n80 limit\n", ("stop", "50 limit", "80 limit")),
        ('["\\ud83d\\udc08"]', ("🐈",)),
        ("tench, Tinca tinca\ngoldfish, Carassius\n", ("tench, Tinca tinca", "goldfish, Carassius")),
        ("label\nname\nid\n", ("label", "name", "id")),  # a reader of forms
        ("id label\nbarcode\n", ("id label", "barcode")),
        ("names: [no, yes, 010, null]", ("no", "yes", "010", "null")),
    ],
)
def test_indexes_and_names_that_look_like_something_else(text, names):
    assert parse_labels(text) == names


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no class names"),
        (b"\r\n \r\n", "no class names"),
        ("person\n".encode("utf-16"), "Save it as UTF-8"),
        (b"id\n0\n1\n", "add a column of names"),
        (b"0 person\n0 car\n", "Index 0 is both 'person' and 'car'"),
        (b"0 person\n1 car\nbus\n", "'bus' is not 'INDEX NAME'"),
        (b"my classes\n0 person\n1 car\n", "'my classes' is not 'INDEX NAME'"),
        (b"item {\n name: 'person'\n}\n", "needs an `id`"),
        (b"id,name\n0,person\nTotal,1\n", "'Total' is not the index"),
        (b"id,name\n0,person\n1,\n", "Index 1 has no name"),
        (b"999999999 person\n", "over the limit"),
        (b"names: [person\n", "Line 2 is not valid YAML"),
        (b"names:\n  0:\n  1: car\n", "Index 0 has no name"),
        (b"names: coco.names\n", "must be a list"),
        (b"x\n" * 600_000, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_label_file_is_named_with_its_fault(tmp_path, content, words):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(ModelError, match=rf"labels\.txt.*{words}"):
        read_labels(tmp_path / "labels.txt")


def test_a_missing_label_file(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.txt: No such file"):
        read_labels(tmp_path / "absent.txt")


def test_coco_lists_agree_with_a_published_model(shared):
    with zipfile.ZipFile(shared / "models/detectors/ssd_mobilenet_v1_300.tflite") as model:
        assert parse_labels(model.read("labelmap.txt").decode()) == COCO_90
    assert len(COCO_80) == 80


@pytest.mark.parametrize(
    ("names", "wanted", "ids"),
    [
        (COCO_80, ["PERSON", " Traffic_Light "], {0, 9}),
        (COCO_80, "dog", {16}),
        (COCO_80, ["vehicle"], set(range(1, 9))),
        (COCO_90, ["Animal"], set(range(15, 25))),
        (("Person", "Vehicle", "animal"), ["person", "vehicle"], {0, 1}),
    ],
)
def test_selecting_classes(names, wanted, ids):
    assert select_classes(names, wanted) == ids


@pytest.mark.parametrize(
    ("names", "wanted", "words"),
    [
        (COCO_80, "persons", "nearest are person, "),
        (COCO_90, "???", "no class"),
        (("person", "vehicle", "animal"), "car", "nearest is vehicle"),
        (("mask", "face"), "animal", "It has mask, face"),
    ],
)
def test_an_unknown_class_lists_the_nearest(names, wanted, words):
    with pytest.raises(SettingError, match=words):
        select_classes(names, [wanted])


def test_groups():
    assert [group_of(name) for name in ("Truck", "dog", "hot dog")] == ["vehicle", "animal", None]
