"""Tables, crops and data sets, read back as their users read them."""

import json
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from PIL.ExifTags import GPS, IFD, Base

from tests.batch.conftest import bison, read_rows, read_tree, save_picture, search
from tests.cli.test_cli import clip
from tiledet import Detector, SettingError

SOUTH_WEST = {
    GPS.GPSLatitudeRef: "S",
    GPS.GPSLatitude: (33.0, 30.0, 36.0),
    GPS.GPSLongitudeRef: "W",
    GPS.GPSLongitude: (70.0, 15.0, 0.0),
}


def save_with_exif(path, gps, time="2025:06:01 09:30:05"):
    exif = PIL.Image.Exif()
    exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = time
    exif.get_ifd(IFD.GPSInfo).update(gps)
    PIL.Image.fromarray(bison()[..., ::-1]).save(path, exif=exif.tobytes())
    return path


def rename_animal(name):
    with Detector(threads=1) as detector:
        return {"labels": [name if each == "animal" else each for each in detector.names], "classes": [name]}


def test_the_table_has_a_row_for_each_object_with_its_time_place_and_crop():
    picture = save_with_exif('庭, "1".jpg', SOUTH_WEST | {GPS.GPSAltitudeRef: b"\x01", GPS.GPSAltitude: 12.5})
    (result,), _ = search(picture, csv="a.csv", crops="crops")
    (row,) = read_rows("a.csv")
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbfsource,label,")
    assert [row[key] for key in ("source", "label", "time")] == [picture, "animal", "2025-06-01 09:30:05"]
    assert [float(row[key]) for key in ("latitude", "longitude", "altitude_m")] == [-33.51, -70.25, -12.5]
    assert [float(row[key]) for key in ("x1", "y1", "x2", "y2")] == pytest.approx(result[0].box, abs=0.06)
    x1, y1, x2, y2 = result[0].box
    expected = bison()[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]
    crop = np.asarray(PIL.Image.open(row["crop"]))[..., ::-1]
    assert cv2.absdiff(crop, expected).mean() < 8


def test_each_gap_in_the_table_is_counted_and_told_with_its_cause_also_on_resuming(caplog):
    unsided = {tag: SOUTH_WEST[tag] for tag in (GPS.GPSLatitude, GPS.GPSLongitude)}
    sources = [save_with_exif("whole.jpg", SOUTH_WEST), save_with_exif("unsided.jpg", unsided)]
    sources += [str(save_picture(f"bare{number}.jpg")) for number in (1, 2)]
    for _ in range(2):
        _, summary = search(sources, {"resume": True}, csv="a.csv")
        assert list(summary.passed_over.values()) == [sources[1:2], sources[2:], sources[2:]]
    assert [row["latitude"] for row in read_rows("a.csv")] == ["-33.51", "", "", ""]
    assert "no position for unsided.jpg: its GPS tags do not say which hemisphere" in caplog.text
    assert "no time for bare1.jpg and 1 more (2 in all)" in caplog.text


def test_names_stay_text_in_the_table_and_in_folder_names():
    names = ["=1+1.jpg", "@a.jpg", "-2.jpg", "+3.jpg", "\udcff.jpg"]  # the last is not UTF-8
    search(list(map(save_picture, names)), rename_animal("=x/../../y"), csv="a.csv", crops="crops")
    rows = read_rows("a.csv")
    assert [row["source"] for row in rows[:4]] == [f"./{name}" for name in names[:4]] and len(rows) == 5
    assert {row["label"] for row in rows} == {"'=x/../../y"}
    assert [path.name for path in Path("crops").iterdir()] == ["=x_.._.._y"]


def test_a_video_has_a_row_for_each_frame_and_a_crop_for_each_object():
    results, summary = search(clip(Path("a.mp4"), 3), {"confirm": False}, csv="a.csv", crops="crops")
    rows, track_ids = read_rows("a.csv"), {found.track_id for result in results for found in result}
    assert {(row["frame"], row["timestamp"]) for row in rows} == {("0", "0.0"), ("1", "0.1"), ("2", "0.2")}
    assert set(read_tree("crops")) == {f"animal/a_{number}.jpg" for number in track_ids}
    assert summary.counts == {"animal": len(track_ids)}


