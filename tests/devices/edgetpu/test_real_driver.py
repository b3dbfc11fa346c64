"""Google's real driver under the real interpreter, with the real compiler's output. The chip is simulated."""

import shutil
import struct

import numpy as np
import pytest

from tests.conftest import tiledet, wait_until
from tests.devices.edgetpu import real_driver
from tiledet import Detector, DeviceError, ModelError
from tiledet.boxes import iou
from tiledet.cli import checkup
from tiledet.devices.edgetpu import process
from tiledet.devices.edgetpu.listing import list_tpus
from tiledet.devices.edgetpu.program import Program
from tiledet.model.loading import load_model
from tiledet.model.sample import SAMPLE, encode_sample, read_sample

GREY = np.full((160, 160, 3), 100, np.uint8)

pytestmark = [
    pytest.mark.skipif(not real_driver.can_build(), reason=real_driver.NEEDS),
    pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors"),
]


@pytest.fixture
def usb(machine, monkeypatch):
    driver = real_driver.RealDriver(machine)
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    return driver


@pytest.fixture
def all_on_chip(shared):
    return shared / "models/compiled/yolov5n_160_edgetpu.tflite"


@pytest.fixture(scope="module")
def head_on_cpu(shared):
    return shared / "models/compiled/yolov8n_320_odd_scale_edgetpu.tflite"


@pytest.fixture(scope="module")
def uncompiled(shared):
    return shared / "models/detectors/yolov8n_320_odd_scale.tflite"


@pytest.fixture(scope="module")
def answers(head_on_cpu, uncompiled):
    return real_driver.record_answers(head_on_cpu, uncompiled, [read_sample((320, 320))])


def examine(model):
    return "\n".join(f"{found.level} {found.topic} {found.text}" for found in checkup.examine(str(model)))


def test_two_cold_corals_get_their_firmware_and_share_the_work(usb, all_on_chip, caplog):
    corals = [usb.plug(port, all_on_chip, has_firmware=False, invoke_ms=20) for port in (1, 2)]
    first_nodes = [coral.node for coral in corals]
    with Detector(all_on_chip, tile=160, overlap=0) as detector:
        assert detector.devices == ("usb:0", "usb:1")
        wait_until(lambda: not any(device.problem for device in detector.health))
        result = detector.detect(np.tile(GREY, (3, 4, 1)))
    assert not len(result) and not caplog.text
    for coral, first_node in zip(corals, first_nodes, strict=True):
        assert len(coral.events("firmware")) == len(coral.events("weights")) == 1
        assert coral.node != first_node and not coral.events("refusal")
    # Each was warmed up with black, and every tile reached one chip, pixel for pixel.
    sums = [[total for _, total in coral.events("invoke")[2:]] for coral in corals]
    assert all(sums) and len(sums[0] + sums[1]) == result.inferences
    assert (sums[0] + sums[1]).count(GREY.sum()) >= 12


def test_one_coral_recovers_from_each_fault(usb, head_on_cpu, uncompiled, answers, monkeypatch, caplog):
    monkeypatch.setattr("tiledet.devices.pool.PATIENCE_S", 100)  # three starts, on a loaded machine
    coral = usb.plug(1, head_on_cpu, answers=answers)
    with Detector(uncompiled, device="cpu", tile="none", threads=1) as detector:
        on_cpu = detector.detect(SAMPLE)
    with Detector(head_on_cpu, tile="none") as detector:
        expected = list(result := detector.detect(SAMPLE))
        assert iou(result.xyxy, on_cpu.xyxy[0]).max() > 0.8
        for fault, words in [("hang", "did not answer"), ("timeout", "Abort. Deadline exceeded")]:
            coral.inject(fault)
            assert list(detector.detect(SAMPLE)) == expected
            assert words in caplog.text

        coral.inject("unplug")
        with detector.stream([SAMPLE]) as stream:
            wait_until(lambda: "no longer found" in (detector.health[0].problem or ""))
            moved = usb.plug(3, head_on_cpu, has_firmware=False, answers=answers)
            assert [list(result) for result in stream] == [expected]
        assert moved.events("firmware") and detector.health[0].restarts >= 3


def test_a_coral_that_another_process_holds_is_named_and_the_other_is_used(usb, all_on_chip, caplog):
    held, free = usb.plug(1, all_on_chip), usb.plug(2, all_on_chip)
    with Detector(all_on_chip, device="usb:0"), Detector(all_on_chip, tile="none") as second:
        wait_until(lambda: "usb:0 is in use by another process" in caplog.text)
        assert second.detect(GREY).inferences == 1
    # Each attempt resets the device under its owner, so only one process has tried.
    assert len(set(held.events("refusal"))) == len(held.events("weights")) == 1
    assert len(free.events("invoke")) == 3


