"""Every format, in the layouts and spellings that labelling tools save, gives the same boxes."""

import json

import numpy as np
import PIL.Image
import pytest

from tiledet import SettingError
from tiledet.datasets import read_dataset

EXPECTED = {"a": [("cow", [20, 10, 60, 50]), ("goat", [100, 40, 180, 90])], "b": []}
YOLO = "0 0.2 0.3 0.2 0.4\n1 0.7 0.65 0.4 0.5\n"
PICTURE = object()


def make_coco(**changes):
    document = {
        "images": [
            {"id": i, "file_name": f"{n}.jpg", "width": 200, "height": 100} for i, n in enumerate("ab")
        ],
        "categories": [{"id": 3, "name": "cow"}, {"id": 9, "name": "goat"}],
        "annotations": [
            {"image_id": 0, "category_id": 3, "bbox": [20, 10, 40, 40]},
            {"image_id": 0, "category_id": 9, "bbox": [100, 40, 80, 50], "iscrowd": 0},
        ],
    }
    return json.dumps(document | changes, indent=1)


def make_voc(*objects, filename="old-name.jpg"):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    body = "".join(
        f"<object><name>{name}</name>{more}{box.format(*xyxy)}</object>" for name, xyxy, more in objects
    )
    size = "<size><width>200</width><height>100</height></size>"
    return f"<annotation><filename>{filename}</filename>{size}{body}</annotation>"


def with_boxes(*boxes, **more):
    return make_coco(annotations=[{"image_id": 0, "category_id": 3, "bbox": box} | more for box in boxes])


COCO = make_coco()
VOC = make_voc(("cow", [21, 11, 60, 50], ""), ("goat", [101, 41, 180, 90], ""))


def write(folder, files, pictures=None):
    for name, content in ({f"{pictures}/{n}.jpg": PICTURE for n in "ab" if pictures} | files).items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is PICTURE:
            PIL.Image.new("RGB", (200, 100)).save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def list_boxes(dataset):
    return {
        each.path.stem: [
            (dataset.names[class_id], np.round(xyxy, 3).tolist())
            for class_id, xyxy in zip(each.class_ids, each.read()[1], strict=True)
        ]
        for each in dataset.pictures
    }


NAMES = "names: [cow, goat]\n"
LAYOUTS = {
    "coco beside its folder": ("set.json", "set", {"set.json": COCO}),
    "coco from Roboflow": ("valid", "valid", {"valid/_annotations.coco.json": COCO}),
    "coco from CVAT": ("annotations/default.json", "images/default", {"annotations/default.json": COCO}),
    "yolo from Ultralytics": (
        "data.yaml",
        "images/val",
        {"data.yaml": "path: /content/set\nval: images/val\ntest:\n" + NAMES, "labels/val/a.txt": YOLO},
    ),
    "yolo from Roboflow": (
        ".",
        "train/images",
        {"data.yaml": "train: ../train/images\n" + NAMES, "train/labels/a.txt": YOLO},
    ),
    "yolo with a list": (
        "data.yaml",
        "images",
        {
            "data.yaml": "train: [all.txt]\n" + NAMES,
            "all.txt": "D:\\x\\images\\a.jpg\n./images/b.jpg\n",
            "labels/a.txt": YOLO,
        },
    ),
    "yolo from LabelImg": (".", ".", {"a.txt": YOLO, "b.txt": "", "classes.txt": "cow\ngoat\n"}),
    "yolo beside a GIS's files": (
        ".",
        ".",
        {"a.txt": YOLO, "classes.txt": "cow\rgoat", "a.jpg.aux.xml": "<PAMDataset/>", "b.xml": "<metadata/>"},
    ),
    "voc beside a GIS's files": (".", ".", {"a.xml": VOC, "b.xml": make_voc(), "a.jpg.aux.xml": ""}),
    "coco beside a GIS's files": (".", ".", {"set.json": COCO, "a.jpg.aux.xml": "<PAMDataset/>"}),
    "yolo with the picture's suffix": (".", ".", {"a.jpg.txt": YOLO, "classes.txt": "cow\ngoat"}),
    "yolo in capitals": ("data.yaml", "images", {"data.yaml": "val: images\n" + NAMES, "labels/A.TXT": YOLO}),
    "yolo that lists pictures, with CR": (
        "data.yaml",
        "images",
        {
            "data.yaml": "val:\r- images/a.jpg\r- rest.txt\rnames:\r  0: cow\r  1: goat\r",
            "rest.txt": "# the rest\rimages/b.jpg\r",
            "labels/a.txt": YOLO.replace("\n", "\r"),
        },
    ),
    "yolo from Label Studio": (
        "labels",
        "images",
        {"labels/a.txt": YOLO, "classes.txt": "cow\ngoat", "notes.json": "{}"},
    ),
    "voc as the devkit": (".", "JPEGImages", {"Annotations/a.xml": VOC, "Annotations/b.xml": make_voc()}),
    "voc's own folder": (
        "Annotations",
        "JPEGImages",
        {"Annotations/a.xml": VOC, "Annotations/b.xml": make_voc()},
    ),
    "voc from a Mac": (
        ".",
        ".",
        {"a.xml": VOC, "other.xml": make_voc(filename="C:\\B.JPG"), "._a.xml": b"\0\5"},
    ),
}


