"""A compiled model, rearranged in memory so that the host does as little as it can while the chip idles.

The chip is sent the same bytes as with the file itself.
"""

import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tflite

from tiledet.devices.edgetpu import remedies
from tiledet.model.graph import DAMAGE, EDGETPU_OP, Tensor
from tiledet.model.loading import Model
from tiledet.model.package import find_int8_marks

_INPUTS, _OUTPUTS, _OPERATORS = 6, 8, 10  # where a subgraph's table of fields holds these
_TYPE, _OPTIONS = 6, 14  # the same for a tensor, and for an op


@dataclass(frozen=True, eq=False)
class Program:
    """It holds the bytes, so that a reopened device runs the same model whatever has become of the file."""

    path: Path
    input: Tensor  # as `on_chip` takes it
    on_chip: bytes  # for the child
    after_chip: bytes | None = None  # for the parent, beside the next invoke
    unsigned_outputs: frozenset[int] = frozenset()  # those of `on_chip` that are int8 in the file

    @staticmethod
    def of(model: Model, library_runtime: int | None = None) -> "Program":
        """Versions are compared here, since an old library may crash before it can complain."""
        if library_runtime and model.graph.runtime > library_runtime:
            raise remedies.too_new(model.path, model.graph.runtime, library_runtime)
        program = Program(model.path, model.graph.inputs[0], *_split(model.content))
        with suppress(*DAMAGE):  # the driver is the judge of a package that we cannot read
            return _make_unsigned(program)
        return program


def _make_unsigned(program: Program) -> Program:
    """Declare as uint8 each int8 tensor that passes straight between the caller and an Edge TPU op.

    The chip knows only uint8, so the driver flips the top bit of every int8 byte, in a slow loop inside the
    invoke. That is half of the time that it adds to a YOLOv8n's. `TpuProcess` flips them in its place.
    """
    content = bytearray(program.on_chip)
    model = tflite.Model.GetRootAs(program.on_chip)
    graph, ops = model.Subgraphs(0), _list_ops(model)
    inputs, outputs = _list_inputs([graph]), _list_outputs([graph])
    uses = _list_inputs(ops) + _list_outputs(ops)
    unsigned = set()
    for op in (op for op in ops if _is_on_chip(model, op)):
        tensors = _list_inputs([op]) + _list_outputs([op])
        for index, mark in find_int8_marks(op.CustomOptionsAsNumpy().tobytes()).items():
            if tensors[index] in inputs + outputs and uses.count(tensors[index]) == 1:
                tensor = graph.Tensors(tensors[index])._tab
                content[tensor.Pos + tensor.Offset(_TYPE)] = tflite.TensorType.UINT8
                content[op._tab.Vector(op._tab.Offset(_OPTIONS)) + mark] = 0
                unsigned.add(tensors[index])
    return replace(
        program,
        input=replace(program.input, dtype=np.dtype(np.uint8)) if inputs[0] in unsigned else program.input,
        on_chip=bytes(content),
        unsigned_outputs=frozenset(index for index, tensor in enumerate(outputs) if tensor in unsigned),
    )


def _split(content: bytes) -> tuple[bytes, bytes | None]:
    """Up to the last Edge TPU op, and the ops after that, such as a YOLO head's decoding."""
    model = tflite.Model.GetRootAs(content)
    graph, ops = model.Subgraphs(0), _list_ops(model)
    cut = max((index + 1 for index, op in enumerate(ops) if _is_on_chip(model, op)), default=0)
    if cut in (0, len(ops)):
        return content, None
    inputs, outputs = _list_inputs([graph]), _list_outputs([graph])
    crossing = sorted({*inputs, *_list_outputs(ops[:cut])} & {*_list_inputs(ops[cut:]), *outputs})
    return (
        _extract(content, range(cut), inputs, crossing),
        _extract(content, range(cut, len(ops)), crossing, outputs),
    )


def _list_ops(model: tflite.Model) -> list[tflite.Operator]:
    graph = model.Subgraphs(0)
    return [graph.Operators(index) for index in range(graph.OperatorsLength())]


def _is_on_chip(model: tflite.Model, op: tflite.Operator) -> bool:
    return model.OperatorCodes(op.OpcodeIndex()).CustomCode() == EDGETPU_OP.encode()


def _list_inputs(ops: Iterable[tflite.Operator]) -> list[int]:
    return [op.Inputs(index) for op in ops for index in range(op.InputsLength())]


def _list_outputs(ops: Iterable[tflite.Operator]) -> list[int]:
    return [op.Outputs(index) for op in ops for index in range(op.OutputsLength())]


def _extract(content: bytes, ops: range, inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
    """A copy that runs only these ops. A FlatBuffer's list is a length and its items, found by an offset."""
    graph = tflite.Model.GetRootAs(content).Subgraphs(0)._tab
    copy = bytearray(content + bytes(-len(content) % 4))

    def point(field: int, at: int) -> None:
        place = graph.Pos + graph.Offset(field)
        struct.pack_into("<I", copy, place, at - place)

    length_at = graph.Vector(graph.Offset(_OPERATORS)) + 4 * (ops.start - 1)
    struct.pack_into("<I", copy, length_at, len(ops))
    point(_OPERATORS, length_at)
    for field, tensors in ((_INPUTS, inputs), (_OUTPUTS, outputs)):
        point(field, len(copy))
        copy += struct.pack(f"<I{len(tensors)}i", len(tensors), *tensors)
    return bytes(copy)
