"""The faster of LiteRT and OpenVINO, which differs from one model and processor to the next.

Both are timed once. The choice is kept in the cache, so later runs start sooner and give the same results.
"""

import functools
import hashlib
import json
import logging
import os
import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tiledet.devices.cpu import Cpu, open_litert
from tiledet.devices.openvino import import_engines, load_agreeing, open_openvino
from tiledet.devices.rewrites import REVISION
from tiledet.errors import DeviceError, ModelError, SettingError
from tiledet.files import write_file
from tiledet.model.catalogue import cache_folder
from tiledet.model.loading import Model
from tiledet.model.sample import encode_sample
from tiledet.model.trial import Run, try_model

log = logging.getLogger(__name__)

ENGINE_VARIABLE = "TILEDET_ENGINE"
VERSION = 1  # of the stored choice
WORTHWHILE_GAIN = 1.08  # for less, OpenVINO is not worth its slower start and its memory
_ROUNDS, _LEAST_ROUNDS = 10, 3  # enough for one that nothing has disturbed. The first only warms up
_TIMING_S = 1.0  # after which the least will do
_PACKAGES = ("openvino", "ai-edge-litert", "tflite-runtime", "tiledet")
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "model name", "flags", "CPU part", "Features")

_choices: dict[Path, str] = {}  # of this process, in case the cache cannot be written


def open_faster(model: Model, lanes: int) -> Cpu:
    """LiteRT, unless OpenVINO is installed, agrees with it and is faster."""
    engine = os.environ.get(ENGINE_VARIABLE) or "auto"
    if engine not in ("auto", "litert"):
        raise SettingError(f"{ENGINE_VARIABLE} is {engine!r}; it must be 'auto' or 'litert'.")
    if engine == "litert" or not find_spec("openvino"):
        return open_litert(model, lanes)
    path = _locate_choice(model)
    chosen = _choices.get(path) or _read_choice(path)
    if chosen == "litert":
        return open_litert(model, lanes)
    if chosen is None:
        return _try_both(model, lanes, path)
    try:
        compiled = _read_compiled(path)
        if not (compiled and (engines := import_engines(compiled, lanes))):
            return open_openvino(model, lanes)
    except (DeviceError, ModelError) as error:
        log.info("Running %s on LiteRT. %s", model.path.name, error)
        return open_litert(model, lanes)
    try_model(model, engines[0])
    return Cpu("openvino", engines)


def time_engines(model: Model, engines: Sequence[Run]) -> list[float]:
    """Each one's shortest time in seconds. They take turns, so that other work falls on all alike."""
    sample, shortest_s = encode_sample(model), [float("inf")] * len(engines)
    deadline_s = time.monotonic() + _TIMING_S
    for count in range(_ROUNDS):
        if count >= _LEAST_ROUNDS and time.monotonic() > deadline_s:
            break
        for index, run in enumerate(engines):
            wall_s, processor_s = time.perf_counter(), time.process_time()
            run(sample)
            wall_s, processor_s = time.perf_counter() - wall_s, time.process_time() - processor_s
            # Other programs lengthen the one, and other threads the other. Windows counts the other in ticks.
            took_s = wall_s if os.name == "nt" else min(wall_s, processor_s)
            shortest_s[index] = min(shortest_s[index], took_s)
    return shortest_s


def _try_both(model: Model, lanes: int, path: Path) -> Cpu:
    chosen = litert = open_litert(model, lanes)
    reference = functools.partial(litert.run, 0)
    try:
        engines = load_agreeing(model, lanes, reference)
    except DeviceError as error:  # of this process or installation, so it says nothing of the next
        log.info("Running %s on LiteRT. %s", model.path.name, error)
        return litert
    except ModelError as error:
        reason = str(error)
    else:
        litert_s, openvino_s = time_engines(model, [reference, engines[0]])
        reason = f"It takes {1000 * litert_s:.1f} ms on LiteRT, and {1000 * openvino_s:.1f} ms on OpenVINO."
        if litert_s >= WORTHWHILE_GAIN * openvino_s:
            chosen = Cpu("openvino", engines)
    engine = _choices[path] = "litert" if chosen is litert else "openvino"
    log.info("Running %s on %s. %s", model.path.name, "LiteRT" if chosen is litert else "OpenVINO", reason)
    with suppress(OSError):  # then the next process times them again
        choice = {"version": VERSION, "engine": engine, "model": model.path.name, "reason": reason}
        write_file(path, json.dumps(choice, indent=2).encode())
    if chosen is not litert:
        with suppress(OSError, RuntimeError):  # then the next process compiles it again
            compiled = engines[0].export()
            write_file(path.with_suffix(".blob"), hashlib.sha256(compiled).digest() + compiled)
    return chosen


def _read_choice(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        match json.loads(path.read_bytes()):
            case {"version": version, "engine": "litert" | "openvino" as engine} if version == VERSION:
                return engine
    return None


def _read_compiled(path: Path) -> bytes | None:
    """It follows its SHA-256, since OpenVINO does not check what it loads."""
    with suppress(OSError), path.with_suffix(".blob").open("rb") as file:
        checksum, compiled = file.read(hashlib.sha256().digest_size), file.read()
        if hashlib.sha256(compiled).digest() == checksum:
            return compiled
    return None


def _locate_choice(model: Model) -> Path:
    digest = hashlib.sha256(model.content)
    digest.update(json.dumps([REVISION, _describe_machine()]).encode())
    return cache_folder() / "engines" / f"{digest.hexdigest()[:16]}.json"


@functools.cache
def _describe_machine() -> list[Any]:
    """The processor and the packages. Machines may share a cache, and a virtual one may move."""
    versions = [[found.version for found in metadata.distributions(name=name)][:1] for name in _PACKAGES]
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return [versions, platform.machine(), platform.processor()]
    return [versions, sorted({line for line in lines if line.partition(":")[0].strip() in _PROCESSOR_FIELDS})]
