"""Heads on made-up outputs, which need no model file."""

import json
from pathlib import Path

import numpy as np
import pytest

from tiledet import ModelError
from tiledet.model import loading
from tiledet.model.graph import Graph, Tensor

FLOAT = np.dtype("float32")
PICTURE = Tensor("", (1, 320, 320, 3), FLOAT)


@pytest.fixture
def load(monkeypatch):
    def load(*outputs, picture=PICTURE, names=None, **options):
        tensors = tuple(out if isinstance(out, Tensor) else Tensor("", out, FLOAT) for out in outputs)
        attached = {"metadata.json": json.dumps({"names": names}).encode()}
        monkeypatch.setattr(
            loading, "read_graph", lambda path: Graph((picture,), tensors, False, attached, b"")
        )
        return loading.load_model(Path("made-up.tflite"), **options)

    return load


def test_the_layout_is_settled_once(load):
    model = load((1, 300, 6))
    rows = np.zeros((1, 300, 6), np.float32)
    assert not len(model.decode([rows], 0.3)) and model.head.layout is None  # zeros show nothing
    rows[0, 0] = 10, 20, 30, 40, 0.9, 0
    model.decode([rows], 0.3)
    assert "corners in pixels" in model.head.layout
    rows[0, 0, :4] = 0, 0, 3, 3  # alone, this would pass for 0 to 1
    assert model.decode([rows], 0.3).xyxy.tolist() == [[0, 0, 3, 3]]


def test_a_list_of_centres_and_sizes_is_not_taken_for_corners(load):
    rows = np.random.default_rng(0).uniform(0, [1, 1, 0.2, 0.2, 0.01, 0], (1, 300, 6)).astype(np.float32)
    rows[0, 0] = 0.5, 0.25, 0.125, 0.25, 0.9, 1  # as RT-DETR gives it
    found = load((1, 300, 6), names=["cat", "dog"]).decode([rows], 0.3)
    assert (found.xyxy.tolist(), found.class_ids.tolist()) == ([[140, 40, 180, 120]], [1])


@pytest.mark.parametrize("last", [(0.02, 0.8), (2, 0.9)], ids=["a score for each class", "class first"])
def test_another_list_of_six_columns_is_refused(load, last):
    rows = np.zeros((1, 300, 6), np.float32)
    rows[0, 0] = 10, 20, 30, 40, *last
    with pytest.raises(ModelError, match="head may be of a kind that tiledet does not know"):
        load((1, 300, 6)).decode([rows], 0.3)


def test_an_angle_after_the_classes_is_not_taken_for_one(load):
    table = np.zeros((1, 2100, 7), np.float32)  # with two names, this has the shape of a YOLOX
    table[..., 6] = 1.5
    with pytest.raises(ModelError, match="rotated-box"):
        load(table.shape, names=["ship", "plane"]).decode([table], 0.3)


def test_an_ssd_whose_list_is_full_says_so_once(load, caplog):
    model = load(*(Tensor("", (), FLOAT, ssd_slot=slot) for slot in range(4)), names=["person"])
    for score, warnings in ((0.15, 0), (0.6, 1), (0.6, 1)):
        model.decode([np.zeros((1, 100, 4)), np.zeros((1, 100)), np.full((1, 100), score), [100]], 0.1)
        assert sum("at most 100 boxes" in message for message in caplog.messages) == warnings


@pytest.mark.parametrize("box_channels", [64, 4], ids=["yolov9s 1.0", "yolov9s 2.1"])
def test_a_clamped_logit_is_no_detection(load, box_channels):
    model = load(Tensor("", (1, 2100, 17), np.dtype("int8"), 8 / 255, 0, 8 / 255), (1, 2100, box_channels))
    logits = np.full((1, 2100, 17), -128, np.int8)
    logits[0, 820, 3] = 0
    found = model.decode([logits, np.full((1, 2100, box_channels), 7.5, np.float32)], 0.005)
    assert (found.scores.tolist(), found.class_ids.tolist()) == ([0.5], [3])
    assert found.xyxy.tolist() == [[104, 104, 224, 224]]


@pytest.mark.parametrize(
    ("outputs", "names", "words"),
    [
        ([(1, 10, 10, 30)], None, "seems to need .* 3 for 5 classes or 5 for 1 class:"),
        ([(1, 10, 10, 30)], ["face"], "probably 5 for 1 class:"),
        ([(1, 125, 10, 10)], None, "probably 5 for 20 classes:"),
        ([(1, 20, 20, 28), (1, 10, 10, 28)], ["cat", "dog"], "probably 8 for 2 classes:"),
        (
            [(1, 50, 2100)],
            ["face"],
            "head may be of a kind that tiledet does not know.* 46 classes but 1 name",
        ),
        ([(1, 6300, 16)], ["face"], "head may be of a kind that tiledet does not know"),
        ([(1, 300, 84)], None, "whose head tiledet knows"),  # RT-DETR is a detector
    ],
)
def test_a_guess_is_not_stated_as_a_fact(load, outputs, names, words):
    with pytest.raises(ModelError, match=words):
        load(*outputs, names=names)


@pytest.mark.parametrize("anchors", ["1,1 2,3 4,4 6,8 9,9", "32,32 64,96 128,128 192,256 288,288"])
def test_yolov2_takes_five_anchors_in_cells_or_pixels(load, anchors):
    grid = np.zeros((1, 10, 10, 5, 6), np.float32)
    grid[..., 4] = -9
    grid[0, 4, 5, 1, 4] = 9
    found = load((1, 10, 10, 30), anchors=anchors).decode([grid.reshape(1, 10, 10, 30)], 0.3)
    assert found.xyxy.tolist() == [[144, 96, 208, 192]] and found.scores[0] > 0.99


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "white"),
    [
        ("int16", 255 / 32767, 0, 32767),
        ("int16", 1 / 32767, 0, 32767),
        ("int8", 1, -128, 127),
        ("int8", 255 / 127, 0, 127),
        ("uint8", 1 / 255, 0, 255),
    ],
)
def test_white_is_the_top_of_the_inputs_range(load, dtype, scale, zero_point, white):
    span = scale * (256 ** np.dtype(dtype).itemsize - 1)
    picture = Tensor("", PICTURE.shape, np.dtype(dtype), scale, zero_point, scale, span)
    model = load((1, 84, 2100), picture=picture)
    assert model.encode(np.full((320, 320, 3), 255, np.uint8)).min() == white


@pytest.mark.parametrize("names", [["b'cat'", "b'dog'"], {"0": 'b"cat"', "1": "'dog'"}])
def test_embedded_names_are_plain(load, names):
    assert load((1, 6, 2100), names=names).names == ("cat", "dog")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("best.pt", b"PK\x03\x04", r"yolo export model=\S*best\.pt format=saved_model int8=True"),
        ("best.tflite", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("best.tflite", b"\n\n<!DOCTYPE html>", "a web page"),
        ("best.onnx", b"<html>", "a web page"),
        ("best.tflite", b"", "is empty"),
        ("best.h5", b"\x89HDF", "not a TFLite model"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=words):
        loading.load_model(tmp_path / name)


def test_an_exports_folder_is_answered_with_the_file_in_it(tmp_path):
    for name in ("best_float32.tflite", "best_full_integer_quant.tflite"):
        (tmp_path / name).touch()
    with pytest.raises(ModelError, match=r"is a folder.*best_full_integer_quant\.tflite"):
        loading.load_model(tmp_path)
