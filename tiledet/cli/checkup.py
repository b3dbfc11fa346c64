"""What `tiledet doctor` finds, one line at a time. Whatever could crash runs in a child."""

import itertools
import platform
import re
import sys
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from typing import Literal

import cv2
import numpy as np

import tiledet
from tiledet.devices.base import DeviceLostError
from tiledet.devices.cpu import open_litert
from tiledet.devices.edgetpu import host, remedies
from tiledet.devices.edgetpu.link import Link
from tiledet.devices.edgetpu.listing import Listing, NoCoralError, Tpu, list_tpus, no_device
from tiledet.devices.edgetpu.program import Program
from tiledet.devices.interpreter import PACKAGES
from tiledet.devices.openvino import open_openvino
from tiledet.errors import DeviceError, ModelError, TiledetError
from tiledet.model import catalogue
from tiledet.model.loading import Anchors, Model, load_model
from tiledet.model.sample import encode_sample
from tiledet.model.variants import Variants, find_variants

INVOKES = 5
WORTHWHILE_GAIN = 1.25  # less is within the noise of so few invokes, and OpenVINO takes longer to start
SUPERSPEED_MBPS = 5000
THROTTLE_C = 85.0  # the apex module's default
WARM_MARGIN_C = 10.0


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "warn", "FAIL"]
    topic: str
    text: str


def examine(model: str | None = None, anchors: Anchors | None = None) -> Iterator[Finding]:
    """`model` is the one to try on each Coral."""
    variants = find_variants(model, needs_compiled=True)
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    yield Finding("ok", "tiledet", f"{tiledet.__version__} on {system}")
    yield Finding("ok", "Python", f"{platform.python_version()} at {sys.executable}, NumPy {np.__version__}")
    yield from _opencv()
    interpreter = _interpreter()
    yield interpreter
    builtin = load_model(catalogue.BUILTIN)
    if interpreter.level == "ok":
        interpreter = _inference(None, builtin)
        yield interpreter

    listing = yield from _library()
    tpus = listing.tpus
    free = [tpu for tpu in tpus if not host.obstacle(tpu)] if interpreter.level == "ok" else []
    trial = (yield from _trial_model(variants, anchors, builtin)) if free else builtin
    for tpu in tpus:
        yield Finding("ok", tpu.name, f"{'USB' if tpu.kind == 'usb' else 'PCIe'} Coral at {tpu.path}")
        if obstacle := host.obstacle(tpu):
            yield Finding("FAIL", tpu.name, obstacle)
        elif tpu in free:
            yield _inference(tpu, trial, listing.version)
        # Afterwards, when a USB device has come back with its firmware.
        yield from _link_speed(tpu)
        yield from _temperature(tpu)


def _version(distribution: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=distribution)), None)


def _opencv() -> Iterator[Finding]:
    """Every build installs itself as `cv2`, so the one that tiledet asks for can overwrite the user's own."""
    if _version("opencv-python-headless") and re.search(r"GUI: +NONE", cv2.getBuildInformation()):
        for name in ("opencv-python", "opencv-contrib-python"):
            if version := _version(name):
                yield Finding(
                    "warn",
                    "OpenCV",
                    f"opencv-python-headless has replaced {name}, so cv2.imshow does not work: "
                    f"run `pip install --force-reinstall --no-deps {name}=={version}`.",
                )


def _interpreter() -> Finding:
    for package in PACKAGES:
        if find_spec(package):
            name = package.replace("_", "-")
            return Finding("ok", "Interpreter", f"{name} {_version(name) or 'of unknown version'}")
    return Finding("FAIL", "Interpreter", "None is installed: run `pip install ai-edge-litert`.")


def try_openvino(model: Model) -> Finding | None:
    """Whether `--device openvino` would be faster with this model. None where it is unlikely to be."""
    if not find_spec("openvino"):
        advice = "This CPU may be up to twice as fast with `pip install openvino` and --device openvino."
        return Finding("note", "OpenVINO", advice) if platform.machine() in ("x86_64", "AMD64") else None
    try:
        engines = open_litert(model, 1), open_openvino(model, 1)
    except (TiledetError, ImportError) as error:
        return Finding("note", "OpenVINO", str(error))
    sample = encode_sample(model)
    for _, engine in itertools.product(range(INVOKES), engines):  # in turns, so that load falls on both
        engine.run(0, sample)
    gain = engines[0].sheet_s / engines[1].sheet_s
    advice = "add --device openvino" if gain >= WORTHWHILE_GAIN else "it would not help"
    return Finding(
        "ok", "OpenVINO", f"It runs {model.path.name} at {gain:.1f} times LiteRT's speed: {advice}."
    )


def _library() -> Generator[Finding, None, Listing]:
    listing = Listing("", ())
    try:
        listing = list_tpus()
    except DeviceError as error:
        yield Finding("note" if isinstance(error, NoCoralError) else "FAIL", "libedgetpu", str(error))
    else:
        yield Finding("ok", "libedgetpu", listing.version)
        if not (listing.tpus or host.pci_corals(driverless=True)):
            yield Finding("FAIL", "Devices", str(no_device()))
    for address in host.pci_corals(driverless=True):
        yield Finding("FAIL", "Devices", remedies.NO_PCI_DRIVER.format(address=address))
    return listing


def _trial_model(
    variants: Variants, anchors: Anchors | None, builtin: Model
) -> Generator[Finding, None, Model]:
    try:
        loader = variants.compiled or variants.plain
        return loader(None, anchors) if loader else builtin
    except ModelError as error:
        yield Finding("warn", "Model", str(error))
        return builtin


def _inference(tpu: Tpu | None, model: Model, library_version: str = "") -> Finding:
    topic = tpu.name if tpu else "CPU"
    noise = np.random.default_rng(0).integers(0, 256, (*model.size_wh[::-1], 3), np.uint8)
    try:
        with Link(tpu, Program.of(model, library_version)) as link:
            for _ in range(INVOKES):
                model.decode(link.run(0, model.encode(noise)), threshold=0.5)
    except DeviceLostError:
        return Finding("FAIL", topic, str(link.failure))
    except TiledetError as error:
        return Finding("FAIL", topic, str(error))
    if tpu and not model.graph.compiled:
        return Finding(
            "warn",
            topic,
            f"It opens and an inference ran, but on the CPU, since {model.path.name} is not compiled. "
            "To try the chip itself, give a compiled model with -m.",
        )
    return Finding("ok", topic, f"{model.path.name} runs in {link.invoke_s * 1000:.1f} ms an inference")


def _link_speed(tpu: Tpu) -> Iterator[Finding]:
    speed = host.usb_speed_mbps(tpu)
    if speed and speed >= SUPERSPEED_MBPS:
        yield Finding("ok", tpu.name, f"USB 3 link, {speed:g} Mbit/s")
    elif speed:
        yield Finding(
            "warn",
            tpu.name,
            f"A USB 2 link ({speed:g} Mbit/s) makes it several times slower: use a USB 3 port and cable.",
        )


def _temperature(tpu: Tpu) -> Iterator[Finding]:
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
