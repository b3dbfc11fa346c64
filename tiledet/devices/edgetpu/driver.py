"""libedgetpu's C interface, for child processes. Run as a child, it prints the devices as JSON.

It imports only the standard library, so that looking for a Coral adds little to every start.
"""

import ctypes
import faulthandler
import json
import os
import sys

LIBRARY = "libedgetpu.1.dylib" if sys.platform == "darwin" else "libedgetpu.so.1"
KINDS = ("pci", "usb")  # in the order of edgetpu_device_type
LISTING_S = 10.0  # it takes milliseconds, but Python may have to start from a busy SD card
STARTED = "started"  # printed before the library is loaded, so that no earlier failure is laid to it

_PR_SET_PDEATHSIG = 1
_SIGKILL = 9


class _Record(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("path", ctypes.c_char_p))


class Driver:
    """Raises `OSError` if the library cannot be loaded."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(LIBRARY)
        self._library.edgetpu_list_devices.restype = ctypes.POINTER(_Record)
        self._library.edgetpu_version.restype = ctypes.c_char_p

    def devices(self) -> list[tuple[str, str]]:
        """The kind and path of each device, busy and forbidden ones too, in the order that indexes follow."""
        count = ctypes.c_size_t()
        records = self._library.edgetpu_list_devices(ctypes.byref(count))
        found = [(record.type, os.fsdecode(record.path)) for record in records[: count.value]]
        self._library.edgetpu_free_devices(records)
        return [(KINDS[kind], path) for kind, path in found if kind < len(KINDS)]

    def option_for(self, kind: str, path: str) -> str | None:
        """The delegate's `device` option for this path. It holds only until any USB device is next opened."""
        paths = [other for other_kind, other in self.devices() if other_kind == kind]
        return f"{kind}:{paths.index(path)}" if path in paths else None

    def version(self) -> str:
        return os.fsdecode(self._library.edgetpu_version())

    def set_verbosity(self, level: int) -> None:
        self._library.edgetpu_verbosity(level)


def die_with_parent() -> None:
    """Die with the thread that started this process, where the kernel offers that, and leave no core dump."""
    import resource  # the parent imports this module on Windows too

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _describe() -> dict[str, object]:
    try:
        driver = Driver()
    except (OSError, AttributeError) as error:
        return {"error": str(error)}
    return {"version": driver.version(), "devices": driver.devices()}


if __name__ == "__main__":
    die_with_parent()
    faulthandler.dump_traceback_later(2 * LISTING_S, exit=True)  # in case the parent is gone by then
    os.write(1, f"\n{STARTED}\n".encode())
    os.write(1, f"\n{json.dumps(_describe())}\n".encode())
