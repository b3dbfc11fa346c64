"""What Linux knows about a Coral without opening it. Where there is no sysfs, nothing is known."""

import os
from contextlib import suppress
from pathlib import Path

from tiledet.devices.edgetpu import remedies
from tiledet.devices.edgetpu.tpu import Tpu

SYS = Path("/sys")
DEV = Path("/dev")
PROC = Path("/proc")

USB_IDS = (("1a6e", "089a"), ("18d1", "9302"))  # at power-on, and once it has its firmware
PCI_ID = ("0x1ac1", "0x089a")


def usb_corals() -> list[str]:
    """The ports that hold a Coral."""
    ports = sorted(SYS.glob("bus/usb/devices/*"))
    return [port.name for port in ports if (_read(port / "idVendor"), _read(port / "idProduct")) in USB_IDS]


def pci_corals(driverless: bool = False) -> list[str]:
    """The PCI addresses that hold a Coral."""
    slots = sorted(SYS.glob("bus/pci/devices/*"))
    corals = [slot for slot in slots if (_read(slot / "vendor"), _read(slot / "device")) == PCI_ID]
    return [slot.name for slot in corals if not (driverless and (slot / "driver").exists())]


def usb_speed_mbps(tpu: Tpu) -> float | None:
    return _read_number(_port(tpu) / "speed") if tpu.kind == "usb" else None


def temperature_c(tpu: Tpu, sensor: str = "temp") -> float | None:
    """Only PCIe devices have a reading. `trip_point0_temp` is where they start to slow down."""
    millidegrees = _read_number(_apex(tpu) / sensor) if tpu.kind == "pci" else None
    return None if millidegrees is None else millidegrees / 1000


def obstacle(tpu: Tpu) -> str | None:
    """Why it should not be opened.

    Trying would take 25 s without permission, and would reset the device under any present owner.
    """
    node = _node(tpu)
    if node and not os.access(node, os.R_OK | os.W_OK):
        if os.path.lexists(node):
            return remedies.forbidden(tpu)
        if tpu.kind == "usb":
            return remedies.NOT_PASSED_THROUGH
    if tpu.kind == "pci":
        owner = int(_read_number(_apex(tpu) / "device_owner") or 0)
        return remedies.busy(tpu, _describe(owner)) if owner else None
    # A claimed interface is bound to the kernel's usbfs driver, and that is visible to every user.
    if any(driver.resolve().name == "usbfs" for driver in _port(tpu).glob("*:*/driver")):
        return remedies.busy(tpu, _describe(_find_holder(node) if node else None))
    return None


def _node(tpu: Tpu) -> Path | None:
    if tpu.kind == "pci":
        return Path(tpu.path)
    bus, address = (_read_number(_port(tpu) / name) for name in ("busnum", "devnum"))
    return DEV / f"bus/usb/{bus:03.0f}/{address:03.0f}" if bus and address else None


def _port(tpu: Tpu) -> Path:
    return SYS / "bus/usb/devices" / Path(tpu.path).name


def _apex(tpu: Tpu) -> Path:
    return SYS / "class/apex" / Path(tpu.path).name


def _find_holder(node: Path) -> int | None:
    """A process that has the node open, among those that this user may see into."""
    for process in PROC.glob("[0-9]*"):
        with suppress(OSError):
            if any(descriptor.readlink() == node for descriptor in (process / "fd").iterdir()):
                return int(process.name)
    return None


def _describe(pid: int | None) -> str | None:
    if pid is None:
        return None
    name = _read(PROC / str(pid) / "comm")
    return f"pid {pid}, {name}" if name else f"pid {pid}"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _read_number(path: Path) -> float | None:
    try:
        return float(_read(path))
    except ValueError:
        return None
