"""Which Corals there are, and which of them a device string means."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE, STDOUT, TimeoutExpired

from tiledet.children import start_child
from tiledet.devices.edgetpu import driver, host, remedies
from tiledet.devices.edgetpu.tpu import Tpu
from tiledet.errors import DeviceError, SettingError

_TERM = re.compile(r"(usb|pci)|(usb|pci|):([0-9]{1,4})")


class NoCoralError(DeviceError):
    """Nothing suggests that this machine has a Coral."""


@dataclass(frozen=True)
class Listing:
    version: str
    tpus: tuple[Tpu, ...]

    @property
    def runtime(self) -> int | None:
        """The version that a compiled model's needs are compared with."""
        found = re.search(r"RuntimeVersion\((\d+)\)", self.version)
        return int(found[1]) if found else None


@dataclass(frozen=True)
class Term:
    """One of pycoral's device strings. An empty kind is either; no index is any one device."""

    kind: str
    index: int | None

    def __str__(self) -> str:
        return self.kind if self.index is None else f"{self.kind}:{self.index}"


def list_tpus() -> Listing:
    """Ask libedgetpu, in a process of its own. Raises `DeviceError` if it is missing or broken."""
    if sys.platform == "win32":
        raise NoCoralError("tiledet cannot use a Coral on Windows: use Linux, or --device cpu.")
    status, log = _run_lister()
    if driver.STARTED not in log.splitlines():
        raise remedies.cannot_start(remedies.describe_end(status, log))
    if not (line := re.search(r"^\{.*\}$", log, re.MULTILINE)):
        raise DeviceError(remedies.LISTING_FAILED)
    report = json.loads(line[0])
    if "error" in report:
        raise _explain_unloadable(report["error"])
    return Listing(report["version"], _number(report["devices"]))


def _run_lister() -> tuple[int | None, str]:
    """Its exit status, which is None if it hung, and all that it printed."""
    try:
        child = start_child(driver.__name__, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    except OSError as error:
        raise remedies.cannot_start(str(error)) from error
    with child:
        try:
            output = child.communicate(timeout=driver.LISTING_S)[0]
        except TimeoutExpired as hung:
            output = hung.output or b""
        finally:
            status = child.returncode
            child.kill()
    return status, output.decode(errors="replace")


def _explain_unloadable(reason: str) -> DeviceError:
    absent = (f"{driver.LIBRARY}: cannot open", "(no such file", "image not found")
    if not any(sign in reason for sign in absent):
        return DeviceError(remedies.BROKEN_LIBRARY.format(reason=reason))
    if host.usb_corals() or host.pci_corals():
        return DeviceError(remedies.CORAL_WITHOUT_LIBRARY)
    return NoCoralError(remedies.NO_LIBRARY)


def _number(devices: Sequence[Sequence[str]]) -> tuple[Tpu, ...]:
    """Number each kind by path. The driver's own order changes as devices get their firmware."""
    tpus: list[Tpu] = []
    for kind in dict.fromkeys(kind for kind, _ in devices):
        paths = sorted((path for other, path in devices if other == kind), key=_natural_order)
        tpus += [Tpu(kind, path, f"{kind}:{index}") for index, path in enumerate(paths)]
    return tuple(tpus)


def _natural_order(path: str) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(8), path)


def parse_terms(device: str) -> tuple[Term, ...]:
    """The terms of a list such as `usb:0,pci`."""
    matches = [_TERM.fullmatch(term) for term in re.split(r"\s*,\s*|\s+", device)]
    if not all(matches):
        raise SettingError(
            f"Unknown device {device!r}: use auto, cpu, edgetpu, openvino, or Corals as in usb:0,pci:1 or :0."
        )
    return tuple(Term(m[1], None) if m[1] else Term(m[2], int(m[3])) for m in filter(None, matches))


def select(terms: Sequence[Term], tpus: Sequence[Tpu]) -> list[Tpu]:
    """The devices that the terms mean, each once. No terms mean all devices."""
    if not tpus:
        raise explain_no_device()
    chosen: dict[Tpu, None] = {}
    for term in sorted(terms, key=lambda term: term.index is None):
        fitting = [tpu for tpu in tpus if term.kind in ("", tpu.kind)]
        if term.index is None:
            fitting = [tpu for tpu in fitting if tpu not in chosen]
            fitting.sort(key=lambda tpu: bool(host.obstacle(tpu)))
        if len(fitting) <= (term.index or 0):
            found = ", ".join(tpu.name for tpu in tpus)
            raise DeviceError(f"There is no Coral for '{term}', only {found}: name one of those, or edgetpu.")
        chosen[fitting[term.index or 0]] = None
    return list(chosen or tpus)


def explain_no_device() -> DeviceError:
    """Why the library lists nothing."""
    if addresses := host.pci_corals(driverless=True):
        return DeviceError(remedies.NO_PCI_DRIVER.format(address=addresses[0]))
    if host.usb_corals() or host.pci_corals():
        return DeviceError(remedies.NOT_PASSED_THROUGH)
    return NoCoralError(remedies.NO_DEVICE)
