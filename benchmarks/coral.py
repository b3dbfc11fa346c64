"""How busy simulated Corals are kept on 1080p stills.

    python -m benchmarks.coral [MODEL.tflite FOLDER] [--invoke-ms 10 22]

The devices are the tests' stand-in for libedgetpu. Each sleeps through an invoke, then gives outputs
that MODEL really gave on FOLDER's first 1080p picture. All else is the product's code, from reading each JPEG
to merging its boxes. Times come from the stand-in's own log of invokes.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import PIL.Image

from tests.devices.edgetpu.models import replay_model
from tests.devices.edgetpu.stand_in import StandIn
from tiledet import Detector
from tiledet.devices.edgetpu.driver import LIBRARY
from tiledet.devices.interpreter import Interpreter, interpreter_module
from tiledet.sources.images import read_image
from tiledet.sources.opening import pictures_in
from tiledet.tiling.sightings import Sightings

FRAME_WH = (1920, 1080)
SHARED = Path(__file__).resolve().parents[2] / "shared"
SECONDS = 2.0
SLOW_MS = 100  # about YOLOv8n on USB 2


def search_of(model):
    with Detector(model, device="cpu", threads=1) as detector:
        return detector._search


def record(model, picture, target):
    search, network, image = search_of(model), Interpreter(model), read_image(picture)
    outputs = [network.run(search.prepare(image, sheet)) for sheet in search.plan(FRAME_WH).sheets]
    return replay_model(model, target, outputs), len(outputs)


@contextmanager
def plugged(*invokes_ms):
    with tempfile.TemporaryDirectory() as folder:
        library = StandIn(folder)
        os.environ.update(library.env)
        yield [library.plug(f"2-{port}", invoke_ms) for port, invoke_ms in enumerate(invokes_ms, 1)]


def load(tpus, start, end):
    """Sheets a second, and the mean share of the time that a device was busy."""
    spans = [span for tpu in tpus for span in tpu.events("span") if span[1] > start and span[0] < end]
    inside = [(min(stop, end) - max(begin, start), stop - begin) for begin, stop in spans]
    sheets, busy_s = sum(part / whole for part, whole in inside), sum(part for part, _ in inside)
    return sheets / (end - start), busy_s / (end - start) / len(tpus)


def steady_span(results):
    """From the first result until SECONDS later, at a result."""
    next(results)
    start = time.monotonic()
    while time.monotonic() - start < SECONDS:
        next(results)
    end = time.monotonic()
    next(results)  # so that the invokes under way at the end are logged
    return start, end


def streamed(replay, pictures, *invokes_ms):
    with plugged(*invokes_ms) as tpus, Detector(replay, device="edgetpu") as detector:
        return load(tpus, *steady_span(iter(detector.stream(itertools.cycle(pictures)))))


def one_by_one(replay, pictures, *invokes_ms):
    """`detect` on a decoded picture, so nothing overlaps from one frame to the next."""
    with plugged(*invokes_ms) as tpus, Detector(replay, device="edgetpu") as detector:
        return load(tpus, *steady_span(map(detector.detect, itertools.repeat(read_image(pictures[0])))))


def plain_loop(model, replay, pictures):
    """Read, then prepare, invoke and decode each sheet in turn, then merge, in one thread."""
    search = search_of(model)
    delegate = interpreter_module().load_delegate(LIBRARY)
    network = Interpreter(replay, [delegate])

    def detect(picture):
        image = read_image(picture)
        sheets = search.plan(FRAME_WH).sheets
        looks = [search.decode(network.run(search.prepare(image, sheet)), sheet) for sheet in sheets]
        return search.merge(Sightings.joined(looks), FRAME_WH)

    span = steady_span(map(detect, itertools.cycle(pictures)))
    network = None  # ahead of its delegate
    return span


def plainly(model, replay, pictures, invoke_ms):
    spawn = multiprocessing.get_context("spawn")
    with plugged(invoke_ms) as tpus, ProcessPoolExecutor(1, spawn) as process:
        return load(tpus, *process.submit(plain_loop, model, replay, pictures).result())


def crossing_ms(replay, picture, invoke_ms, count=100):
    """The median round trip of a lone sheet, less the time inside the device."""
    with plugged(invoke_ms) as (tpu,), Detector(replay, device="edgetpu") as detector:
        search, (device,) = detector._search, detector._pool.devices
        tensor = search.prepare(read_image(picture), search.plan(FRAME_WH).sheets[0])
        trips_s = []
        for _ in range(count + 1):
            start = time.monotonic()
            device.run(0, tensor)
            trips_s.append(time.monotonic() - start)
        inside_s = [end - start for start, end in tpu.events("span")[-count:]]
    return 1000 * statistics.median(
        trip - inside for trip, inside in zip(trips_s[:-1], inside_s, strict=True)
    )


def report(name, measured, base, base_name):
    rate, busy = measured
    print(
        f"  {name:34}{rate:6.1f} sheets/s  {busy:6.1%} busy  {rate / base[0]:5.2f} x {base_name}", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, nargs="?", default=SHARED / "models/detectors/yolov8n_320.tflite")
    parser.add_argument("folder", type=Path, nargs="?", default=SHARED / "data/aerial")
    parser.add_argument("--invoke-ms", type=float, nargs="+", default=[10, 22])
    options = parser.parse_args()
    pictures = [path for path in pictures_in(options.folder) if PIL.Image.open(path).size == FRAME_WH]
    with tempfile.TemporaryDirectory() as folder:
        replay, sheets = record(options.model, pictures[0], Path(folder, "replay_edgetpu.tflite"))
        instant_ms = crossing_ms(replay, pictures[0], 0)
        print(f"To the child and back, with a device that takes no time: {instant_ms:.2f} ms a sheet")
        for ms in options.invoke_ms:
            print(f"Simulated devices, {ms:g} ms an invoke, {sheets} sheets a picture")
            plain, one = plainly(options.model, replay, pictures, ms), streamed(replay, pictures, ms)
            report("plain loop", plain, plain, "plain")
            report("1 device", one, plain, "plain")
            for count in (2, 4):
                report(f"{count} devices", streamed(replay, pictures, *[ms] * count), one, "1 device")
            alone = one_by_one(replay, pictures, ms)
            report("detect(), 1 device", alone, one, "1 device")
            mixed = one_by_one(replay, pictures, ms, SLOW_MS)
            report(f"detect(), with one of {SLOW_MS} ms", mixed, alone, "without it")
            print(f"  to the child and back: {crossing_ms(replay, pictures[0], ms):.2f} ms a sheet")


if __name__ == "__main__":
    main()
