"""The TFLite interpreter, from whichever of its two packages is installed."""

import os
import re
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from tiledet.errors import DeviceError, ModelError

# The newer name comes first: the older package imports cleanly beside NumPy 2 and fails later.
PACKAGES = ("ai_edge_litert", "tflite_runtime")

_NATIVE_LINE = re.compile(rb"(INFO|WARNING|ERROR): .*(?i:tensor|xnnpack|delegate)")
_stderr_lock = threading.Lock()


def interpreter_module() -> ModuleType:
    """The module that holds `Interpreter` and `load_delegate`."""
    for package in PACKAGES:
        if find_spec(package):
            with warnings.catch_warnings():  # of its own plans for older Pythons
                warnings.simplefilter("ignore", FutureWarning)
                return import_module(f"{package}.interpreter")
    raise DeviceError("No TFLite interpreter is installed: run `pip install ai-edge-litert`.")


class Network:
    """One single-threaded interpreter: a tensor in, tensors out. Use it from one thread at a time."""

    def __init__(self, path: Path, delegates: Sequence[Any] = (), content: bytes | None = None) -> None:
        content = content or path.read_bytes()
        interpreter_class = interpreter_module().Interpreter
        try:
            with _without_native_log():
                self._interpreter = interpreter_class(
                    model_content=content, experimental_delegates=list(delegates), num_threads=1
                )
                self._interpreter.allocate_tensors()
        except SystemError as error:
            raise DeviceError(
                "tflite-runtime does not work with NumPy 2: run `pip install ai-edge-litert`, "
                "or `pip install 'numpy<2'`."
            ) from error
        except (ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise ModelError(
                f"The interpreter cannot load {path} ({reason}): upgrade it, or export the model again."
            ) from error
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]

    def run(self, tensor: NDArray[Any]) -> list[NDArray[Any]]:
        """The outputs, in the file's order. The invoke releases the GIL."""
        self._interpreter.set_tensor(self._input, tensor)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


@contextmanager
def _without_native_log() -> Iterator[None]:
    """Drop the interpreter's log lines, which have no switch; pass on whatever else was written meanwhile."""
    with _stderr_lock, tempfile.TemporaryFile() as caught:
        stderr = os.dup(2)
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            caught.seek(0)
            with os.fdopen(stderr, "wb") as restored:
                restored.writelines(line for line in caught if not _NATIVE_LINE.match(line))
