"""A compiled model in two parts: up to its last Edge TPU op, for the child, and the ops after that.

Left in one piece, the chip would idle while the CPU ran those last ops, such as a YOLO head's decoding.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tflite

from tiledet.devices.edgetpu import remedies
from tiledet.model.graph import EDGETPU_OP, Tensor
from tiledet.model.loading import Model

_INPUTS, _OUTPUTS, _OPERATORS = 6, 8, 10  # where a subgraph's table of fields holds these


@dataclass(frozen=True, eq=False)
class Program:
    """It holds the bytes, so that a reopened device runs the same model whatever has become of the file."""

    path: Path
    input: Tensor
    on_chip: bytes
    after_chip: bytes | None = None

    @staticmethod
    def of(model: Model, library_runtime: int | None = None) -> "Program":
        """Versions are compared here, since an old library may crash before it can complain."""
        if library_runtime and model.graph.runtime > library_runtime:
            raise remedies.too_new(model.path, model.graph.runtime, library_runtime)
        return Program(model.path, model.graph.inputs[0], *_split(model.content))


def _split(content: bytes) -> tuple[bytes, bytes | None]:
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    ops = [graph.Operators(index) for index in range(graph.OperatorsLength())]
    names = [model.OperatorCodes(op.OpcodeIndex()).CustomCode() for op in ops]
    cut = max((index + 1 for index, name in enumerate(names) if name == EDGETPU_OP.encode()), default=0)
    if cut in (0, len(ops)):
        return content, None
    inputs, outputs = _list_inputs([graph]), _list_outputs([graph])
    crossing = sorted({*inputs, *_list_outputs(ops[:cut])} & {*_list_inputs(ops[cut:]), *outputs})
    return (
        _extract(content, range(cut), inputs, crossing),
        _extract(content, range(cut, len(ops)), crossing, outputs),
    )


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
