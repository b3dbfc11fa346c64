"""Run a few ops in exact arithmetic, to learn what a piece of a graph computes however it is spelt."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from tiledet.model.heads.base import sigmoid
from tiledet.toolkit.graph.subgraph import ABSENT, Op, Tensor

Array = NDArray[Any]


def _softmax(op: Op, x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _strided_slice(op: Op, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    spans = [
        slice(
            None if op.options.beginMask >> axis & 1 else int(begin[axis]),
            None if op.options.endMask >> axis & 1 else int(end[axis]),
            int(strides[axis]),
        )
        for axis in range(len(begin))
    ]
    if mask := op.options.ellipsisMask:
        at = mask.bit_length() - 1
        spans[at : at + 1] = [slice(None)] * (x.ndim - len(spans) + 1)
    return x[tuple(spans)]


def _slice(op: Op, x: Array, begin: Array, size: Array) -> Array:
    return x[tuple(slice(int(at), int(at) + n) for at, n in zip(begin, op.output.shape, strict=True))]


def _split(op: Op, x: Array, axis: Array) -> list[Array]:
    along = int(axis.flat[0])
    return np.split(x, np.cumsum([part.shape[along] for part in op.outputs])[:-1], along)


def _pointwise(op: Op, x: Array, weights: Array, bias: Array | float = 0.0) -> Array:
    return np.asarray(x @ weights.reshape(len(weights), x.shape[-1]).T + bias)


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "QUANTIZE": np.asarray,
    "DEQUANTIZE": np.asarray,
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
    "DIV": operator.truediv,
    "POW": operator.pow,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "ABS": np.abs,
    "NEG": np.negative,
    "SQUARE": np.square,
    "EXP": np.exp,
    "LOG": np.log,
    "TANH": np.tanh,
    "LOGISTIC": sigmoid,
    "RELU": lambda x: x.clip(0),
    "RELU6": lambda x: x.clip(0, 6),
}
_STRUCTURAL: dict[str, Callable[..., Array | list[Array]]] = {
    "RESHAPE": lambda op, x, *_: x,  # every result is given its tensor's shape
    "SQUEEZE": lambda op, x: x,
    "EXPAND_DIMS": lambda op, x, _: x,
    "TRANSPOSE": lambda op, x, order: x.transpose(order.astype(int)),
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, op.options.axis),
    "STRIDED_SLICE": _strided_slice,
    "SLICE": _slice,
    "SPLIT": lambda op, axis, x: _split(op, x, axis),
    "SPLIT_V": lambda op, x, _, axis: _split(op, x, axis),
    "SUM": lambda op, x, axes: x.sum(tuple(axes.astype(int).flat)),
    "SOFTMAX": _softmax,
    "CONV_2D": _pointwise,
    "FULLY_CONNECTED": _pointwise,
}
_FUSED = {
    schema.ActivationFunctionType.RELU: (0, None),
    schema.ActivationFunctionType.RELU6: (0, 6),
    schema.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
}


def evaluate(ops: Iterable[Op], given: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """The real values of all that follows from `given` by ops known here, free of rounding."""
    known = dict(given)
    for op in ops:
        if (op.kind in ELEMENTWISE or op.kind in _STRUCTURAL) and all(t in known for t in op.variables):
            try:
                known.update(zip(op.outputs, _apply(op, known), strict=True))
            except (ValueError, IndexError):
                continue  # a form of the op that is not known here, such as a 3x3 convolution
    return known


def _apply(op: Op, known: Mapping[Tensor, Array]) -> list[Array]:
    arguments = [t.real(t.values()) if t.constant else known[t] for t in op.inputs if t is not ABSENT]
    with np.errstate(all="ignore"):
        if op.kind in ELEMENTWISE:
            results = [ELEMENTWISE[op.kind](*arguments)]
        else:
            made = _STRUCTURAL[op.kind](op, *arguments)
            parts = made if isinstance(made, list) else [made]
            results = [part.reshape(tensor.shape) for part, tensor in zip(parts, op.outputs, strict=True)]
    limits = _FUSED.get(op.fused_activation)
    return [result.clip(*limits) for result in results] if limits else results
