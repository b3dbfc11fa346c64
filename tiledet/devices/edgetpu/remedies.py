"""The driver reports most failures as an empty error or a signal. Each function here puts one into words."""

import re
import signal
from pathlib import Path

from tiledet.devices.edgetpu.tpu import Tpu
from tiledet.errors import DeviceError, ModelError, TiledetError

INSTALL = "install libedgetpu1-std from https://github.com/feranick/libedgetpu/releases"
POWER = "try a USB 3 port, a better cable or a powered hub"

NO_LIBRARY = f"The Coral's library, libedgetpu, is not installed: to use a Coral, {INSTALL}."
CORAL_WITHOUT_LIBRARY = f"A Coral is plugged in, but its library, libedgetpu, is not installed: {INSTALL}."
BROKEN_LIBRARY = f"libedgetpu cannot be loaded ({{reason}}): {INSTALL}, in the build for this system."
LISTING_FAILED = f"libedgetpu crashed or hung while looking for devices: replug the Coral, or {INSTALL}."
NO_DEVICE = f"No Coral was found: plug one in, and if it is plugged in, {POWER}."
NOT_PASSED_THROUGH = (
    "A Coral is plugged in, but its device node is not visible here: "
    "give this container or service all of /dev/bus/usb, since a USB Coral takes a new node once it has "
    "its firmware. For a PCIe Coral, give it /dev/apex_0."
)
NO_PCI_DRIVER = (
    "The PCIe Coral at {address} has no kernel driver: install the gasket and apex modules from "
    "https://github.com/jnicolson/gasket-builder, then run `sudo modprobe apex`."
)

OLD_LIBRARY = (
    "This is a libedgetpu of 2020 or earlier (runtime {runtime}), which crashes beside any recent TFLite "
    f"runtime: remove it and {INSTALL}."
)
_MISMATCH = (
    "libedgetpu and the TFLite runtime crash together, as Google's own builds of the library do with any "
    f"recent runtime: remove that one and {INSTALL}."
)

_NO_NODE = re.compile(r"USB error -4 \[OpenDevice")  # libusb lists it from sysfs, but finds no file to open
_DENIED = re.compile(r"Permission denied|USB error -3\b")
_BUSY = re.compile(r"USB error -6\b|Operation not permitted|resource busy")
_TOO_NEW = re.compile(r"requires runtime version \((\d+)\).*runtime version \((\d+)\)")
_CRASHES = (-signal.SIGSEGV, -signal.SIGILL)
_OURS = {"ModelError": ModelError, "DeviceError": DeviceError}  # which are in words already


class BusyError(DeviceError):
    """The device turned out to have an owner. On USB, each such attempt disturbs that owner."""


def unplugged(tpu: Tpu) -> str:
    return f"The Coral {tpu.name} is no longer found at {tpu.path}: plug it in again."


def forbidden(tpu: Tpu) -> str:
    group, then = ("plugdev", " and replug it") if tpu.kind == "usb" else ("apex", "")
    return (
        f"This user has no permission to open the Coral {tpu.name}: run `sudo usermod -aG {group} $USER`, "
        f"log in again{then}. If that is not enough, its udev rule is missing."
    )


def busy(tpu: Tpu, owner: str | None = None) -> str:
    who = f" ({owner})" if owner else ""
    return (
        f"The Coral {tpu.name} is in use by another process{who}: stop that, or choose another with --device."
    )


def hung(tpu: Tpu, doing: str, seconds: float) -> str:
    return f"The Coral {tpu.name} did not answer within {seconds:.3g} s {doing}{_if_it_recurs(tpu)}"


def obstacle_in(tpu: Tpu, log: str) -> str | None:
    """The words for a failure to open that the driver keeps retrying, if its log shows one."""
    if _NO_NODE.search(log):
        return NOT_PASSED_THROUGH
    return forbidden(tpu) if _DENIED.search(log) else None


def explain_refusal(tpu: Tpu, log: str) -> DeviceError:
    """Why the delegate did not load, which only the driver's log can tell."""
    if _BUSY.search(log):
        return BusyError(busy(tpu))
    if reason := obstacle_in(tpu, log):
        return DeviceError(reason)
    return DeviceError(f"The Coral {tpu.name} refused to open{_quote(log)}{_if_it_recurs(tpu)}")


def too_new(model: Path, needed: int, present: int) -> ModelError:
    return ModelError(
        f"{model} needs Edge TPU runtime version {needed}, but this libedgetpu is version {present}: "
        f"{INSTALL}."
    )


def explain_exception(tpu: Tpu, model: Path, kind: str, message: str) -> TiledetError:
    """An exception in the child, of the class named `kind`."""
    if versions := _TOO_NEW.search(message):
        return too_new(model, int(versions[1]), int(versions[2]))
    if "Unsupported data type in custom op handler" in message:
        return DeviceError(_MISMATCH)
    if kind in _OURS:
        return _OURS[kind](message)
    return DeviceError(
        f"The Coral {tpu.name} failed ({kind}: {' '.join(message.split())}){_if_it_recurs(tpu)}"
    )


def explain_exit(tpu: Tpu, status: int | None, was_ready: bool, log: str) -> DeviceError:
    """Why a child ended without saying so."""
    if status in _CRASHES and not was_ready:
        return DeviceError(_MISMATCH)
    return DeviceError(f"The Coral {tpu.name} was lost: {describe_end(status, log)}{_if_it_recurs(tpu)}")


def cannot_start(cause: str) -> DeviceError:
    """Of a child that never got as far as libedgetpu."""
    return DeviceError(
        f"Cannot start Python as a child process for the Coral: {cause}. Mend that, or use --device cpu."
    )


def describe_end(status: int | None, log: str) -> str:
    if status is None:
        return "its process stopped answering"
    names = {-number.value: number.name for number in signal.Signals}
    return f"its process ended with {names.get(status, f'status {status}')}{_quote(log)}"


def _if_it_recurs(tpu: Tpu) -> str:
    return f". If this recurs, {POWER if tpu.kind == 'usb' else 'check its cooling, and `dmesg` for apex'}."


def _quote(log: str) -> str:
    """The driver's last words, without their file and line."""
    last = log.strip().rpartition("\n")[2]
    words = re.sub(r"^[IWEF] \S*\] ", "", last).strip().rstrip(".")
    return f" ({words[:200]})" if words else ""
