"""A stand-in for libedgetpu (libedgetpu.c), for what real_driver.py cannot show.

That is PCIe, detections in any picture, crashes inside the library, and restarts without its fixed waits.
"""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

FAULTS = {
    "abort": "a driver thread aborts the process, busy or idle",
    "segfault": "the next invoke crashes",
    "hang": "the next invoke never returns",
    "error": "the next invoke fails",
    "refuse": "opening fails with no reason",
    "hang-open": "opening never returns",
    "hang-close": "closing never returns",
}


@functools.cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "library.so")
        source = Path(__file__).with_name("libedgetpu.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-o", built, source, "-ldl"], check=True)
        return built.read_bytes()


def can_build():
    return Path("/proc/self").exists() and shutil.which("cc") is not None


class StandIn:
    """The library, in `folder`. Processes started with `env` find it, and the devices plugged into it."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "libedgetpu.so.1").write_bytes(_library())
        self.env = {"LD_LIBRARY_PATH": str(self.folder)}

    def plug(self, port="2-1", invoke_ms=0):
        """Plug in a USB device, or a PCIe one if `port` is like apex_0."""
        device = SimulatedTpu(self.folder / port)
        device.path.mkdir(exist_ok=True)
        (device.path / "invoke_ns").write_text(str(round(invoke_ms * 1e6)))
        device.replug()
        return device


class SimulatedTpu:
    def __init__(self, path):
        self.path = path

    def unplug(self):
        (self.path / "plugged").unlink()
        (self.path / "firmware").unlink(missing_ok=True)

    def replug(self):
        (self.path / "plugged").touch()

    def inject(self, fault, always=False):
        """Make one of FAULTS strike once, or every time until `mend`."""
        assert fault in FAULTS
        (self.path / (f"{fault}.always" if always else fault)).touch()

    def pending(self, fault):
        return (self.path / fault).exists()

    def mend(self):
        for file in self.path.glob("*.always"):
            file.unlink()

    def events(self, kind):
        """The numbers noted at each `attempt`, `open` or `close` (a pid), or `invoke` (the time)."""
        log = self.path / "events"
        lines = [line.split() for line in (log.read_text() if log.exists() else "").split("\n")[:-1]]
        return [tuple(map(float, numbers)) for name, *numbers in lines if name == kind]

    @property
    def pid(self):
        """The process that opened it last, or None."""
        opens = self.events("open")
        return int(opens[-1][0]) if opens else None
