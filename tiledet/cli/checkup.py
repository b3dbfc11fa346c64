"""What `tiledet doctor` finds, one line at a time."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
import numpy as np

import tiledet
from tiledet.cores import usable_cores
from tiledet.devices.base import DeviceLostError
from tiledet.devices.cpu import Cpu, open_litert
from tiledet.devices.edgetpu import host, remedies
from tiledet.devices.edgetpu.listing import Listing, NoCoralError, explain_no_device, list_tpus
from tiledet.devices.edgetpu.process import TpuProcess
from tiledet.devices.edgetpu.program import Program
from tiledet.devices.edgetpu.tpu import Tpu
from tiledet.devices.faster import WORTHWHILE_GAIN, time_engines
from tiledet.devices.interpreter import PACKAGES
from tiledet.devices.openvino import open_openvino
from tiledet.errors import DeviceError, ModelError, TiledetError
from tiledet.model import catalogue
from tiledet.model.loading import Anchors, Model, load_model
from tiledet.model.onnx_file import is_onnx
from tiledet.model.sample import compare_outputs, encode_sample
from tiledet.model.variants import SUFFIX, Variants, find_variants

INVOKES = 5  # enough for one that nothing has disturbed
OLDEST_RUNTIME = 14  # Google's build of runtime 13 crashes with every interpreter from 2.7 on
COMPARED_MODEL = "mobiledet-320"  # unlike the Coral's default model, it also has a file for the CPU
USB_3_MBPS = 5000  # as sysfs gives it; USB 2 has 480
THROTTLE_C = 85.0  # the apex module's default
WARM_MARGIN_C = 10.0  # a chip that is this near while idle gets there under load

_NOT_COMPARED = "Its uncompiled file is not here, so nothing is compared with the CPU."
_NOT_COMPILED = (
    "It opens and an inference ran, but on the CPU, since {} is not compiled. "
    "To try the chip and its library, give a compiled model with -m."
)


class Finding(NamedTuple):
    level: Literal["ok", "note", "warn", "FAIL"]
    topic: str
    text: str


def examine(
    model: str | None = None, anchors: Anchors | None = None, compare: bool = False
) -> Iterator[Finding]:
    """`model` is the one to try on each Coral, and with `compare` on the CPU too."""
    if compare and not model and not find_variants(catalogue.BUILTIN_NAME).compiled:
        model = COMPARED_MODEL
    variants = find_variants(model, needs_compiled=True)
    yield from _check_installation()
    builtin = load_model(catalogue.BUILTIN)
    yield (cpu := _try_cpu(builtin))
    listing = Listing("", ())
    try:
        listing = list_tpus()
        yield from _check_library(listing)
    except DeviceError as error:
        yield Finding("note" if isinstance(error, NoCoralError) else "FAIL", "libedgetpu", str(error))
    for address in host.pci_corals(driverless=True):
        yield Finding("FAIL", "Devices", remedies.NO_PCI_DRIVER.format(address=address))
    if listing.tpus:
        yield from _check_corals(listing, variants, anchors, builtin, compare)
    elif cpu.level == "ok" and (finding := try_openvino(builtin)):
        yield finding


def hide_private(text: str, model: str | None) -> str:
    """Without the user's folders, the name of their model, their mirror's address, and their processes."""
    if model and model.lower() not in (*catalogue.ENTRIES, catalogue.BUILTIN_NAME):
        stem = re.escape(Path(model).stem.removesuffix(SUFFIX))
        text = re.sub(rf"{stem}(?=({SUFFIX})?{re.escape(Path(model).suffix)})", "MODEL", text)
    folders = {Path(model or "").parent, catalogue.cache_folder(), Path(sys.executable).parent, Path("~")}
    # By name first, since a folder's name may hold spaces.
    for folder in sorted(map(os.path.expanduser, folders), key=len, reverse=True):
        text = text.replace(f"{folder}{os.sep}", "/.../") if len(folder) > 1 else text
    text = re.sub(r"\b(?!https://(github|raw\.githubusercontent)\.com/)\w+://\S+", "ADDRESS", text)
    text = re.sub(r"(?<![^\s(])/(?!sys/|dev/)\S*/", ".../", text)
    return re.sub(r" \(pid .*?\):", ":", text)


def try_openvino(model: Model) -> Finding | None:
    """Whether OpenVINO is faster with this model. None where it is unlikely to be."""
    if not find_spec("openvino"):
        advice = "This CPU may be up to twice as fast after `pip install openvino`."
        return Finding("note", "OpenVINO", advice) if platform.machine() in ("x86_64", "AMD64") else None
    try:
        litert_s, openvino_s = _time_invokes(model, open_litert(model, 1), open_openvino(model, 1))
    except TiledetError as error:
        return Finding("note", "OpenVINO", str(error))
    gain = litert_s / openvino_s
    advice = "that is worth using, as --device auto does" if gain >= WORTHWHILE_GAIN else "it would not help"
    speed = f"runs {model.path.name} at {gain:.1f} times LiteRT's speed"
    return Finding("ok", "OpenVINO", f"{_find_version('openvino')} {speed}: {advice}.")


def _time_invokes(model: Model, *devices: Cpu) -> list[float]:
    return time_engines(model, [partial(device.run, 0) for device in devices])


def _find_version(distribution: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=distribution)), None)


def _check_installation() -> Iterator[Finding]:
    system = f"{platform.system()} {platform.release()} {platform.machine()}, {usable_cores()} cores"
    yield Finding("ok", "tiledet", f"{tiledet.__version__} on {system}")
    versions = {"NumPy": np.__version__, "OpenCV": cv2.__version__, "PyAV": _find_version("av")}
    versions |= {name.replace("_", "-"): _find_version(name) for name in PACKAGES}
    packages = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    yield Finding("ok", "Python", f"{platform.python_version()} at {sys.executable}, {packages}")

    # Every build installs itself as `cv2`, so the one that tiledet asks for can overwrite the user's own.
    if _find_version("opencv-python-headless") and re.search(r"GUI: +NONE", cv2.getBuildInformation()):
        for name in filter(_find_version, ("opencv-python", "opencv-contrib-python")):
            cause = f"opencv-python-headless has replaced {name}, so cv2.imshow does not work"
            remedy = f"pip install --force-reinstall --no-deps {name}=={_find_version(name)}"
            yield Finding("warn", "OpenCV", f"{cause}: run `{remedy}`.")


def _try_cpu(model: Model) -> Finding:
    try:
        (invoke_s,) = _time_invokes(model, open_litert(model, 1))
    except TiledetError as error:
        return Finding("FAIL", "CPU", str(error))
    return _report_speed("CPU", model, invoke_s)


def _report_speed(device: str, model: Model, seconds: float) -> Finding:
    return Finding("ok", device, f"{model.path.name} runs in {seconds * 1000:.1f} ms an inference")


def _check_library(listing: Listing) -> Iterator[Finding]:
    yield Finding("ok", "libedgetpu", listing.version)
    # Only a compiled model reaches its crash, and there may be none to try.
    if listing.runtime and listing.runtime < OLDEST_RUNTIME:
        yield Finding("FAIL", "libedgetpu", remedies.OLD_LIBRARY.format(runtime=listing.runtime))
    if not (listing.tpus or host.pci_corals(driverless=True)):
        yield Finding("FAIL", "Devices", str(explain_no_device()))


def _check_corals(
    listing: Listing, variants: Variants, anchors: Anchors | None, model: Model, compare: bool
) -> Iterator[Finding]:
    """`model` is tried where `variants` cannot be."""
    reference = None
    load = variants.compiled or variants.plain
    if load and not all(map(host.obstacle, listing.tpus)):  # loading may download
        try:
            chosen = load(None, anchors)
            model = model if is_onnx(chosen.path) else chosen
            if compare and variants.compiled and variants.plain:
                reference = variants.plain(None, anchors)
            elif compare and variants.compiled:
                yield Finding("note", "Model", _NOT_COMPARED)
        except ModelError as error:
            yield Finding("warn", "Model", str(error))
    for tpu in listing.tpus:
        yield Finding("ok", tpu.name, f"{'USB' if tpu.kind == 'usb' else 'PCIe'} Coral at {tpu.path}")
        yield from _try_coral(tpu, listing, model, reference)
        # Afterwards, when a USB device has come back with its firmware.
        if speed_mbps := host.usb_speed_mbps(tpu):
            yield _judge_usb_speed(tpu, speed_mbps)
        if (now_c := host.temperature_c(tpu)) is not None:
            yield _judge_temperature(tpu, now_c)


def _try_coral(tpu: Tpu, listing: Listing, model: Model, reference: Model | None) -> Iterator[Finding]:
    try:
        with TpuProcess(tpu, Program.of(model, listing.runtime)) as process:
            for _ in range(INVOKES):
                outputs = process.run(0, encode_sample(model))
                model.decode(outputs, threshold=0.5)
        expected = reference and open_litert(reference, 1).run(0, encode_sample(reference))
    except TiledetError as error:
        yield Finding("FAIL", tpu.name, str(process.failure if isinstance(error, DeviceLostError) else error))
        return
    if model.graph.compiled:
        yield _report_speed(tpu.name, model, process.sheet_s)
    else:
        yield Finding("warn", tpu.name, _NOT_COMPILED.format(model.path.name))
    if expected:
        agreement = compare_outputs(model, outputs, expected, reference)
        yield Finding("ok" if agreement.good else "warn", tpu.name, f"Against the CPU, {agreement}.")


def _judge_usb_speed(tpu: Tpu, mbps: float) -> Finding:
    if mbps >= USB_3_MBPS:
        return Finding("ok", tpu.name, f"USB 3 link, {mbps:g} Mbit/s")
    slow = f"A USB 2 link ({mbps:g} Mbit/s) makes it several times slower: use a USB 3 port and cable."
    return Finding("warn", tpu.name, slow)


def _judge_temperature(tpu: Tpu, now_c: float) -> Finding:
    throttle_c = host.temperature_c(tpu, "trip_point0_temp") or THROTTLE_C
    if now_c < throttle_c - WARM_MARGIN_C:
        return Finding("ok", tpu.name, f"{now_c:.0f} C")
    hot = f"It is hot, at {now_c:.0f} C, and slows down from {throttle_c:.0f} C: fit a heat sink or a fan."
    return Finding("warn", tpu.name, hot)
