"""Google's real libedgetpu, over simulated USB Corals (mock_usb.c). The chip's arithmetic is not run.

Google publishes no libedgetpu on PyPI, but its tflite-support wheel (Apache-2.0) has one linked in.
`python -m tests.devices.edgetpu.real_driver` downloads it into build/.
"""

import functools
import itertools
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np

from tiledet.devices.edgetpu import host
from tiledet.devices.edgetpu.listing import list_tpus
from tiledet.devices.edgetpu.process import TpuProcess
from tiledet.devices.edgetpu.program import Program, _split
from tiledet.devices.interpreter import interpreter_module
from tiledet.model.loading import load_model

HERE = Path(__file__).parent
WHEELS = HERE.parents[2] / "build"
NEEDS = "needs x86-64 Linux, cc, nm, libusb-1.0-0-dev, and `python -m tests.devices.edgetpu.real_driver`"
# What the chip sends back for each compiled model, from the transfers that the file lists.
ANSWER_BYTES = {"yolov5n_160_edgetpu.tflite": 138_600, "yolov8n_320_odd_scale_edgetpu.tflite": 302_400}
FAULTS = {
    "hang": "the next request is never answered",
    "timeout": "a write of the next request times out",
    "unplug": "it is pulled out during the next request",
    "container": "the node that it takes after its firmware load does not appear",
    "half-a-rule": "that node is forbidden, as when udev knows only the first of its two ids",
}

_MODULE = "tensorflow_lite_support/python/task/vision/pybinds/_pywrap_object_detector.so"
_FUNCTION = re.compile(
    r"^(\w+) t (?:(edgetpu_\w+)|\w+EdgeTpuManagerDirect\d+(GetSingleton|SetVerbosity|Version)\w+)$", re.M
)


def download():
    wanted = ["--only-binary=:all:", "--python-version=3.9", "--no-deps", "tflite-support==0.4.4"]
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", WHEELS, *wanted], check=True)


def _find_wheel():
    return next(WHEELS.glob("tflite_support-0.4.4-*x86_64.whl"), None)


def can_build():
    has_tools = shutil.which("cc") and shutil.which("nm") and Path("/usr/include/libusb-1.0").exists()
    return bool(platform.machine() == "x86_64" and has_tools and _find_wheel())


@functools.cache
def _build():
    """A folder that lasts as long as this process."""
    built = tempfile.TemporaryDirectory()
    module = Path(built.name, "google_driver.so")
    with zipfile.ZipFile(_find_wheel()) as wheel:
        module.write_bytes(wheel.read(_MODULE))
    symbols = subprocess.check_output(["nm", "--no-sort", module], text=True)
    offsets = [f"-DAT_{c or method}=0x{offset}" for offset, c, method in _FUNCTION.findall(symbols)]
    command = ["cc", "-O3", "-shared", "-fPIC", "-pthread", *offsets]
    for source, library in (("real_driver.c", "libedgetpu.so.1"), ("mock_usb.c", "libusb-1.0.so.0")):
        subprocess.run([*command, HERE / source, "-ldl", "-o", library], cwd=built.name, check=True)
    return built


class RealDriver:
    """A machine in `root`, with its own sys and dev. Processes started with `env` use it."""

    def __init__(self, root):
        self.root = Path(root).resolve()
        (self.root / "dev/bus/usb/002").mkdir(parents=True)
        shutil.copy(Path(_build().name, "libusb-1.0.so.0"), self.root)
        self._addresses = itertools.count(10, 2)  # each takes the next with its firmware
        self.env = {"LD_LIBRARY_PATH": f"{self.root}:{_build().name}"}

    def plug(self, port, model, has_firmware=True, invoke_ms=0, answers=None):
        """Plug a Coral into port 1 to 8. It has to be told the model, to know how much to answer.

        By default it answers with zeros, in which no model finds anything.
        """
        coral = MockCoral(self.root, port, next(self._addresses), ANSWER_BYTES[model.name])
        coral.answer(np.zeros(coral.answer_bytes) if answers is None else answers)
        vendor, product = ("18d1", "9302") if has_firmware else ("1a6e", "089a")
        coral.write(
            busnum=2, speed=5000, invoke_us=round(1000 * invoke_ms), idProduct=product, idVendor=vendor
        )
        return coral


class MockCoral:
    def __init__(self, root, port, address, answer_bytes):
        self._root, self.path = root, root / f"sys/bus/usb/devices/2-{port}"
        self.path.mkdir(parents=True, exist_ok=True)
        self.answer_bytes = answer_bytes
        self.write(devnum=address, answer_bytes=answer_bytes)
        self.node.touch()

    @property
    def node(self):
        return self._root / f"dev/bus/usb/002/{int((self.path / 'devnum').read_text()):03}"

    def write(self, **values):
        for name, value in values.items():
            (self.path / name).write_text(f"{value}\n")

    def answer(self, answers):
        """The bytes that the chip gives from now on: one answer, or several to give in turn."""
        np.asarray(answers).astype(np.uint8).tofile(self.path / "answers")

    def inject(self, fault):
        assert fault in FAULTS
        (self.path / fault).touch()

    def events(self, kind):
        """The numbers noted at each event of a kind.

        `firmware`: its bytes. `claim` and `refusal`: the pid. `weights` and `invoke`: the time, and the sum
        of the picture's bytes.
        """
        log = self.path / "events"
        lines = [line.split() for line in (log.read_text() if log.exists() else "").split("\n")[:-1]]
        return [tuple(map(float, numbers)) for name, *numbers in lines if name == kind]


def record_answers(compiled, source, pictures):
    """What a chip would answer to each picture, as the CPU computes it with the model's uncompiled source.

    The chip has a layout of its own, which is learnt by numbering the bytes and seeing where the driver puts
    them.
    """
    model = load_model(compiled)
    program = Program(compiled, model.graph.inputs[0], _split(model.content)[0])
    numbers = np.arange(ANSWER_BYTES[compiled.name])
    with tempfile.TemporaryDirectory() as root, mock.patch.object(host, "SYS", Path(root, "none")):
        driver = RealDriver(root)
        coral = driver.plug(1, compiled)

        def send(answer):
            coral.answer(answer)
            return _flatten(process.run(0, model.encode(pictures[0])))

        with mock.patch.dict(os.environ, driver.env), TpuProcess(list_tpus().tpus[0], program) as process:
            signs = send(0 * numbers)  # the driver flips the top bit of a signed type
            places = sum((send(numbers >> shift) ^ signs).astype(int) << shift for shift in (0, 8, 16))

    native = interpreter_module().Interpreter
    cpu = native(str(source), experimental_preserve_all_tensors=True)
    cpu.allocate_tensors()
    indexes = {tensor["name"]: tensor["index"] for tensor in cpu.get_tensor_details()}
    from_chip = [
        indexes[output["name"]] for output in native(model_content=program.on_chip).get_output_details()
    ]
    answers = np.zeros((len(pictures), len(numbers)), np.uint8)
    for answer, picture in zip(answers, pictures, strict=True):
        cpu.set_tensor(cpu.get_input_details()[0]["index"], model.encode(picture))
        cpu.invoke()
        answer[places] = _flatten(map(cpu.get_tensor, from_chip)) ^ signs
    return answers


def _flatten(tensors):
    return np.concatenate([tensor.view(np.uint8).ravel() for tensor in tensors])


if __name__ == "__main__":
    download()
