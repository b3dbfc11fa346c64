"""A real export by Ultralytics, and small made-up ones for the other families and for what is refused.

The real one is the YOLOv8n inside the `nudenet` package, of which only that file is used: it finds faces.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.toolkit.conftest import invoke
from tiledet import Detector, ModelError
from tiledet.cli.model.inspecting import info
from tiledet.model.loading import load_model

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")


@pytest.fixture(scope="module")
def real_export():
    if not (package := find_spec("nudenet")):
        pytest.skip("needs a real export: pip install --no-deps nudenet==3.4.2")
    return Path(package.origin).with_name("320n.onnx")


def test_a_real_export_finds_the_face_that_opencvs_engine_finds(real_export, bus):
    picture = cv2.imread(str(bus))[360:680, 20:340]
    network = cv2.dnn.readNetFromONNX(str(real_export))
    network.setInput(cv2.dnn.blobFromImage(picture, 1 / 255, swapRB=True))
    table = network.forward()[0].T
    x, y, width, height, *scores = table[table[:, 4:].max(axis=1).argmax()]
    with Detector(real_export, tile="none", merge="nms", threshold=0.2, threads=1) as detector:
        best = next(iter(detector.detect(picture)))
    assert best.label.startswith("FACE") and best.class_id == np.argmax(scores)
    assert best.score == pytest.approx(max(scores), abs=0.01)
    assert best.box == pytest.approx((x - width / 2, y - height / 2, x + width / 2, y + height / 2), abs=0.5)


def test_info_shows_the_size_and_layout_of_an_export_with_free_sizes(real_export):
    output = invoke(info, real_export).output
    assert "float32 [1, 22, 2100]" in output and "centre and size in pixels" in output


def export(path, table, sides=(1, 3, 64, 64), dtype=np.float32, **metadata):
    """A network that gives `table`, whatever it sees."""
    kind, make = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), onnx.helper
    constants = {"table": table.astype(dtype), "zero": np.zeros((), dtype)}
    graph = make.make_graph(
        [
            make.make_node("ReduceMax", ["images"], ["most"], keepdims=0),
            make.make_node("Mul", ["most", "zero"], ["nothing"]),
            make.make_node("Add", ["table", "nothing"], ["output0"]),
        ],
        "made-up",
        [make.make_tensor_value_info("images", kind, sides)],
        [make.make_tensor_value_info("output0", kind, table.shape)],
        [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 13)])
    make.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


CENTRES = np.concatenate([(np.indices((64 // s,) * 2).reshape(2, -1)[::-1].T + 0.5) * s for s in (8, 16, 32)])
BOXES = np.hstack([CENTRES, np.full((84, 2), 16)])
SCORES = np.zeros((84, 2))
SCORES[27, 1] = 0.9  # a dog in the cell round (28, 28)
ONES, FOUND = np.ones((84, 1)), SCORES[:, 1:] > 0
TABLES = {
    "yolov8": np.hstack([BOXES, SCORES]).T,
    "yolov5": np.vstack([np.hstack([BOXES, FOUND * anchor, SCORES]) for anchor in (0, 1, 0)]),
    "yolov6": np.hstack([BOXES, ONES, SCORES]),
    "yolox": np.hstack([ONES / 2, ONES / 2, ONES * np.log(2), ONES * np.log(2), FOUND, SCORES]),
    "end-to-end": np.vstack([[20, 20, 36, 36, 0.9, 1], np.zeros((299, 6))]),
}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in TABLES),
        ("yolov8", {"dtype": np.float16}),
        ("yolov8", {"sides": ("n", 3, 64, 64)}),
    ],
)
def test_each_family_is_decoded_and_given_its_own_pixels(tmp_path, kind, options):
    path = export(tmp_path / "best.ONNX", TABLES[kind][None], names={0: "cat", 1: "dog"}, **options)
    with Detector(path, tile="none", threads=1) as detector:
        (found,) = detector.detect(np.zeros((64, 64, 3), np.uint8))
    assert found.label == "dog" and found.box == pytest.approx((20, 20, 36, 36), abs=0.1)
    model = load_model(path)
    model.settle(lambda tensor: [TABLES[kind][None].astype(np.float32)])
    blue = model.encode(np.full((64, 64, 3), (255, 0, 0), np.uint8))[0, :, 0, 0].tolist()
    assert (model.head.kind, blue) == (kind, [255, 0, 0] if kind == "yolox" else [0, 0, 1])


def test_what_cannot_be_used_is_named(tmp_path, monkeypatch):
    table = TABLES["yolov8"][None]
    with pytest.raises(ModelError, match="dynamic=False"):
        load_model(export(tmp_path / "free.onnx", table, sides=("n", 3, "height", "width")))
    with pytest.raises(ModelError, match="rotated boxes"):
        load_model(path := export(tmp_path / "obb.onnx", table, task="obb"))
    for content in (b"nonsense", path.read_bytes()[:500]):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=r"obb\.onnx is cut short or damaged"):
            load_model(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModelError, match="pip install openvino onnx"):
        load_model(path)
