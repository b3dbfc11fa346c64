"""What is guessed about a model is checked against its answers. The float networks are real int8 ones."""

from dataclasses import replace

import numpy as np
import pytest

from tests.model.test_heads import FLOAT, load  # noqa: F401
from tiledet import Detector, ModelError, SettingError
from tiledet.devices.interpreter import Interpreter
from tiledet.labels import COCO_80
from tiledet.model.catalogue import BUILTIN
from tiledet.model.graph import Tensor
from tiledet.model.heads.base import cells
from tiledet.model.loading import load_model
from tiledet.model.sample import SAMPLE
from tiledet.model.trial import try_model

CENTRES, STRIDES = cells((320, 320), (8, 16, 32))
NOISE = np.random.default_rng(0).uniform(0.5, 3, (2100, 4))
CORNERS = np.hstack([CENTRES, CENTRES]) + NOISE * STRIDES * [-1, -1, 1, 1]


def as_float(path, black, white):
    """The model behind a float input that takes this range, and what runs it."""
    model = load_model(path)
    own, interpreter = model.encoding, Interpreter(path)

    def run(tensor):
        pixels = np.rint((tensor[0] - black) / (white - black) * 255).clip(0, 255).astype(np.uint8)
        return interpreter.run(own.encode(np.ascontiguousarray(pixels[..., ::-1])))

    graph = replace(model.graph, inputs=(Tensor("", own.tensor.shape, FLOAT),))
    encoding = replace(own, tensor=graph.inputs[0])
    return replace(
        model, graph=graph, encoding=encoding, metadata=replace(model.metadata, pixel_max=None)
    ), run


@pytest.mark.parametrize("input_range", [(0, 1), (0, 255), (-1, 1)])
@pytest.mark.parametrize("name", ["yolov8n_320", "yolo26n_320_end2end"])
def test_a_float_inputs_range_is_found(shared, name, input_range, caplog):
    model, run = as_float(shared / f"models/detectors/{name}.tflite", *input_range)
    try_model(model, run)
    assert (model.encoding.black, model.encoding.white) == input_range
    assert len(caplog.messages) == (input_range != (0, 1))


@pytest.mark.parametrize("white", [1, 255])
def test_the_range_of_the_built_in_network_is_found(white):
    model, run = as_float(BUILTIN, 0, white)
    try_model(model, run)
    assert model.encoding.white == white


def test_a_range_that_cannot_be_checked_is_called_a_guess(load, caplog):  # noqa: F811
    try_model(
        load((1, 2100, 4), (1, 2100, 2), names=["a", "b"]), lambda _: [CORNERS[None], np.zeros((1, 2100, 2))]
    )
    assert "a guess" in caplog.text and "--input-range" in caplog.text


def test_a_stated_range_is_obeyed():
    with Detector(input_range="0,0.001", threads=1, tile="none") as dark:
        assert not len(dark.detect(SAMPLE))
    for wrong in ("255", (1, 0), "0,inf", 255):
        with pytest.raises(SettingError, match="black and white"):
            Detector(input_range=wrong)


@pytest.mark.parametrize(
    ("boxes", "layout", "words"),
    [
        (np.hstack([NOISE[:, :2] / 3, np.log(NOISE[:, 2:] * 2)]).clip(0, 255 / 256), "yolox", "clipped at 1"),
        (CORNERS.clip(0, 1), "yolov8", "clipped at 1"),
        (NOISE.clip(0, 1), "split", "clipped at 1"),
        (NOISE, "yolov8", "no form"),  # distances that were never decoded
        (NOISE * STRIDES * 20, "split", "no form"),  # distances in pixels
        (CORNERS[::-1], "yolox", "no form"),
        (CORNERS * np.nan, "split", "NaN"),
    ],
)
def test_boxes_that_cannot_be_read_are_refused(load, boxes, layout, words):  # noqa: F811
    scores = np.zeros((2100, 80 + (layout == "yolox")))
    table = np.hstack([boxes, scores])[None]
    outputs = {"yolox": [table], "yolov8": [table.transpose(0, 2, 1)], "split": [boxes[None], scores[None]]}[
        layout
    ]
    with pytest.raises(ModelError, match=words):
        try_model(load(*(each.shape for each in outputs)), lambda _: outputs)


def test_boxes_with_y_first_are_read(load):  # noqa: F811
    scores = np.zeros((1, 2100, 2))
    scores[0, 45, 1] = 0.9
    found = load((1, 2100, 4), scores.shape).decode([CORNERS[None, :, [1, 0, 3, 2]] / 320, scores], 0.3)
    assert found.xyxy[0] == pytest.approx(CORNERS[45], abs=0.01)


def test_eighty_classes_are_not_always_cocos(reference_model, caplog):
    model, interpreter = load_model(reference_model), Interpreter(reference_model)
    model = replace(model, metadata=replace(model.metadata, names=None), names=COCO_80)
    try_model(model, interpreter.run)
    assert not caplog.text
    alphabetical = [0, 1, 2, 3, *(4 + np.argsort(COCO_80))]
    with pytest.raises(ModelError, match=r"not COCO's: it takes a man for class 49.*--labels"):
        try_model(model, lambda tensor: [interpreter.run(tensor)[0][:, alphabetical]])
