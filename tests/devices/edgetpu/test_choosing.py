"""Which file runs where, and what the user is told."""

import hashlib
import json
import os
import shutil
from dataclasses import replace

import pytest

from tests.conftest import json_lines, tiledet
from tests.devices.edgetpu.models import compile_model
from tiledet import Detector, DeviceError, ModelError, TiledetError
from tiledet.devices.choose import find_model
from tiledet.model import catalogue
from tiledet.model.attachments import attach
from tiledet.model.download import Remote


@pytest.fixture
def pair(tmp_path, small_model, compiled_model):
    plain, compiled = tmp_path / "x.tflite", tmp_path / "x_edgetpu.tflite"
    shutil.copy(small_model, plain)
    shutil.copy(compiled_model, compiled)
    return plain, compiled


def chosen(model, **options):
    with Detector(model, threads=1, **options) as detector:
        return detector.model_path, detector.devices


def test_auto_uses_every_coral_and_finds_what_the_cpu_finds(stand_in, pair, bus, on_cpu, caplog):
    tpus = [stand_in.plug(port) for port in ("apex_0", "2-1", "2-2")]
    with Detector(pair[0], tile="none") as detector:
        assert (detector.model_path, detector.devices) == (pair[1], ("pci:0", "usb:0", "usb:1"))
        assert list(detector.detect(bus)) == on_cpu
    # Opening a cold USB device reorders the driver's list, yet each was opened once, warmed up and closed.
    assert [(len(tpu.events("attempt")), len(tpu.events("close"))) for tpu in tpus] == [(1, 1)] * 3
    assert sum(len(tpu.events("invoke")) for tpu in tpus) == 3 * 2 + 1
    assert not caplog.text


def test_only_the_named_coral_is_touched(stand_in, compiled_model):
    other, _ = stand_in.plug("2-1"), stand_in.plug("2-2")
    assert chosen(compiled_model, device="USB:1") == (compiled_model, ("usb:1",))
    assert not other.events("attempt")


def test_with_no_coral_the_uncompiled_file_runs_and_says_so(stand_in, pair, bus):
    done = tiledet(bus, "-m", pair[1], "--tile", "none", "--json")
    assert done.returncode == 0
    assert "Running x.tflite on the CPU. No Coral was found" in done.stderr
    assert json_lines(done.stdout)[0]["detections"]


def test_an_uncompiled_model_with_no_coral_needs_no_warning(stand_in, pair, caplog):
    assert chosen(pair[0]) == (pair[0], ("cpu",))
    assert chosen(pair[1], device="cpu") == (pair[0], ("cpu",))
    assert not caplog.text


def test_it_stops_with_the_reason_when_there_is_no_way_to_run(stand_in, pair, compiled_model):
    with pytest.raises(DeviceError, match=r"its uncompiled file is not here.*No Coral was found"):
        Detector(compiled_model)
    with pytest.raises(DeviceError, match="No Coral was found"):
        Detector(pair[1], device="edgetpu")
    with pytest.raises(ModelError, match="a CPU cannot run it"):
        Detector(compiled_model, device="cpu")


def test_the_op_and_not_the_name_says_what_is_compiled(stand_in, tmp_path, small_model, compiled_model):
    shutil.copy(compiled_model, tmp_path / "a.tflite")
    shutil.copy(small_model, tmp_path / "b_edgetpu.tflite")
    with pytest.raises(DeviceError, match="runs only on a Coral"):
        Detector(tmp_path / "a.tflite")
    assert chosen(tmp_path / "b_edgetpu.tflite")[1] == ("cpu",)


def test_an_uncompiled_model_beside_a_coral_is_warned_of(stand_in, small_model, bus, on_cpu, caplog):
    tpu = stand_in.plug()
    assert chosen(small_model) == (small_model, ("cpu",))
    assert "The Coral is idle" in caplog.text
    assert not tpu.events("attempt")
    with Detector(small_model, device="edgetpu", tile="none") as detector:
        assert list(detector.detect(bus)) == on_cpu
    assert caplog.text.count("The Coral is idle, because this model is not compiled") == 2


def test_a_coral_that_will_not_open_gives_way_to_the_cpu(stand_in, pair, caplog):
    stand_in.plug().inject("refuse", always=True)
    assert chosen(pair[0]) == (pair[0], ("cpu",))
    assert "on the CPU. The Coral usb:0 refused to open" in caplog.text


