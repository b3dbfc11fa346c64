"""The process that holds one Edge TPU. `TpuProcess` starts it, with its orders as JSON."""

import ctypes
import faulthandler
import gc
import json
import os
import struct
import sys
import sysconfig
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tiledet.devices.edgetpu import driver, ipc
from tiledet.devices.interpreter import Interpreter, interpreter_module

_HEARTBEAT_S = 0.5  # about as long as an orphan holds its device where the kernel does not end it
_TIME_SLICE_NS = 100_000  # the least that Linux grants
_SCHED_SETATTR = {"x86_64-linux-gnu": 314, "aarch64-linux-gnu": 274}  # glibc wraps it only from 2.41
_KEEP_POLICY = 0x08  # SCHED_FLAG_KEEP_POLICY


def main(orders: dict[str, Any]) -> NoReturn:
    driver.die_with_parent()
    _shorten_time_slice()
    threading.Thread(target=_send_heartbeats, daemon=True).start()
    load_delegate = interpreter_module().load_delegate
    _send("started")
    try:
        if os.read(0, 1) == ipc.OPEN:
            delegates = [_open(load_delegate, orders["open_s"], *orders["tpu"])]
            _send("opened")
            _serve(_load(delegates, *orders["model"]), orders)
            # A delegate that is freed before its interpreter crashes, and the interpreter may be in a cycle.
            gc.collect()
            delegates.clear()
    except Exception as error:
        _exit_with("failed", type(error).__name__, str(error)[:2000])
    os._exit(0)


def _shorten_time_slice() -> None:
    """From Linux 6.12, threads with a short time slice wake ahead of others, and get no more time in all.

    The driver's threads inherit it. Else they wait behind the parent's decoding, and the chip waits for them.
    """
    if number := _SCHED_SETATTR.get(sysconfig.get_config_var("MULTIARCH")):
        attributes = struct.pack("IIQiIQQQ", 48, 0, _KEEP_POLICY, os.nice(0), 0, _TIME_SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(number, 0, attributes, 0)  # a refusal costs only some speed


def _open(load_delegate: Any, open_s: float, kind: str, path: str) -> Any:
    # Opening keeps the GIL, which stops the heartbeat; this timer needs none.
    faulthandler.dump_traceback_later(2 * open_s, exit=True)
    library = driver.Driver()
    option = library.option_for(kind, path)
    if option is None:
        _exit_with("absent")
    library.set_verbosity(1)  # only then does it log why it refuses
    try:
        delegate = load_delegate(driver.LIBRARY, {"device": option})
    except ValueError:
        _exit_with("refused")
    library.set_verbosity(0)
    faulthandler.cancel_dump_traceback_later()
    return delegate


def _load(delegates: list[Any], name: str, block: int, size: int) -> Interpreter:
    return Interpreter(Path(name), delegates, os.pread(block, size, 0))


def _serve(interpreter: Interpreter, orders: dict[str, Any]) -> None:
    blank = np.zeros(*orders["input"])
    interpreter.run(blank)  # the first invoke uploads the weights
    started_s = time.perf_counter()
    outputs = interpreter.run(blank)
    warm_s = time.perf_counter() - started_s
    layout = [(array.shape, array.dtype.name) for array in (blank, *outputs)]
    lanes = ipc.attach(orders["block"], layout)
    _send("ready", layout, warm_s)
    while (order := os.read(0, 1)) not in (ipc.QUIT, b""):
        started_s = time.perf_counter()
        interpreter.run_into(*lanes[order[0]])
        _send("done", order[0], time.perf_counter() - started_s)


def _send_heartbeats() -> None:
    """End with the parent, even in a hung invoke, on systems where the kernel does not see to it."""
    while True:
        _send("alive")
        time.sleep(_HEARTBEAT_S)


def _send(kind: str, *values: Any) -> None:
    try:
        os.write(1, ipc.encode(kind, *values))
    except OSError:
        os._exit(1)


def _exit_with(kind: str, *values: Any) -> NoReturn:
    """No clean-up: after a failure, the driver's may crash or hang."""
    _send(kind, *values)
    os._exit(1)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
