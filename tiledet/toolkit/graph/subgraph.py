"""A model as a graph that can be edited: ops that hold their tensors, with no indexes to keep in step."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

from tiledet.model.graph import EDGETPU_OP

EIGHT_BIT = ("int8", "uint8")
FLOAT = ("float16", "float32", "float64")
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


def make_table(kind: Any, **fields: Any) -> Any:
    """One of the schema's tables. Only in newer ai-edge-litert do their constructors take arguments."""
    table = kind()
    vars(table).update(fields)
    return table


@dataclass(eq=False)
class Tensor:
    """A constant or an activation. Several ops may share a constant, so edits make a new one."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = 0  # the axis that has one scale an entry, if there are several
    data: bytes | None = field(default=None, repr=False)
    signature: tuple[int, ...] = ()  # the shape with -1 where it may vary, if it may
    stored: Any = field(default=None, repr=False)  # the file's record, for the fields that are only passed on

    @classmethod
    def of(
        cls, name: str, values: NDArray[Any], scales: Sequence[float] = (), zero_point: int = 0
    ) -> "Tensor":
        """A constant."""
        points = (zero_point,) * len(scales)
        return cls(name, values.shape, values.dtype.name, tuple(scales), points, data=values.tobytes())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def constant(self) -> bool:
        return self.data is not None

    @property
    def quantised(self) -> bool:
        return self.dtype in EIGHT_BIT and bool(self.scales)

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]

    @property
    def dimensions(self) -> str:
        return "x".join(map(str, self.shape)) or "scalar"

    def values(self) -> NDArray[Any]:
        """A constant's stored values."""
        return np.frombuffer(self.data or b"", self.dtype).reshape(self.shape)

    def real(self, values: ArrayLike) -> NDArray[np.float64]:
        """What stored `values` stand for."""
        array = np.asarray(values, np.float64)
        if not self.scales or self.dtype in FLOAT:
            return array
        along = [-1 if axis == self.axis else 1 for axis in range(array.ndim)]
        return np.asarray((array - np.reshape(self.zero_points, along)) * np.reshape(self.scales, along))

    def quantise(self, real: ArrayLike) -> NDArray[Any]:
        """The stored values nearest to `real`."""
        if not self.quantised:
            return np.asarray(real).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        nearest = np.rint(np.asarray(real) / self.scale) + self.zero_point
        return np.asarray(nearest.clip(limits.min, limits.max), self.dtype)

    def with_values(self, values: NDArray[Any]) -> "Tensor":
        """A constant like this one, with other values."""
        return replace(self, shape=values.shape, data=values.tobytes(), signature=())

    def derive(self, suffix: str, **changes: Any) -> "Tensor":
        """A new tensor like this one."""
        return replace(self, name=f"{self.name}/{suffix}", stored=None, **changes)


ABSENT = Tensor("", (), "none", data=b"")  # an optional input that is left out


@dataclass(eq=False)
class Op:
    kind: str  # the schema's name, such as CONV_2D
    inputs: list[Tensor]
    outputs: list[Tensor]
    version: int = 1
    options: Any = None  # one of the schema's `...OptionsT`
    custom_name: str = ""
    custom_options: bytes = field(default=b"", repr=False)
    intermediates: list[Tensor] = field(default_factory=list)
    stored: Any = field(default=None, repr=False)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def label(self) -> str:
        return self.custom_name or self.kind

    @property
    def variables(self) -> list[Tensor]:
        """The inputs that are not constant."""
        return [tensor for tensor in self.inputs if not tensor.constant]

    @property
    def description(self) -> str:
        """Such as "TRANSPOSE of 1x40x40x144", which finds it in a graph viewer."""
        return f"{self.label} of {self.variables[0].dimensions}" if self.variables else self.label

    @property
    def fused_activation(self) -> int:
        return int(getattr(self.options, "fusedActivationFunction", schema.ActivationFunctionType.NONE))

    @property
    def arithmetic(self) -> int:
        """Multiply-adds, or one for each value made where the op has no weights."""
        made = sum(tensor.size for tensor in self.outputs)
        if self.kind in ("CONV_2D", "FULLY_CONNECTED"):
            return made * math.prod(self.inputs[1].shape[1:])
        if self.kind == "DEPTHWISE_CONV_2D":
            return made * math.prod(self.inputs[1].shape[:3])
        if self.kind == "TRANSPOSE_CONV":
            return self.inputs[2].size * math.prod(self.inputs[1].shape[:3])
        if self.kind == "BATCH_MATMUL":
            return made * math.prod(self.inputs[0].shape[-1:])
        return made


@dataclass(eq=False)
class Subgraph:
    """One graph, with its ops in running order. The first graph of a file also holds the rest of it."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]
    name: str = "main"
    branches: list["Subgraph"] = field(default_factory=list)  # the bodies of WHILE and IF
    description: str = ""
    metadata: list[tuple[str, bytes]] = field(default_factory=list)
    attachments: dict[str, bytes] = field(default_factory=dict)  # the appended zip archive
    signature_key: str | None = None
    aliases: dict[Tensor, str] = field(default_factory=dict)  # the signature's names for inputs and outputs

    @property
    def compiled(self) -> bool:
        return any(op.custom_name == EDGETPU_OP for op in self.ops)

    def producer(self, tensor: Tensor) -> Op | None:
        return next((op for op in self.ops if tensor in op.outputs), None)

    def consumers(self, tensor: Tensor) -> list[Op]:
        return [op for op in self.ops if tensor in op.inputs]

    def only_consumer(self, tensor: Tensor) -> Op | None:
        """The op that alone needs `tensor`."""
        users = self.consumers(tensor)
        return users[0] if len(users) == 1 and tensor not in self.outputs else None

    def before_conversions(self, tensor: Tensor) -> Tensor:
        """`tensor` as it was before any QUANTIZE and DEQUANTIZE."""
        while (op := self.producer(tensor)) and op.kind in CONVERSIONS:
            tensor = op.inputs[0]
        return tensor

    def ancestors(self, tensors: Iterable[Tensor], until: Iterable[Tensor] = ()) -> list[Op]:
        """The ops that make `tensors`, when those in `until` are given."""
        given = set(until)
        needed = set(tensors) - given
        found = []
        for op in reversed(self.ops):
            if needed.intersection(op.outputs):
                found.append(op)
                needed.update(set(op.inputs) - given)
        return found[::-1]

    def substitute(self, old: Op, new: Sequence[Op]) -> None:
        position = self.ops.index(old)
        self.ops[position : position + 1] = new

    def prune(self) -> None:
        """Drop what no output depends on."""
        self.ops = self.ancestors(self.outputs)
        if not any(op.kind in ("WHILE", "IF", "CALL_ONCE") for op in self.ops):
            self.branches = []