@pytest.mark.parametrize(("given", "pictures", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, given, pictures, files):
    write(tmp_path, files, pictures)
    assert list_boxes(read_dataset(tmp_path / given)) == EXPECTED


def read_one(folder, name, content):
    others = {".txt": {"classes.txt": "cow\ngoat"}, ".xml": {"b.xml": make_voc()}}.get(
        name[name.index(".") :], {}
    )
    write(folder, {name: content} | others, ".")
    return read_dataset(folder if others else folder / name)


SPELLINGS = {
    "a byte-order mark": ("set.json", COCO.encode("utf-8-sig")),
    "UTF-16": ("set.json", COCO.encode("utf-16")),
    "numbers as text": ("set.json", COCO.replace('"image_id": 0', '"image_id": "0"').replace("80", '"80.0"')),
    "another machine's paths": ("set.json", COCO.replace("a.jpg", "C:\\\\Users\\\\x\\\\A.PNG")),
    "pictures halved since": (
        "set.json",
        make_coco(
            images=[
                {"id": 0, "file_name": "a.jpg", "width": 400, "height": 200},
                {"id": 1, "file_name": "b.jpg"},
            ],
            annotations=[
                {"image_id": 0, "category_id": 3, "bbox": [120, 100, -80, -80]},  # dragged backward
                {"image_id": 0, "category_id": 9, "bbox": [200, 80, 160, 100]},
                {"image_id": 0, "category_id": 9, "bbox": [5, 5, 0, 0]},
            ],
        ),
    ),
    "Notepad": ("a.txt", (YOLO + "\n").replace("\n", " \r\n").encode("utf-8-sig")),
    "decimal commas and tabs": ("a.txt", YOLO.replace(".", ",").replace(" ", "\t")),
    "keypoints": ("a.txt", YOLO.replace("\n", " 0.1 0.2 2 0 0 0\n")),
    "a box that CVAT turned": (
        "set.json",
        make_coco(
            annotations=[
                {"image_id": 0, "category_id": 3, "bbox": [20, 10, 40, 40], "attributes": {"rotation": 180}},
                {"image_id": 0, "category_id": 9, "bbox": [115, 25, 50, 80], "attributes": {"rotation": 270}},
            ]
        ),
    ),
    "the same in VOC": (
        "a.xml",
        make_voc(
            ("cow", [21, 11, 60, 50], ""),
            (
                "goat",
                [116, 26, 165, 105],
                "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>",
            ),
        ),
    ),
    "commas": ("a.txt", YOLO.replace(" ", ",", 4).replace(" ", ", ")),
    "a German spreadsheet": ("a.txt", YOLO.replace(".", ",").replace(" ", ";")),
    "XML in UTF-16": ("a.xml", ('<?xml version="1.0" encoding="utf-16"?>' + VOC).encode("utf-16")),
    "a repeated line": ("a.txt", YOLO + YOLO),
    "a score and an outline": ("a.txt", "0.0 0.2 0.3 0.2 0.4 0.91\n1 0.5 0.4 0.9 0.5 0.7 0.9\n"),
    "a namespace": ("a.xml", VOC.replace("<annotation>", '<annotation xmlns="urn:x">')),
    "a size of 0, and spaces": ("a.xml", VOC.replace(">200<", ">0<").replace(">cow<", ">\n cow <")),
    "a part": ("a.xml", VOC.replace("<name>cow", "<part><name>head</name><bndbox/></part><name>cow")),
}


@pytest.mark.parametrize(("name", "content"), SPELLINGS.values(), ids=SPELLINGS)
def test_spellings(tmp_path, name, content):
    assert list_boxes(read_one(tmp_path, name, content)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("set.json", '{"images": [\n{"id": 1},\n]}', "a comma too many at line 2, column 10"),
        ("set.json", COCO[:-40], r"Mend line \d+, column \d+"),
        ("set.json", "[]", "not a COCO annotation file"),
        ("set.json", COCO.replace('"bbox"', '"box"'), "entry 1 of `annotations`.* no `bbox`"),
        (
            "set.json",
            COCO.replace('"category_id": 9', '"category_id": 8'),
            "entry 2 .* no category has the id 8",
        ),
        ("set.json", COCO.replace('"id": 1', '"id": 0'), "Two `images` .* the id 0"),
        ("set.json", COCO.replace("80", "NaN"), "nan is not a number"),
        ("set.json", COCO.replace("b.jpg", "c.jpg"), "c.jpg, which is not in .*--images"),
        ("a.txt", YOLO + "2 0.5 0.5 0.1 0.1", "line 3 of .*a.txt: there is no class 2"),
        ("set.json", COCO.replace('"cow"', "null"), "entry 1 of `categories`.* `name` is empty"),
        ("a.txt", "0 40 30 40 40", "not pixels"),
        ("a.txt", "0 0.2 0.3 0.2", "a class number, then x, y, width and height"),
        ("a.txt", (YOLO + "# café").encode("latin-1"), "Save it as UTF-8"),
        ("a.xml", '<?xml version="1.0" encoding="klingon"?>' + VOC, "Save it as UTF-8"),
        ("a.xml", VOC.replace("cow", "cow & calf"), "not valid XML .*line 1"),
        ("a.xml", "<annotations><image/></annotations>", "not a VOC"),
        ("data.yaml", "train: .\nnc: 2\n", "names no classes"),
        ("data.yaml", NAMES, "Add `train:`"),
        ("data.yaml", "train: nowhere/images\n" + NAMES, "names nowhere/images, which is not in"),
        ("data.yaml", "train: .\n" + NAMES, "No picture .* has a label file"),
        ("a.txt", YOLO.encode("utf-16"), "Save it as UTF-8"),
        ("a.txt", "0 0.2 0.3 0.2 0.4 45", "If it is an angle"),
        ("a.txt", "0 0.2 0.3 0.2 0.4 0.1 0.2 0.9", "neither a box nor an outline"),
        ("a.txt", "0 0.1 0.1 0.3 0.5\n1 0.5 0.4 0.9 0.9\n1 0.4 0.4 0.5 0.5", "seem to hold corners"),
        ("a.xml", VOC.replace("</bndbox>", "<angle>0.7</angle></bndbox>"), "`angle` turns a box"),
        (
            "a.xml",
            VOC.replace("<object>", "<all><object>").replace("</object>", "</object></all>"),
            "directly in",
        ),
        ("a.xml", make_voc(("cow", [0.1, 0.1, 0.3, 0.5], "")), "run from 0 to 1"),
        ("set.json", with_boxes([20, 10, 40, 40], rotation=30), "`rotation` turns a box"),
        ("set.json", with_boxes([0.1, 0.1, 0.2, 0.4]), "run from 0 to 1"),
        ("set.json", with_boxes([20, 10, 60, 50], area=1600), "hold corners"),
        ("set.json", with_boxes([20, 10, 60, 50], bbox_mode=0), "holds corners"),
        ("set.json", with_boxes([20, 10, 60, 50], [100, 40, 180, 90], [0, 0, 9, 9]), "seem to hold corners"),
        ("set.json", with_boxes([400, 300, 40, 40]), "outside their pictures"),
        ("set.json", with_boxes([0, 0, 0, 0]), "have no area"),
        ("set.json", COCO.replace('"annotations"', '"annotation"'), "If its boxes are in `annotation`"),
        ("set.json", COCO.replace('"b.jpg"', '"west/a.jpg"'), "twice, as a.jpg and west/a.jpg"),
        ("set.json", COCO.replace(".jpg", "x.jpg"), "ax.jpg, which is not in .*, nor are 1 more"),
        ("set.json", "[" * 100_000, "limit of about 1,000 levels"),
        ("data.yaml", "names: " + "[" * 2000 + "]" * 2000, "limit of 32 levels"),
        ("data.yaml", "train: {a: b}\n" + NAMES, "must be a path"),
        ("data.yaml", "train: data.yaml\n" + NAMES, "not a folder, a picture or a .txt list"),
        ("data.yaml", "train: .\nnc: 3\n" + NAMES, "`nc` is 3, but it has names for 2"),
        ("set.csv", "a.jpg,1,2,3,4", "Give a COCO .json file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named(tmp_path, name, content, message):
    with pytest.raises(SettingError, match=message):
        read_one(tmp_path, name, content)


def test_a_class_with_no_name_is_refused(tmp_path):
    write(tmp_path, {"data.yaml": "train: .\nnames: {1: goat}", "a.txt": YOLO}, ".")
    with pytest.raises(SettingError, match=r"line 1 of .* leaves out class 0"):
        read_dataset(tmp_path)


def test_a_picture_labelled_on_its_side_is_refused(tmp_path):
    dataset = read_one(tmp_path, "set.json", COCO.replace('"height": 100', '"height": 400'))
    with pytest.raises(SettingError, match="200 x 100 when upright, but it was labelled as 200 x 400"):
        dataset.pictures[0].read()


def test_equal_names_are_told_apart_by_their_folders(tmp_path):
    files = {f"JPEGImages/{camera}/a.jpg": PICTURE for camera in ("east", "west")}
    write(tmp_path, files | {"Annotations/east/a.xml": VOC, "Annotations/west/a.xml": make_voc()})
    assert {each.path.parent.name: len(each.xyxy) for each in read_dataset(tmp_path).pictures} == {
        "east": 2,
        "west": 0,
    }
    write(tmp_path, {"set.json": COCO})
    with pytest.raises(SettingError, match=r"a\.jpg may be .*east.* or .*west"):
        read_dataset(tmp_path / "set.json")


def test_crowds_and_difficult_objects_are_ignored(tmp_path):
    coco = read_one(tmp_path, "set.json", COCO.replace('"iscrowd": 0', '"iscrowd": true'))
    voc = read_one(tmp_path, "a.xml", VOC.replace("<name>goat", "<difficult>1</difficult><name>goat"))
    assert coco.count_objects().tolist() == voc.count_objects().tolist() == [1, 0]
