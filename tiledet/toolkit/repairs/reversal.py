"""Fold a reversal of the channels (RGB to BGR) into the weights of a neighbouring convolution."""

from dataclasses import replace

import numpy as np

from tiledet.toolkit.graph.evaluate import ELEMENTWISE
from tiledet.toolkit.graph.subgraph import ABSENT, Op, Subgraph, Tensor

Rewiring = dict[Op, list[Tensor]]  # new inputs for some ops


def reverses_channels(op: Op) -> bool:
    if op.kind not in ("REVERSE_V2", "STRIDED_SLICE") or len(op.variables) != 1:
        return False
    shape = op.inputs[0].shape
    if len(shape) != 4 or op.output.shape != shape:
        return False
    if op.kind == "REVERSE_V2":
        return op.inputs[1].values().ravel().tolist() in ([3], [-1])
    *others, last = op.inputs[3].values().tolist()
    return (
        last == -1
        and all(stride == 1 for stride in others)
        and len(others) + op.options.ellipsisMask * 2 >= 3
    )


def can_fold(network: Subgraph, op: Op) -> bool:
    return reverses_channels(op) and bool(_into_users(network, op.output) or _into_maker(network, op))


def fold(network: Subgraph, op: Op) -> None:
    """Remove a reversal for which `can_fold` holds. Every result stays the same, bit for bit."""
    source, result = op.inputs[0], op.output
    if rewiring := _into_users(network, result):
        for user, inputs in rewiring.items():
            user.inputs = [source if tensor is result else tensor for tensor in inputs]
    else:
        rewiring = _into_maker(network, op)
        for maker, inputs in rewiring.items():
            maker.inputs = inputs
            maker.outputs = [result if tensor is source else tensor for tensor in maker.outputs]
    network.ops.remove(op)


def _flip(constant: Tensor, axis: int) -> Tensor:
    if constant is ABSENT or not constant.shape:
        return constant
    flipped = constant.with_values(np.flip(constant.values(), axis))
    if axis % len(constant.shape) == constant.axis:
        return replace(flipped, scales=constant.scales[::-1], zero_points=constant.zero_points[::-1])
    return flipped


def _channelwise_inputs(op: Op) -> list[Tensor] | None:
    """If `op` treats each channel apart: the inputs with which it does the same to reversed channels."""
    if len(op.variables) != 1 or op.variables[0].shape[3:] != op.output.shape[3:]:
        return None
    if op.kind in ("PAD", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        return op.inputs
    if op.kind in (*ELEMENTWISE, "CAST", "DEPTHWISE_CONV_2D", "PRELU", "LEAKY_RELU", "HARD_SWISH"):
        return [_flip(tensor, -1) if tensor.constant else tensor for tensor in op.inputs]
    return None


def _is_plain_convolution(op: Op) -> bool:
    return (
        op.kind == "CONV_2D" and len(op.variables) == 1 and op.inputs[0].shape[3:] == op.inputs[1].shape[3:]
    )


def _into_users(network: Subgraph, start: Tensor) -> Rewiring:
    rewiring, reversed_tensors = {}, {start}
    for op in network.ops:
        if reversed_tensors.isdisjoint(op.inputs):
            continue
        if _is_plain_convolution(op):
            rewiring[op] = [op.inputs[0], _flip(op.inputs[1], 3), *op.inputs[2:]]
        elif inputs := _channelwise_inputs(op):
            rewiring[op] = inputs
            reversed_tensors.add(op.output)
        else:
            return {}
    return rewiring if reversed_tensors.isdisjoint(network.outputs) else {}


def _into_maker(network: Subgraph, reversal: Op) -> Rewiring:
    rewiring: Rewiring = {}
    tensor = reversal.inputs[0]
    while network.only_consumer(tensor) and (op := network.producer(tensor)):
        if _is_plain_convolution(op):
            return rewiring | {op: [op.inputs[0], *(_flip(constant, 0) for constant in op.inputs[1:])]}
        if not (inputs := _channelwise_inputs(op)):
            break
        rewiring[op], tensor = inputs, op.variables[0]
    return {}
