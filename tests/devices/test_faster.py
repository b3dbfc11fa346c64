"""`auto` between the real LiteRT and OpenVINO. Their times are stated, so that any processor will do."""

import json
import logging
from importlib.util import find_spec

import pytest

from tiledet import Detector, DeviceError, ModelError, SettingError
from tiledet.devices import faster, openvino
from tiledet.devices.cpu import open_litert
from tiledet.model.catalogue import BUILTIN
from tiledet.model.loading import load_model
from tiledet.model.sample import encode_sample

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")


@pytest.fixture(scope="module")
def engines():
    return openvino.load_engines(load_model(BUILTIN), 1)


@pytest.fixture(autouse=True)
def timings(tmp_path, monkeypatch, engines):
    """The seconds of LiteRT and OpenVINO, for each timing that a test allows."""
    monkeypatch.delenv(faster.ENGINE_VARIABLE)
    monkeypatch.setenv("TILEDET_CACHE", str(tmp_path))
    monkeypatch.setattr(openvino, "load_engines", lambda *_: engines)  # compiled once
    monkeypatch.setattr(faster, "time_engines", lambda *_: allowed.pop(0))
    allowed = []
    yield allowed
    assert not allowed


def start(model=None, is_new_process=True):
    if is_new_process:
        faster._choices.clear()
    with Detector(model, threads=1) as detector:
        return detector.devices[0]


def refuse(error):
    def load_engines(*_):
        raise error

    return load_engines


@pytest.mark.parametrize(("openvino_s", "device"), [(0.01, "openvino"), (0.0195, "cpu"), (0.04, "cpu")])
def test_the_faster_is_taken_told_and_remembered(timings, tmp_path, caplog, openvino_s, device):
    caplog.set_level(logging.INFO, "tiledet")
    timings.append([0.02, openvino_s])
    assert [start(), start()] == [device] * 2
    assert caplog.text.count("20.0 ms on LiteRT") == 1
    (stored,) = tmp_path.glob("v1/engines/*.json")
    assert json.loads(stored.read_text())["version"] == 1


def test_another_model_or_processor_is_timed_for_itself(timings, tmp_path, monkeypatch):
    (other := tmp_path / "other.tflite").write_bytes(BUILTIN.read_bytes() + bytes(16))
    timings += [[2, 1], [1, 2], [1, 2]]
    assert [start(), start(other), start()] == ["openvino", "cpu", "openvino"]
    monkeypatch.setattr(faster, "_describe_machine", lambda: ["another"])
    assert start() == "cpu"


@pytest.mark.parametrize("stored", [b"", b"\xff", b"[]", b'{"version": 2, "engine": "litert"}'])
def test_a_choice_that_cannot_be_read_is_made_again(timings, stored):
    path = faster._locate_choice(load_model(BUILTIN))
    path.parent.mkdir(parents=True)
    path.write_bytes(stored)
    timings.append([2, 1])
    assert start() == "openvino"


def test_a_later_start_loads_the_compiled_model_unless_that_is_damaged(
    timings, tmp_path, monkeypatch, engines
):
    timings.append([2, 1])
    start()
    compiled, model = [], load_model(BUILTIN)
    monkeypatch.setattr(openvino, "load_engines", lambda *_: compiled.append(1) or engines)
    device, sample = faster.open_faster(model, 2), encode_sample(model)
    assert not compiled and all(
        (device.run(lane, sample)[0] == engines[0](sample)[0]).all() for lane in (0, 1)
    )
    (blob,) = tmp_path.glob("v1/engines/*.blob")
    blob.write_bytes(blob.read_bytes()[:-9])
    assert start() == "openvino" and compiled


def test_without_a_cache_a_process_times_them_once(timings, tmp_path):
    (tmp_path / "v1").touch()
    timings.append([2, 1])
    assert [start(), start(is_new_process=False)] == ["openvino"] * 2


def test_a_refusal_or_a_disagreement_leaves_litert_for_good(monkeypatch, engines, tmp_path):
    spoilt = [lambda tensor: [output // 2 for output in engines[0](tensor)]]
    for name, load in {"refuses": refuse(ModelError("No.")), "disagrees": lambda *_: spoilt}.items():
        monkeypatch.setenv("TILEDET_CACHE", str(tmp_path / name))
        monkeypatch.setattr(openvino, "load_engines", load)
        assert start() == "cpu"
        monkeypatch.setattr(openvino, "load_engines", None)
        assert start() == "cpu"


def test_a_process_that_cannot_use_openvino_falls_back_and_changes_no_choice(timings, monkeypatch):
    def start_forked():
        with monkeypatch.context() as patch:
            for name in ("load_engines", "_check_not_forked"):
                patch.setattr(openvino, name, refuse(DeviceError("It forked.")))
            return start()

    timings.append([2, 1])
    assert [start_forked(), start(), start_forked(), start()] == ["cpu", "openvino"] * 2


def test_a_variable_keeps_it_to_litert(monkeypatch):
    monkeypatch.setenv(faster.ENGINE_VARIABLE, "litert")
    assert start() == "cpu"
    monkeypatch.setenv(faster.ENGINE_VARIABLE, "fast")
    with pytest.raises(SettingError, match="'auto' or 'litert'"):
        start()


def test_each_engine_is_run_a_few_times(monkeypatch):
    monkeypatch.undo()
    model, calls = load_model(BUILTIN), []
    litert = open_litert(model, 1)
    real_s, idle_s = faster.time_engines(model, [lambda tensor: litert.run(0, tensor), calls.append])
    assert 3 <= len(calls) <= 10 and 0 <= idle_s < real_s