@pytest.mark.parametrize("label_format", ["yolo", "voc", "coco"])
def test_supervision_reads_the_saved_labels(label_format):
    from supervision import DetectionDataset

    save_picture("in/a.jpg")
    save_picture("in/b.bmp", 15)
    cv2.imwrite("in/c.png", np.full((50, 70), 128, np.uint8))
    exif = PIL.Image.Exif()
    exif[Base.Orientation] = 6
    PIL.Image.fromarray(np.rot90(bison()[..., ::-1])).save("in/d.jpg", exif=exif)
    label = "no: <é> & co"
    results, _ = search("in", rename_animal(label), save_labels="set", label_format=label_format)
    dataset = {
        "yolo": lambda: DetectionDataset.from_yolo("set/images", "set/labels", "set/data.yaml"),
        "voc": lambda: DetectionDataset.from_pascal_voc("set/JPEGImages", "set/Annotations"),
        "coco": lambda: DetectionDataset.from_coco("set/images", "set/images.json"),
    }[label_format]()
    assert [len(result) for result in results] == [1, 1, 0, 1]
    for result, (path, _, labels) in zip(results, dataset, strict=True):
        assert PIL.Image.open(path).size == (result.width, result.height)
        assert labels.xyxy == pytest.approx(result.xyxy, abs=0.51)
        assert [dataset.classes[number] for number in labels.class_id] == [label] * len(result)


def search_with_ids(sources, file_names, categories=("animal",)):
    content = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(file_names, 10)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(categories, 5)],
    }
    Path("ids.json").write_text(json.dumps(content), encoding="utf-8-sig")
    _, summary = search(list(map(save_picture, sources)), coco="r.json", coco_ids="ids.json")
    return read_ids(), summary.errors


def read_ids():
    return (
        [entry["image_id"] for entry in json.loads(Path("r.json").read_text())]
        if Path("r.json").exists()
        else None
    )


@pytest.mark.parametrize(
    ("sources", "ids"),
    [
        (["a/0007.jpg", "a/x.jpg"], [7, 2]),
        (["a/0001.jpg", "b/0001.jpg"], [1, 2]),
        (["2.jpg", "x.jpg"], [1, 2]),
        (["05.jpg", "5.png"], [1, 2]),
    ],
)
def test_no_two_pictures_share_a_coco_id(sources, ids):
    search(list(map(save_picture, sources)), coco="r.json")
    assert read_ids() == ids


@pytest.mark.parametrize(
    ("sources", "file_names", "ids", "errors"),
    [
        (["a/1.jpg", "b/1.jpg"], ["b/1.jpg", "set\\a\\1.jpg"], [11, 10], 0),
        (["photos/p.jpg"], ["JPEGImages\\p.jpg"], [10], 0),
        (["\u00e9.jpg"], ["C:\\Users\\e\u0301.JPG"], [10], 0),
        (["a/1.jpg", "b/1.jpg"], ["b/1.jpg"], [10], 1),
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"], None, 2),
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], None, 1),
    ],
)
def test_given_ids_are_matched_by_path_and_never_guessed(sources, file_names, ids, errors):
    found, failures = search_with_ids(sources, file_names)
    assert (found, len(failures)) == (ids, errors)


def test_given_pictures_that_match_no_source_are_told(caplog):
    assert search_with_ids(["p.jpg"], ["p.jpg", "q.jpg", "r.jpg"]) == ([10], [])
    assert "No results for q.jpg and 1 more" in caplog.text


def test_categories_that_match_no_class_are_named(caplog):
    with pytest.raises(SettingError, match=r"pedestrian.*person"):
        search_with_ids(["p.jpg"], ["p.jpg"], ["pedestrian"])
    assert search_with_ids(["p.jpg"], ["p.jpg"], ["person"])[0] == []
    assert "leave out 1 animal" in caplog.text


def test_broken_json_is_told_by_its_line():
    Path("ids.json").write_text('{"images": [],\n"categories": [1,]}')
    with pytest.raises(SettingError, match="line 2"):
        search(save_picture("p.jpg"), coco="r.json", coco_ids="ids.json")
