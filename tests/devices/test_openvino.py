"""The real OpenVINO. tests/model/test_onnx.py runs ONNX exports through it."""

import os
import subprocess
import sys
from importlib.util import find_spec

import cv2
import numpy as np
import pytest

from tests.conftest import SAMPLE, draw_person
from tiledet import Detector, DeviceError, ModelError
from tiledet.boxes import iou
from tiledet.cli import checkup
from tiledet.devices import openvino, rewrites
from tiledet.model.catalogue import BUILTIN
from tiledet.model.loading import load_model
from tiledet.model.sample import encode_sample

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")


def test_it_finds_what_litert_finds():
    results = []
    for device in ("cpu", "openvino"):
        with Detector(device=device, tile=640) as detector:
            assert detector.devices == (device,)
            results.append(detector.detect(SAMPLE))
    for mine, theirs in (results, results[::-1]):
        same = iou(mine.xyxy[:, None], theirs.xyxy) >= 0.5
        agrees = (same & (mine.class_ids[:, None] == theirs.class_ids)).any(1)[mine.scores >= 0.5]
        assert len(agrees) >= 3 and agrees.all()


def test_kernels_that_overflow_are_caught_at_load(monkeypatch):
    """Only some processors overflow, so the outputs are spoiled here as they would be there."""
    run = openvino._run
    monkeypatch.setattr(openvino, "_run", lambda *given: [output // 2 for output in run(*given)])
    with pytest.raises(ModelError, match=r"does not find what LiteRT finds .* use --device cpu"):
        Detector(device="openvino", threads=1)


def test_an_int8_onnx_file_gets_the_largest_sum_right(tmp_path):
    onnx = pytest.importorskip("onnx")
    network = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        largest (float[1, 16, 3, 3] pixels) => (float[1, 16, 1, 1] sums) <float one = {1}, uint8 zero = {0}> {
            bytes = QuantizeLinear(pixels, one, zero)
            rounded = DequantizeLinear(bytes, one, zero)
            filters = DequantizeLinear(weights, one, signed_zero)
            sums = Conv(rounded, filters)
        }""")
    for name, value in {"weights": np.full((16, 16, 3, 3), 127), "signed_zero": np.array(0)}.items():
        network.graph.initializer.append(onnx.numpy_helper.from_array(value.astype(np.int8), name))
    model = load_model(BUILTIN)
    model.path = tmp_path / "int8.onnx"
    onnx.save(network, model.path)
    sums = openvino._compile_model(model, 1)[0](np.full((1, 16, 3, 3), 255, np.float32))[0]
    assert sums == pytest.approx(16 * 9 * 255 * 127)


@pytest.mark.parametrize("name", ["detectors/yolo11n_320_float_io", "odd/yolox_nano_320_int16"])
def test_every_lane_gives_the_same_answer(shared, name):
    model = load_model(shared / f"models/{name}.tflite")
    device = openvino.open_openvino(model, 2)
    np.testing.assert_array_equal(*(device.run(lane, encode_sample(model))[0] for lane in (0, 1)))


def list_layers(network):
    return [node.get_type_name() for node in network.get_ops()]


def test_folding_the_padding_changes_no_output(monkeypatch):
    model = load_model(BUILTIN)
    assert "Pad" not in list_layers(openvino.read_network(model))
    folded = openvino.load_engines(model, 1)[0](encode_sample(model))
    monkeypatch.setattr(rewrites, "streamline", lambda *_: None)
    assert "Pad" in list_layers(openvino.read_network(model))
    for mine, plain in zip(folded, openvino.load_engines(model, 1)[0](encode_sample(model)), strict=True):
        np.testing.assert_array_equal(mine, plain)


def test_yolos_chains_of_layers_become_single_ones_that_find_the_same(shared):
    model = load_model(shared / "models/detectors/yolov8n_320.tflite")
    layers = list_layers(openvino.read_network(model))
    assert (layers.count("Swish"), layers.count("Sigmoid")) == (57, 1) and layers.count("Transpose") <= 10
    openvino.open_openvino(model, 1)  # which compares it with LiteRT


@pytest.mark.parametrize("fault", ["refused", "strays"])
def test_a_model_that_streamlining_spoils_runs_as_its_file_has_it(monkeypatch, fault):
    def spoil(network, ops):
        if fault == "refused":
            raise RuntimeError("Default output not supported")
        for result in network.get_results():
            values = result.input_value(0)
            result.input(0).replace_source_output(ops.subtract(values, values).output(0))

    monkeypatch.setattr(rewrites, "streamline", spoil)
    with Detector(device="openvino", threads=1, tile="none") as detector:
        assert [found.label for found in detector.detect(draw_person())] == ["person"]


def test_a_model_that_it_cannot_run_is_sent_back_to_the_cpu(shared):
    with pytest.raises(ModelError, match=r"^OpenVINO cannot run \S+ \(.+\): use --device cpu\.$"):
        Detector(shared / "models/detectors/ssd_mobilenet_v1_300.tflite", device="openvino")


# The hook also stops a connection, so that not even a failure of this test sends anything.
WATCHED = """
import os, runpy, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork"):
        os.write(2, event.encode())
        os._exit(9)

sys.addaudithook(watch)
try:
    runpy.run_module("tiledet", run_name="__main__")
finally:
    assert not any(name.startswith("openvino_telemetry") for name in sys.modules)
"""


def test_no_connection_is_opened_and_no_tracking_id_is_written(tmp_path, tmp_path_factory):
    assert find_spec("openvino_telemetry")
    cv2.imwrite(picture := str(tmp_path_factory.mktemp("picture") / "one.png"), draw_person())
    # The telemetry keeps quiet by itself where it sees the variables of a CI service.
    bare = {"HOME": str(tmp_path), "PATH": os.defpath, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", WATCHED, picture, "--device", "openvino"]
    done = subprocess.run(command, env=bare, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert "1 person" in done.stdout and not list(tmp_path.iterdir())


FORKED = """
import gc, os, signal, sys, pytest, tiledet

tiledet.Detector(device="openvino", threads=1).close()
gc.collect()  # its threads are now kept for the next model
if not os.fork():
    signal.alarm(60)
    with pytest.raises(tiledet.DeviceError, match="before this process forked.*spawn"):
        tiledet.Detector(device="openvino", threads=1)
    sys.exit()
sys.exit(os.wait()[1] != 0)
"""


def test_a_forked_process_is_told_at_once():
    done = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("openvino_s", "advice"), [(0.5, "worth using"), (0.95, "would not help")])
def test_the_hint_follows_the_measured_gain(monkeypatch, openvino_s, advice):
    monkeypatch.setattr(checkup, "open_openvino", checkup.open_litert)
    monkeypatch.setattr(checkup, "_time_invokes", lambda *engines: [1, openvino_s])
    text = checkup.try_openvino(load_model(BUILTIN)).text
    assert f"{1 / openvino_s:.1f} times LiteRT's speed" in text and advice in text


@pytest.mark.parametrize(("machine", "hints"), [("x86_64", True), ("aarch64", False)])
def test_without_the_package_the_command_to_install_it_is_named(monkeypatch, machine, hints):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(openvino, "import_openvino", openvino.import_openvino.__wrapped__)
    monkeypatch.setattr(openvino, "_open_core", openvino._open_core.__wrapped__)
    monkeypatch.setattr(checkup.platform, "machine", lambda: machine)
    with pytest.raises(DeviceError, match="pip install openvino"):
        Detector(device="openvino")
    finding = checkup.try_openvino(load_model(BUILTIN))
    assert "pip install openvino" in finding.text if hints else finding is None