def test_the_doctor_names_what_keeps_each_coral_shut(usb, all_on_chip, monkeypatch):
    monkeypatch.setattr(process, "UDEV_S", 0.5)
    usb.plug(1, all_on_chip).node.chmod(0o444)
    usb.plug(2, all_on_chip, has_firmware=False).inject("half-a-rule")
    usb.plug(3, all_on_chip, has_firmware=False).inject("container")
    text = examine(all_on_chip)
    assert "FAIL usb:0 This user has no permission to open the Coral usb:0" in text
    assert "FAIL usb:1 This user has no permission to open the Coral usb:1" in text
    assert (
        "FAIL usb:2 A Coral is plugged in, but its device node is not visible here: give this container"
        in text
    )
    assert "ok usb:0 USB 3 link" in text
    with pytest.raises(DeviceError, match="give this container"):  # from now on without trying
        Detector(all_on_chip, device="usb:2")


def test_the_doctor_names_a_driver_that_does_not_match_the_interpreter(usb, all_on_chip, monkeypatch):
    monkeypatch.setenv("DRIVER_OF_2021", "1")
    usb.plug(1, all_on_chip)
    assert "FAIL usb:0 libedgetpu and the TFLite runtime crash together" in examine(all_on_chip)


def test_the_driver_refuses_a_model_from_a_newer_compiler_in_our_words(usb, head_on_cpu, tmp_path):
    content = bytearray(head_on_cpu.read_bytes())
    package = content.index(b"DWN1") - 4
    table = package + struct.unpack_from("<I", content, package)[0]
    fields = table - struct.unpack_from("<i", content, table)[0]
    struct.pack_into("<i", content, table + struct.unpack_from("<H", content, fields + 4)[0], 15)
    (newer := tmp_path / "newer.tflite").write_bytes(content)
    usb.plug(1, head_on_cpu)
    words = "needs Edge TPU runtime version 15, but this libedgetpu is version 14: install [^ ]+ from [^ ]+$"
    with pytest.raises(ModelError, match=words):
        Detector(newer)
    with (
        pytest.raises(ModelError, match=words),
        process.TpuProcess(list_tpus().tpus[0], Program.of(load_model(newer))),
    ):
        pass


def test_the_rearranged_model_sends_and_gives_what_the_file_does(usb, head_on_cpu, answers):
    coral = usb.plug(1, head_on_cpu, answers=answers)
    model, (tpu,) = load_model(head_on_cpu), list_tpus().tpus
    rearranged, outputs = Program.of(model), []
    assert rearranged.after_chip and rearranged.unsigned_outputs == {0, 1, 2}
    assert (model.graph.inputs[0].dtype, rearranged.input.dtype) == (np.int8, np.uint8)
    for program in (rearranged, Program(model.path, model.graph.inputs[0], model.content)):
        with process.TpuProcess(tpu, program) as opened:
            outputs += [output.copy() for output in opened.run(0, encode_sample(model))]
    assert len(outputs) == 2 and outputs[0].std() > 0
    np.testing.assert_array_equal(*outputs)
    _, _, (_, first_sum), _, _, (_, second_sum) = coral.events("invoke")  # each after two to warm up
    assert first_sum == second_sum


def test_the_owners_report_compares_each_chip_and_shows_nothing_private(
    usb, head_on_cpu, uncompiled, answers, tmp_path
):
    usb.plug(1, head_on_cpu)
    usb.plug(2, head_on_cpu, answers=answers)
    folder = tmp_path / "Jo Bloggs" / "clients"
    folder.mkdir(parents=True)
    shutil.copy(head_on_cpu, folder / "acme_edgetpu.tflite")  # and so older than its source
    shutil.copy(uncompiled, folder / "acme.tflite")
    done = tiledet("doctor", "--report", "-m", folder / "acme.tflite")
    assert done.returncode == 0
    for words in ("NumPy", "RuntimeVersion(14)", "/sys/bus/usb/devices/2-1", "MODEL_edgetpu.tflite runs in"):
        assert words in done.stdout
    assert "warn  usb:0        Against the CPU, 0 of " in done.stdout
    assert "ok    usb:1        Against the CPU, " in done.stdout
    assert "warn  Model        .../MODEL_edgetpu.tflite is older than MODEL.tflite" in done.stdout
    assert not any(
        word in done.stdout + done.stderr for word in ("Bloggs", "clients", "acme", "venv", str(tmp_path))
    )
