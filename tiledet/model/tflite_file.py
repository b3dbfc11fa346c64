"""What a `.tflite` file says about itself, read without an interpreter."""

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers
from numpy.typing import NDArray

from tiledet.errors import ModelError

EDGETPU_OP = "edgetpu-custom-op"
SSD_OP = "TFLite_Detection_PostProcess"
MAX_MODEL_BYTES = 512 * 2**20
MAX_ATTACHMENT_BYTES = 4 * 2**20

_DTYPES = {
    tflite.TensorType.FLOAT32: "float32",
    tflite.TensorType.FLOAT16: "float16",
    tflite.TensorType.INT8: "int8",
    tflite.TensorType.UINT8: "uint8",
    tflite.TensorType.INT16: "int16",
    tflite.TensorType.INT32: "int32",
    tflite.TensorType.INT64: "int64",
    tflite.TensorType.BOOL: "bool",
}
# FlatBuffers checks no offset, so damage surfaces as whichever error the bad read causes.
_DAMAGE = (struct.error, ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError)


@dataclass(frozen=True)
class Tensor:
    """An input or output. A float tensor has scale 1 and zero point 0."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float = 1.0
    zero_point: int = 0
    step: float = 0.0  # the gap between possible values, also behind a float wrapper; 0 if there is none
    ssd_slot: int | None = None  # which output of the SSD post-processing op this is

    def real(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Dequantise."""
        return (values.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)

    def level(self, real: float) -> float:
        """The stored value that stands for `real`, so that a threshold needs no dequantising."""
        return real / self.scale + self.zero_point


@dataclass(frozen=True)
class Graph:
    """A model's edges, its custom ops, and the files in the zip archive appended to it."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    custom_ops: frozenset[str]
    has_sigmoid: bool
    ssd_options: Mapping[str, Any]
    attachments: Mapping[str, bytes]

    @property
    def compiled(self) -> bool:
        """Whether the Edge TPU compiler made this file."""
        return EDGETPU_OP in self.custom_ops


def read_model_bytes(path: Path) -> bytes:
    """The bytes of a file that is marked as a TFLite model."""
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MB for a model.")
        with path.open("rb") as file:
            content = file.read(path.stat().st_size)
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
    if content[4:8] != b"TFL3":
        raise ModelError(f"{path} is not a TFLite model: export the network as an int8 .tflite file.")
    return content


def read_graph(path: Path) -> Graph:
    """Describe the model at `path`."""
    content = read_model_bytes(path)
    try:
        return _describe(content)
    except (*_DAMAGE, *_ZIP_DAMAGE) as error:
        raise ModelError(f"{path} is cut short or damaged: download or export it again.") from error


def _describe(content: bytes) -> Graph:
    model = tflite.Model.GetRootAs(content)
    subgraph = model.Subgraphs(0)
    codes = [model.OperatorCodes(index) for index in range(model.OperatorCodesLength())]
    customs = [(code.CustomCode() or b"").decode(errors="replace") for code in codes]
    wrapped: dict[int, int] = {}
    ssd_slots: dict[int, int] = {}
    ssd_options: Mapping[str, Any] = {}
    inputs = subgraph.InputsAsNumpy().tolist()
    used = set()
    for operator in map(subgraph.Operators, range(subgraph.OperatorsLength())):
        code = operator.OpcodeIndex()
        used.add(customs[code])
        if customs[code] == SSD_OP:
            ssd_slots = {int(tensor): slot for slot, tensor in enumerate(operator.OutputsAsNumpy())}
            ssd_options = flexbuffers.Loads(operator.CustomOptionsAsNumpy().tobytes())
        elif codes[code].BuiltinCode() == tflite.BuiltinOperator.DEQUANTIZE:
            wrapped[operator.Outputs(0)] = operator.Inputs(0)
        elif codes[code].BuiltinCode() == tflite.BuiltinOperator.QUANTIZE and operator.Inputs(0) in inputs:
            wrapped[operator.Inputs(0)] = operator.Outputs(0)

    def tensor(index: int) -> Tensor:
        stored = subgraph.Tensors(index)
        scale, zero_point = _quantisation(stored)
        return Tensor(
            name=(stored.Name() or b"").decode(errors="replace"),
            shape=tuple(stored.ShapeAsNumpy().tolist()) if stored.ShapeLength() else (),
            dtype=np.dtype(_DTYPES.get(stored.Type(), "void")),
            scale=scale or 1.0,
            zero_point=zero_point,
            step=_quantisation(subgraph.Tensors(wrapped.get(index, index)))[0],
            ssd_slot=ssd_slots.get(index),
        )

    return Graph(
        inputs=tuple(map(tensor, inputs)),
        outputs=tuple(map(tensor, subgraph.OutputsAsNumpy().tolist())),
        custom_ops=frozenset(used - {""}),
        has_sigmoid=any(code.BuiltinCode() == tflite.BuiltinOperator.LOGISTIC for code in codes),
        ssd_options=ssd_options,
        attachments=_attachments(io.BytesIO(content)),
    )


def _quantisation(stored: Any) -> tuple[float, int]:
    parameters = stored.Quantization()
    is_float = stored.Type() in (tflite.TensorType.FLOAT32, tflite.TensorType.FLOAT16)
    if is_float or parameters is None or not parameters.ScaleLength():
        return 0.0, 0
    return parameters.Scale(0), parameters.ZeroPoint(0) if parameters.ZeroPointLength() else 0


def _attachments(file: io.BytesIO) -> dict[str, bytes]:
    if not zipfile.is_zipfile(file):
        return {}
    with zipfile.ZipFile(file) as archive:
        small = [member for member in archive.infolist()[:16] if member.file_size <= MAX_ATTACHMENT_BYTES]
        return {member.filename: archive.read(member) for member in small}
