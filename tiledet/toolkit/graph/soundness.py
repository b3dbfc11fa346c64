"""What must hold of any graph before rules and repairs may rely on it. A breach raises `ValueError`."""

import math

import numpy as np

from tiledet.toolkit.graph.subgraph import ABSENT, CONVOLUTIONS, EIGHT_BIT, FLOAT, Op, Subgraph, Tensor

# Far above anything that a Coral could run, so that only a damaged size is refused, before memory is taken.
MAX_TENSOR_VALUES = 2**28
MAX_AXIS_LENGTH = 2**24

_PLAIN_TYPES = (*EIGHT_BIT, *FLOAT, "int16", "int32", "int64")
_OPTIONS = {
    "CONV_2D": "Conv2DOptionsT",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptionsT",
    "CONCATENATION": "ConcatenationOptionsT",
    "STRIDED_SLICE": "StridedSliceOptionsT",
    "LEAKY_RELU": "LeakyReluOptionsT",
}


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def validate(network: Subgraph) -> None:
    require(network.inputs and network.outputs, "no input or no output")
    ends = network.inputs + network.outputs
    require(ABSENT not in ends, "an input or output is missing")
    for tensor in {*ends, *(tensor for op in network.ops for tensor in op.inputs + op.outputs)} - {ABSENT}:
        _validate_tensor(tensor)
    later = {tensor for op in network.ops for tensor in op.outputs}
    require(later.isdisjoint(network.inputs), "an input is written to")
    require(all(t in later or t in network.inputs or t.constant for t in network.outputs), "an unmade output")
    for op in network.ops:
        # Running order also rules out cycles, so every walk along the graph ends.
        require(later.isdisjoint(op.inputs), "a tensor is read before it is made")
        require(later.issuperset(op.outputs), "a tensor is made twice")
        later.difference_update(op.outputs)
        _validate_op(op)


def _validate_tensor(tensor: Tensor) -> None:
    require(all(0 <= length <= MAX_AXIS_LENGTH for length in tensor.shape), "an impossible shape")
    require(tensor.size <= MAX_TENSOR_VALUES, "an impossible size")
    require(all(math.isfinite(scale) and scale >= 0 for scale in tensor.scales), "an impossible scale")
    require(len(tensor.zero_points) == len(tensor.scales), "scales and zero points do not pair up")
    if len(tensor.scales) > 1:
        require(len(tensor.scales) == tensor.shape[tensor.axis], "scales do not fit their axis")
    if tensor.data and tensor.dtype in _PLAIN_TYPES and not tensor.stored.sparsity:
        require(len(tensor.data) >= tensor.size * np.dtype(tensor.dtype).itemsize, "data is missing")


def _validate_op(op: Op) -> None:
    require(op.version >= 1, "an impossible op version")
    require(not any(tensor.constant for tensor in op.outputs), "a constant is written to")
    if op.kind in _OPTIONS:
        require(type(op.options).__name__ == _OPTIONS[op.kind], "an op has another op's options")
    if op.kind in CONVOLUTIONS:
        require(len(op.inputs[1].shape) == 4 and op.inputs[1].size, "weights of the wrong shape")
        require(min(op.options.strideH, op.options.strideW) > 0, "an impossible stride")
