"""The CPU as a device."""

import time
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tiledet.devices.interpreter import Interpreter
from tiledet.model.loading import Model
from tiledet.model.trial import Run, try_model

_SMOOTHING = 0.1  # a sheet's time is averaged over about ten, so that one stall changes no budget


class Cpu:
    """One single-threaded engine a core, which is faster than one engine on all cores."""

    restarts = 0
    problem = None
    sheet_s = 0.0

    def __init__(self, name: str, engines: Sequence[Run]) -> None:
        self.name, self.lanes, self._engines = name, len(engines), engines

    def wait_ready(self, timeout_s: float) -> bool:
        return True

    def run(self, lane: int, tensor: NDArray[Any]) -> Sequence[NDArray[Any]]:
        started = time.perf_counter()
        outputs = self._engines[lane](tensor)
        took_s = (time.perf_counter() - started) / self.lanes
        self.sheet_s += (took_s - self.sheet_s) * (_SMOOTHING if self.sheet_s else 1)
        return outputs

    def close(self) -> None:
        pass


def open_litert(model: Model, lanes: int) -> Cpu:
    engines = [Interpreter(model.path, content=model.content).run for _ in range(lanes)]
    try_model(model, engines[0])
    return Cpu("cpu", engines)