def test_ssd_outputs_whose_shapes_are_known_only_after_a_run(stand_in, shared, tmp_path, bus):
    stand_in.plug()
    source = shared / "models/detectors/ssd_mobilenet_v1_300.tflite"
    with Detector(compile_model(source, tmp_path / "ssd_edgetpu.tflite"), tile="none") as detector:
        assert {"person", "bus"} <= {found.label for found in detector.detect(bus)}


def test_a_compiled_file_takes_the_names_that_it_lost_from_its_source(stand_in, shared, tmp_path):
    stand_in.plug()
    plain = shutil.copy(shared / "models/detectors/yolo_masks_640.tflite", tmp_path / "m.tflite")
    compiled = compile_model(plain, tmp_path / "m_edgetpu.tflite")
    compiled.write_bytes(compiled.read_bytes().replace(b"PK\x03\x04", bytes(4)))
    model = find_model(plain)
    assert model.path == compiled
    assert not model.graph.attachments
    assert model.names == find_model(plain, device="cpu").names


def test_the_default_model(stand_in, compiled_model, monkeypatch, caplog):
    assert find_model(None).path == catalogue.BUILTIN

    tpu = stand_in.plug()
    assert chosen(None) == (catalogue.BUILTIN, ("cpu",))
    (line,) = caplog.messages
    assert line.startswith("Running builtin.tflite on the CPU. The Coral is idle") and "\n" not in line
    assert "`tiledet model compile builtin`" in line and "`-m yolov9s-320`" in line
    with pytest.raises(ModelError, match=r"Cannot download http://127\.0\.0\.1:9/yolov9-s"):
        Detector(device="edgetpu")
    assert not tpu.events("attempt")

    digest = hashlib.sha256(compiled_model.read_bytes()).hexdigest()
    remote = Remote(f"http://127.0.0.1:9/{compiled_model.name}", f"sha256:{digest}")
    entry = replace(catalogue.ENTRIES["yolov9s-320"], compiled=remote, names=catalogue.COCO_80)
    monkeypatch.setitem(catalogue.ENTRIES, entry.name, entry)
    shutil.copytree(compiled_model.parent, entry.folder)
    assert chosen(None) == (entry.folder / compiled_model.name, ("usb:0",))

    own = catalogue.compiled_builtin_path()
    own.parent.mkdir()
    compile_model(catalogue.BUILTIN, own)
    assert find_model(None).path == find_model("builtin").path == own
    assert find_model(None, device="cpu").path == catalogue.BUILTIN
    caplog.clear()
    assert chosen(None) == (own, ("usb:0",)) and not caplog.text


def test_new_weights_never_run_from_the_old_ones_compiled_file(stand_in, small_model, monkeypatch, caplog):
    stand_in.plug()
    own = catalogue.compiled_builtin_path()
    own.parent.mkdir(parents=True)
    compile_model(catalogue.BUILTIN, own)
    monkeypatch.setattr(catalogue, "BUILTIN", small_model)
    assert chosen(None) == (small_model, ("cpu",))
    assert "`tiledet model compile builtin`" in caplog.text


def test_a_compiled_file_that_is_older_than_its_source_is_told_of(stand_in, pair, caplog):
    stand_in.plug()
    os.utime(pair[1], (0, 0))
    for named in pair:
        caplog.clear()
        assert find_model(named).path == pair[1]
        assert "x_edgetpu.tflite is older than x.tflite" in caplog.text
        assert f"`tiledet model compile {pair[0]}`" in caplog.text


def test_a_compiled_file_never_stands_in_for_a_source_that_was_retrained(stand_in, pair, caplog):
    stand_in.plug()
    plain, compiled = pair
    noted = {"version": 1, "source_sha256": hashlib.sha256(plain.read_bytes()).hexdigest()}
    compiled.write_bytes(attach(compiled.read_bytes(), {"tiledet.json": json.dumps(noted).encode()}))
    assert find_model(plain).path == compiled and not caplog.text
    plain.write_bytes(attach(plain.read_bytes(), {"notes": b"retrained"}))
    assert chosen(plain) == (plain, ("cpu",))
    assert "tiledet model compile" in caplog.text
    with pytest.raises(TiledetError):
        find_model(compiled, device="cpu")


def test_pycoral_is_never_imported(stand_in, compiled_model, tmp_path, monkeypatch, bus, on_cpu):
    stand_in.plug()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/pycoral.py").write_text("raise SystemExit('pycoral was imported')")
    monkeypatch.syspath_prepend(tmp_path / "site")
    with Detector(compiled_model, tile="none") as detector:
        assert list(detector.detect(bus)) == on_cpu
