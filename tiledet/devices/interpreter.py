"""The TFLite interpreter, from whichever of its two packages is installed."""

import ctypes
import functools
import os
import platform
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from tiledet.errors import DeviceError, ModelError

# The newer name comes first: the older package imports cleanly beside NumPy 2 and fails later.
PACKAGES = ("ai_edge_litert", "tflite_runtime")

_TELEMETRY = "openvino_telemetry"
_process_state = threading.RLock()  # held while sys.modules or C's stderr is changed
if sys.platform != "win32":  # a fork waits until they are as they were
    os.register_at_fork(
        before=_process_state.acquire,
        after_in_parent=_process_state.release,
        after_in_child=_process_state.release,
    )


def import_without_telemetry(name: str) -> ModuleType:
    """Importing OpenVINO sends an event and writes a tracking id, unless its telemetry cannot be imported."""
    modules: dict[str, Any] = sys.modules
    with _process_state:
        loaded, modules[_TELEMETRY] = modules.get(_TELEMETRY), None
        try:
            return import_module(name)
        finally:
            del modules[_TELEMETRY]
            if loaded:
                modules[_TELEMETRY] = loaded


@functools.cache
def interpreter_module() -> ModuleType:
    """The module that holds `Interpreter` and `load_delegate`."""
    if sys.version_info < (3, 11):  # catch_warnings would discard the filters that other threads set
        warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)
    for package in PACKAGES:
        if find_spec(package):
            return import_without_telemetry(f"{package}.interpreter")  # on Windows it imports OpenVINO
    raise DeviceError("No TFLite interpreter is installed: run `pip install ai-edge-litert`.")


class Interpreter:
    """One single-threaded interpreter: a tensor in, tensors out. Use it from one thread at a time."""

    def __init__(self, path: Path, delegates: Sequence[Any] = (), content: bytes | None = None) -> None:
        native, content = interpreter_module().Interpreter, content or path.read_bytes()
        try:
            with nullcontext() if delegates else _mute_c_stderr():  # a driver's last words are needed
                self._native = native(
                    model_content=content, experimental_delegates=list(delegates), num_threads=1
                )
                self._native.allocate_tensors()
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
        self._inputs = [tensor["index"] for tensor in self._native.get_input_details()]
        self._outputs = [output["index"] for output in self._native.get_output_details()]

    def run(self, *tensors: NDArray[Any]) -> list[NDArray[Any]]:
        """The outputs, in the file's order. The invoke releases the GIL."""
        self._invoke(*tensors)
        return [self._native.get_tensor(index) for index in self._outputs]

    def run_into(self, tensor: NDArray[Any], *targets: NDArray[Any]) -> None:
        """As `run`, but with one copy fewer of each output."""
        self._invoke(tensor)
        for target, index in zip(targets, self._outputs, strict=True):
            target[...] = self._native.tensor(index)()  # the next invoke fails if this view is still alive

    def _invoke(self, *tensors: NDArray[Any]) -> None:
        for index, tensor in zip(self._inputs, tensors, strict=True):
            self._native.set_tensor(index, tensor)
        self._native.invoke()


@contextmanager
def _mute_c_stderr() -> Iterator[None]:
    """The interpreter prints "Created TensorFlow Lite XNNPACK delegate", and has no switch for that.

    glibc lets its `stderr` variable be pointed elsewhere. Descriptor 2 stays as it is, so Python's own output
    and the processes that other threads start are not affected.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    stderr = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stderr")
    with _process_state:
        stream, stderr.value = stderr.value, _open_sink()
        try:
            yield
        finally:
            stderr.value = stream


@functools.cache
def _open_sink() -> int:
    """A C stream that keeps one byte and drops the rest. It stays open, since a thread may still hold it."""
    fmemopen = ctypes.CDLL(None).fmemopen
    fmemopen.restype = ctypes.c_void_p
    return fmemopen(None, ctypes.c_size_t(1), b"w")
