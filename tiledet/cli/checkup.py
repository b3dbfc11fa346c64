"""What `tiledet doctor` finds, one line at a time."""

import os
import platform
import re
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

import tiledet
from tiledet.cores import usable_cores
from tiledet.devices.base import DeviceLostError
from tiledet.devices.cpu import Cpu, open_litert
from tiledet.devices.edgetpu import host, remedies
from tiledet.devices.edgetpu.link import Link
from tiledet.devices.edgetpu.listing import Listing, NoCoralError, explain_no_device, list_tpus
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


@dataclass(frozen=True)
class Finding:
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
    system = f"{platform.system()} {platform.release()} {platform.machine()}, {usable_cores()} cores"
    yield Finding("ok", "tiledet", f"{tiledet.__version__} on {system}")
    packages = f"NumPy {np.__version__}, OpenCV {cv2.__version__}, PyAV {_find_version('av')}"
    yield Finding("ok", "Python", f"{platform.python_version()} at {sys.executable}, {packages}")
    yield from _check_opencv()
    builtin = load_model(catalogue.BUILTIN)
    yield (cpu := _check_interpreter())
    if cpu.level == "ok":
        yield (cpu := _try_cpu(builtin))

    listing = yield from _check_library()
    free = [tpu for tpu in listing.tpus if not host.obstacle(tpu)] if cpu.level == "ok" else []
    trial, reference = (
        (yield from _load_trial(variants, anchors, builtin, compare)) if free else (builtin, None)
    )
    for tpu in listing.tpus:
        yield Finding("ok", tpu.name, f"{'USB' if tpu.kind == 'usb' else 'PCIe'} Coral at {tpu.path}")
        if obstacle := host.obstacle(tpu):
            yield Finding("FAIL", tpu.name, obstacle)
        elif tpu in free:
            yield from _try_coral(tpu, listing, trial, reference)
        # Afterwards, when a USB device has come back with its firmware.
        yield from _check_link(tpu)
        yield from _check_temperature(tpu)
    if cpu.level == "ok" and not listing.tpus and (finding := try_openvino(builtin)):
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


def _check_opencv() -> Iterator[Finding]:
    """Every build installs itself as `cv2`, so the one that tiledet asks for can overwrite the user's own."""
    if _find_version("opencv-python-headless") and re.search(r"GUI: +NONE", cv2.getBuildInformation()):
        for name in ("opencv-python", "opencv-contrib-python"):
            if version := _find_version(name):
                yield Finding(
                    "warn",
                    "OpenCV",
                    f"opencv-python-headless has replaced {name}, so cv2.imshow does not work: "
                    f"run `pip install --force-reinstall --no-deps {name}=={version}`.",
                )


def _check_interpreter() -> Finding:
    for package in PACKAGES:
        if find_spec(package):
            name = package.replace("_", "-")
            return Finding("ok", "Interpreter", f"{name} {_find_version(name) or 'of unknown version'}")
    return Finding("FAIL", "Interpreter", "None is installed: run `pip install ai-edge-litert`.")


def _try_cpu(model: Model) -> Finding:
    try:
        (invoke_s,) = _time_invokes(model, open_litert(model, 1))
    except TiledetError as error:
        return Finding("FAIL", "CPU", str(error))
    return Finding("ok", "CPU", f"{model.path.name} runs in {invoke_s * 1000:.1f} ms an inference")


def _check_library() -> Generator[Finding, None, Listing]:
    listing = Listing("", ())
    try:
        listing = list_tpus()
    except DeviceError as error:
        yield Finding("note" if isinstance(error, NoCoralError) else "FAIL", "libedgetpu", str(error))
    else:
        yield Finding("ok", "libedgetpu", listing.version)
        # Only a compiled model reaches its crash, and there may be none to try.
        if listing.runtime and listing.runtime < OLDEST_RUNTIME:
            yield Finding("FAIL", "libedgetpu", remedies.OLD_LIBRARY.format(runtime=listing.runtime))
        if not (listing.tpus or host.pci_corals(driverless=True)):
            yield Finding("FAIL", "Devices", str(explain_no_device()))
    for address in host.pci_corals(driverless=True):
        yield Finding("FAIL", "Devices", remedies.NO_PCI_DRIVER.format(address=address))
    return listing


def _load_trial(
    variants: Variants, anchors: Anchors | None, builtin: Model, compare: bool
) -> Generator[Finding, None, tuple[Model, Model | None]]:
    """The model to try on the Corals, and the uncompiled one to compare them with."""
    try:
        load = variants.compiled or variants.plain
        trial = load(None, anchors) if load else builtin
        if compare and variants.compiled and variants.plain:
            return trial, variants.plain(None, anchors)
    except ModelError as error:
        yield Finding("warn", "Model", str(error))
        return builtin, None
    if compare and variants.compiled:
        yield Finding(
            "note", "Model", "Its uncompiled file is not here, so nothing is compared with the CPU."
        )
    return builtin if is_onnx(trial.path) else trial, None


def _try_coral(tpu: Tpu, listing: Listing, model: Model, reference: Model | None) -> Iterator[Finding]:
    try:
        with Link(tpu, Program.of(model, listing.runtime)) as link:
            for _ in range(INVOKES):
                outputs = link.run(0, encode_sample(model))
                model.decode(outputs, threshold=0.5)
        expected = reference and open_litert(reference, 1).run(0, encode_sample(reference))
    except TiledetError as error:
        yield Finding("FAIL", tpu.name, str(link.failure if isinstance(error, DeviceLostError) else error))
        return
    if not model.graph.compiled:
        yield Finding(
            "warn",
            tpu.name,
            f"It opens and an inference ran, but on the CPU, since {model.path.name} is not compiled. "
            "To try the chip and its library, give a compiled model with -m.",
        )
        return
    yield Finding("ok", tpu.name, f"{model.path.name} runs in {link.sheet_s * 1000:.1f} ms an inference")
    if expected:
        agreement = compare_outputs(model, outputs, expected, reference)
        yield Finding("ok" if agreement.good else "warn", tpu.name, f"Against the CPU, {agreement}.")


def _check_link(tpu: Tpu) -> Iterator[Finding]:
    speed = host.usb_speed_mbps(tpu)
    if speed and speed >= USB_3_MBPS:
        yield Finding("ok", tpu.name, f"USB 3 link, {speed:g} Mbit/s")
    elif speed:
        yield Finding(
            "warn",
            tpu.name,
            f"A USB 2 link ({speed:g} Mbit/s) makes it several times slower: use a USB 3 port and cable.",
        )


def _check_temperature(tpu: Tpu) -> Iterator[Finding]:
    now_c = host.temperature_c(tpu)
    throttle_c = host.temperature_c(tpu, "trip_point0_temp") or THROTTLE_C
    if now_c is not None and now_c >= throttle_c - WARM_MARGIN_C:
        yield Finding(
            "warn",
            tpu.name,
            f"It is hot, at {now_c:.0f} C, and slows down from {throttle_c:.0f} C: fit a heat sink or a fan.",
        )
    elif now_c is not None:
        yield Finding("ok", tpu.name, f"{now_c:.0f} C")
