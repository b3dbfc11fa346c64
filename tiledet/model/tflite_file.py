"""What a `.tflite` file says about itself, read without an interpreter."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from tiledet.errors import ModelError
from tiledet.model.attachments import read_attachments
from tiledet.model.graph import DAMAGE, EDGETPU_OP, SSD_OP, Graph, Tensor, read_file, reporting_damage
from tiledet.model.onnx_file import is_onnx, read_onnx
from tiledet.model.package import read_package

# Exports stop at 10 to 25 boxes, which one tile of a crowd exceeds. The option has room for up to 127.
SSD_BOXES = 100

_DTYPES = {
    getattr(tflite.TensorType, name.upper()): np.dtype(name)
    for name in ("float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool")
}
_PYTORCH_SUFFIXES = (".pt", ".pth", ".torchscript")


def read_model_bytes(path: Path) -> bytes:
    """The bytes of a file that is marked as a TFLite model."""
    content = read_file(path)
    if content[4:8] == b"TFL3":
        return content
    if path.suffix.lower() in _PYTORCH_SUFFIXES:
        raise ModelError(
            f"{path} is not a TFLite model but a PyTorch one, so export it first. With Ultralytics, run "
            f"`yolo export model={path} format=saved_model int8=True imgsz=320` and give the "
            "*_full_integer_quant.tflite that it writes, or export with format=onnx for a CPU alone."
        )
    raise ModelError(f"{path} is not a TFLite model: export the network as an int8 .tflite file.")


def read_graph(path: Path) -> Graph:
    """Describe the model at `path`."""
    if is_onnx(path):
        return read_onnx(path)
    content = read_model_bytes(path)
    with reporting_damage(path):
        return _describe(content)


def _describe(content: bytes) -> Graph:
    model = tflite.Model.GetRootAs(content)
    subgraph = model.Subgraphs(0)
    codes = [model.OperatorCodes(index) for index in range(model.OperatorCodesLength())]
    customs = [(code.CustomCode() or b"").decode(errors="replace") for code in codes]
    inputs = subgraph.InputsAsNumpy().tolist()
    wrapped: dict[int, int] = {}  # for a float input or output, the quantised tensor behind it
    ssd_slots: dict[int, int] = {}
    ssd_options: dict[str, Any] = {}
    used, runtime = set(), 0
    for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
        code = operator.OpcodeIndex()
        used.add(customs[code])
        if customs[code] == SSD_OP:
            ssd_slots = {int(tensor): slot for slot, tensor in enumerate(operator.OutputsAsNumpy())}
            options = operator.CustomOptionsAsNumpy().tobytes()
            ssd_options = flexbuffers.Loads(options)
            content = content.replace(options, _raise_box_limit(options))
        elif customs[code] == EDGETPU_OP:
            with suppress(*DAMAGE):  # the driver is the judge of a package that we cannot read
                runtime = max(runtime, read_package(operator.CustomOptionsAsNumpy().tobytes()).runtime)
        elif codes[code].BuiltinCode() == tflite.BuiltinOperator.DEQUANTIZE:
            wrapped[operator.Outputs(0)] = operator.Inputs(0)
        elif codes[code].BuiltinCode() == tflite.BuiltinOperator.QUANTIZE and operator.Inputs(0) in inputs:
            wrapped[operator.Inputs(0)] = operator.Outputs(0)

    def describe(index: int) -> Tensor:
        stored, inner = subgraph.Tensors(index), subgraph.Tensors(wrapped.get(index, index))
        (scale, zero_point), (step, _) = _quantisation(stored), _quantisation(inner)
        return Tensor(
            name=(stored.Name() or b"").decode(errors="replace"),
            shape=tuple(stored.ShapeAsNumpy().tolist()) if stored.ShapeLength() else (),
            dtype=_dtype(stored),
            scale=scale or 1.0,
            zero_point=zero_point,
            step=step,
            span=step * (256 ** _dtype(inner).itemsize - 1),
            ssd_slot=ssd_slots.get(index),
        )

    return Graph(
        inputs=tuple(map(describe, inputs)),
        outputs=tuple(map(describe, subgraph.OutputsAsNumpy().tolist())),
        has_sigmoid=any(code.BuiltinCode() == tflite.BuiltinOperator.LOGISTIC for code in codes),
        attachments=read_attachments(content),
        content=content,
        custom_ops=frozenset(used - {""}),
        ssd_options=ssd_options,
        runtime=runtime,
    )


def _raise_box_limit(options: bytes) -> bytes:
    """The op runs on the CPU and sizes its outputs by this option, so that serves compiled models too."""
    raised = bytearray(options)
    limit = flexbuffers.GetRoot(raised).AsMap["max_detections"]
    limit.MutateInt(max(limit.AsInt, SSD_BOXES))
    return bytes(raised)


def _dtype(stored: Any) -> np.dtype[Any]:
    return _DTYPES.get(stored.Type(), np.dtype("void"))


def _quantisation(stored: Any) -> tuple[float, int]:
    parameters = stored.Quantization()
    if _dtype(stored).kind == "f" or parameters is None or not parameters.ScaleLength():
        return 0.0, 0
    return parameters.Scale(0), parameters.ZeroPoint(0) if parameters.ZeroPointLength() else 0
