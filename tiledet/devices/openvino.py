"""The CPU through OpenVINO, which is often faster than LiteRT on x86 and also runs ONNX files."""

import ctypes
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledet.devices import rewrites
from tiledet.devices.cpu import Cpu
from tiledet.devices.interpreter import Interpreter, import_without_telemetry
from tiledet.errors import DeviceError, ModelError
from tiledet.model.loading import Model
from tiledet.model.onnx_file import is_onnx
from tiledet.model.sample import compare_outputs, encode_sample
from tiledet.model.trial import Run, try_model

_OPTIONS: dict[str, object] = {
    "NUM_STREAMS": 1,
    "INFERENCE_NUM_THREADS": 1,
    "ENABLE_CPU_PINNING": False,  # the cores are shared with decoders, and with other programs
    "INFERENCE_PRECISION_HINT": "f32",  # newer CPUs default to 16 bits, which moves boxes by pixels
}


@functools.cache
def import_openvino() -> Any:
    try:
        return import_without_telemetry("openvino")
    except ImportError as error:
        raise DeviceError(f"OpenVINO cannot be loaded ({error}): run `pip install openvino`.") from error


def open_openvino(model: Model, lanes: int) -> Cpu:
    """Raises `ModelError` unless a `.tflite` file finds in a sample picture what it finds under LiteRT."""
    litert = None if is_onnx(model.path) else Interpreter(model.path, content=model.content).run
    if litert:
        try_model(model, litert)
    try:
        engines = load_agreeing(model, lanes, litert) if litert else load_engines(model, lanes)
    except ModelError as error:
        remedy = "use --device cpu" if litert else "export it again"
        raise ModelError(f"{str(error).removesuffix('.')}: {remedy}.") from error
    if not litert:
        try_model(model, engines[0])
    return Cpu("openvino", engines)


class Engine:
    """One lane's copy of a compiled model."""

    def __init__(self, compiled: Any) -> None:
        self._compiled, self._request = compiled, compiled.create_infer_request()

    def __call__(self, tensor: NDArray[Any]) -> list[NDArray[Any]]:
        return _run(self._request, tensor)

    def export(self) -> bytes:
        """For this processor and this version of OpenVINO, which load it in a quarter of the time."""
        exported = self._compiled.export_model()
        return exported if isinstance(exported, bytes) else exported.getvalue()


def import_engines(exported: bytes, lanes: int) -> list[Engine] | None:
    """None if OpenVINO refuses what it once exported."""
    _check_not_forked()
    with suppress(RuntimeError), ThreadPoolExecutor(lanes, "tiledet-compile") as threads:
        load = functools.partial(_open_core()[0].import_model, exported, "CPU")
        return list(map(Engine, threads.map(load, [dict(_OPTIONS) for _ in range(lanes)])))
    return None


def load_agreeing(model: Model, lanes: int, litert: Run) -> list[Engine]:
    """Streamlined, unless OpenVINO cannot compile that, as with YOLO11, or it strays too far from LiteRT."""
    with suppress(ModelError):
        return _check_agreement(model, load_engines(model, lanes), litert)
    return _check_agreement(model, load_engines(model, lanes, False), litert)


def load_engines(model: Model, lanes: int, is_streamlined: bool = True) -> list[Engine]:
    _check_not_forked()
    try:
        return list(map(Engine, _compile_model(model, lanes, is_streamlined)))
    except Exception as error:  # each of its front ends has exception classes of its own
        reason = str(error).strip().rpartition("\n")[2].strip(" -.")[:200]
        raise ModelError(f"OpenVINO cannot run {model.path} ({reason}).") from error


def _check_agreement(model: Model, engines: list[Engine], litert: Run) -> list[Engine]:
    sample = encode_sample(model)
    expected = litert(sample)
    try:
        agreement = compare_outputs(model, engines[0](sample), expected)
    except RuntimeError as error:  # some operations fail only when they run
        raise ModelError(f"OpenVINO cannot run {model.path} (an inference failed).") from error
    if not agreement.good:
        raise ModelError(
            f"OpenVINO does not find what LiteRT finds with {model.path} on this CPU ({agreement})."
        )
    return engines


def _run(request: Any, tensor: NDArray[Any]) -> list[NDArray[Any]]:
    """The outputs lie in the request's memory until it runs again. The inference releases the GIL."""
    return list(request.infer([tensor], share_outputs=True).values())


@functools.cache
def _open_core() -> tuple[Any, int]:
    """The one core, and the id of the process that opened it."""
    core = import_openvino().Core()
    # Never freed: that waits for its threads, so a forked child would hang as it exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core))
    return core, os.getpid()


def _check_not_forked() -> None:
    """OpenVINO keeps its threads for the next model, even in a new core, and a fork has none of them."""
    if _open_core()[1] != os.getpid():
        raise DeviceError(
            "OpenVINO was used before this process forked, and would hang here: start the processes first, "
            "or through multiprocessing.get_context('spawn')."
        )


def read_network(model: Model, is_streamlined: bool = True) -> Any:
    network, ops = _open_core()[0].read_model(model.path), import_openvino().opset13
    if network.is_dynamic():
        network.reshape(list(model.graph.inputs[0].shape))
    if not is_onnx(model.path):
        if is_streamlined:
            rewrites.streamline(network, ops)
        for op in network.get_ops() if _saturates() else ():
            if op.get_type_name() == "Convolution":
                rewrites.prevent_saturation(op, ops)
    return network


def _compile_model(model: Model, lanes: int, is_streamlined: bool = True) -> list[Any]:
    """A copy for each lane. One copy with several streams gives nonsense with YOLO11, on some runs only."""
    network = read_network(model, is_streamlined)
    # No other engine can check an ONNX file, so its int8 layers run in floats where sums would overflow.
    options = {"LP_TRANSFORMS_MODE": False} if is_onnx(model.path) and _saturates() else {}
    with ThreadPoolExecutor(lanes, "tiledet-compile") as threads:
        return list(
            threads.map(functools.partial(_compile, **options), [network.clone() for _ in range(lanes)])
        )


def _compile(network: Any, **options: object) -> Any:
    return _open_core()[0].compile_model(network, "CPU", options | _OPTIONS)


@functools.cache
def _saturates() -> bool:
    """Whether this CPU's kernels get the largest sum of 8-bit products wrong."""
    openvino = import_openvino()
    ops, shape = openvino.opset13, [1, 16, 4, 4]
    pixels = ops.parameter(shape, np.float32)
    quantised = ops.fake_quantize(pixels, *np.array([0, 255, 0, 255], np.float32), 256)
    weights = ops.multiply(ops.convert(np.full([16, 16, 3, 3], 127, np.int8), "f32"), np.float32(0.5))
    sums = ops.convolution(quantised, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    request = _compile(openvino.Model([sums], [pixels])).create_infer_request()
    return not np.allclose(_run(request, np.full(shape, 255, np.float32))[0], 16 * 9 * 255 * 127 * 0.5)
